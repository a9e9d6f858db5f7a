// SPDX-License-Identifier: MIT
#include "ingest/trained_heads.h"

#include <stdlib.h>

#include "base/array.h"
#include "base/log.h"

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

int trained_load(struct trained_head *trained, struct catalog *catalog,
		 const struct backbone *backbone, const char *name, int version, struct error *err)
{
	struct head *head = &trained->head;
	int ret = head_find(catalog, &trained->stored, backbone->id, name, version, err);
	size_t count = trained->stored.class_count * backbone->feature_count,
	       size = (count + 1) * sizeof(float);
	void *keys;

	*head = (struct head){ .feature_count = backbone->feature_count,
			       .class_count = trained->stored.class_count,
			       .independent = trained->stored.independent };
	if (ret <= 0)
		return ret;
	ret = trained_load_weights(head, catalog, trained->stored.id, PART_WEIGHTS, err);
	if (ret)
		return ret;
	if (head_is_vocabulary(&trained->stored)) {
		head->classes = trained->stored.classes;
		ret = word_head_prepare(head, 0, err);
		return ret ?: 1;
	}
	if (trained->stored.tags) {
		head->cutoff = TAG_CUTOFF;
		ret = trained->stored.tags == TAGS_BY_REGIONS ? word_head_prepare(head, 0, err) : 0;
		return ret ?: 1;
	}
	ret = part_load(catalog, trained->stored.id, PART_PROTOTYPES, (void **)&head->prototypes,
			&size, err);
	if (ret)
		return ret;
	head->floor = head->prototypes[count];

	size = sizeof(trained->keys);
	ret = part_load(catalog, trained->stored.id, PART_CACHES, &keys, &size, err);
	trained->deep = !ret;
	if (!ret)
		memcpy(&trained->keys, keys, size);
	free(keys);
	return !ret || ret == -ENOENT ? 1 : ret;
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

int regions_read(struct regions *regions, struct catalog *catalog, const struct backbone *cache,
		 int64_t content, struct error *err)
{
	int ret = cache_read(catalog, cache, content, &regions->records, err);

	regions->size = ret > 0 ? cache->feature_count : 0;
	return MIN(ret, 0);
}

void trained_release(struct trained_head *trained)
{
	head_release(&trained->head);
	stored_head_release(&trained->stored);
}

int serving_heads_refresh(struct serving_heads *serving, struct catalog *catalog,
			  const struct backbone *backbone, struct error *err)
{
	struct stored_head *heads;
	int64_t generation;
	size_t count;
	int ret = heads_generation(catalog, &generation, err);

	if (ret || generation == serving->generation)
		return ret;
	serving_heads_release(serving);
	ret = heads_list(catalog, backbone->id, &heads, &count, err);
	for (size_t i = 0; ret >= 0 && i < count; i++) {
		struct trained_head *trained;

		if (!heads[i].serving || head_is_classifier(&heads[i]))
			continue;
		trained = array_append(serving->heads, serving->count);
		ret = trained ? trained_load(trained, catalog, backbone, heads[i].name, 0, err) :
				error_memory(err);
		/* A damaged head must not keep photos from getting the others' labels. */
		if (ret == -EUCLEAN) {
			log_warning("%s", err->message);
			trained_release(&serving->heads[--serving->count]);
			ret = 0;
		}
	}
	heads_free(heads, count);
	serving->generation = ret < 0 ? -1 : generation;
	return MIN(ret, 0);
}

void serving_heads_release(struct serving_heads *serving)
{
	for (size_t i = 0; i < serving->count; i++)
		trained_release(&serving->heads[i]);
	free(serving->heads);
	*serving = (struct serving_heads){ 0 };
}

int trained_predict(const struct trained_head *trained, const struct inference_request *photo,
		    struct prediction *prediction, struct error *err)
{
	const struct suffix_output *own = suffix_output_find(photo->suffix_output, &trained->keys);
	int ret;

	if (trained->deep && !own)
		return 0;
	ret = predict_labels(prediction, &trained->head, trained->stored.kept,
			     trained->deep ? own->features : photo->features,
			     request_regions(photo), err);
	return ret ?: 1;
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
	if (!ret)
		ret = suffix_start(suffix, err);
	free(packed);
	return ret;
}

/* Under the labeller's lock. */
static int load_suffixes(struct labeller *labeller, struct catalog *catalog, int64_t generation,
			 struct error *err)
{
	struct serving_suffixes *suffixes;
	struct stored_head *heads;
	size_t count;
	int ret = heads_list(catalog, labeller->backbone.id, &heads, &count, err);

	suffixes = suffixes_create(&labeller->loaded, count, generation);
	if (!suffixes)
		ret = error_memory(err);
	for (size_t i = 0; !ret && i < count; i++) {
		struct tuned_suffix *suffix = &suffixes->items[suffixes->count];

		if (!heads[i].serving || head_is_base(&heads[i]))
			continue;
		ret = suffix_load(suffix, labeller->model, catalog, heads[i].id, err);
		suffixes->count += !ret;
		if (ret)
			suffix_release(suffix);
		if (ret == -EUCLEAN || ret == ERROR_MALFORMED)
			log_warning("the head '%s': %s", heads[i].name, err->message);
		/* It is not deep, or is damaged, which must not keep the others from serving. */
		if (ret == -ENOENT || ret == -EUCLEAN || ret == ERROR_MALFORMED)
			ret = 0;
	}
	heads_free(heads, count);
	suffixes_return(ret ? suffixes : labeller->suffixes);
	if (!ret)
		labeller->suffixes = suffixes;
	return ret;
}

int suffixes_follow(struct serving_suffixes **suffixes, struct labeller *labeller,
		    struct catalog *catalog, struct error *err)
{
	int64_t generation;
	int ret = heads_generation(catalog, &generation, err);

	suffixes_return(*suffixes);
	*suffixes = NULL;
	if (ret || !generation)
		return ret;
	pthread_mutex_lock(&labeller->lock);
	if (!labeller->suffixes || labeller->suffixes->generation < generation)
		ret = load_suffixes(labeller, catalog, generation, err);
	if (!ret && labeller->suffixes->count) {
		*suffixes = labeller->suffixes;
		labeller->suffixes->users++;
	}
	pthread_mutex_unlock(&labeller->lock);
	return ret;
}
