// SPDX-License-Identifier: MIT
#include "cluster/teaching/new_batch.h"

#include "base/json_fields.h"

/* The last number that was given out. It covers the stores that are away, and cannot report. */
#define BATCH_KEY "batch"

/* Any member can write a report, so a number that would leave no room for more is passed over. */
static int64_t plausible(int64_t number)
{
	return number < INT32_MAX ? MAX(number, 0) : 0;
}

static int take_number(struct cluster *cluster, int64_t *number, struct error *err)
{
	uint64_t revision;
	json_t *value;
	int ret = kv_get(cluster->kv, BUCKET_DURABLE, BATCH_KEY, &value, &revision, err);

	if (ret < 0)
		return ret;
	*number = MAX(*number, plausible(fields_number(value, "last")) + 1);
	json_decref(value);
	value = json_pack("{sI}", "last", (json_int_t)*number);
	ret = kv_swap(cluster->kv, BUCKET_DURABLE, BATCH_KEY, value, &revision, err);
	json_decref(value);
	return ret;
}

int peer_group_number_batch(struct peer_group *peer_group, struct label_batch *batch,
			    struct error *err)
{
	int ret;

	/* The stores refuse another store's request, and say why. */
	if (peer_group->home || !(peer_group->cluster->credentials->self.role & ROLES_IN_CHARGE))
		return 0;
	batch->time = batch_now();
	for (size_t i = 0; i < peer_group->member_count; i++) {
		int64_t last = plausible(fields_number(peer_group->members[i].report, "batch"));

		batch->number = MAX(batch->number, last + 1);
	}
	do
		ret = take_number(peer_group->cluster, &batch->number, err);
	while (ret == -ESTALE);
	return ret;
}

static void inherit_kind(const struct peer_group *peer_group, struct default_kind *usual)
{
	int64_t latest = -1;

	for (size_t i = 0; i < peer_group->member_count; i++) {
		const json_t *heads = json_object_get(peer_group->members[i].report, "courses");
		const json_t *head = json_object_get(heads, usual->head);
		int64_t kind = fields_number(head, "kind"),
			chosen = fields_number(head, "kind_chosen");

		if (chosen <= latest || (!chosen && !fields_number(head, "taught")) ||
		    kind < HEAD_KIND_UNSET || kind > HEAD_KIND_TAGS)
			continue;
		latest = chosen;
		usual->kind = kind;
		usual->inherited = true;
	}
}

int peer_group_prepare_teaching(struct peer_group *peer_group, struct teach_options *options,
				struct error *err)
{
	for (size_t i = 0; i < options->default_count; i++)
		inherit_kind(peer_group, &options->defaults[i]);
	return peer_group_number_batch(peer_group, &options->batch, err);
}
