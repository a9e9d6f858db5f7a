// SPDX-License-Identifier: MIT
#include "ingest/trained_heads.h"

#include <stdlib.h>

#include "base/array.h"
#include "base/log.h"
#include "kernels/cpu/vector.h"

int trained_load_weights(struct head *head, struct catalog *catalog, int64_t id, enum part part,
			 struct error *err)
{
	size_t count = head->class_count * head->feature_count,
	       size = (count + head->class_count) * sizeof(float);
	int ret = part_load(catalog, id, part, (void **)&head->weights, &size, err);

	if (ret)
		return ret;
	head->bias = malloc(head->class_count * sizeof(float));
	if (!head->bias)
		return error_memory(err);
	memcpy(head->bias, head->weights + count, head->class_count * sizeof(float));
	return 0;
}

static int load_keys(struct trained_head *trained, struct catalog *catalog, struct error *err)
{
	size_t size = sizeof(trained->keys);
	void *keys;
	int ret = part_load(catalog, trained->stored.id, PART_CACHES, &keys, &size, err);

	trained->deep = !ret;
	if (!ret)
		memcpy(&trained->keys, keys, size);
	free(keys);
	return ret == -ENOENT ? 0 : ret;
}

int trained_load(struct trained_head *trained, struct catalog *catalog,
		 const struct backbone *backbone, const char *name, int version, struct error *err)
{
	struct head *head = &trained->head;
	int ret = head_find(catalog, &trained->stored, backbone->id, name, version, err);
	size_t count = trained->stored.class_count * backbone->feature_count,
	       size = (count + 1) * sizeof(float);

	*head = (struct head){ .feature_count = backbone->feature_count,
			       .class_count = trained->stored.class_count,
			       .independent = trained->stored.independent };
	if (ret <= 0)
		return ret;
	ret = trained_load_weights(head, catalog, trained->stored.id, PART_WEIGHTS, err);
	if (!ret)
		ret = part_load(catalog, trained->stored.id, PART_PROTOTYPES,
				(void **)&head->prototypes, &size, err);
	if (!ret)
		head->floor = head->prototypes[count];
	if (ret)
		return ret;
	ret = load_keys(trained, catalog, err);
	if (ret)
		return ret;
	return 1;
}

int trained_find_features(const struct trained_head *trained, struct catalog *catalog,
			  struct backbone *backbone, struct error *err)
{
	int ret;

	if (!trained->deep)
		return 0;
	backbone->id = 0;
	ret = backbone_find(catalog, backbone, &trained->keys.features, err);
	return MIN(ret, 0);
}

void trained_release(struct trained_head *trained)
{
	head_release(&trained->head);
	stored_head_release(&trained->stored);
}

/* A damaged head must not keep photos from getting the others' labels. */
static int enlist(struct roster *roster, struct catalog *catalog, const struct backbone *backbone,
		  const char *name, struct error *err)
{
	struct trained_head *trained = array_append(roster->heads, roster->count);
	int ret = trained ? trained_load(trained, catalog, backbone, name, 0, err) :
			    error_memory(err);

	if (ret != -EUCLEAN)
		return MIN(ret, 0);
	log_warning("%s", err->message);
	trained_release(&roster->heads[--roster->count]);
	return 0;
}

int roster_refresh(struct roster *roster, struct catalog *catalog, const struct backbone *backbone,
		   struct error *err)
{
	struct stored_head *heads;
	int64_t generation;
	size_t count;
	int ret = heads_generation(catalog, &generation, err);

	if (ret || generation == roster->generation)
		return ret;
	roster_release(roster);
	ret = heads_list(catalog, backbone->id, &heads, &count, err);
	for (size_t i = 0; !ret && i < count; i++)
		if (heads[i].serving && !head_is_base(&heads[i]))
			ret = enlist(roster, catalog, backbone, heads[i].name, err);
	heads_free(heads, count);
	roster->generation = ret ? -1 : generation;
	return ret;
}

void roster_release(struct roster *roster)
{
	for (size_t i = 0; i < roster->count; i++)
		trained_release(&roster->heads[i]);
	free(roster->heads);
	*roster = (struct roster){ 0 };
}

int trained_predict(const struct trained_head *trained, const half *stored,
		    const struct suffix_output *suffix_output, struct prediction *prediction,
		    struct error *err)
{
	const struct head *head = &trained->head;
	float *features;

	suffix_output = trained->deep ? suffix_output_find(suffix_output, &trained->keys) : NULL;
	if (trained->deep && !suffix_output)
		return 0;
	features = malloc((head->feature_count + head->class_count) * sizeof(float));
	if (!features)
		return error_memory(err);
	cpu_from_half(features, suffix_output ? suffix_output->features : stored,
		      head->feature_count);
	head_score(head, features + head->feature_count, features);
	prediction->count = head_choose(head, prediction->labels, trained->stored.kept,
					features + head->feature_count, features);
	free(features);
	return 1;
}

int roster_label(const struct roster *roster, struct catalog *catalog, int64_t content,
		 const half *features, const struct suffix_output *suffix_output, struct error *err)
{
	struct prediction prediction;
	int ret = 0;

	for (size_t i = 0; !ret && i < roster->count; i++) {
		ret = trained_predict(&roster->heads[i], features, suffix_output, &prediction, err);
		if (ret > 0)
			ret = predictions_replace(catalog, &roster->heads[i].stored, &content,
						  &prediction, 1, err);
	}
	return ret;
}

int suffix_load(struct tuned_suffix *suffix, const struct model *model, struct catalog *catalog,
		int64_t id, struct error *err)
{
	size_t size = 0;
	void *packed;
	int ret = part_load(catalog, id, PART_SUFFIX, &packed, &size, err);

	if (!ret)
		ret = suffix_unpack(suffix, model, (struct slice){ .data = packed, .size = size },
				    err);
	free(packed);
	return ret;
}
