// SPDX-License-Identifier: MIT
/*
 * Drives the module's io_uring command, in a guest.
 *
 *   stream read FD...     reads the descriptors in one batch; prints each result, then the bytes
 *   stream random COUNT   sends seeded random commands; prints how many of them read something
 *   stream time FILE PAGES buffered|direct|first   prints the median ns that a write of PAGES takes
 */
#include <fcntl.h>
#include <liburing.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/huge_pages.h"
#include "module/tags.h"
#include "tests/support/scratch.h"

#define ARENA (6 * MIB)
#define PAGE (4 * KIB)
#define TIMINGS 301

static struct io_uring ring;
static struct ndpipe_read reads[NDPIPE_BATCH_LIMIT];
static char *arena;
static int module;

static int submit(void)
{
	struct io_uring_cqe *cqe;
	int result;

	require(io_uring_submit(&ring) == 1);
	while (io_uring_wait_cqe(&ring, &cqe))
		continue;
	result = cqe->res;
	io_uring_cqe_seen(&ring, cqe);
	return result;
}

static void read_batch(int count, char **descriptors)
{
	char *at = arena;

	for (int i = 0; i < count; i++) {
		struct stat info = { 0 };

		reads[i].fd = (int)strtol(descriptors[i], NULL, 10);
		fstat(reads[i].fd, &info);
		reads[i].length = ROUND_UP((size_t)info.st_size + 1, PAGE);
		reads[i].address = (uintptr_t)at;
		at += reads[i].length;
	}
	tags_prepare_reads(io_uring_get_sqe(&ring), module, reads, count);
	require(!submit());
	for (int i = 0; i < count; i++)
		printf("%d,%u%c", reads[i].result, reads[i].flags, i + 1 < count ? ' ' : '\n');
	for (int i = 0; i < count; i++)
		fwrite(arena + (reads[i].address - (uintptr_t)arena), 1, MAX(reads[i].result, 0),
		       stdout);
}

/* Mostly @sound, so that commands get past the first checks. */
static uint64_t perhaps_wild(uint64_t sound)
{
	switch (lrand48() % 24) {
	case 0:
		return (uint64_t)mrand48() << 32 ^ (uint64_t)mrand48();
	case 1:
		return -(uint64_t)(lrand48() % 3);
	case 2:
		return sound + lrand48() % 600;
	default:
		return sound;
	}
}

static void send_random(long count)
{
	long successes = 0;

	srand48(1);
	while (count--) {
		struct io_uring_sqe *sqe = io_uring_get_sqe(&ring);
		struct ndpipe_batch batch = { perhaps_wild((uintptr_t)reads), perhaps_wild(2),
					      perhaps_wild(0) };

		for (int i = 0; i < 2; i++)
			reads[i] = (struct ndpipe_read){
				.fd = (int)perhaps_wild(lrand48() %
							5), /* standard input is a photo */
				.length = perhaps_wild(PAGE),
				.offset = perhaps_wild(lrand48() % 4 * PAGE),
				.address = perhaps_wild((uintptr_t)arena + ARENA - PAGE),
			};
		tags_prepare_reads(sqe, module, reads, 0);
		memcpy((char *)sqe + offsetof(struct io_uring_sqe, cmd), &batch, sizeof(batch));
		sqe->cmd_op = perhaps_wild(sqe->cmd_op);
		sqe->uring_cmd_flags = perhaps_wild(sqe->uring_cmd_flags);
		sqe->buf_index = perhaps_wild(0);
		successes += !submit() && reads[0].result > 0;
	}
	printf("%ld\n", successes);
}

static int compare_doubles(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) -
		(*(const double *)a < *(const double *)b);
}

static void write_out(int fd, size_t size, bool direct)
{
	require(pwrite(fd, arena, size, 0) == (ssize_t)size);
	require(direct || !sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE_AND_WAIT));
}

/* A "first" write follows one with no signature, so that the tag has to be made each time. */
static void time_writes(const char *path, size_t size, const char *way)
{
	bool direct = !strcmp(way, "direct");
	int fd = open(path, O_RDWR | (direct ? O_DIRECT : 0));
	double seconds[TIMINGS];

	require(pread(fd, arena, size, 0) == (ssize_t)size);
	for (int i = 0; i < TIMINGS; i++) {
		double start;

		if (!strcmp(way, "first")) {
			arena[0] ^= 1;
			write_out(fd, size, direct);
			arena[0] ^= 1;
		}
		start = clock_seconds();
		write_out(fd, size, direct);
		seconds[i] = clock_seconds() - start;
	}
	qsort(seconds, TIMINGS, sizeof(*seconds), compare_doubles);
	printf("%.0f\n", seconds[TIMINGS / 2] * 1e9);
}

int main(int argc, char **argv)
{
	arena = pages_map(ARENA);
	require(argc >= 3 && arena);
	if (!strcmp(argv[1], "time")) {
		require(argc == 5);
		time_writes(argv[2], strtoul(argv[3], NULL, 10) * PAGE, argv[4]);
		return 0;
	}
	module = open(NDPIPE_DEVICE_PATH, O_RDONLY);
	require(module >= 0 && !io_uring_queue_init(4, &ring, 0));
	require(!io_uring_register_buffers(&ring, &(struct iovec){ arena, ARENA }, 1));
	if (!strcmp(argv[1], "read"))
		read_batch(argc - 2, argv + 2);
	else
		send_random(strtol(argv[2], NULL, 10));
	return 0;
}
