// SPDX-License-Identifier: MIT
#include "cluster/head_update.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/text.h"
#include "catalog/taught_labels.h"
#include "exchange/records.h"
#include "infer/tuned_suffix.h"
#include "ops/versions.h"

#define FEATURE_LIMIT 65536

static const struct struct_field update_fields[] = {
	FIELD_TEXT(struct head_update, head, .check = head_check_name),
	FIELD_INT(struct head_update, version, 1, INT32_MAX),
	FIELD_INT(struct head_update, base, 0, INT32_MAX),
	FIELD_BOOL(struct head_update, independent),
	FIELD_BOOL(struct head_update, has_validation),
	FIELD_INT(struct head_update, tags, NOT_TAGS, TAGS_BY_REGIONS),
	FIELD_INT(struct head_update, feature_count, 1, FEATURE_LIMIT),
	FIELD_WORDS(struct head_update, classes, .most = CLASS_LIMIT),
	FIELD_STRUCT(struct head_update, training, &training_type),
	FIELD_BYTES(struct head_update, arrays),
	FIELD_BYTES(struct head_update, suffix),
};
const struct struct_type head_update_type = STRUCT_TYPE(struct head_update, update_fields);

void update_round(struct head_version *version)
{
	size_t size = head_version_size(version);

	round_for_sending(version->weights, size, WEIGHT_PRECISION);
	round_for_sending(version->validation, size, WEIGHT_PRECISION);
	round_for_sending(version->prototypes, size, PROTOTYPE_PRECISION);
}

/* Registries and catalogs hold digests of this text, so it must not change. */
static char *describe(const struct head_version *version)
{
	const struct training *training = &version->training;
	const struct stored_head *head = &version->stored;
	json_t *classes = json_array(), *trained, *description;
	int failed = 0;
	char *text;

	for (size_t i = 0; i < head->class_count; i++)
		failed |= json_array_append_new(classes, records_string(head->classes[i].name));
	trained =
		json_pack("{sI so sI sI sI sf sf so}", "time", (json_int_t)training->time, "method",
			  records_string(training->method), "seed", (json_int_t)training->seed,
			  "examples", (json_int_t)training->examples, "held_out",
			  (json_int_t)training->held_out, "accuracy", training->accuracy, "recall",
			  training->recall, "note", records_string(training->note));
	if (*training->split)
		failed |= json_object_set_new(trained, "split", records_string(training->split));
	description = json_pack("{ss si sb sI so so}", "head", head->name, "version", head->version,
				"independent", head->independent, "features",
				(json_int_t)version->feature_count, "classes", classes, "training",
				trained);
	if (head->tags)
		failed |= json_object_set_new(description, "tags", json_integer(head->tags));
	text = failed ? NULL : json_dumps(description, JSON_COMPACT | JSON_SORT_KEYS);
	json_decref(description);
	return text;
}

int update_digest(struct digest *digest, const struct head_version *version, struct error *err)
{
	size_t size = head_version_size(version), classes = version->stored.class_count;
	char *text = describe(version);
	struct digest parts[4];
	bool failed = !text || digest_memory(&parts[0], text, strlen(text)) ||
		digest_memory(&parts[1], version->weights, (size + classes) * sizeof(float)) ||
		digest_memory(&parts[2], version->prototypes, (size + 1) * sizeof(float)) ||
		digest_memory(&parts[3], version->suffix.data, version->suffix.size) ||
		digest_memory(digest, parts, (version->suffix.size ? 4 : 3) * sizeof(*parts));

	free(text);
	return failed ? error_memory(err) : 0;
}

/* Fill @guess, which is zeroed, with the rows of @base's classes that @head has too. */
static void copy_shared_classes(struct head_version *guess, const struct stored_head *head,
				const struct head_version *base)
{
	const struct stored_head *from = &base->stored;
	size_t width = guess->feature_count, size = width * sizeof(float);

	for (size_t i = 0; i < head->class_count; i++) {
		const struct class_name *same =
			bsearch(&head->classes[i], from->classes, from->class_count, sizeof(*same),
				compare_class_names);
		size_t start = same ? (same - from->classes) * width : 0;

		if (!same)
			continue;
		memcpy(guess->weights + i * width, base->weights + start, size);
		memcpy(guess->prototypes + i * width, base->prototypes + start, size);
	}
}

