// SPDX-License-Identifier: MIT
#include "search/search.h"

#include <math.h>
#include <search.h>
#include <stdlib.h>

#include "base/array.h"
#include "base/log.h"
#include "base/memory_pool.h"
#include "catalog/features.h"
#include "catalog/taught_labels.h"
#include "kernels/cpu/vector.h"
#include "search/text_scores.h"
#include "search/unstored_labels.h"

#define LIMIT_REACHED 1

/*
 * A shortlist has FACTOR photos for each row wanted. It is used if the catalog has GAIN times more.
 */
#define SHORTLIST_LEAST ((size_t)5000)
#define SHORTLIST_FACTOR 10
#define SHORTLIST_GAIN 10

struct hit {
	int64_t content;
	float score;
	const struct stored_head *head; /* that predicted it, or NULL */
	/* If set, the hit stands for a whole page of predictions, and @score is an upper bound. */
	const bool *meant;
	bool by_text; /* @head is the vocabulary of the model that scored it */
};

/* One search in progress. */
struct ranking {
	struct search *search;
	struct error *err;
	/* A heap gives the first few of a million hits without sorting the rest. */
	struct hit *hits;
	size_t hit_count;
	struct hit current;
	void *closed; /* contents that are reported or ruled out, for tsearch() */
	struct memory_pool pool;

	/* Of a search by label. */
	const char *word;
	struct wordnet wordnet;

	/* Of a search by likeness. */
	const float *query;
	float *features, query_length;
	size_t feature_count;
};

/* Of equal scores, a taught label comes before a predicted one. */
static bool ranks_before(const struct hit *a, const struct hit *b)
{
	if (ORDER(a->score, b->score))
		return a->score > b->score;
	if (!a->head != !b->head)
		return !a->head;
	return a->content < b->content;
}

/* The new hit takes all but its content and score from the current one. */
static int add_hit(void *context, int64_t content, float score)
{
	struct ranking *ranking = context;
	struct hit hit = { .content = content,
			   .score = fminf(score, 1),
			   .head = ranking->current.head,
			   .meant = ranking->current.meant,
			   .by_text = ranking->current.by_text };
	const struct search *search = ranking->search;
	size_t at = ranking->hit_count;

	if (score < (hit.by_text ? search->min_text_score : search->min_score))
		return 0;
	if (!array_append(ranking->hits, ranking->hit_count))
		return error_memory(ranking->err);
	for (; at && ranks_before(&hit, &ranking->hits[(at - 1) / 2]); at = (at - 1) / 2)
		ranking->hits[at] = ranking->hits[(at - 1) / 2];
	ranking->hits[at] = hit;
	return 0;
}

static struct hit take_hit(struct ranking *ranking)
{
	struct hit *heap = ranking->hits, best = heap[0], sinking = heap[--ranking->hit_count];
	size_t at = 0;

	for (size_t child; (child = 2 * at + 1) < ranking->hit_count; at = child) {
		child += child + 1 < ranking->hit_count &&
			ranks_before(&heap[child + 1], &heap[child]);
		if (!ranks_before(&heap[child], &sinking))
			break;
		heap[at] = heap[child];
	}
	heap[at] = sinking;
	return best;
}

static int report_photo(void *context, const struct photo *photo)
{
	struct ranking *ranking = context;
	struct search *search = ranking->search;
	struct row row;
	int ret;

	ret = view_row(search->view, &row, photo, search->top, ranking->err);
	if (ret || !row.model)
		return ret;
	search->more = search->limit && search->rows == search->limit;
	if (search->more)
		return LIMIT_REACHED;
	search->rows++;
	row.matched = ranking->current.content;
	row.match = ranking->current.score;
	return search->report(search->context, &row, ranking->err);
}

static int compare_contents(const void *a, const void *b)
{
	return ORDER((intptr_t)a, (intptr_t)b);
}

/* Returns 1 the first time that it is given a content. */
static int close_content(struct ranking *ranking, int64_t content)
{
	void *key = (void *)(intptr_t)content; /* NOLINT(performance-no-int-to-ptr) */

	if (tfind(key, &ranking->closed, compare_contents))
		return 0;
	return tsearch(key, &ranking->closed, compare_contents) ? 1 : error_memory(ranking->err);
}

