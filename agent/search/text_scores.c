// SPDX-License-Identifier: MIT
#include "search/text_scores.h"

#include <stdlib.h>

#include "base/array.h"
#include "catalog/activation_caches.h"
#include "kernels/cpu/vector.h"

/*
 * Regions take six times the bytes of the features, so in a larger library they are read only for
 * this many photos, those that suit the text best as a whole.
 */
#define REGION_SHORTLIST ((size_t)20000)

struct candidate {
	int64_t content;
	float whole; /* as word_score() takes it */
};

struct candidates {
	const struct head *text;
	float *features; /* of one photo */
	struct candidate *all;
	size_t count;
	uint64_t damaged;
	struct error *err;
};

static int add_candidate(void *context, int64_t content, const half *stored)
{
	struct candidates *candidates = context;
	size_t width = candidates->text->feature_count;
	float *features = candidates->features;
	struct candidate *candidate;

	candidates->damaged += !stored;
	if (!stored)
		return 0;
	candidate = array_append(candidates->all, candidates->count);
	if (!candidate)
		return error_memory(candidates->err);
	cpu_from_half(features, stored, width);
	candidate->content = content;
	candidate->whole = cpu_dot(candidates->text->weights, features, width);
	if (candidates->text->probes)
		candidate->whole /= cpu_length(features, width);
	return 0;
}

static int compare_wholes(const void *a, const void *b)
{
	return ORDER(((const struct candidate *)b)->whole, ((const struct candidate *)a)->whole);
}

static int compare_contents(const void *a, const void *b)
{
	return ORDER(((const struct candidate *)a)->content,
		     ((const struct candidate *)b)->content);
}

int text_scores_visit(struct catalog *catalog, const struct backbone *backbone,
		      const struct head *text, uint64_t *damaged, sum_visitor *visit, void *context,
		      struct error *err)
{
	struct candidates candidates = { .text = text, .err = err };
	struct backbone cache;
	int ret = regions_find(catalog, &cache, backbone, err);

	if (ret)
		return ret;
	candidates.features = calloc(text->feature_count, sizeof(float));
	if (!candidates.features)
		return error_memory(err);
	ret = features_visit(catalog, backbone, add_candidate, &candidates, err);
	*damaged += candidates.damaged;
	if (!ret && candidates.count > REGION_SHORTLIST) {
		qsort(candidates.all, candidates.count, sizeof(*candidates.all), compare_wholes);
		/* This is nearly the order in which they lie on disk. */
		qsort(candidates.all, REGION_SHORTLIST, sizeof(*candidates.all), compare_contents);
	}
	for (size_t i = 0; !ret && i < candidates.count; i++) {
		const struct candidate *candidate = &candidates.all[i];
		struct regions regions = { 0 };
		float score = candidate->whole;

		if (i < REGION_SHORTLIST)
			ret = cache_read(catalog, &cache, candidate->content, &regions.records,
					 err);
		if (ret > 0)
			regions.size = cache.feature_count;
		if (text->probes)
			score = word_score(text, 0, score, regions);
		else
			head_finish_scores(text, &score);
		if (ret >= 0)
			ret = visit(context, candidate->content, score);
	}
	free(candidates.all);
	free(candidates.features);
	return ret;
}