/* One run of values, which travels as a delta against @base unless that is NULL. */
struct packed_array {
	float *values;
	const float *base;
	size_t count;
};

#define ARRAY_LIMIT 6

/* Returns how many there are. */
static size_t list_arrays(struct packed_array arrays[ARRAY_LIMIT],
			  const struct head_version *version, const struct head_version *guess,
			  bool with_validation)
{
	size_t size = head_version_size(version), classes = version->stored.class_count;

	arrays[0] = (struct packed_array){ .values = version->weights,
					   .base = guess->weights,
					   .count = size };
	arrays[1] = (struct packed_array){ .values = version->weights + size, .count = classes };
	arrays[2] = (struct packed_array){ .values = version->prototypes,
					   .base = guess->prototypes,
					   .count = size };
	arrays[3] = (struct packed_array){ .values = version->prototypes + size, .count = 1 };
	if (!with_validation)
		return 4;
	arrays[4] = (struct packed_array){ .values = version->validation,
					   .base = version->weights,
					   .count = size };
	arrays[5] = (struct packed_array){ .values = version->validation + size, .count = classes };
	return 6;
}

int update_pack(struct head_update *update, struct memory_pool *pool,
		const struct head_version *version, const struct head_version *base,
		bool with_validation, struct error *err)
{
	const struct stored_head *head = &version->stored;
	const struct bytes *suffix = &version->suffix;
	struct head_version guess = { .stored.class_count = head->class_count,
				      .feature_count = version->feature_count };
	struct packed_array arrays[ARRAY_LIMIT];
	struct bytes out = { 0 };
	size_t count;
	int ret = base ? head_version_allocate(&guess, false, err) : 0;

	*update = (struct head_update){
		.head = pool_copy_text(pool, head->name),
		.version = head->version,
		.base = base ? base->stored.version : 0,
		.independent = head->independent,
		.tags = head->tags,
		.has_validation = with_validation && version->validation,
		.feature_count = version->feature_count,
		.classes = { .words = pool_calloc(pool, head->class_count, sizeof(char *)),
			     .count = head->class_count },
		.training = version->training,
		.suffix = { .data = pool_copy(pool, suffix->data, suffix->size),
			    .size = suffix->size },
	};
	for (size_t i = 0; !pool->failed && i < head->class_count; i++)
		update->classes.words[i] = pool_copy_text(pool, head->classes[i].name);
	if (!ret && base)
		copy_shared_classes(&guess, head, base);
	count = list_arrays(arrays, version, &guess, update->has_validation);
	for (size_t i = 0; !ret && i < count; i++)
		ret = delta_pack(&out, arrays[i].values, arrays[i].base, arrays[i].count, err);
	free(guess.weights);
	free(guess.prototypes);
	update->arrays = (struct slice){ .data = pool_adopt(pool, out.data), .size = out.size };
	return pool->failed ? error_memory(err) : ret;
}

int update_unpack(struct head_version *version, const struct head_update *update,
		  const struct head_version *base, size_t feature_count, struct error *err)
{
	struct stored_head *head = &version->stored;
	struct packed_array arrays[ARRAY_LIMIT];
	struct slice in = update->arrays;
	size_t count;
	int ret;

	if (update->feature_count != feature_count || !update->classes.count)
		return error_malformed(err, "a head is for another backbone, or has no classes");
	if (update->base != (base ? base->stored.version : 0))
		return error_malformed(err, "a delta is against a version that is not here");
	text_copy(head->name, update->head);
	head->version = update->version;
	head->independent = update->independent;
	head->tags = update->tags;
	head->kept = MIN(update->classes.count, LABELS_KEPT);
	version->feature_count = feature_count;
	version->training = update->training;
	ret = classes_append(head, &update->classes, err);
	if (!ret)
		ret = head_version_allocate(version, update->has_validation, err);
	if (ret)
		return ret;

	/* Each array starts as the guess, and is unpacked in place. */
	if (base)
		copy_shared_classes(version, head, base);
	count = list_arrays(arrays, version, base ? version : &(struct head_version){ 0 },
			    update->has_validation);
	for (size_t i = 0; !ret && i < count; i++)
		ret = delta_unpack(&in, arrays[i].values, arrays[i].base, arrays[i].count, err);
	if (ret || !*update->training.split)
		return ret;
	bytes_add(&version->suffix, update->suffix.data, update->suffix.size);
	if (version->suffix.failed)
		return error_memory(err);
	return suffix_read_keys(&(struct cache_keys){ 0 }, update->suffix, err);
}