static int overrules(void *context, const struct taught *taught)
{
	const struct stored_head *head = context;

	return !taught->negative && !taught->flagged && !strcmp(taught->head, head->name);
}

/* A text's score counts unless a later model has the photo too. Returns 1 or 0. */
static int text_hit_counts(struct ranking *ranking, const struct hit *hit)
{
	const struct view *view = ranking->search->view;

	for (const struct view_layer *layer = view->layers; layer->heads != hit->head; layer++) {
		int ret = features_exist(view->catalog, layer->backbone.id, hit->content,
					 ranking->err);

		if (ret)
			return MIN(ret, 0);
	}
	return close_content(ranking, hit->content);
}

/* A prediction counts only if it is the one that the photo shows. Returns 1 or 0. */
static int hit_counts(struct ranking *ranking, const struct hit *hit)
{
	const struct view *view = ranking->search->view;
	const struct stored_head *shown = hit->head;
	struct prediction prediction;
	int ret = 0;

	if (hit->head && view->layer_count > 1)
		ret = view_find_prediction(view, hit->head->name, hit->content, &shown, &prediction,
					   ranking->err);
	if (!ret && hit->head && view->has_taught && !hit->head->independent)
		ret = taught_visit_content(view->catalog, hit->content, overrules,
					   (void *)hit->head, ranking->err);
	if (ret || shown != hit->head)
		return MIN(ret, 0);
	return close_content(ranking, hit->content);
}

static void keep_key(void *key)
{
}

/* Report the hits, best first, unless @status is a failure. Then release the ranking. */
static int finish_ranking(struct ranking *ranking, int status)
{
	struct catalog *catalog = ranking->search->view->catalog;
	int ret = status;

	while (!ret && ranking->hit_count) {
		struct hit hit = take_hit(ranking);

		ranking->current = (struct hit){ .content = hit.content,
						 .score = hit.score,
						 .head = hit.head };
		if (hit.meant)
			ret = predictions_sum(catalog, hit.head, hit.meant, hit.content, add_hit,
					      ranking, ranking->err);
		else if (hit.by_text)
			ret = text_hit_counts(ranking, &hit);
		else
			ret = hit_counts(ranking, &hit);
		if (ret > 0)
			ret = photos_visit_holding(catalog, hit.content, INT64_MAX, report_photo,
						   ranking, ranking->err);
	}
	tdestroy(ranking->closed, keep_key);
	pool_release(&ranking->pool);
	free(ranking->hits);
	return MIN(ret, 0);
}

/* A photo that was taught not to have the label is no hit, whatever any head says. */
static int search_taught(struct ranking *ranking, const struct stored_head *labels,
			 const bool *meant)
{
	int ret = 0;

	for (size_t i = 0; !ret && i < 2 * labels->class_count; i++) {
		int64_t *contents = NULL;
		bool negative = i % 2;
		size_t count = 0;

		if (meant[i / 2])
			ret = taught_find(ranking->search->view->catalog, labels->name,
					  labels->classes[i / 2].name, negative, &contents, &count,
					  ranking->err);
		for (size_t k = 0; ret >= 0 && k < count; k++)
			ret = negative ? close_content(ranking, contents[k]) :
					 add_hit(ranking, contents[k], 1);
		ret = MIN(ret, 0);
		free(contents);
	}
	return ret;
}

/* A @head with no @backbone is a list of taught labels. */
static int search_head(struct ranking *ranking, const struct backbone *backbone,
		       const struct stored_head *head)
{
	bool *meant = pool_calloc(&ranking->pool, head->class_count, sizeof(*meant));
	struct search *search = ranking->search;
	size_t matched;
	int ret;

	if (!meant)
		return error_memory(ranking->err);
	matched = words_match(&ranking->wordnet, ranking->word, head->classes, head->class_count,
			      meant);
	search->classes_matched += matched;
	if (!matched)
		return 0;
	ranking->current = (struct hit){ 0 };
	if (!backbone)
		return search_taught(ranking, head, meant);

	ranking->current.head = head;
	ret = unstored_labels_visit(search, backbone, head, meant, add_hit, ranking, ranking->err);
	if (ret)
		return ret;
	ranking->current.meant = meant;
	return predictions_bound(search->view->catalog, head, meant, add_hit, ranking,
				 ranking->err);
}

