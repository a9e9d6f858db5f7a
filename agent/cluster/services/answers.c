// SPDX-License-Identifier: MIT
/*
 * The pieces that the answers of several services have, as they are written and as they are read.
 */
#include "cluster/services/services.h"
#include "exchange/records.h"

#define PART_SIZE (64 * KIB)
#define COUNT_LIMIT ((json_int_t)1 << 53) /* a cursor starts at the time in microseconds */

/* clang-format off */
#define COUNTER(name) { #name, offsetof(struct label_counts, name) }
/* clang-format on */

static const struct {
	const char *name;
	size_t offset;
} counters[] = {
	COUNTER(photos),     COUNTER(computed),	    COUNTER(reused),	  COUNTER(skipped),
	COUNTER(bytes_read), COUNTER(gpu_computed), COUNTER(gpu_decoded), COUNTER(other_files),
	COUNTER(excluded),   COUNTER(deleted),	    COUNTER(unreachable),
};

static uint64_t *counter(struct label_counts *counts, size_t index)
{
	return (uint64_t *)((char *)counts + counters[index].offset);
}

uint64_t fields_count(const json_t *fields, const char *key)
{
	json_int_t count = json_integer_value(json_object_get(fields, key));

	return count < 0 || count > COUNT_LIMIT ? 0 : count;
}

void counts_add(struct label_counts *counts, const json_t *result)
{
	for (size_t i = 0; i < ARRAY_SIZE(counters); i++)
		*counter(counts, i) +=
			fields_count(json_object_get(result, "counts"), counters[i].name);
}

int call_return_counts(struct call *call, struct error *err)
{
	json_t *counts = json_object();
	int failed = 0;

	for (size_t i = 0; i < ARRAY_SIZE(counters); i++)
		failed |= json_object_set_new(
			counts, counters[i].name,
			json_integer((json_int_t)*counter(&call->ctx->counts, i)));
	failed |= json_object_set_new(call->result.fields, "counts", counts);
	return failed ? error_memory(err) : 0;
}

int call_return_absent(struct call *call, struct error *err)
{
	return call_return(call, json_pack("{so}", "absent", records_string(err->message)), err);
}

static int send_part(struct parts *parts, size_t least, struct error *err)
{
	struct slice records = bytes_slice(&parts->records);

	if (parts->records.failed)
		return error_memory(err);
	if (records.size < least)
		return 0;
	parts->records.size = 0;
	return call_send(parts->call, json_pack("{ss}", "kind", "part"), records, err);
}

int parts_advance(struct parts *parts, struct error *err)
{
	return send_part(parts, PART_SIZE, err);
}

int parts_end(struct parts *parts, int status, struct error *err)
{
	status = status ?: send_part(parts, 1, err);
	bytes_release(&parts->records);
	return status;
}
