// SPDX-License-Identifier: MIT
#include "train/tags/members.h"

#include <stdlib.h>

#include "catalog/predictions.h"
#include "kernels/cpu/vector.h"

/* A mean gains nothing from more positive or negative examples than this. */
#define MOST_EXAMPLES ((size_t)1000)

/* The cosine, about the library's mean, from which two photos count as shots of one scene. */
#define SAME_SCENE 0.85f

static int compare_members(const void *first, const void *second)
{
	const struct tag_member *a = first, *b = second;

	if (a->target.class != b->target.class)
		return ORDER(a->target.class, b->target.class);
	return ORDER(a->target.negative, b->target.negative) ?:
		ORDER(a->example->hash, b->example->hash);
}

/* Returns the first of the @index earlier members that is of the same scene or group, or @index. */
static size_t find_alike(const struct tag_member *members, const float *rows, size_t index,
			 size_t width)
{
	uint64_t group = members[index].example->group;

	for (size_t i = 0; group && i < index; i++)
		if (members[i].example->group == group)
			return i;
	for (size_t i = 0; i < index; i++)
		if (cpu_dot(rows + i * (width + 1), rows + index * (width + 1), width) >=
		    SAME_SCENE)
			return i;
	return index;
}

/* The folds take turns, from one that differs between shards. @rows has room for each member. */
static int deal(struct tag_member *members, size_t count, const struct examples *examples,
		const float *centre, float *rows, struct error *err)
{
	size_t width = examples->feature_count;
	int next = (int)(members->example->hash % FOLD_LIMIT);

	for (size_t i = 0; i < count; i++) {
		size_t index = members[i].example - examples->items, alike;
		float *row = rows + i * (width + 1), length;
		int ret = examples_read(examples, row, span_of_one(index), err);

		if (ret)
			return ret;
		cpu_add_scaled(row, centre, -1, width);
		length = cpu_length(row, width);
		for (size_t k = 0; k < width; k++)
			row[k] /= length;
		alike = find_alike(members, rows, i, width);
		members[i].fold = alike < i ? members[alike].fold : next++ % FOLD_LIMIT;
	}
	return 0;
}

static int note_earlier_results(struct tag_member *members, size_t count, const struct shard *shard,
				int version, struct error *err)
{
	const struct stored_head *head = &shard->examples.head;
	struct catalog *catalog = shard->ctx->catalog;
	struct stored_head serving;
	int ret = head_find(catalog, &serving, shard->backbone->id, head->name, version, err);
	int64_t class = -1;

	for (size_t i = 0; ret >= 0 && serving.id && i < count; i++) {
		struct tag_member *member = &members[i];
		struct prediction prediction;

		if (!i || member->target.class != member[-1].target.class)
			class = head_find_class(&serving, head->classes[member->target.class].name);
		if (class < 0 || member->target.negative || member->example->earlier_use == UNSEEN)
			continue;
		ret = prediction_load(catalog, &serving, member->example->content, &prediction,
				      err);
		if (ret <= 0)
			continue;
		member->earlier = MISSED_BEFORE;
		for (size_t k = 0; k < prediction.count; k++)
			if (prediction.labels[k].index == class &&
			    prediction.labels[k].score >= 0.5f)
				member->earlier = GIVEN_BEFORE;
	}
	stored_head_release(&serving);
	return MIN(ret, 0);
}

int tag_members_list(struct tag_members *members, struct shard *shard, const float *centre,
		     int serving_version, struct error *err)
{
	const struct examples *examples = &shard->examples;
	size_t classes = examples->head.class_count, count = 0, kept = 0;
	struct tag_member *all =
		pool_calloc(&shard->own_memory, examples->target_count, sizeof(*all));
	float *rows = pool_calloc(&shard->result_memory, MIN(examples->count, MOST_EXAMPLES),
				  examples_width(examples) * sizeof(float));

	members->all = all;
	members->starts = pool_calloc(&shard->own_memory, classes + 1, sizeof(size_t));
	if (!all || !rows || !members->starts)
		return error_memory(err);
	for (const struct example *example = examples->items;
	     example < examples->items + examples->count; example++)
		for (uint32_t i = 0; i < example->target_count; i++)
			all[count++] = (struct tag_member){
				.example = example, .target = example_targets(examples, example)[i]
			};
	qsort(all, count, sizeof(*all), compare_members);

	for (size_t first = 0, end = 0; first < count; first = end) {
		struct target target = all[first].target;
		size_t used;
		int ret;

		while (end < count && all[end].target.class == target.class &&
		       all[end].target.negative == target.negative)
			end++;
		used = MIN(end - first, MOST_EXAMPLES);
		memmove(all + kept, all + first, used * sizeof(*all));
		ret = deal(all + kept, used, examples, centre, rows, err);
		if (ret)
			return ret;
		kept += used;
		members->starts[target.class + 1] = kept;
	}
	for (size_t i = 1; i <= classes; i++)
		members->starts[i] = MAX(members->starts[i], members->starts[i - 1]);
	return serving_version ? note_earlier_results(all, kept, shard, serving_version, err) : 0;
}
