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
/*
 * The doubt about a photo that the head abstains on: it may show a new class, or be of no interest.
 */
#define ABSTAINED_DOUBT 0.5f

struct candidate {
	int64_t content;
	float doubt;
	float novelty; /* 1 minus its cosine to the nearest chosen one; -1 once it is chosen */
};

struct selection {
	struct search *search;
	const char *name;
	const struct stored_head *head;
	struct candidate *candidates, *current;
	size_t count;
	float *features; /* of length 1, by candidate */
	struct error *err;
};

static int add_candidate(struct selection *selection, int64_t content, float doubt)
{
	struct candidate *candidate = array_append(selection->candidates, selection->count);

	if (!candidate)
		return error_memory(selection->err);
	*candidate = (struct candidate){ .content = content, .doubt = doubt, .novelty = 1 };
	return 0;
}

static int add_by_doubt(void *context, int64_t content, const struct prediction *prediction)
{
	struct selection *selection = context;
	const struct label *labels = prediction->labels;
	float doubt = prediction->count ? 0 : ABSTAINED_DOUBT;

	for (size_t i = 0; selection->head->independent && i < prediction->count; i++)
		doubt = fmaxf(doubt, 1 - fabsf(2 * labels[i].score - 1));
	if (!selection->head->independent && prediction->count > 1)
		doubt = 1 - (labels[0].score - labels[1].score);
	return add_candidate(selection, content, doubt);
}

/* Ties are broken by a hash, or the first of equal doubt would all be from one album. */
static int compare_candidates(const void *first, const void *second)
{
	const struct candidate *a = first, *b = second;

	if (a->doubt != b->doubt)
		return ORDER(b->doubt, a->doubt);
	return ORDER((uint32_t)a->content * 0x9e3779b1U, (uint32_t)b->content * 0x9e3779b1U);
}

static int list_candidates(struct selection *selection)
{
	const struct view *view = selection->search->view;
	int64_t *contents = NULL;
	size_t count = 0;
	int ret = 0;

	for (size_t i = 0; !ret && i < view->layers->head_count; i++) {
		selection->head = &view->layers->heads[i];
		if (!strcmp(selection->head->name, selection->name))
			ret = predictions_visit(view->catalog, selection->head, add_by_doubt,
						selection, selection->err);
	}
	if (!ret && !selection->count)
		ret = features_sample(view->catalog, view->layers->backbone.id, selection->name,
				      SHORTLIST, &contents, &count, selection->err);
	for (size_t i = 0; !ret && i < count; i++)
		ret = add_candidate(selection, contents[i], ABSTAINED_DOUBT);
	free(contents);
	if (selection->count)
		qsort(selection->candidates, selection->count, sizeof(*selection->candidates),
		      compare_candidates);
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
static int can_be_taught(const struct selection *selection, int64_t content)
{
	struct catalog *catalog = selection->search->view->catalog;
	int taught = taught_visit_content(catalog, content, is_of_head, (void *)selection->name,
					  selection->err);

	if (taught)
		return MIN(taught, 0);
	return photos_visit_holding(catalog, content, 1, stop_at_first, NULL, selection->err);
}

static int make_shortlist(struct selection *selection)
{
	const struct view *view = selection->search->view;
	size_t width = view->layers->backbone.feature_count, kept = 0;

	selection->features = calloc(SHORTLIST * width, sizeof(float));
	if (!selection->features)
		return error_memory(selection->err);
	for (size_t i = 0; kept < SHORTLIST && i < selection->count; i++) {
		int64_t content = selection->candidates[i].content;
		float *row = selection->features + kept * width, length;
		int ret = can_be_taught(selection, content);

		if (ret > 0)
			ret = features_load(view->catalog, &view->layers->backbone, content, row,
					    selection->err);
		if (ret < 0 && ret != ERROR_DAMAGED_FEATURES)
			return ret;
		if (ret <= 0)
			continue;
		length = cpu_length(row, width);
		for (size_t k = 0; k < width; k++)
			row[k] /= length;
		selection->candidates[kept++] = selection->candidates[i];
	}
	selection->count = kept;
	return 0;
}

static struct candidate *choose_next(struct selection *selection)
{
	size_t width = selection->search->view->layers->backbone.feature_count;
	struct candidate *candidates = selection->candidates, *best = NULL;

	for (struct candidate *candidate = candidates; candidate < candidates + selection->count;
	     candidate++)
		if (candidate->novelty >= 0 &&
		    (!best || candidate->doubt * candidate->novelty > best->doubt * best->novelty))
			best = candidate;
	for (size_t i = 0; best && i < selection->count; i++) {
		float likeness = cpu_dot(selection->features + i * width,
					 selection->features + (best - candidates) * width, width);

		candidates[i].novelty = fminf(candidates[i].novelty, fmaxf(1 - likeness, 0));
	}
	if (best)
		best->novelty = -1;
	return best;
}

static int report_photo(void *context, const struct photo *photo)
{
	struct selection *selection = context;
	struct search *search = selection->search;
	struct row row;
	int ret = view_row(search->view, &row, photo, search->top, selection->err);

	row.matched = true;
	row.match = selection->current->doubt;
	search->rows++;
	if (ret)
		return ret;
	return search->report(search->context, &row, selection->err);
}

int search_worth_teaching(struct search *search, const char *head, struct error *err)
{
	struct selection selection = { .search = search, .name = head, .err = err };
	int ret = list_candidates(&selection);

	if (!ret)
		ret = make_shortlist(&selection);
	while (!ret && (!search->limit || search->rows < search->limit) &&
	       (selection.current = choose_next(&selection)))
		ret = photos_visit_holding(search->view->catalog, selection.current->content, 1,
					   report_photo, &selection, err);
	free(selection.features);
	free(selection.candidates);
	return ret;
}
