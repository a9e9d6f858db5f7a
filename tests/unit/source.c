// SPDX-License-Identifier: MIT
#include "source/file/file_source.h"
#include "tests/support/unit.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/thread.h"
#include "source/arena.h"
#include "source/filter.h"
#include "source/file/sorted_folder_names.h"
#include "source/reader.h"

#define FILES 60
#define SMALL_ARENA (8 * ARENA_GRAIN)

struct reading {
	struct reader *reader;
	struct queue *requests, *finished;
};

static void *read_all(void *argument)
{
	struct reading *reading = argument;

	reader_run(reading->reader, reading->requests, reading->finished);
	queue_close(reading->finished);
	return NULL;
}

/* Far more bytes than the arena holds, with some files larger than all of it. */
static void the_reader_returns_every_byte(void **state)
{
	struct reader_settings settings = { .source = local_source(),
					    .arena_size = SMALL_ARENA,
					    .file_size_limit = MIB };
	struct reading reading = { reader_create(&settings), queue_create(FILES),
				   queue_create(FILES) };
	static struct read_request requests[FILES];
	static char paths[FILES][PATH_MAX];
	static uint8_t bytes[2 * SMALL_ARENA + FILES];
	struct thread thread = { 0 };
	struct read_request *request;
	size_t sizes[FILES], count = 0;
	char folder[PATH_MAX], name[16];

	srand48(3);
	scratch_folder(folder);
	for (size_t i = 0; i < sizeof(bytes); i++)
		bytes[i] = random_below(256);
	for (size_t i = 0; i < FILES; i++) {
		sizes[i] = i < 9 ? i * ARENA_GRAIN :
				   (size_t)random_below(i % 5 ? ARENA_GRAIN * 3 : 2 * SMALL_ARENA);
		snprintf(name, sizeof(name), "%zu", i);
		scratch_write(paths[i], folder, name, bytes + i, sizes[i]);
		requests[i].path = paths[i];
		queue_push(reading.requests, &requests[i]);
	}
	queue_close(reading.requests);

	ok(thread_start(&thread, "reader", read_all, &reading, &err));
	for (; (request = queue_pop(reading.finished)); count++) {
		assert_int_equal(request->status, 0);
		assert_int_equal(request->size, sizes[request - requests]);
		assert_int_equal(memcmp(request->data, bytes + (request - requests), request->size),
				 0);
		reader_release(reading.reader, request);
	}
	assert_int_equal(count, FILES);
	thread_join(&thread);
	queue_destroy(reading.requests);
	queue_destroy(reading.finished);
	reader_destroy(reading.reader);
	scratch_remove(folder);
}

static void the_reader_says_why_it_cannot(void **state)
{
	struct reader *reader = reader_create(&(struct reader_settings){
		.source = local_source(), .arena_size = MIB, .file_size_limit = 3 });
	char folder[PATH_MAX], path[PATH_MAX];
	struct read_request request = { .path = path };

	scratch_folder(folder);
	scratch_write(path, folder, "photo", "four", 4);
	reader_read(reader, &request);
	reader_explain(reader, &request, &err);
	assert_string_equal(err.message,
			    "4 bytes is over the limit of 3 bytes (see --max-file-size)");

	unlink(path);
	reader_read(reader, &request);
	assert_int_equal(request.status, -ENOENT);
	assert_int_equal(mkfifo(path, 0600), 0);
	reader_read(reader, &request);
	assert_int_equal(request.status, -EINVAL);
	reader_destroy(reader);
	scratch_remove(folder);
}

static void a_huge_folder_is_listed_in_order(void **state)
{
	char folder[PATH_MAX], path[PATH_MAX], expected[16];
	const int count = 70001; /* over two runs */
	struct listing *listing;
	unsigned char type;
	const char *name;

	scratch_folder(folder);
	for (int i = 0; i < count; i++) {
		ok(path_format(path, &err, "%s/%06d", folder, i * 7919 % count));
		assert_int_equal(mknod(path, S_IFREG | 0600, 0), 0);
	}
	ok(listing_open(&listing, folder));
	for (int i = 0; i < count; i++) {
		assert_int_equal(listing_next(listing, &name, &type), 1);
		snprintf(expected, sizeof(expected), "%06d", i);
		assert_string_equal(name, expected);
	}
	assert_int_equal(listing_next(listing, &name, &type), 0);
	listing_close(listing);
	scratch_remove(folder);
}

static void patterns_match_names_and_ends_of_paths(void **state)
{
	char *excluded[] = { "*.png", "./2019/raw/", "/a/private" }, *included[] = { "keep*" };
	struct filter filter = { { excluded, ARRAY_SIZE(excluded) },
				 { included, ARRAY_SIZE(included) } };

	assert_true(filter_excludes(&filter, "/a/b/C.PNG", false));
	assert_false(filter_excludes(&filter, "/a/b/keep.png", false));
	assert_true(filter_excludes(&filter, "/a/2019/raw", true));
	assert_false(filter_excludes(&filter, "/a/x2019/raw", true));
	assert_true(filter_excludes(&filter, "/a/private", true));
	assert_false(filter_excludes(&filter, "/b/a/private", true));
	assert_true(filter_blocks(&filter, "/a", "/a/.zfs/b/c.jpg", false));
	assert_false(filter_blocks(&filter, "/a/.zfs", "/a/.zfs/b/c.jpg", false));
}

RUN_TESTS(cmocka_unit_test(the_reader_returns_every_byte),
	  cmocka_unit_test(the_reader_says_why_it_cannot),
	  cmocka_unit_test(a_huge_folder_is_listed_in_order),
	  cmocka_unit_test(patterns_match_names_and_ends_of_paths))