int update_find(struct catalog *catalog, const struct backbone *backbone, const char *head,
		int *version, struct digest *digest, struct error *err)
{
	size_t size = sizeof(*digest);
	void *stored = NULL;
	int64_t id;
	int ret = version_find(catalog, backbone->id, head, version, &id, err);

	if (ret <= 0)
		return ret;
	ret = part_load(catalog, id, PART_DIGEST, &stored, &size, err);
	if (!ret)
		memcpy(digest, stored, size);
	free(stored);
	if (ret == -ENOENT || ret == -EUCLEAN)
		return 0;
	return ret ? ret : 1;
}

/* A deep training may have learned from a store, lost it, and gone on from its checkpoint. */
static int store_without_provenance(struct head_version *version, struct catalog *catalog,
				    const struct backbone *backbone, struct error *err)
{
	struct provenance provenance = { 0 };
	struct examples examples;
	int ret = 0;

	examples_init(&examples, 0);
	if (version->suffix.size)
		ret = examples_list(&examples, catalog, backbone, version->stored.name, err);
	if (!ret && examples.count)
		ret = provenance_list(&provenance, &examples, err);
	if (!ret)
		ret = head_version_store(version, catalog, backbone, &provenance, err);
	provenance_release(&provenance);
	examples_release(&examples);
	return ret;
}

/* A catalog may have trained that number by itself, before it joined. Its taught labels stay. */
static int store(struct head_version *version, struct catalog *catalog,
		 const struct backbone *backbone, const struct digest *digest,
		 const struct provenance *provenance, struct error *err)
{
	struct stored_head *head = &version->stored;
	struct digest present = { 0 };
	int64_t id;
	int ret = update_find(catalog, backbone, head->name, &head->version, &present, err);

	if (ret < 0 || digest_equal(&present, digest))
		return MIN(ret, 0);
	ret = version_find(catalog, backbone->id, head->name, &head->version, &id, err);
	if (ret > 0) {
		log_warning(
			"the cluster's version %d of the head '%s' replaces the one that was here",
			head->version, head->name);
		ret = version_drop(catalog, id, err);
	}
	if (ret)
		return ret;
	if (provenance)
		ret = head_version_store(version, catalog, backbone, provenance, err);
	else
		ret = store_without_provenance(version, catalog, backbone, err);
	if (ret)
		return ret;
	return part_store(catalog, head->id, PART_DIGEST, digest, sizeof(*digest), err);
}

int update_install(struct catalog *catalog, const struct backbone *backbone,
		   const struct head_update *update, const struct digest *digest,
		   const struct provenance *provenance, struct error *err)
{
	struct head_version version = { 0 }, base = { 0 };
	struct digest found;
	int ret = 0;

	if (update->base)
		ret = head_version_load(&base, catalog, backbone, update->head, update->base, err);
	if (ret >= 0)
		ret = update_unpack(&version, update, ret ? &base : NULL, backbone->feature_count,
				    err);
	if (!ret)
		ret = update_digest(&found, &version, err);
	if (!ret && !digest_equal(&found, digest))
		ret = error_malformed(err, "a head is not the one that the tuner signed");
	if (ret)
		goto out;
	ret = catalog_begin_write(catalog, err);
	if (!ret)
		ret = store(&version, catalog, backbone, digest, provenance, err);
	ret = catalog_end(catalog, ret, err);
out:
	head_version_release(&base);
	head_version_release(&version);
	return ret;
}
