// SPDX-License-Identifier: MIT
#include "catalog/label_view.h"

#include <stdlib.h>
#include <strings.h>

#include "base/array.h"
#include "base/text.h"
#include "catalog/features.h"
#include "catalog/taught_labels.h"

static void keep_only_head(struct view_layer *layer, const char *name)
{
	size_t kept = 0;

	for (size_t i = 0; i < layer->head_count; i++) {
		if (!strcmp(layer->heads[i].name, name))
			layer->heads[kept++] = layer->heads[i];
		else
			stored_head_release(&layer->heads[i]);
	}
	layer->head_count = kept;
}

static int open_layers(struct view *view, const struct digest *key, const char *head,
		       struct error *err)
{
	struct backbone *backbones;
	size_t count;
	int ret = backbones_list(view->catalog, &backbones, &count, err);

	view->layers = calloc(count + 1, sizeof(*view->layers));
	if (!ret && !view->layers)
		ret = error_memory(err);
	for (size_t i = 0; !ret && i < count; i++) {
		struct view_layer *layer = &view->layers[view->layer_count];

		if (key ? !digest_equal(key, &backbones[i].key) : !backbones[i].adopted)
			continue;
		view->layer_count++;
		layer->backbone = backbones[i];
		ret = heads_list(view->catalog, layer->backbone.id, &layer->heads,
				 &layer->head_count, err);
		if (head)
			keep_only_head(layer, head);
	}
	free(backbones);
	return ret;
}

/* Every head but the base has been taught. */
static int list_names(struct view *view, const char *head, struct error *err)
{
	struct head_state *states;
	bool has_base = false;
	size_t count;
	int ret = head_states_list(view->catalog, &states, &count, err);

	view->names = calloc(count + 1, sizeof(*view->names));
	if (!ret && !view->names)
		ret = error_memory(err);
	for (size_t i = 0; i < view->layer_count; i++)
		has_base |= view->layers[i].head_count && head_is_base(view->layers[i].heads);
	if (!ret && has_base)
		text_copy_sized(view->names[view->name_count++], HEAD_NAME_SIZE, BASE_HEAD);
	for (size_t i = 0; !ret && i < count; i++)
		if (!head || !strcmp(states[i].head, head))
			text_copy_sized(view->names[view->name_count++], HEAD_NAME_SIZE,
					states[i].head);
	view->has_taught = view->name_count > has_base;
	free(states);
	return ret;
}

int view_open(struct view *view, struct catalog *catalog, const struct digest *key,
	      const char *head, struct error *err)
{
	int ret;

	*view = (struct view){ .catalog = catalog };
	ret = open_layers(view, key, head, err);
	if (!ret)
		ret = list_names(view, head, err);
	if (!ret && head && view->layer_count && !view->name_count)
		return error_set(err, -ENOENT, "%s has no head named '%s'",
				 view->layers[0].backbone.model, head);
	return ret;
}

static void clear_row(struct view *view)
{
	while (view->taught_count)
		free(view->taught[--view->taught_count].label);
	view->label_count = 0;
}

void view_close(struct view *view)
{
	clear_row(view);
	for (size_t i = 0; i < view->layer_count; i++)
		heads_free(view->layers[i].heads, view->layers[i].head_count);
	free(view->layers);
	free(view->names);
	free(view->labels);
	free(view->taught);
	*view = (struct view){ 0 };
}

int view_find_prediction(const struct view *view, const char *name, int64_t content,
			 const struct stored_head **head, struct prediction *prediction,
			 struct error *err)
{
	int ret = 0;

	for (const struct view_layer *layer = view->layers;
	     !ret && layer < view->layers + view->layer_count; layer++) {
		for (size_t i = 0; i < layer->head_count; i++) {
			*head = &layer->heads[i];
			if (!strcmp((*head)->name, name))
				ret = prediction_load(view->catalog, *head, content, prediction,
						      err);
			if (ret)
				return MIN(ret, 0);
		}
		/* An earlier model's own labels are not to be taken for this one's. */
		if (!strcmp(name, BASE_HEAD))
			ret = features_exist(view->catalog, layer->backbone.id, content, err);
	}
	*head = NULL;
	return MIN(ret, 0);
}

