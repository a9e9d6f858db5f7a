// SPDX-License-Identifier: MIT
#include "ingest/vocabulary_head.h"

#include <stdlib.h>

#include "base/log.h"
#include "catalog/properties.h"
#include "head/vocabulary.h"
#include "ingest/pinned_hub_commits.h"
#include "ingest/trained_heads.h"

#define PROPERTY_NAME "vocabulary"

/* Raise this when head/words.c scores otherwise, so that catalogs are relabelled. */
#define METHOD_VERSION 1

int vocabulary_load(struct catalog *catalog, char **text, struct error *err)
{
	struct bytes own = { 0 };
	int ret = property_load(catalog, PROPERTY_NAME, &own, err);

	*text = NULL;
	if (ret >= 0) {
		*text = own.size ? strndup((char *)own.data, own.size) :
				   strdup(vocabulary_built_in());
		ret = *text ? 0 : error_memory(err);
	}
	bytes_release(&own);
	return ret;
}

int vocabulary_save(struct catalog *catalog, const char *text, struct error *err)
{
	struct slice value = { .data = (const uint8_t *)text, .size = strlen(text) };

	return property_store(catalog, PROPERTY_NAME, value, err);
}

int vocabulary_load_scale(struct word_scale **scale, struct catalog *catalog, int64_t id,
			  size_t width, struct error *err)
{
	size_t size = word_scale_size(width);

	return part_load(catalog, id, PART_WORD_SCALE, (void **)scale, &size, err);
}

/* Of @text, or with NULL of the catalog's vocabulary. */
static int hash_source(struct digest *source, struct catalog *catalog, const char *text,
		       struct error *err)
{
	char *own = NULL;
	int ret = text ? 0 : vocabulary_load(catalog, &own, err);

	if (ret)
		return ret;
	text = text ?: own;
	ret = digest_memory(source, text, strlen(text)) ? error_memory(err) : 0;
	source->bytes[0] += METHOD_VERSION;
	free(own);
	return ret;
}

/* Whether the serving version is sound, and was made from @source. Returns 1 or 0. */
static int serves_already(struct catalog *catalog, const struct digest *key,
			  const struct digest *source, struct error *err)
{
	struct trained_head serving = { 0 };
	struct word_scale *scale = NULL;
	size_t size = sizeof(*source);
	struct backbone backbone;
	void *stored = NULL;
	int ret = backbone_find(catalog, &backbone, key, err);

	if (ret > 0)
		ret = trained_load(&serving, catalog, &backbone, BASE_HEAD, 0, err);
	if (ret <= 0)
		goto out;
	ret = vocabulary_load_scale(&scale, catalog, serving.stored.id, backbone.feature_count,
				    err);
	if (!ret)
		ret = part_load(catalog, serving.stored.id, PART_DIGEST, &stored, &size, err);
	if (!ret)
		ret = digest_equal(stored, source);
out:
	trained_release(&serving);
	free(scale);
	free(stored);
	return ret == -EUCLEAN || ret == -ENOENT ? 0 : ret;
}

static int compute(struct vocabulary_head *head, const struct labeller *labeller, const char *text,
		   struct error *err)
{
	size_t width = labeller->backbone.feature_count, count;
	struct stored_head *stored = &head->stored;
	int ret;

	*stored = (struct stored_head){ .name = BASE_HEAD, .independent = true };
	ret = vocabulary_parse(&stored->classes, &stored->class_count, text, err);
	if (ret)
		return error_wrap(err, ret, "the vocabulary");
	count = stored->class_count;
	stored->kept = MIN(count, LABELS_KEPT);
	head->weights = calloc(count * (width + 1), sizeof(float));
	head->scale = malloc(word_scale_size(width));
	if (!head->weights || !head->scale)
		return error_memory(err);
	ret = word_features_get(head->weights, labeller->model,
				&(struct word_request){ .classes = stored->classes,
							.count = count,
							.pool = &labeller->pool,
							.progress = labeller->word_progress },
				err);
	if (!ret)
		ret = word_scale_get(head->scale, labeller->model, err);
	for (size_t i = 0; !ret && i < count; i++)
		head->weights[count * width + i] =
			word_calibrate(head->weights + i * width, width, head->scale, 0);
	return ret;
}

int vocabulary_head_prepare(struct vocabulary_head *head, const struct labeller *labeller,
			    struct catalog *catalog, const char *text, struct error *err)
{
	char *own = NULL;
	int ret = text ? 0 : vocabulary_load(catalog, &own, err);

	if (ret)
		return ret;
	text = text ?: own;
	ret = hash_source(&head->source, catalog, text, err);
	if (!ret)
		ret = serves_already(catalog, &labeller->backbone.key, &head->source, err);
	if (!ret)
		ret = compute(head, labeller, text, err);
	free(own);
	return MIN(ret, 0);
}

void vocabulary_head_release(struct vocabulary_head *head)
{
	stored_head_release(&head->stored);
	free(head->weights);
	free(head->scale);
}

