// SPDX-License-Identifier: MIT
/* A line of JSON and then data: as a version of a head, as the planner's facts, as a job and as a version registry. */
#include "tests/fuzz/fuzz.h"

#include "cluster/node/planner_facts.h"
#include "cluster/job_queue.h"
#include "cluster/version_registry.h"
#include "cluster/head_update.h"

#define FEATURES 2

/* What unpacks must come back the same from a delta against itself. */
static void read_update(const struct message *update)
{
	struct head_version head_version = { 0 }, copy = { 0 };
	struct message again = { json_object() };
	struct digest first, second;
	struct error err;

	if (!update_unpack(&head_version, update, NULL, FEATURES, &err)) {
		require(!update_pack(&again, &head_version, &head_version, true, &err));
		require(!update_unpack(&copy, &again, &head_version, FEATURES, &err));
		require(!update_digest(&first, &head_version, &err) &&
			!update_digest(&second, &copy, &err));
		require(digest_equal(&first, &second));
	}
	message_release(&again);
	head_version_release(&copy);
	head_version_release(&head_version);
}

static void edit_registry(json_t *value)
{
	static const struct backbone backbone;

	if (!registry_add_version(value, &backbone, "h", 1, &backbone.key) &&
	    !registry_set_serving(value, &backbone, "h", 1))
		require(registry_version(json_object_get(registry_heads(value, &backbone), "h"),
					 1));
	if (!registry_set_done(value, "job"))
		require(registry_has_done(value, "job"));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	const uint8_t *end = memchr(data, '\n', size) ?: data + size;
	struct message message = { json_loadb((const char *)data, end - data, 0, NULL) };
	struct train_options options;
	struct plan_facts facts = { 0 };
	struct error err;

	if (end < data + size)
		bytes_add(&message.data, end + 1, data + size - end - 1);
	read_update(&message);
	if (job_read_training(&options, message.fields, &err) >= 0)
		require(method_name(options.method));
	if (!facts_unpack(&facts, message.fields, &err))
		require(planner_choose(&facts, &(const char *){ NULL }) != METHOD_CENTRAL);
	edit_registry(message.fields);
	free(facts.stores);
	message_release(&message);
	return 0;
}
