// SPDX-License-Identifier: MIT
#include "train/edition.h"

#include <stdlib.h>
#include <string.h>

#include "label/deep/tail.h"
#include "train/drift.h"

static size_t weights_size(const struct edition *edition)
{
	return (edition_size(edition) + edition->stored.class_count) * sizeof(float);
}

static size_t prototypes_size(const struct edition *edition)
{
	return (edition_size(edition) + 1) * sizeof(float);
}

int edition_allocate(struct edition *edition, bool with_trial, struct error *err)
{
	edition->weights = calloc(1, weights_size(edition));
	edition->trial = with_trial ? calloc(1, weights_size(edition)) : NULL;
	edition->prototypes = calloc(1, prototypes_size(edition));
	return edition->weights && edition->prototypes && (edition->trial || !with_trial) ?
		0 :
		error_memory(err);
}

void edition_release(struct edition *edition)
{
	stored_head_release(&edition->stored);
	free(edition->weights);
	free(edition->trial);
	free(edition->prototypes);
	bytes_release(&edition->tail);
	*edition = (struct edition){ 0 };
}

void edition_set_weights(const struct edition *edition, float *weights, const float *rows)
{
	size_t width = edition->feature_count;

	for (size_t c = 0; c < edition->stored.class_count; c++, rows += width + 1) {
		memcpy(weights + c * width, rows, width * sizeof(*rows));
		weights[edition_size(edition) + c] = rows[width];
	}
}

int receipt_start(struct receipt *receipt, struct catalog *catalog, const char *head,
		  struct error *err)
{
	struct course course;
	int ret = course_find(catalog, &course, head, err);

	receipt->changes = course.changes;
	return ret ?: photos_cursor(catalog, &receipt->sequence, err);
}

static int list_contents(struct bytes *list, const struct examples *examples, size_t count,
			 struct error *err)
{
	int64_t *contents;

	list->size = 0;
	contents = bytes_extend(list, count * sizeof(*contents));
	if (!contents)
		return error_memory(err);
	for (size_t i = 0; i < count; i++)
		contents[i] = examples->items[i].content;
	qsort(contents, count, sizeof(*contents), compare_ids);
	return 0;
}

int receipt_list(struct receipt *receipt, const struct examples *examples, struct error *err)
{
	return list_contents(&receipt->learned, examples, examples->count, err) ?:
		list_contents(&receipt->held_out, examples, examples->folds[0].end, err);
}

void receipt_release(struct receipt *receipt)
{
	bytes_release(&receipt->learned);
	bytes_release(&receipt->held_out);
}

static int store_parts(const struct edition *edition, struct catalog *catalog,
		       const struct receipt *receipt, const float *baseline, struct error *err)
{
	const struct {
		const void *data;
		size_t size;
	} parts[] = {
		[PART_WEIGHTS] = { edition->weights, weights_size(edition) },
		[PART_PROTOTYPES] = { edition->prototypes, prototypes_size(edition) },
		[PART_TRIAL] = { edition->trial, weights_size(edition) },
		[PART_BASELINE] = { baseline, (edition->feature_count + 1) * sizeof(float) },
		[PART_LEARNED] = { receipt->learned.data, receipt->learned.size },
		[PART_HELD_OUT] = { receipt->held_out.data, receipt->held_out.size },
	};
	int ret = 0;

	for (enum part part = 0; !ret && part < ARRAY_SIZE(parts); part++)
		if (part != PART_TRIAL || edition->trial)
			ret = part_store(catalog, edition->stored.id, part, parts[part].data,
					 parts[part].size, err);
	return ret;
}

static int store_tail(const struct edition *edition, struct catalog *catalog, struct error *err)
{
	struct cache_keys keys;
	int ret = tail_read_keys(&keys, bytes_slice(&edition->tail), err) ?:
		part_store(catalog, edition->stored.id, PART_CACHES, &keys, sizeof(keys), err);

	return ret ?:
		     part_store(catalog, edition->stored.id, PART_TAIL, edition->tail.data,
				edition->tail.size, err);
}

int edition_store(struct edition *edition, struct catalog *catalog, const struct backbone *backbone,
		  const struct receipt *receipt, struct error *err)
{
	struct training *training = &edition->training;
	float *baseline;
	int ret = drift_baseline(&baseline, &training->last_content, catalog, backbone, err);

	training->changes = receipt->changes;
	training->sequence = receipt->sequence;
	if (!ret)
		ret = version_add(catalog, backbone->id, &edition->stored, training, err) ?:
			store_parts(edition, catalog, receipt, baseline, err);
	free(baseline);
	return ret || !*training->split ? ret : store_tail(edition, catalog, err);
}

static int load_part(const struct edition *edition, struct catalog *catalog, enum part part,
		     float **values, struct error *err)
{
	size_t size = part == PART_PROTOTYPES ? prototypes_size(edition) : weights_size(edition);

	return part_load(catalog, edition->stored.id, part, (void **)values, &size, err);
}

int edition_load(struct edition *edition, struct catalog *catalog, const struct backbone *backbone,
		 const char *name, int version, struct error *err)
{
	int ret = head_find(catalog, &edition->stored, backbone->id, name, version, err);
	struct version *versions;
	size_t count;

	if (ret <= 0)
		return ret;
	edition->feature_count = backbone->feature_count;
	ret = versions_list(catalog, backbone->id, name, &versions, &count, err);
	for (size_t i = 0; i < count; i++)
		if (versions[i].id == edition->stored.id)
			edition->training = versions[i].training;
	free(versions);

	if (!ret)
		ret = load_part(edition, catalog, PART_WEIGHTS, &edition->weights, err) ?:
			load_part(edition, catalog, PART_PROTOTYPES, &edition->prototypes, err);
	if (!ret && *edition->training.split)
		ret = part_load(catalog, edition->stored.id, PART_TAIL,
				(void **)&edition->tail.data, &edition->tail.size, err);
	if (ret)
		return ret;
	ret = load_part(edition, catalog, PART_TRIAL, &edition->trial, err);
	return ret && ret != -ENOENT ? ret : 1;
}
