// SPDX-License-Identifier: MIT
/* The photos most worth teaching: a shortlist by doubt, and from that, ones unlike those before. */
#include <math.h>
#include <stdlib.h>

#include "base/array.h"
#include "catalog/features.h"
#include "catalog/taught_labels.h"
#include "kernels/cpu/vector.h"
#include "search/search.h"

#define SHORTLIST ((size_t)1000)
/* Of a photo that the head abstains on: it may show a new class, or be of no interest. */
#define STRANGER_DOUBT 0.5f

struct entry {
	int64_t content;
	float doubt;
	float novelty; /* 1 less its likeness to the nearest that is chosen; -1 once it is itself */
};

struct choosing {
	struct search *search;
	const char *name;
	const struct stored_head *head;
	struct entry *entries, *current;
	size_t count;
	float *features; /* of length 1, by entry */
	struct error *err;
};

static int add_entry(struct choosing *choosing, int64_t content, float doubt)
{
	struct entry *entry = array_append(choosing->entries, choosing->count);

	if (!entry)
		return error_memory(choosing->err);
	*entry = (struct entry){ content, doubt, 1 };
	return 0;
}

static int weigh(void *context, int64_t content, const struct prediction *prediction)
{
	struct choosing *choosing = context;
	const struct label *labels = prediction->labels;
	float doubt = prediction->count ? 0 : STRANGER_DOUBT;

	for (size_t i = 0; choosing->head->independent && i < prediction->count; i++)
		doubt = fmaxf(doubt, 1 - fabsf(2 * labels[i].score - 1));
	if (!choosing->head->independent && prediction->count > 1)
		doubt = 1 - (labels[0].score - labels[1].score);
	return add_entry(choosing, content, doubt);
}

/* Among equals by a hash, or the strangers would all be from the first album. */
static int compare_entries(const void *first, const void *second)
{
	const struct entry *a = first, *b = second;

	return ORDER(b->doubt, a->doubt) ?:
		ORDER((uint32_t)a->content * 0x9e3779b1U, (uint32_t)b->content * 0x9e3779b1U);
}

static int list_entries(struct choosing *choosing)
{
	const struct view *view = choosing->search->view;
	int64_t *contents = NULL;
	size_t count = 0;
	int ret = 0;

	for (size_t i = 0; !ret && i < view->layers->head_count; i++) {
		choosing->head = &view->layers->heads[i];
		if (!strcmp(choosing->head->name, choosing->name))
			ret = predictions_visit(view->catalog, choosing->head, weigh, choosing,
						choosing->err);
	}
	if (!ret && !choosing->count)
		ret = features_sample(view->catalog, view->layers->backbone.id, choosing->name,
				      SHORTLIST, &contents, &count, choosing->err);
	for (size_t i = 0; !ret && i < count; i++)
		ret = add_entry(choosing, contents[i], STRANGER_DOUBT);
	free(contents);
	if (choosing->count)
		qsort(choosing->entries, choosing->count, sizeof(*choosing->entries),
		      compare_entries);
	return ret;
}

static int is_of_head(void *name, const struct taught *taught)
{
	return !taught->flagged && !strcmp(taught->head, name);
}

static int stop_at_first(void *context, const struct photo *photo)
{
	return 1;
}

/* Returns 1 if some photo shows @content, and the head has not been taught it; or else 0. */
static int can_be_taught(const struct choosing *choosing, int64_t content)
{
	struct catalog *catalog = choosing->search->view->catalog;
	int taught = taught_visit_content(catalog, content, is_of_head, (void *)choosing->name,
					  choosing->err);

	if (taught)
		return MIN(taught, 0);
	return photos_visit_holding(catalog, content, 1, stop_at_first, NULL, choosing->err);
}

static int shorten(struct choosing *choosing)
{
	const struct view *view = choosing->search->view;
	size_t width = view->layers->backbone.feature_count, kept = 0;

	choosing->features = calloc(SHORTLIST * width, sizeof(float));
	if (!choosing->features)
		return error_memory(choosing->err);
	for (size_t i = 0; kept < SHORTLIST && i < choosing->count; i++) {
		int64_t content = choosing->entries[i].content;
		float *row = choosing->features + kept * width, length;
		int ret = can_be_taught(choosing, content);

		if (ret > 0)
			ret = features_load(view->catalog, &view->layers->backbone, content, row,
					    choosing->err);
		if (ret < 0 && ret != ERROR_DAMAGED_FEATURES)
			return ret;
		if (ret <= 0)
			continue;
		length = cpu_length(row, width);
		for (size_t k = 0; k < width; k++)
			row[k] /= length;
		choosing->entries[kept++] = choosing->entries[i];
	}
	choosing->count = kept;
	return 0;
}

static struct entry *choose_next(struct choosing *choosing)
{
	size_t width = choosing->search->view->layers->backbone.feature_count;
	struct entry *entries = choosing->entries, *best = NULL;

	for (struct entry *entry = entries; entry < entries + choosing->count; entry++)
		if (entry->novelty >= 0 &&
		    (!best || entry->doubt * entry->novelty > best->doubt * best->novelty))
			best = entry;
	for (size_t i = 0; best && i < choosing->count; i++) {
		float likeness = cpu_dot(choosing->features + i * width,
					 choosing->features + (best - entries) * width, width);

		entries[i].novelty = &entries[i] == best ?
			-1 :
			fminf(entries[i].novelty, fmaxf(1 - likeness, 0));
	}
	return best;
}

static int report_photo(void *context, const struct photo *photo)
{
	struct choosing *choosing = context;
	struct search *search = choosing->search;
	struct row row;
	int ret = view_row(search->view, &row, photo, search->top, choosing->err);

	row.matched = true;
	row.match = choosing->current->doubt;
	search->rows++;
	return ret ?: search->report(search->context, &row, choosing->err);
}

int search_worth_teaching(struct search *search, const char *head, struct error *err)
{
	struct choosing choosing = { search, head, .err = err };
	int ret = list_entries(&choosing) ?: shorten(&choosing);

	while (!ret && (!search->limit || search->rows < search->limit) &&
	       (choosing.current = choose_next(&choosing)))
		ret = photos_visit_holding(search->view->catalog, choosing.current->content, 1,
					   report_photo, &choosing, err);
	free(choosing.features);
	free(choosing.entries);
	return ret;
}
