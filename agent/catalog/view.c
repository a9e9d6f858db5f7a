// SPDX-License-Identifier: MIT
#include "catalog/view.h"

#include <stdlib.h>

#include "catalog/features.h"

static void keep_only_head(struct view_layer *layer, const char *name)
{
	size_t kept = 0;

	for (size_t i = 0; i < layer->head_count; i++) {
		if (!strcmp(layer->heads[i].name, name))
			layer->heads[kept++] = layer->heads[i];
		else
			class_names_free(layer->heads[i].classes, layer->heads[i].class_count);
	}
	layer->head_count = kept;
}

int view_open(struct view *view, struct catalog *catalog, const struct digest *key,
	      const char *head, struct error *err)
{
	struct backbone *backbones;
	size_t count, heads = 0;
	int ret;

	*view = (struct view){ .catalog = catalog };
	ret = backbones_list(catalog, &backbones, &count, err);
	view->layers = calloc(count + 1, sizeof(*view->layers));
	if (!ret && !view->layers)
		ret = error_memory(err);
	for (size_t i = 0; !ret && i < count; i++) {
		struct view_layer *layer = &view->layers[view->layer_count];

		if (key ? !digest_equal(key, &backbones[i].key) : !backbones[i].adopted)
			continue;
		view->layer_count++;
		layer->backbone = backbones[i];
		ret = heads_list(catalog, layer->backbone.id, &layer->heads, &layer->head_count,
				 err);
		if (head)
			keep_only_head(layer, head);
		heads += layer->head_count;
	}
	free(backbones);
	if (ret)
		return ret;
	if (head && view->layer_count && !heads)
		return error_set(err, -ENOENT, "%s has no head named '%s'",
				 view->layers[0].backbone.model, head);
	view->labels = calloc(heads + 1, LABELS_KEPT * sizeof(*view->labels));
	return view->labels ? 0 : error_memory(err);
}

void view_close(struct view *view)
{
	for (size_t i = 0; i < view->layer_count; i++)
		heads_free(view->layers[i].heads, view->layers[i].head_count);
	free(view->layers);
	free(view->labels);
	*view = (struct view){ 0 };
}

/* Labels outlive features that were found damaged, so either counts. */
int view_layer_has(const struct view *view, const struct view_layer *layer, int64_t content,
		   struct error *err)
{
	struct prediction prediction;
	int ret = features_exist(view->catalog, layer->backbone.id, content, err);

	for (size_t i = 0; !ret && i < layer->head_count; i++)
		ret = prediction_load(view->catalog, &layer->heads[i], content, &prediction, err);
	return ret;
}

/* Returns whether the layer has seen the photo. */
static int fill_from(struct view *view, const struct view_layer *layer, struct row *row, size_t top,
		     struct error *err)
{
	int64_t content = row->photo->content.id;
	struct prediction prediction;
	bool seen = false;

	for (size_t i = 0; i < layer->head_count; i++) {
		int ret =
			prediction_load(view->catalog, &layer->heads[i], content, &prediction, err);

		if (ret < 0)
			return ret;
		seen |= ret;
		for (size_t rank = 0; ret && rank < MIN(prediction.count, top); rank++)
			view->labels[row->label_count++] =
				(struct row_label){ &layer->heads[i], prediction.labels[rank] };
	}
	return seen ? 1 : features_exist(view->catalog, layer->backbone.id, content, err);
}

int view_row(struct view *view, struct row *row, const struct photo *photo, size_t top,
	     struct error *err)
{
	*row = (struct row){ .photo = photo, .labels = view->labels };
	if (photo->deleted || photo_problem(photo))
		return 0;
	for (size_t i = 0; i < view->layer_count; i++) {
		int ret = fill_from(view, &view->layers[i], row, top, err);

		if (ret) {
			row->model = view->layers[i].backbone.model;
			return MIN(ret, 0);
		}
	}
	return 0;
}