static int suggest_head(struct ranking *ranking, const struct backbone *backbone,
			const struct stored_head *head)
{
	words_suggest(&ranking->wordnet, ranking->word, head->classes, head->class_count,
		      &ranking->search->suggestions);
	return 0;
}

static int each_head(struct ranking *ranking, __typeof__(search_head) *visit)
{
	const struct view *view = ranking->search->view;
	int ret = 0;

	for (const struct view_layer *layer = view->layers;
	     layer < view->layers + view->layer_count; layer++)
		for (size_t i = 0; !ret && i < layer->head_count; i++)
			ret = visit(ranking, &layer->backbone, &layer->heads[i]);
	for (size_t i = 0; !ret && i < view->name_count; i++) {
		struct stored_head labels;

		ret = taught_list_labels(view->catalog, &labels, view->names[i], ranking->err);
		if (!ret)
			ret = visit(ranking, NULL, &labels);
		stored_head_release(&labels);
	}
	return ret;
}

static int search_text(struct ranking *ranking)
{
	struct search *search = ranking->search;
	const struct view_layer *layer = search->view->layers;
	int ret = 0;

	for (uint64_t left = search->text_layers; !ret && left; left >>= 1, layer++) {
		ranking->current = (struct hit){ .head = layer_vocabulary(layer), .by_text = true };
		if (left & 1)
			ret = text_scores_visit(search->view->catalog, &layer->backbone,
						search->text, &search->damaged, add_hit, ranking,
						ranking->err);
	}
	return ret;
}

int search_word(struct search *search, const char *word, struct error *err)
{
	struct ranking ranking = { .search = search, .err = err, .word = word };
	int ret;

	if (!wordnet_open(&ranking.wordnet))
		log_warning("WordNet is missing, so only the classes' own names match: install "
			    "wordnet-base");
	ret = each_head(&ranking, search_head);
	if (!ret && !search->classes_matched)
		ret = each_head(&ranking, suggest_head);
	wordnet_close(&ranking.wordnet);
	if (!ret)
		ret = search_text(&ranking);
	return finish_ranking(&ranking, ret);
}

int search_newest(struct search *search, struct error *err)
{
	struct ranking ranking = { .search = search, .err = err };
	int ret = photos_visit_newest(search->view->catalog, report_photo, &ranking, err);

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
	struct ranking *ranking = context;
	size_t count = ranking->feature_count;
	float lengths;

	ranking->search->damaged += !stored;
	if (!stored)
		return 0;
	cpu_from_half(ranking->features, stored, count);
	lengths =
		sqrtf(cpu_dot(ranking->features, ranking->features, count)) * ranking->query_length;
	return add_hit(ranking, content,
		       lengths > 0 ? cpu_dot(ranking->features, ranking->query, count) / lengths :
				     0);
}

static int score_candidates(struct ranking *ranking, const struct backbone *backbone)
{
	const struct search *search = ranking->search;
	struct catalog *catalog = search->view->catalog;
	size_t count = MAX(SHORTLIST_LEAST, SHORTLIST_FACTOR * search->limit);
	int64_t *contents;
	int ret;

	if (!search->sketches || !search->limit || (size_t)backbone->slots < SHORTLIST_GAIN * count)
		return features_visit(catalog, backbone, score_features, ranking, ranking->err);

	ret = sketches_shortlist(search->sketches, catalog, backbone, ranking->query, &contents,
				 &count, ranking->err);
	for (size_t i = 0; !ret && i < count; i++) {
		const half *features = NULL;

		ret = features_read(catalog, backbone, contents[i], &features, ranking->err);
		if (ret > 0 || ret == ERROR_DAMAGED_FEATURES)
			ret = score_features(ranking, contents[i], features);
	}
	free(contents);
	return ret;
}

int search_like(struct search *search, const struct backbone *backbone, const float *features,
		struct error *err)
{
	struct ranking ranking = {
		.search = search,
		.err = err,
		.query = features,
		.query_length = sqrtf(cpu_dot(features, features, backbone->feature_count)),
		.feature_count = backbone->feature_count,
	};

	ranking.features = pool_calloc(&ranking.pool, backbone->feature_count, sizeof(float));
	if (!ranking.features)
		return error_memory(err);
	return finish_ranking(&ranking, score_candidates(&ranking, backbone));
}
