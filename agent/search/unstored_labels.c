// SPDX-License-Identifier: MIT
#include "search/unstored_labels.h"

#include <math.h>
#include <stdlib.h>

#include "base/array.h"
#include "base/log.h"
#include "catalog/activation_caches.h"
#include "catalog/features.h"
#include "catalog/head_versions.h"
#include "kernels/cpu/vector.h"
#include "search/text_scores.h"

struct candidates {
	const bool *meant; /* by class */
	float min_score;
	int64_t *contents;
	size_t count;
	struct error *err;
};

/* A label that is not stored scores no more than the last one that is. */
static int add_if_cut_short(void *context, int64_t content, const struct prediction *prediction)
{
	struct candidates *candidates = context;
	int64_t *slot;

	if (!prediction->count ||
	    prediction->labels[prediction->count - 1].score < candidates->min_score)
		return 0;
	for (size_t i = 0; i < prediction->count; i++)
		if (candidates->meant[prediction->labels[i].index])
			return 0;
	slot = array_append(candidates->contents, candidates->count);
	if (!slot)
		return error_memory(candidates->err);
	*slot = content;
	return 0;
}

/* A deep version reads other features than its backbone's, and @source becomes their cache. */
static int load_weights(const struct search *search, const struct stored_head *head,
			float **weights, struct backbone *source, struct error *err)
{
	size_t width = source->feature_count,
	       size = head->class_count * (width + 1) * sizeof(float);
	struct catalog *catalog = search->view->catalog;
	struct cache_keys *keys;
	int ret;

	if (head_is_base(head))
		return search->load_base_weights(catalog, source, weights, err);
	ret = part_load(catalog, head->id, PART_WEIGHTS, (void **)weights, &size, err);
	if (ret)
		return ret;
	size = sizeof(*keys);
	ret = part_load(catalog, head->id, PART_CACHES, (void **)&keys, &size, err);
	if (ret)
		return ret == -ENOENT ? 0 : ret;
	ret = backbone_find(catalog, source, &keys->features, err);
	free(keys);
	if (!ret || source->feature_count != width)
		return error_set(err, -ENOENT, "its features are gone, so run 'ndpipe relabel'");
	return MIN(ret, 0);
}

static float best_score(const bool *meant, size_t class_count, const float *weights,
			const float *features, size_t width)
{
	const float *biases = weights + class_count * width;
	float best = -INFINITY;

	for (size_t i = 0; i < class_count; i++)
		if (meant[i])
			best = fmaxf(best,
				     cpu_dot(weights + i * width, features, width) + biases[i]);
	return 1 / (1 + expf(-best));
}

struct tag_visit {
	float min_score;
	sum_visitor *visit;
	void *context;
};

static int visit_if_high(void *context, int64_t content, float score)
{
	const struct tag_visit *tag = context;

	return score < tag->min_score ? 0 : tag->visit(tag->context, content, score);
}

static int visit_tags(const struct search *search, const struct backbone *backbone,
		      const struct stored_head *head, const bool *meant, struct tag_visit *visit,
		      struct error *err)
{
	struct backbone source = *backbone;
	size_t width = backbone->feature_count;
	uint64_t damaged = 0;
	float *weights = NULL;
	int ret = load_weights(search, head, &weights, &source, err);

	for (size_t i = 0; !ret && i < head->class_count; i++) {
		struct head tag = { .feature_count = width,
				    .class_count = 1,
				    .weights = weights + i * width,
				    .bias = weights + head->class_count * width + i,
				    .independent = true };

		if (meant[i] && head->tags == TAGS_BY_REGIONS)
			ret = word_head_prepare(&tag, 0, err);
		if (meant[i] && !ret)
			ret = text_scores_visit(search->view->catalog, backbone, &tag, &damaged,
						visit_if_high, visit, err);
		free(tag.probes);
	}
	free(weights);
	return ret;
}

int unstored_labels_visit(const struct search *search, const struct backbone *backbone,
			  const struct stored_head *head, const bool *meant, sum_visitor *visit,
			  void *context, struct error *err)
{
	struct candidates candidates = { .meant = meant,
					 .min_score = search->min_score,
					 .err = err };
	struct catalog *catalog = search->view->catalog;
	struct tag_visit tag_visit = { .min_score = search->min_tag_score,
				       .visit = visit,
				       .context = context };
	struct backbone source = *backbone;
	float *weights = NULL, *features = NULL;
	int ret;

	if (head->tags && search->min_tag_score < TAG_CUTOFF)
		return visit_tags(search, backbone, head, meant, &tag_visit, err);
	/* A search scores a vocabulary's word as a text, which finds the same. */
	if (!head->independent || head->class_count <= head->kept || head_is_vocabulary(head))
		return 0;
	ret = predictions_visit(catalog, head, add_if_cut_short, &candidates, err);
	if (!ret && candidates.count && head->tags)
		ret = visit_tags(search, backbone, head, meant, &tag_visit, err);
	if (ret || !candidates.count || head->tags)
		goto out;
	if (load_weights(search, head, &weights, &source, err)) {
		log_warning(
			"searching only the %zu best labels that the head '%s' gave each photo: %s",
			head->kept, head->name, err->message);
		goto out;
	}
	features = calloc(source.feature_count, sizeof(*features));
	if (!features)
		ret = error_memory(err);
	for (size_t i = 0; !ret && i < candidates.count; i++) {
		ret = features_load(catalog, &source, candidates.contents[i], features, err);
		if (ret > 0)
			ret = visit(context, candidates.contents[i],
				    best_score(meant, head->class_count, weights, features,
					       source.feature_count));
		else if (ret == ERROR_DAMAGED_FEATURES)
			ret = 0;
	}
out:
	free(features);
	free(weights);
	free(candidates.contents);
	return ret;
}