int vocabulary_head_publish(struct vocabulary_head *head, struct catalog *catalog,
			    const struct backbone *backbone, struct error *err)
{
	struct stored_head *stored = &head->stored;
	size_t width = backbone->feature_count;
	struct digest wanted;
	int64_t serving;
	int ret;

	if (!stored->class_count)
		return 0;
	ret = serves_already(catalog, &backbone->key, &head->source, err);
	if (ret) /* another program has got there first */
		return MIN(ret, 0);
	ret = hash_source(&wanted, catalog, NULL, err);
	if (ret)
		return ret;
	ret = version_find(catalog, backbone->id, BASE_HEAD, &stored->version, &serving, err);
	if (ret > 0 && !digest_equal(&wanted, &head->source))
		return 0;
	if (!ret) /* a repair may have left earlier versions, whose numbers are needed again */
		ret = heads_drop_old_vocabularies(catalog, backbone->id, err);
	if (ret < 0)
		return ret;
	stored->version++;
	ret = head_store(catalog, backbone->id, stored, err);
	if (!ret)
		ret = part_store(catalog, stored->id, PART_WEIGHTS, head->weights,
				 stored->class_count * (width + 1) * sizeof(float), err);
	if (!ret)
		ret = part_store(catalog, stored->id, PART_WORD_SCALE, head->scale,
				 word_scale_size(width), err);
	if (!ret)
		ret = part_store(catalog, stored->id, PART_DIGEST, &head->source,
				 sizeof(head->source), err);
	if (ret)
		return ret;
	return head_publish(catalog, stored, err);
}

int vocabulary_applies(struct catalog *catalog, const struct backbone *backbone, struct error *err)
{
	struct backbone regions;
	int64_t id;
	int version = 0, ret;

	if (backbone_is_cache(backbone))
		return 0;
	ret = version_find(catalog, backbone->id, BASE_HEAD, &version, &id, err);
	if (ret)
		return ret < 0 ? ret : version > 0;
	ret = regions_find(catalog, &regions, backbone, err);
	return ret ?: regions.id != 0;
}

int vocabulary_is_changing(struct catalog *catalog, const struct backbone *backbone,
			   struct error *err)
{
	struct stored_head *heads;
	size_t count;
	int ret = heads_list(catalog, backbone->id, &heads, &count, err);

	if (!ret)
		ret = count > 1 && head_is_vocabulary(&heads[1]);
	heads_free(heads, count);
	return ret;
}

int vocabulary_relabel(struct catalog *catalog, const struct backbone *backbone,
		       struct relabelling *relabelling, struct error *err)
{
	int64_t before, after;
	int ret = heads_generation(catalog, &before, err);

	if (!ret)
		ret = relabel(&(struct catalog_context){ .catalog = catalog }, backbone, BASE_HEAD,
			      relabelling, err);
	if (ret)
		return ret;
	ret = catalog_begin_write(catalog, err);
	if (!ret)
		ret = heads_generation(catalog, &after, err);
	/* Whoever has published yet another version meanwhile will drop them. */
	if (!ret && after == before)
		ret = heads_drop_old_vocabularies(catalog, backbone->id, err);
	return catalog_end(catalog, ret, err);
}

/* @labeller has only its backbone, and what computing the vectors needs besides a model. */
static int rebuild(struct labeller *labeller, struct catalog *catalog, struct error *err)
{
	const struct backbone *backbone = &labeller->backbone;
	struct vocabulary_head head = { 0 };
	int ret = pin_open_model(&labeller->model, catalog, backbone->model, backbone->fit, NULL,
				 err);

	if (ret)
		return ret;
	if (digest_equal(&labeller->model->origin, &backbone->origin))
		ret = vocabulary_head_prepare(&head, labeller, catalog, NULL, err);
	else
		ret = error_set(err, -ESTALE, "its weights have changed");
	if (ret)
		goto out;
	ret = catalog_begin_write(catalog, err);
	if (!ret)
		ret = vocabulary_head_publish(&head, catalog, backbone, err);
	ret = catalog_end(catalog, ret, err);
out:
	vocabulary_head_release(&head);
	model_close(labeller->model);
	return ret;
}

static int restore(struct labeller *labeller, struct catalog *catalog, struct error *err)
{
	const struct backbone *backbone = &labeller->backbone;
	struct stored_head serving;
	int64_t missing = 0;
	int ret = vocabulary_applies(catalog, backbone, err);

	if (ret <= 0)
		return ret;
	ret = head_find(catalog, &serving, backbone->id, BASE_HEAD, 0, err);
	if (ret > 0) {
		ret = predictions_count_missing(catalog, backbone->id, &serving, &missing, err);
	} else if (!ret) {
		ret = rebuild(labeller, catalog, err);
		missing = backbone->slots;
	}
	stored_head_release(&serving);
	if (ret || !missing)
		return ret;
	return vocabulary_relabel(catalog, backbone,
				  &(struct relabelling){ .pool = labeller->pool }, err);
}

void vocabularies_restore_all(struct catalog *catalog, const struct thread_pool *pool,
			      word_progress *progress)
{
	struct backbone *backbones;
	struct error err;
	size_t count;

	if (backbones_list(catalog, &backbones, &count, &err))
		log_warning("%s", err.message);
	for (size_t i = 0; i < count; i++) {
		struct labeller labeller = { .backbone = backbones[i],
					     .pool = *pool,
					     .word_progress = progress };

		if (restore(&labeller, catalog, &err))
			log_warning("cannot compute the lost labels of %s from its features: %s",
				    backbones[i].model, err.message);
	}
	free(backbones);
}
