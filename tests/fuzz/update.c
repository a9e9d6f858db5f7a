// SPDX-License-Identifier: MIT
/* A line of JSON and then data: as a version of a head, as the planner's facts, as a job and as a ledger. */
#include "tests/fuzz/fuzz.h"

#include "cluster/facts.h"
#include "cluster/jobs.h"
#include "cluster/ledger.h"
#include "cluster/update.h"

#define FEATURES 2

/* What unpacks must come back the same from a delta against itself. */
static void read_update(const struct parcel *update)
{
	struct edition edition = { 0 }, copy = { 0 };
	struct parcel again = { json_object() };
	struct digest first, second;
	struct error err;

	if (!update_unpack(&edition, update, NULL, FEATURES, &err)) {
		require(!update_pack(&again, &edition, &edition, true, &err));
		require(!update_unpack(&copy, &again, &edition, FEATURES, &err));
		require(!update_digest(&first, &edition, &err) &&
			!update_digest(&second, &copy, &err));
		require(digest_equal(&first, &second));
	}
	parcel_release(&again);
	edition_release(&copy);
	edition_release(&edition);
}

static void edit_ledger(json_t *value)
{
	static const struct backbone backbone;

	if (!ledger_add_version(value, &backbone, "h", 1, &backbone.key) &&
	    !ledger_set_serving(value, &backbone, "h", 1))
		require(ledger_version(json_object_get(ledger_heads(value, &backbone), "h"), 1));
	if (!ledger_set_done(value, "job"))
		require(ledger_has_done(value, "job"));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	const uint8_t *end = memchr(data, '\n', size) ?: data + size;
	struct parcel parcel = { json_loadb((const char *)data, end - data, 0, NULL) };
	struct train_options options;
	struct plan_facts facts = { 0 };
	struct error err;

	if (end < data + size)
		bytes_add(&parcel.data, end + 1, data + size - end - 1);
	read_update(&parcel);
	if (job_read_training(&options, parcel.fields, &err) >= 0)
		require(method_name(options.method));
	if (!facts_unpack(&facts, parcel.fields, &err))
		require(planner_choose(&facts, &(const char *){ NULL }) != METHOD_CENTRAL);
	edit_ledger(parcel.fields);
	free(facts.stores);
	parcel_release(&parcel);
	return 0;
}
