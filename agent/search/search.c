// SPDX-License-Identifier: MIT
#include "search/search.h"

#include <math.h>
#include <search.h>
#include <stdlib.h>

#include "base/array.h"
#include "base/log.h"
#include "catalog/features.h"
#include "catalog/taught_labels.h"
#include "kernels/cpu/vector.h"

#define LIMIT_REACHED 1

/* A shortlist has so many photos for each row. It is used if it leaves out nine photos in ten. */
#define SHORTLIST_LEAST ((size_t)5000)
#define SHORTLIST_FACTOR 10
#define SHORTLIST_GAIN 10

struct hit {
	int64_t content;
	float score;
	const struct stored_head *head; /* that predicted it, or NULL */
	/* With this it stands for a page of predictions, and @score is a bound. */
	const bool *meant;
};

/* One search in progress. */
struct hunt {
	struct search *search;
	struct error *err;
	/* A heap gives the first few of a million hits without sorting the rest. */
	struct hit *hits;
	size_t hit_count;
	struct hit current;
	bool **meanings; /* one for each head */
	size_t meaning_count;

	void *closed; /* contents that are reported or ruled out, for tsearch() */
	const float *query;
	float *features, query_length;
	size_t feature_count;
};

static bool ranks_before(const struct hit *a, const struct hit *b)
{
	return (ORDER(b->score, a->score)	    ?:
			ORDER(!!a->head, !!b->head) ?:
						      ORDER(a->content, b->content)) < 0;
}

/* Its head and meaning are the current hit's. */
static int add_hit(void *context, int64_t content, float score)
{
	struct hunt *hunt = context;
	struct hit hit = { content, fminf(score, 1), hunt->current.head, hunt->current.meant };
	size_t at = hunt->hit_count;

	if (score < hunt->search->min_score)
		return 0;
	if (!array_append(hunt->hits, hunt->hit_count))
		return error_memory(hunt->err);
	for (; at && ranks_before(&hit, &hunt->hits[(at - 1) / 2]); at = (at - 1) / 2)
		hunt->hits[at] = hunt->hits[(at - 1) / 2];
	hunt->hits[at] = hit;
	return 0;
}

static struct hit take_hit(struct hunt *hunt)
{
	struct hit *heap = hunt->hits, best = heap[0], sinking = heap[--hunt->hit_count];
	size_t at = 0;

	for (size_t child; (child = 2 * at + 1) < hunt->hit_count; at = child) {
		child +=
			child + 1 < hunt->hit_count && ranks_before(&heap[child + 1], &heap[child]);
		if (!ranks_before(&heap[child], &sinking))
			break;
		heap[at] = heap[child];
	}
	heap[at] = sinking;
	return best;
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
	row.matched = hunt->current.content;
	row.match = hunt->current.score;
	return search->report(search->context, &row, hunt->err);
}

static int compare_contents(const void *a, const void *b)
{
	return ORDER((intptr_t)a, (intptr_t)b);
}

/* Returns 1 the first time that it is given a content. */
static int close_content(struct hunt *hunt, int64_t content)
{
	void *key = (void *)(intptr_t)content; /* NOLINT(performance-no-int-to-ptr) */

	if (tfind(key, &hunt->closed, compare_contents))
		return 0;
	return tsearch(key, &hunt->closed, compare_contents) ? 1 : error_memory(hunt->err);
}

static int overrules(void *context, const struct taught *taught)
{
	const struct stored_head *head = context;

	return !taught->negative && !taught->flagged && !strcmp(taught->head, head->name);
}

/* A prediction counts only if it is the one that the photo shows. Returns 1 or 0. */
static int counts(struct hunt *hunt, const struct hit *hit)
{
	const struct view *view = hunt->search->view;
	const struct stored_head *shown = hit->head;
	struct prediction prediction;
	int ret = 0;

	if (hit->head && view->layer_count > 1)
		ret = view_find_prediction(view, hit->head->name, hit->content, &shown, &prediction,
					   hunt->err);
	if (!ret && hit->head && view->has_taught && !hit->head->independent)
		ret = taught_visit_content(view->catalog, hit->content, overrules,
					   (void *)hit->head, hunt->err);
	return ret || shown != hit->head ? MIN(ret, 0) : close_content(hunt, hit->content);
}

static int report_hits(struct hunt *hunt)
{
	struct catalog *catalog = hunt->search->view->catalog;
	int ret = 0;

	while (!ret && hunt->hit_count) {
		struct hit hit = take_hit(hunt);

		hunt->current = (struct hit){ hit.content, hit.score, hit.head };
		ret = hit.meant ? predictions_sum(catalog, hit.head, hit.meant, hit.content,
						  add_hit, hunt, hunt->err) :
				  counts(hunt, &hit);
		if (ret > 0)
			ret = photos_visit_holding(catalog, hit.content, INT64_MAX, report_photo,
						   hunt, hunt->err);
	}
	return MIN(ret, 0);
}

static void keep_key(void *key)
{
}

