// SPDX-License-Identifier: MIT
#include "base/privileges.h"

#include <grp.h>
#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/thread.h"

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

struct call {
	uid_t user;
	gid_t group;
	int (*function)(void *context, struct error *err);
	void *context;
	struct error *err;
	int result;
};

/* The C library's wrappers would change every thread. */
static void *call_as_user(void *argument)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = { 0 };
	struct call *call = argument;

	if (syscall(SYS_setgroups, 0, NULL) || syscall(SYS_setresgid, -1, call->group, -1) ||
	    syscall(SYS_setresuid, -1, call->user, -1) || syscall(SYS_capset, &header, none))
		call->result = error_errno(call->err, "cannot act as the user %u", call->user);
	else
		call->result = call->function(call->context, call->err);
	return NULL;
}

int privileges_run_as(uid_t user, gid_t group, int (*function)(void *context, struct error *err),
		      void *context, struct error *err)
{
	struct call call = {
		.user = user, .group = group, .function = function, .context = context, .err = err
	};
	struct thread thread = { 0 };
	int ret = thread_start(&thread, "as-user", call_as_user, &call, err);

	if (ret)
		return ret;
	thread_join(&thread);
	return call.result;
}
