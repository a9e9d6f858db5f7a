// SPDX-License-Identifier: MIT
#include "cluster/head_update.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/log.h"
#include "base/text.h"
#include "exchange/records.h"
#include "infer/tuned_suffix.h"

#define FEATURE_LIMIT 65536

void update_round(struct head_version *head_version)
{
	round_for_sending(head_version->weights, head_version_size(head_version), WEIGHT_PRECISION);
	round_for_sending(head_version->trial, head_version_size(head_version), WEIGHT_PRECISION);
	round_for_sending(head_version->prototypes, head_version_size(head_version),
			  PROTOTYPE_PRECISION);
}

#define TRAINING_FORMAT(text, optional) "{sI s" text " sI sI sI sf sf s" text " " optional "}"

json_t *update_describe_training(const struct training *training)
{
	return json_pack(TRAINING_FORMAT("o", "ss*"), "time", (json_int_t)training->time, "method",
			 records_string(training->method), "seed", (json_int_t)training->seed,
			 "examples", (json_int_t)training->examples, "held_out",
			 (json_int_t)training->held_out, "accuracy", training->accuracy, "recall",
			 training->recall, "note", records_string(training->note), "split",
			 *training->split ? training->split : NULL);
}

int update_read_training(struct training *training, const json_t *described, struct error *err)
{
	const char *method = "", *note = "", *split = "";
	int ret = fields_unpack(described, err, TRAINING_FORMAT("s", "s?s"), "time",
				&training->time, "method", &method, "seed", &training->seed,
				"examples", &training->examples, "held_out", &training->held_out,
				"accuracy", &training->accuracy, "recall", &training->recall,
				"note", &note, "split", &split);

	text_copy(training->method, method);
	text_copy(training->note, note);
	text_copy(training->split, split);
	return ret;
}

static json_t *describe_classes(const struct stored_head *head)
{
	json_t *names = json_array();

	for (size_t i = 0; i < head->class_count; i++) {
		if (json_array_append_new(names, records_string(head->classes[i].name))) {
			json_decref(names);
			return NULL;
		}
	}
	return names;
}

static json_t *describe(const struct head_version *head_version)
{
	const struct stored_head *head = &head_version->stored;

	return json_pack("{ss si sb sI so so}", "head", head->name, "version", head->version,
			 "independent", head->independent, "features",
			 (json_int_t)head_version->feature_count, "classes", describe_classes(head),
			 "training", update_describe_training(&head_version->training));
}

int update_digest(struct digest *digest, const struct head_version *head_version, struct error *err)
{
	size_t size = head_version_size(head_version), classes = head_version->stored.class_count;
	json_t *description = describe(head_version);
	char *text = json_dumps(description, JSON_COMPACT | JSON_SORT_KEYS);
	struct digest parts[4];
	bool failed = !text || digest_memory(&parts[0], text, strlen(text)) ||
		digest_memory(&parts[1], head_version->weights, (size + classes) * sizeof(float)) ||
		digest_memory(&parts[2], head_version->prototypes, (size + 1) * sizeof(float)) ||
		digest_memory(&parts[3], head_version->suffix.data, head_version->suffix.size) ||
		digest_memory(digest, parts, (head_version->suffix.size ? 4 : 3) * sizeof(*parts));

	free(text);
	json_decref(description);
	return failed ? error_memory(err) : 0;
}

/* Fill @rows, which are zeroed, with those of @base's classes of the same names. */
static void align(float *rows, const struct head_version *head_version,
		  const struct head_version *base, const float *base_rows)
{
	const struct stored_head *from = &base->stored;
	size_t width = head_version->feature_count;

	for (size_t i = 0; i < head_version->stored.class_count; i++) {
		const struct class_name *same =
			bsearch(&head_version->stored.classes[i], from->classes, from->class_count,
				sizeof(*same), compare_class_names);

		if (same)
			memcpy(rows + i * width, base_rows + (same - from->classes) * width,
			       width * sizeof(*rows));
	}
}

