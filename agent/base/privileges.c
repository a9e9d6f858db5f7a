// SPDX-License-Identifier: MIT
#include "base/privileges.h"

#include <grp.h>
#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

int privileges_drop(uid_t user, gid_t group, struct error *err)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = { 0 };

	if (!geteuid() &&
	    (setgroups(0, NULL) || setresgid(group, group, group) || setresuid(user, user, user)) &&
	    errno != EPERM && errno != EINVAL)
		return error_errno(err, "cannot stop being root");
	if (syscall(SYS_capset, &header, none) || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
	    prctl(PR_SET_DUMPABLE, 0, 0, 0, 0))
		return error_errno(err, "cannot drop privileges");
	return 0;
}
