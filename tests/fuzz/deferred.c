// SPDX-License-Identifier: MIT
/*
 * Any bytes as the data of a deferred request, after one that picks its kind. A request that is
 * accepted is written in a form that reads back the same.
 */
#include "tests/fuzz/fuzz.h"

#include "base/encoding/base64.h"
#include "cluster/deferred_request_format.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const char *const kinds[] = { "teach", "forget", "use", "edit", "other" };
	struct memory_pool pool = { 0 };
	const struct operation *operation;
	json_t *stored, *first, *second;
	struct error err;
	void *request;

	if (!size)
		return 0;
	stored = json_pack("{s{ss si si si s{si si ss} s{ss} ss sb sb sb} so}", "fields", "kind",
			   kinds[*data % 5], "origin", *data / 5 % 5, "action", *data / 5 % 6,
			   "target", 7, "batch", "time", 9, "number", 2, "author", "user a",
			   "defaults", "pets", "tags", "chosen", "classes", "replace", true,
			   "negative", false, "remove", false, "data",
			   base64_encode(data + 1, size - 1));
	if (!deferred_parse(&operation, &request, stored, &pool, &err)) {
		first = pool_adopt_json(&pool, deferred_format(operation, request));
		require(!deferred_parse(&operation, &request, first, &pool, &err));
		second = pool_adopt_json(&pool, deferred_format(operation, request));
		require(json_equal(first, second));
	}
	pool_release(&pool);
	json_decref(stored);
	return 0;
}
