// SPDX-License-Identifier: MIT
/* The orders that release 0.1.0 left in NATS are read, and new ones are written the same. */
#include "base/encoding/base64.h"
#include "cluster/deferred_request_format.h"
#include "ops/forget/forget.h"
#include "ops/model/use.h"
#include "ops/teach/teach.h"
#include "tests/support/unit.h"

/* Its path, label, no group, head, three flags, digest and line. */
#define RELEASED_LABEL_ITEM                 \
	"\1/a.jpg\0\1cat\0\0\1pets\0\1\0\1" \
	"0123456789abcdef0123456789abcdef"  \
	"\7\0\0\0\0\0\0\0"
#define TEACH_FIELDS \
	"{\"kind\":\"teach\",\"origin\":0,\"replace\":true,\"negative\":false,\"remove\":false}"

static struct memory_pool pool;

static json_t *make_order(const char *fields, const char *data, size_t size)
{
	return pool_adopt_json(&pool,
			       json_pack("{so so}", "fields", json_loads(fields, 0, NULL), "data",
					 base64_encode(data, size)));
}

#define ORDER_OF(fields, data) make_order(fields, data, sizeof(data) - 1)

static void *parse_and_format(const json_t *stored, const struct operation *expected)
{
	const struct operation *operation;
	void *request;

	ok(deferred_parse(&operation, &request, stored, &pool, &err));
	assert_ptr_equal(operation, expected);
	assert_true(
		json_equal(pool_adopt_json(&pool, deferred_format(operation, request)), stored));
	return request;
}

static void an_order_to_teach_that_release_0_1_0_left_is_read(void **state)
{
	json_t *stored = ORDER_OF(
		TEACH_FIELDS, "\0\1burst\0\0\1rows.csv\0" RELEASED_LABEL_ITEM RELEASED_LABEL_ITEM);
	const struct teach_request *request = parse_and_format(stored, &teach_operation);
	const struct operation *operation;
	void *again;

	assert_true(request->options.replace && !request->options.negative &&
		    !request->options.remove);
	assert_null(request->options.head);
	assert_string_equal(request->options.group, "burst");
	assert_string_equal(request->labels.list.source, "rows.csv");
	assert_int_equal(request->labels.list.count, 2);
	for (int i = 0; i < 2; i++) {
		const struct label_item *item = &request->labels.list.items[i];

		assert_string_equal(item->path, "/a.jpg");
		assert_string_equal(item->label, "cat");
		assert_string_equal(item->head, "pets");
		assert_true(item->negative && !item->flagged && item->pinned);
		assert_memory_equal(&item->digest, "0123456789abcdef0123456789abcdef", DIGEST_SIZE);
		assert_int_equal(item->line, 7);
	}

	/* That release also wrote this field, which was always false. */
	json_object_set_new(json_object_get(stored, "fields"), "exam", json_false());
	ok(deferred_parse(&operation, &again, stored, &pool, &err));
	pool_release(&pool);
}

static void orders_to_forget_and_to_use_a_model_are_read(void **state)
{
	json_t *stored = ORDER_OF("{\"kind\":\"forget\",\"dry_run\":false}", "\1/a\0\1/b/c.jpg\0");
	const struct forget_request *forget = parse_and_format(stored, &forget_operation);
	const struct model_use_request *use;

	assert_int_equal(forget->paths.count, 2);
	assert_string_equal(forget->paths.words[1], "/b/c.jpg");

	stored = ORDER_OF("{\"kind\":\"use\"}", "\1timm/x\0\2\0\0\0\0\0\0\0\2\0\0\0\0\0\0\0scales");
	use = parse_and_format(stored, &model_use_operation);
	assert_string_equal(use->choice.model, "timm/x");
	assert_int_equal(use->choice.fit, FIT_PAD);
	assert_int_equal(use->choice.int8, INT8_ON);
	assert_int_equal(use->choice.calibration.size, strlen("scales"));
	pool_release(&pool);
}

static void a_damaged_order_is_refused(void **state)
{
	const json_t *orders[] = {
		ORDER_OF("{\"kind\":\"search\"}", ""),
		ORDER_OF("{\"kind\":\"forget\"}", "\1relative\0"),
		ORDER_OF("{\"kind\":\"forget\"}", "\1/cut/short"),
		ORDER_OF("{\"kind\":\"use\"}", "\0\77\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0"),
		ORDER_OF("{\"kind\":\"teach\"}", "\0\0\0\0"),
		ORDER_OF(TEACH_FIELDS, "\1base\0\0\0\0"),
	};
	const struct operation *operation;
	void *request;

	for (size_t i = 0; i < ARRAY_SIZE(orders); i++)
		assert_int_equal(deferred_parse(&operation, &request, orders[i], &pool, &err),
				 ERROR_MALFORMED);
	pool_release(&pool);
}

RUN_TESTS(cmocka_unit_test(an_order_to_teach_that_release_0_1_0_left_is_read),
	  cmocka_unit_test(orders_to_forget_and_to_use_a_model_are_read),
	  cmocka_unit_test(a_damaged_order_is_refused))
