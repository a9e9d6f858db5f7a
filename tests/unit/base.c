// SPDX-License-Identifier: MIT
#include "tests/support/unit.h"

#include <math.h>

#include "base/energy.h"
#include <stdatomic.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/digest.h"
#include "base/queue.h"
#include "base/text.h"
#include "base/thread.h"

static void assert_cleaned(const char *text, enum text_style style, const char *expected)
{
	char *clean = text_clean(text, style);

	assert_string_equal(clean, expected);
	free(clean);
}

static void text_is_made_safe(void **state)
{
	assert_cleaned("caf\xc3\xa9 \xf0\x9f\x90\x95", TEXT_TERMINAL,
		       "caf\xc3\xa9 \xf0\x9f\x90\x95");
	assert_cleaned("a\033[2J\n\xe9", TEXT_TERMINAL, "a\\x1b[2J\\x0a\\xe9");
	assert_cleaned("\xc2\x9b", TEXT_TERMINAL, "\\xc2\\x9b"); /* the one-character CSI */
	assert_cleaned("\xc0\xaf\xed\xa0\x80", TEXT_TERMINAL, "\\xc0\\xaf\\xed\\xa0\\x80");
	assert_cleaned("a\n\033", TEXT_CELL, "a\n\xef\xbf\xbd");
	assert_cleaned("\033\xe2\x82", TEXT_UTF8, "\033\xef\xbf\xbd\xef\xbf\xbd");
}

static void words_compare_as_people_do(void **state)
{
	assert_true(text_same_words("Golden_Retriever", "golden retriever"));
	assert_true(text_same_words("\xc3\x89\x43UREUIL", "\xc3\xa9\x63ureuil"));
	assert_false(text_same_words("dog", "dogs"));
	assert_false(text_same_words("\xe9", "\xe8"));
	assert_string_equal(text_number(UINT64_MAX), "18,446,744,073,709,551,615");
	assert_string_equal(text_number(100), "100");
}

static void paths_stay_as_the_user_reached_them(void **state)
{
	char folder[PATH_MAX], path[PATH_MAX], given[PATH_MAX];

	ok(path_absolute(path, "//a/./b/../c/", &err));
	assert_string_equal(path, "/a/c");
	ok(path_absolute(path, "/../..", &err));
	assert_string_equal(path, "/");
	assert_true(path_within("/a/b", "/a") && path_within("/a", "/") && path_within("/a", "/a"));
	assert_false(path_within("/ab", "/a"));

	scratch_folder(folder);
	ok(path_format(given, &err, "%s/link", folder));
	assert_int_equal(symlink("/usr/share", given), 0);
	ok(path_absolute(path, given, &err));
	assert_string_equal(path, given);
	ok(path_format(given, &err, "%s/link/../bin", folder));
	ok(path_absolute(path, given, &err));
	assert_string_equal(path, "/usr/bin");
	scratch_remove(folder);
}

static void a_long_name_does_not_crowd_out_the_cause(void **state)
{
	assert_int_equal(error_code(&err, -ENOSPC, "%04000d", 0), -ENOSPC);
	assert_non_null(strstr(err.message, ": No space left on device"));
}

static void digests_match_the_published_ones(void **state)
{
	int fd = scratch_memory_file("abc", 3);
	struct digest digest, parsed;
	char hex[DIGEST_HEX_SIZE];

	ok(digest_file(&digest, fd));
	assert_string_equal(digest_to_hex(&digest, hex),
			    "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
	assert_true(digest_from_hex(&parsed, hex) && digest_equal(&parsed, &digest));
	assert_false(digest_from_hex(&parsed, "ba78"));
	ok(digest_git_blob(hex, fd));
	assert_string_equal(hex, "f2ba8f84ab5c1bce84a7b441cb1959cfc7093b7f");
	close(fd);
}

#define THREADS 3
#define ITEMS 5000

static atomic_int deliveries[ITEMS];

static void *produce(void *queue)
{
	for (int i = 0; i < ITEMS; i++)
		queue_push(queue, &deliveries[i]);
	return NULL;
}

static void *consume(void *queue)
{
	for (atomic_int *item; (item = queue_pop(queue));)
		++*item;
	return NULL;
}

static void a_queue_delivers_each_item_once(void **state)
{
	struct thread producers[THREADS] = { 0 }, consumers[THREADS] = { 0 };
	struct queue *queue = queue_create(4);

	assert_null(queue_pop_until(queue, clock_seconds() + 0.01));
	assert_false(queue_finished(queue));
	for (int i = 0; i < THREADS; i++) {
		ok(thread_start(&producers[i], "producer", produce, queue, &err));
		ok(thread_start(&consumers[i], "consumer", consume, queue, &err));
	}
	for (int i = 0; i < THREADS; i++)
		thread_join(&producers[i]);
	queue_close(queue);
	for (int i = 0; i < THREADS; i++)
		thread_join(&consumers[i]);
	for (int i = 0; i < ITEMS; i++)
		assert_int_equal(deliveries[i], THREADS);
	assert_false(queue_push(queue, queue));
	assert_true(queue_finished(queue));
	queue_destroy(queue);
}

static void energy_survives_a_counter_that_wraps(void **state)
{
	static const char *const files[][2] = {
		{ "intel-rapl:0/name", "package-0\n" },
		{ "intel-rapl:0/energy_uj", "9000000\n" },
		{ "intel-rapl:0/max_energy_range_uj", "10000000\n" },
		{ "intel-rapl:1/name", "psys\n" },
		{ "intel-rapl:1/energy_uj", "0\n" },
	};
	char folder[PATH_MAX], path[PATH_MAX];
	struct energy_meter meter;

	scratch_folder(folder);
	energy_start(&meter, folder);
	assert_true(isnan(energy_joules(&meter)));
	for (size_t i = 0; i < ARRAY_SIZE(files); i++)
		scratch_write(path, folder, files[i][0], files[i][1], strlen(files[i][1]));
	energy_start(&meter, folder);
	scratch_write(path, folder, files[1][0], "2000000", 7);
	scratch_write(path, folder, files[4][0], "5000000", 7);
	assert_true(fabs(energy_joules(&meter) - 3) < 1e-9);
	scratch_remove(folder);
}

RUN_TESTS(cmocka_unit_test(energy_survives_a_counter_that_wraps),
	  cmocka_unit_test(text_is_made_safe), cmocka_unit_test(words_compare_as_people_do),
	  cmocka_unit_test(paths_stay_as_the_user_reached_them),
	  cmocka_unit_test(a_long_name_does_not_crowd_out_the_cause),
	  cmocka_unit_test(digests_match_the_published_ones),
	  cmocka_unit_test(a_queue_delivers_each_item_once))
