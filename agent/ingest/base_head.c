// SPDX-License-Identifier: MIT
#include "ingest/base_head.h"

#include <stdlib.h>

#include "base/log.h"
#include "catalog/features.h"
#include "catalog/predictions.h"
#include "infer/loaded_model.h"
#include "ingest/pinned_hub_commits.h"

#define CHUNK 256 /* contents in a transaction, for which other writers wait */

struct stored_head base_head_describe(const struct model *model)
{
	if (!graph_classifier(&model->graph))
		return (struct stored_head){ 0 };
	return (struct stored_head){
		.name = BASE_HEAD,
		.kept = MIN(model->config.class_count, LABELS_KEPT),
		.independent = model->graph.multi_label,
		.classes = model->config.classes,
		.class_count = model->config.class_count,
	};
}

int classifier_find(struct catalog *catalog, struct stored_head *stored,
		    const struct backbone *backbone, struct error *err)
{
	int ret = head_find(catalog, stored, backbone->id, BASE_HEAD, 0, err);

	if (ret <= 0 || head_is_classifier(stored))
		return ret;
	stored_head_release(stored);
	return 0;
}

/*
 * Rescore the contents that follow *@last, and move it on. After the last of all, it is INT64_MAX.
 * With @only_missing, those that have labels keep them.
 */
static int rescore_chunk(struct catalog *catalog, const struct backbone *backbone,
			 const struct stored_head *stored, const struct head *head,
			 bool only_missing, int64_t *last, struct error *err)
{
	struct prediction predictions[CHUNK] = { 0 };
	int64_t *contents = NULL;
	size_t count;
	int ret;

	ret = features_list(catalog, backbone->id, *last, CHUNK, &contents, &count, err);
	if (ret)
		goto out;
	*last = count == CHUNK ? contents[CHUNK - 1] : INT64_MAX;
	if (only_missing)
		ret = predictions_keep_missing(catalog, stored, contents, &count, err);
	if (ret)
		goto out;
	for (size_t i = 0; i < count; i++) {
		const half *features;

		ret = features_read(catalog, backbone, contents[i], &features, err);
		if (ret == ERROR_DAMAGED_FEATURES) /* no labels until they are computed again */
			continue;
		if (ret > 0)
			ret = predict_labels(&predictions[i], head, LABELS_KEPT, features,
					     (struct regions){ 0 }, err);
		if (ret < 0)
			goto out;
	}
	ret = predictions_store(catalog, stored, contents, predictions, count, err);
	if (!ret && !only_missing && *last == INT64_MAX)
		ret = head_set_independent(catalog, stored, head->independent, err);
out:
	free(contents);
	return ret;
}

static int rescore_chunks(struct catalog *catalog, const struct backbone *backbone,
			  const struct stored_head *stored, const struct head *head,
			  bool only_missing, struct error *err)
{
	int ret = 0;

	for (int64_t last = 0; !ret && last != INT64_MAX;) {
		ret = catalog_begin_write(catalog, err);
		if (!ret)
			ret = rescore_chunk(catalog, backbone, stored, head, only_missing, &last,
					    err);
		ret = catalog_end(catalog, ret, err);
	}
	return ret;
}

int base_head_rescore(struct catalog *catalog, const struct backbone *backbone,
		      const struct head *head, struct error *err)
{
	struct stored_head stored;
	int ret = classifier_find(catalog, &stored, backbone, err);

	if (ret <= 0 || stored.independent == head->independent)
		goto out;
	log_note("%s needs %s: computing its scores again from the stored features",
		 backbone->model, head->independent ? "a sigmoid for each class" : "a softmax");
	ret = rescore_chunks(catalog, backbone, &stored, head, false, err);
out:
	stored_head_release(&stored);
	return MIN(ret, 0);
}

/* Returns 1, or 0 if the model now has other weights, which say nothing of the stored scores. */
static int load_model(struct model **model, struct loaded_model *loaded, struct catalog *catalog,
		      const struct backbone *backbone, struct error *err)
{
	int ret = pin_open_model(model, catalog, backbone->model, backbone->fit, NULL, err);

	if (ret || !digest_equal(&(*model)->origin, &backbone->origin))
		return ret;
	ret = loaded_model_init(loaded, *model, false, err);
	return ret ?: 1;
}

