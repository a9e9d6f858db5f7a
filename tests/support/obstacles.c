// SPDX-License-Identifier: MIT
/*
 * Preloaded to put things in the program's way:
 *
 *   NO_IO_URING       io_uring is forbidden, as by a container's seccomp profile
 *   CRASH_AT_WIDTH    libjpeg crashes on pictures that wide
 *   SLOW_AT_WIDTH     libjpeg takes over a second to start on pictures that wide
 *   BUSY_AT_WIDTH     the same, but it computes all that time
 *   STOP_AT_WIDTH     the program stops at such a picture, until it gets SIGCONT
 *   NO_MEMORY_AT_WIDTH  libjpeg has no memory for one, while the file NO_MEMORY_WHILE exists
 *   HOLD_TOKENIZER    while this file exists, loading a tokenizer adds a line to it and waits
 *   DECODE_LOG        a file that gets a line for each JPEG decoded
 *   SLEEP_LOG         a file that gets the seconds of each sleep(), which then returns at once
 */
#include <dlfcn.h>
#include <errno.h>
#include <liburing.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/clock.h"

#include <jpeglib.h>

#include <jerror.h>

#define real(function) ((__typeof__(&(function)))dlsym(RTLD_NEXT, #function))

int io_uring_queue_init(unsigned int entries, struct io_uring *ring, unsigned int flags)
{
	return getenv("NO_IO_URING") ? -EPERM : real(io_uring_queue_init)(entries, ring, flags);
}

/* Loading starts by looking for the first SigLIP's tokenizer. */
int access(const char *name, int type)
{
	const char *hold = strstr(name, "/spiece.model") ? getenv("HOLD_TOKENIZER") : NULL;
	FILE *file = hold ? fopen(hold, "r+e") : NULL;

	if (file) {
		fputs("held\n", file);
		fclose(file);
		while (!real(access)(hold, F_OK))
			usleep(10000);
	}
	return real(access)(name, type);
}

unsigned int sleep(unsigned int seconds)
{
	FILE *log = getenv("SLEEP_LOG") ? fopen(getenv("SLEEP_LOG"), "a") : NULL;

	if (!log)
		return real(sleep)(seconds);
	fprintf(log, "%u\n", seconds);
	fclose(log);
	return 0;
}

static bool is_width(const char *variable, j_decompress_ptr jpeg)
{
	return strtoul(getenv(variable) ?: "0", NULL, 10) == jpeg->image_width;
}

static void compute_for(double seconds)
{
	double end = clock_read(CLOCK_THREAD_CPUTIME_ID) + seconds;

	while (clock_read(CLOCK_THREAD_CPUTIME_ID) < end)
		continue;
}

boolean jpeg_start_decompress(j_decompress_ptr cinfo)
{
	FILE *log = fopen(getenv("DECODE_LOG") ?: "/dev/null", "a");

	if (log) {
		fprintf(log, "%u\n", cinfo->image_width);
		fclose(log);
	}
	if (is_width("CRASH_AT_WIDTH", cinfo))
		*(volatile char *)mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) = 0;
	if (is_width("SLOW_AT_WIDTH", cinfo))
		usleep(1200000);
	if (is_width("BUSY_AT_WIDTH", cinfo))
		compute_for(1.1);
	if (is_width("STOP_AT_WIDTH", cinfo))
		raise(SIGSTOP);
	if (is_width("NO_MEMORY_AT_WIDTH", cinfo) && !access(getenv("NO_MEMORY_WHILE") ?: "", F_OK))
		ERREXIT1(cinfo, JERR_OUT_OF_MEMORY, 0);
	return real(jpeg_start_decompress)(cinfo);
}