static int end_hunt(struct hunt *hunt, int status)
{
	status = status ?: report_hits(hunt);
	tdestroy(hunt->closed, keep_key);
	for (size_t i = 0; i < hunt->meaning_count; i++)
		free(hunt->meanings[i]);
	free(hunt->meanings);
	free(hunt->hits);
	return status;
}

/* A photo that was taught not to have the label is no hit, whatever any head says. */
static int search_taught(struct hunt *hunt, const struct stored_head *labels, const bool *meant)
{
	int ret = 0;

	for (size_t i = 0; !ret && i < 2 * labels->class_count; i++) {
		int64_t *contents = NULL;
		bool negative = i % 2;
		size_t count = 0;

		if (meant[i / 2])
			ret = taught_find(hunt->search->view->catalog, labels->name,
					  labels->classes[i / 2].name, negative, &contents, &count,
					  hunt->err);
		for (size_t k = 0; ret >= 0 && k < count; k++)
			ret = negative ? close_content(hunt, contents[k]) :
					 add_hit(hunt, contents[k], 1);
		ret = MIN(ret, 0);
		free(contents);
	}
	return ret;
}

/* A @head with no id is a list of taught labels. */
static int search_head(struct hunt *hunt, const struct stored_head *head,
		       const struct wordnet *wordnet, const char *word)
{
	struct search *search = hunt->search;
	bool **meant = array_append(hunt->meanings, hunt->meaning_count);
	size_t matched;

	if (meant)
		*meant = calloc(head->class_count + 1, sizeof(**meant));
	if (!meant || !*meant)
		return error_memory(hunt->err);
	matched = words_match(wordnet, word, head->classes, head->class_count, *meant);
	search->classes_matched += matched;
	if (!matched)
		return 0;
	hunt->current =
		head->id ? (struct hit){ .head = head, .meant = *meant } : (struct hit){ 0 };
	return head->id ?
		predictions_bound(search->view->catalog, head, *meant, add_hit, hunt, hunt->err) :
		search_taught(hunt, head, *meant);
}

static int suggest_head(struct hunt *hunt, const struct stored_head *head,
			const struct wordnet *wordnet, const char *word)
{
	words_suggest(wordnet, word, head->classes, head->class_count, &hunt->search->suggestions);
	return 0;
}

static int each_head(struct hunt *hunt, __typeof__(search_head) *visit,
		     const struct wordnet *wordnet, const char *word)
{
	const struct view *view = hunt->search->view;
	int ret = 0;

	for (const struct view_layer *layer = view->layers;
	     layer < view->layers + view->layer_count; layer++)
		for (size_t i = 0; !ret && i < layer->head_count; i++)
			ret = visit(hunt, &layer->heads[i], wordnet, word);
	for (size_t i = 0; !ret && i < view->name_count; i++) {
		struct stored_head labels;

		ret = taught_list_labels(view->catalog, &labels, view->names[i], hunt->err) ?:
			visit(hunt, &labels, wordnet, word);
		stored_head_release(&labels);
	}
	return ret;
}

int search_label(struct search *search, const struct wordnet *wordnet, const char *word,
		 struct error *err)
{
	struct hunt hunt = { .search = search, .err = err };
	int ret = each_head(&hunt, search_head, wordnet, word);

	if (!ret && !search->classes_matched)
		ret = each_head(&hunt, suggest_head, wordnet, word);
	return end_hunt(&hunt, ret);
}

int search_word(struct search *search, const char *word, struct error *err)
{
	struct wordnet wordnet;
	int ret;

	if (!wordnet_open(&wordnet))
		log_warning("WordNet is missing, so only the classes' own names match: install "
			    "wordnet-base");
	ret = search_label(search, &wordnet, word, err);
	wordnet_close(&wordnet);
	return ret;
}

int search_newest(struct search *search, struct error *err)
{
	struct hunt hunt = { .search = search, .err = err };
	int ret = photos_visit_newest(search->view->catalog, report_photo, &hunt, err);

	return MIN(ret, 0);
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

static int score_candidates(struct hunt *hunt, const struct backbone *backbone)
{
	const struct search *search = hunt->search;
	struct catalog *catalog = search->view->catalog;
	size_t count = MAX(SHORTLIST_LEAST, SHORTLIST_FACTOR * search->limit);
	int64_t *contents;
	int ret;

	if (!search->sketches || !search->limit || (size_t)backbone->slots < SHORTLIST_GAIN * count)
		return features_visit(catalog, backbone, score_features, hunt, hunt->err);

	ret = sketches_shortlist(search->sketches, catalog, backbone, hunt->query, &contents,
				 &count, hunt->err);
	for (size_t i = 0; !ret && i < count; i++) {
		const half *features = NULL;

		ret = features_read(catalog, backbone, contents[i], &features, hunt->err);
		if (ret > 0 || ret == ERROR_DAMAGED_FEATURES)
			ret = score_features(hunt, contents[i], features);
	}
	free(contents);
	return ret;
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
	ret = end_hunt(&hunt, score_candidates(&hunt, backbone));
	free(hunt.features);
	return ret;
}