static int pack_arrays(struct bytes *out, const struct head_version *head_version,
		       const struct head_version *guess, bool with_trial, struct error *err)
{
	size_t size = head_version_size(head_version), classes = head_version->stored.class_count;
	int ret = delta_pack(out, head_version->weights, guess->weights, size, err);

	ret = ret ?: delta_pack(out, head_version->weights + size, NULL, classes, err);
	ret = ret ?: delta_pack(out, head_version->prototypes, guess->prototypes, size, err);
	ret = ret ?: delta_pack(out, head_version->prototypes + size, NULL, 1, err);
	if (ret || !with_trial)
		return ret;
	return delta_pack(out, head_version->trial, head_version->weights, size, err) ?:
		delta_pack(out, head_version->trial + size, NULL, classes, err);
}

int update_pack(struct message *update, const struct head_version *head_version,
		const struct head_version *base, bool with_trial, struct error *err)
{
	struct head_version guess = { .stored.class_count = head_version->stored.class_count,
				      .feature_count = head_version->feature_count };
	int ret = base ? head_version_allocate(&guess, false, err) : 0;

	with_trial &= !!head_version->trial;
	if (!ret && base) {
		align(guess.weights, head_version, base, base->weights);
		align(guess.prototypes, head_version, base, base->prototypes);
	}
	ret = ret ?: pack_arrays(&update->data, head_version, &guess, with_trial, err);
	free(guess.weights);
	free(guess.prototypes);
	bytes_add(&update->data, head_version->suffix.data, head_version->suffix.size);
	if (!ret && update->data.failed)
		return error_memory(err);
	if (!ret &&
	    json_object_update_new(update->fields,
				   json_pack("{so si sb}", "update", describe(head_version), "base",
					     base ? base->stored.version : 0, "trial", with_trial)))
		ret = error_memory(err);
	return ret;
}

int update_base(const struct message *update)
{
	return (int)fields_number(update->fields, "base");
}

static int read_description(struct head_version *head_version, const json_t *description,
			    struct error *err)
{
	struct stored_head *head = &head_version->stored;
	json_t *classes, *training;
	int independent, features, ret;
	const char *name;

	ret = fields_unpack(description, err, "{ss si sb si so so}", "head", &name, "version",
			    &head->version, "independent", &independent, "features", &features,
			    "classes", &classes, "training", &training);
	if (ret)
		return ret;
	if (head_check_name(name, err) || head->version < 1 || features < 1 ||
	    features > FEATURE_LIMIT)
		return error_malformed(err, "a head has no sound name, number or width");
	text_copy(head->name, name);
	head->independent = independent;
	head->kept = MIN(json_array_size(classes), LABELS_KEPT);
	head_version->feature_count = features;
	if (!json_array_size(classes) || json_array_size(classes) > CLASS_LIMIT)
		return error_malformed(err, "there are no classes, or too many");
	for (size_t i = 0; !ret && i < json_array_size(classes); i++) {
		char *class = (char *)(json_string_value(json_array_get(classes, i)) ?: "");

		ret = classes_append(head, &(struct word_list){ .words = &class, .count = 1 }, err);
	}
	return ret ?: update_read_training(&head_version->training, training, err);
}

