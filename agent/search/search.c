// SPDX-License-Identifier: MIT
#include "search/search.h"

#include <math.h>
#include <stdlib.h>

#include "base/array.h"
#include "catalog/features.h"
#include "kernels/cpu/vector.h"

#define LIMIT_REACHED 1

struct hit {
	int64_t content;
	float score;
	uint32_t layer; /* of the view */
};

/* One search in progress. */
struct hunt {
	struct search *search;
	struct error *err;
	struct hit *hits;
	size_t hit_count;
	struct hit current;

	const bool *meant; /* by class */
	const float *query;
	float *features, query_length;
	size_t feature_count;
};

static int add_hit(struct hunt *hunt, int64_t content, float score)
{
	struct hit *hit;

	if (score < hunt->search->min_score)
		return 0;
	hit = array_append(hunt->hits, hunt->hit_count);
	if (!hit)
		return error_memory(hunt->err);
	*hit = (struct hit){ content, fminf(score, 1), hunt->current.layer };
	return 0;
}

static bool ranks_before(const struct hit *a, const struct hit *b)
{
	return a->score != b->score ? a->score > b->score : a->content < b->content;
}

/* A heap gives the first few of a million hits without sorting the rest. */
static void sift_down(struct hit *heap, size_t count, size_t at)
{
	struct hit sinking = heap[at];

	for (size_t child; (child = 2 * at + 1) < count; at = child) {
		child += child + 1 < count && ranks_before(&heap[child + 1], &heap[child]);
		if (!ranks_before(&heap[child], &sinking))
			break;
		heap[at] = heap[child];
	}
	heap[at] = sinking;
}

static int report_photo(void *context, const struct photo *photo)
{
	struct hunt *hunt = context;
	struct search *search = hunt->search;
	struct row row;
	int ret;

	ret = view_row(search->view, &row, photo, search->top, hunt->err);
	if (ret || !row.model)
		return ret;
	search->more = search->limit && search->rows == search->limit;
	if (search->more)
		return LIMIT_REACHED;
	search->rows++;
	row.matched = true;
	row.match = hunt->current.score;
	return search->report(search->context, &row, hunt->err);
}

/* An earlier default's labels count only for photos that no later one has seen. */
static int is_superseded(const struct hunt *hunt)
{
	const struct view *view = hunt->search->view;
	int ret = 0;

	for (size_t i = 0; !ret && i < hunt->current.layer; i++)
		ret = view_layer_has(view, &view->layers[i], hunt->current.content, hunt->err);
	return ret;
}

static int report_hits(struct hunt *hunt)
{
	size_t count = hunt->hit_count;
	int ret = 0;

	for (size_t at = count / 2; at--;)
		sift_down(hunt->hits, count, at);
	while (!ret && count) {
		hunt->current = hunt->hits[0];
		hunt->hits[0] = hunt->hits[--count];
		sift_down(hunt->hits, count, 0);
		ret = is_superseded(hunt);
		ret = ret ? MIN(ret, 0) :
			    photos_visit_holding(hunt->search->view->catalog, hunt->current.content,
						 INT64_MAX, report_photo, hunt, hunt->err);
	}
	return MIN(ret, 0);
}

static int score_prediction(void *context, int64_t content, const struct prediction *prediction)
{
	struct hunt *hunt = context;
	float sum = 0;

	for (size_t i = 0; i < prediction->count; i++)
		sum += hunt->meant[prediction->labels[i].index] ? prediction->labels[i].score : 0;
	return sum > 0 ? add_hit(hunt, content, sum) : 0;
}

static int search_head(struct hunt *hunt, const struct stored_head *head,
		       const struct wordnet *wordnet, const char *word)
{
	struct search *search = hunt->search;
	bool *meant = calloc(head->class_count + 1, sizeof(*meant));
	size_t matched;
	int ret = 0;

	if (!meant)
		return error_memory(hunt->err);
	matched = words_match(wordnet, word, head->classes, head->class_count, meant);
	search->classes_matched += matched;
	hunt->meant = meant;
	if (matched)
		ret = predictions_visit(search->view->catalog, head, score_prediction, hunt,
					hunt->err);
	else
		words_suggest(wordnet, word, head->classes, head->class_count,
			      &search->suggestions);
	free(meant);
	return ret;
}

int search_label(struct search *search, const struct wordnet *wordnet, const char *word,
		 struct error *err)
{
	struct hunt hunt = { .search = search, .err = err };
	int ret = 0;

	for (; !ret && hunt.current.layer < search->view->layer_count; hunt.current.layer++) {
		const struct view_layer *layer = &search->view->layers[hunt.current.layer];

		for (size_t i = 0; !ret && i < layer->head_count; i++)
			ret = search_head(&hunt, &layer->heads[i], wordnet, word);
	}
	if (!ret)
		ret = report_hits(&hunt);
	free(hunt.hits);
	return ret;
}

int search_choose_backbone(const struct view *view, const struct backbone **backbone,
			   struct error *err)
{
	int64_t most = 0, covered, stale;

	*backbone = view->layer_count ? &view->layers[0].backbone : NULL;
	for (size_t i = 0; view->layer_count > 1 && i < view->layer_count; i++) {
		int ret = backbone_coverage(view->catalog, view->layers[i].backbone.id, &covered,
					    &stale, err);

		if (ret)
			return ret;
		if (covered > most)
			*backbone = &view->layers[i].backbone;
		most = MAX(most, covered);
	}
	return 0;
}

static int score_features(void *context, int64_t content, const half *stored)
{
	struct hunt *hunt = context;
	size_t count = hunt->feature_count;
	float lengths;

	hunt->search->damaged += !stored;
	if (!stored)
		return 0;
	cpu_from_half(hunt->features, stored, count);
	lengths = sqrtf(cpu_dot(hunt->features, hunt->features, count)) * hunt->query_length;
	return add_hit(hunt, content,
		       lengths > 0 ? cpu_dot(hunt->features, hunt->query, count) / lengths : 0);
}

int search_like(struct search *search, const struct backbone *backbone, const float *features,
		struct error *err)
{
	struct hunt hunt = {
		.search = search,
		.err = err,
		.query = features,
		.features = calloc(backbone->feature_count, sizeof(float)),
		.query_length = sqrtf(cpu_dot(features, features, backbone->feature_count)),
		.feature_count = backbone->feature_count,
	};
	int ret;

	if (!hunt.features)
		return error_memory(err);
	ret = features_visit(search->view->catalog, backbone, score_features, &hunt, err) ?:
		      report_hits(&hunt);
	free(hunt.features);
	free(hunt.hits);
	return ret;
}