int base_head_load_weights(struct catalog *catalog, const struct backbone *backbone,
			   float **weights, struct error *err)
{
	struct loaded_model loaded = { 0 };
	const struct head *head = &loaded.head;
	struct model *model = NULL;
	int ret = load_model(&model, &loaded, catalog, backbone, err);
	size_t count = head->class_count * head->feature_count;

	if (ret >= 0 && !count)
		ret = error_set(err, -ESTALE, "the weights of %s have changed", backbone->model);
	if (ret < 0)
		goto out;
	*weights = calloc(count + head->class_count, sizeof(float));
	if (!*weights) {
		ret = error_memory(err);
		goto out;
	}
	memcpy(*weights, head->weights, count * sizeof(float));
	if (head->bias)
		memcpy(*weights + count, head->bias, head->class_count * sizeof(float));
out:
	loaded_model_release(&loaded);
	model_close(model);
	return MIN(ret, 0);
}

/* The configuration is enough to tell whether the scores are wrong, and is quick to read. */
static int rescore_if_wrong(struct catalog *catalog, const struct backbone *backbone,
			    struct error *err)
{
	struct model_config config = { 0 };
	struct loaded_model loaded = { 0 };
	char commit[DIGEST_HEX_SIZE];
	struct model *model = NULL;
	struct stored_head stored;
	int ret = classifier_find(catalog, &stored, backbone, err);

	if (ret <= 0)
		goto out;
	ret = pin_load(catalog, backbone->model, commit, err);
	/* A model that is no longer on this machine cannot say. */
	if (ret || model_read_config(&config, backbone->model, *commit ? commit : NULL, err) ||
	    config_is_multi_label(&config, stored.class_count) == stored.independent)
		goto out;
	ret = load_model(&model, &loaded, catalog, backbone, err);
	if (ret > 0 && loaded.head.class_count)
		ret = base_head_rescore(catalog, backbone, &loaded.head, err);
out:
	loaded_model_release(&loaded);
	model_close(model);
	config_release(&config);
	stored_head_release(&stored);
	return MIN(ret, 0);
}

void base_heads_rescore_all(struct catalog *catalog, int64_t except)
{
	struct backbone *backbones;
	struct error err;
	size_t count;

	if (backbones_list(catalog, &backbones, &count, &err))
		log_warning("%s", err.message);
	for (size_t i = 0; i < count && backbones[i].adopted; i++)
		if (backbones[i].id != except && rescore_if_wrong(catalog, &backbones[i], &err))
			log_warning("the stored scores of %s may be wrong: %s", backbones[i].model,
				    err.message);
	free(backbones);
}

static int restore(struct catalog *catalog, const struct backbone *backbone, bool classes_lost,
		   struct error *err)
{
	struct loaded_model loaded = { 0 };
	struct stored_head stored, own;
	struct model *model = NULL;
	int64_t missing;
	int ret = classifier_find(catalog, &stored, backbone, err);

	if (ret <= 0)
		goto out;
	ret = predictions_count_missing(catalog, backbone->id, &stored, &missing, err);
	if (ret || (!missing && !classes_lost))
		goto out;
	ret = load_model(&model, &loaded, catalog, backbone, err);
	if (!ret)
		ret = error_set(err, -ESTALE, "its weights have changed");
	if (ret < 0 || !loaded.head.class_count)
		goto out;
	own = base_head_describe(model);
	ret = catalog_begin_write(catalog, err);
	if (!ret)
		ret = head_store(catalog, backbone->id, &own, err);
	if (!ret)
		ret = heads_touch_all(catalog, err);
	ret = catalog_end(catalog, ret, err);
	if (!ret)
		ret = rescore_chunks(catalog, backbone, &own, &loaded.head, true, err);
out:
	loaded_model_release(&loaded);
	model_close(model);
	stored_head_release(&stored);
	return MIN(ret, 0);
}

void base_heads_restore_all(struct catalog *catalog, bool classes_lost)
{
	struct backbone *backbones;
	struct error err;
	size_t count;

	if (backbones_list(catalog, &backbones, &count, &err))
		log_warning("%s", err.message);
	for (size_t i = 0; i < count; i++)
		if (restore(catalog, &backbones[i], classes_lost, &err))
			log_warning("cannot compute the lost labels of %s from its features: %s",
				    backbones[i].model, err.message);
	free(backbones);
}
