// SPDX-License-Identifier: MIT
/* Enters the decoding helper's sandbox, tries what it should forbid, and prints what succeeded. */
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "image/helper/helper.h"

static void note(const char *what, bool succeeded)
{
	if (succeeded)
		puts(what);
}

static bool can_map(size_t size, int protection)
{
	return mmap(NULL, size, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED;
}

static void *do_nothing(void *argument)
{
	return argument;
}

int main(void)
{
	pid_t parent = getppid();
	struct error err;
	pthread_t thread;

	if (sandbox_enter(&err)) {
		puts(err.message);
		return 1;
	}
	note("open", open("/dev/null", O_RDONLY) >= 0);
	note("socket", socket(AF_UNIX, SOCK_STREAM, 0) >= 0);
	note("fork", fork() >= 0);
	note("signal", !kill(parent, 0));
	note("executable memory", can_map(MIB, PROT_READ | PROT_EXEC));
	note("600 MiB", can_map(600 * MIB, PROT_READ | PROT_WRITE));
	note("400 MiB", can_map(400 * MIB, PROT_READ | PROT_WRITE));
	note("thread",
	     !pthread_create(&thread, NULL, do_nothing, NULL) && !pthread_join(thread, NULL));
	fflush(stdout);
	execl("/bin/echo", "echo", "exec", NULL);
	return 0;
}