/* Labels outlive features that were found damaged, so either counts. */
static int find_model(const struct view *view, struct row *row, const struct stored_head *base,
		      struct error *err)
{
	for (const struct view_layer *layer = view->layers;
	     layer < view->layers + view->layer_count; layer++) {
		int ret = base && base == layer->heads;

		if (!ret)
			ret = features_exist(view->catalog, layer->backbone.id,
					     row->photo->content.id, err);
		if (ret) {
			row->model = layer->backbone.model;
			return MIN(ret, 0);
		}
	}
	return 0;
}

/* What note_taught() needs. */
struct row_builder {
	struct view *view;
	struct row *row;
	struct error *err;
};

static int note_taught(void *context, const struct taught *taught)
{
	struct row_builder *builder = context;
	struct view *view = builder->view;
	struct view_taught_label *label;

	builder->row->flagged |= taught->flagged;
	if (taught->flagged)
		return 0;
	label = array_append(view->taught, view->taught_count);
	if (!label)
		return error_memory(builder->err);
	text_copy(label->head, taught->head);
	label->label = strdup(taught->label);
	label->negative = taught->negative;
	return label->label ? 0 : error_memory(builder->err);
}

static int add_label(struct view *view, struct row_label label, struct error *err)
{
	struct row_label *slot = array_append(view->labels, view->label_count);

	if (!slot)
		return error_memory(err);
	*slot = label;
	return 0;
}

/*
 * The base head cannot be taught, so a photo that lacks a label in any head loses the base's too.
 */
static bool was_taught(const struct view *view, const char *head, const char *label)
{
	for (const struct view_taught_label *taught = view->taught;
	     taught < view->taught + view->taught_count; taught++)
		if ((!strcmp(taught->head, head) ||
		     (taught->negative && !strcmp(head, BASE_HEAD))) &&
		    !strcasecmp(taught->label, label))
			return true;
	return false;
}

static int add_head(struct view *view, const char *name, const struct stored_head *head,
		    const struct prediction *prediction, size_t top, struct error *err)
{
	size_t first = view->label_count;
	int ret = 0;

	for (size_t i = 0; !ret && i < view->taught_count; i++) {
		const struct view_taught_label *taught = &view->taught[i];
		struct row_label label = {
			.head = name, .name = taught->label, .score = 1, .taught = true
		};

		if (taught->negative || strcmp(taught->head, name) != 0)
			continue;
		label.version = head ? head->version : 0;
		label.index = head ? head_find_class(head, taught->label) : -1;
		ret = add_label(view, label, err);
	}
	/* Where a photo has one class, a taught label replaces the predicted ones. */
	if (!head || (view->label_count > first && !head->independent))
		return ret;
	for (size_t i = 0; !ret && i < prediction->count && view->label_count - first < top; i++) {
		struct row_label label = row_label_of(head, prediction->labels[i]);

		if (!was_taught(view, name, label.name))
			ret = add_label(view, label, err);
	}
	return ret;
}

int view_row(struct view *view, struct row *row, const struct photo *photo, size_t top,
	     struct error *err)
{
	const struct stored_head *base = NULL;
	int ret = 0;

	clear_row(view);
	*row = (struct row){ .photo = photo };
	if (photo->deleted || photo_problem(photo))
		return 0;
	if (view->has_taught)
		ret = taught_visit_content(
			view->catalog, photo->content.id, note_taught,
			&(struct row_builder){ .view = view, .row = row, .err = err }, err);
	for (size_t i = 0; !ret && i < view->name_count; i++) {
		const struct stored_head *head;
		struct prediction prediction;

		ret = view_find_prediction(view, view->names[i], photo->content.id, &head,
					   &prediction, err);
		if (!ret)
			ret = add_head(view, view->names[i], head, &prediction, top, err);
		if (!ret && head && head_is_base(head))
			base = head;
	}
	row->labels = view->labels;
	row->label_count = view->label_count;
	if (ret)
		return ret;
	return find_model(view, row, base, err);
}

int view_replace_base(struct view *view, struct row *row, const struct stored_head *base,
		      const struct label *labels, size_t count, struct error *err)
{
	size_t old = 0, others;

	while (old < view->label_count && !strcmp(view->labels[old].head, BASE_HEAD))
		old++;
	if (!old || count < old)
		return 0;
	others = view->label_count - old;
	while (view->label_count < count + others)
		if (!array_append(view->labels, view->label_count))
			return error_memory(err);
	memmove(view->labels + count, view->labels + old, others * sizeof(*view->labels));
	for (size_t i = 0; i < count; i++)
		view->labels[i] = row_label_of(base, labels[i]);
	row->labels = view->labels;
	row->label_count = view->label_count;
	return 0;
}