int update_unpack(struct head_version *head_version, const struct message *update,
		  const struct head_version *base, size_t feature_count, struct error *err)
{
	bool with_trial = json_is_true(json_object_get(update->fields, "trial"));
	struct slice in = bytes_slice(&update->data);
	int ret = read_description(head_version, json_object_get(update->fields, "update"), err);
	size_t size = head_version_size(head_version), classes = head_version->stored.class_count;

	if (!ret && head_version->feature_count != feature_count)
		ret = error_malformed(err, "a head is for another backbone");
	if (!ret && update_base(update) != (base ? base->stored.version : 0))
		ret = error_malformed(err, "a delta is against a version that is not here");
	ret = ret ?: head_version_allocate(head_version, with_trial, err);
	if (!ret && base) {
		align(head_version->weights, head_version, base, base->weights);
		align(head_version->prototypes, head_version, base, base->prototypes);
	}

	ret = ret ?:
		delta_unpack(&in, head_version->weights, base ? head_version->weights : NULL, size,
			     err);
	ret = ret ?: delta_unpack(&in, head_version->weights + size, NULL, classes, err);
	ret = ret ?:
		delta_unpack(&in, head_version->prototypes, base ? head_version->prototypes : NULL,
			     size, err);
	ret = ret ?: delta_unpack(&in, head_version->prototypes + size, NULL, 1, err);
	if (!ret && with_trial)
		ret = delta_unpack(&in, head_version->trial, head_version->weights, size, err) ?:
			delta_unpack(&in, head_version->trial + size, NULL, classes, err);
	if (ret || !*head_version->training.split)
		return ret;
	bytes_add(&head_version->suffix, in.data, in.size);
	return head_version->suffix.failed ? error_memory(err) :
					     suffix_read_keys(&(struct cache_keys){ 0 }, in, err);
}

int update_find(struct catalog *catalog, const struct backbone *backbone, const char *head,
		int *version, struct digest *digest, struct error *err)
{
	size_t size = sizeof(*digest);
	void *stored = NULL;
	int64_t id;
	int ret = version_find(catalog, backbone->id, head, version, &id, err);

	if (ret > 0)
		ret = part_load(catalog, id, PART_DIGEST, &stored, &size, err) ?: 1;
	if (ret > 0)
		memcpy(digest, stored, size);
	free(stored);
	return ret == -ENOENT || ret == -EUCLEAN ? 0 : ret;
}

/* A deep training may have learned from a store, lost it, and gone on from its checkpoint. */
static int store_without_provenance(struct head_version *head_version, struct catalog *catalog,
				    const struct backbone *backbone, struct error *err)
{
	struct provenance provenance = { 0 };
	struct examples examples;
	int ret = 0;

	examples_init(&examples, 0);
	if (head_version->suffix.size)
		ret = examples_list(&examples, catalog, backbone, head_version->stored.name, err);
	if (!ret && examples.count)
		ret = provenance_list(&provenance, &examples, err);
	ret = ret ?: head_version_store(head_version, catalog, backbone, &provenance, err);
	provenance_release(&provenance);
	examples_release(&examples);
	return ret;
}

/* A catalog may have trained that number by itself, before it joined. Its taught labels stay. */
static int store(struct head_version *head_version, struct catalog *catalog,
		 const struct backbone *backbone, const struct digest *digest,
		 const struct provenance *provenance, struct error *err)
{
	struct stored_head *head = &head_version->stored;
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
	if (!ret)
		ret = provenance ?
			head_version_store(head_version, catalog, backbone, provenance, err) :
			store_without_provenance(head_version, catalog, backbone, err);
	return ret ?: part_store(catalog, head->id, PART_DIGEST, digest, sizeof(*digest), err);
}

int update_install(struct catalog *catalog, const struct backbone *backbone,
		   const struct message *update, const struct digest *digest,
		   const struct provenance *provenance, struct error *err)
{
	const char *head = fields_text(json_object_get(update->fields, "update"), "head");
	struct head_version head_version = { 0 }, base = { 0 };
	struct digest found;
	int ret = catalog_begin_read(catalog, err);

	if (!ret && update_base(update))
		ret = head_version_load(&base, catalog, backbone, head, update_base(update), err);
	ret = catalog_end(catalog, MIN(ret, 0), err);
	if (!ret)
		ret = update_unpack(&head_version, update, base.weights ? &base : NULL,
				    backbone->feature_count, err);
	ret = ret ?: update_digest(&found, &head_version, err);
	if (!ret && !digest_equal(&found, digest))
		ret = error_malformed(err, "a head is not the one that the tuner signed");
	if (!ret) {
		ret = catalog_begin_write(catalog, err);
		ret = catalog_end(
			catalog,
			ret ?: store(&head_version, catalog, backbone, digest, provenance, err),
			err);
	}
	head_version_release(&base);
	head_version_release(&head_version);
	return ret;
}
