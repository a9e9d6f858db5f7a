// SPDX-License-Identifier: MIT
#include "search/unstored_labels.h"

#include <math.h>
#include <stdlib.h>

#include "base/array.h"
#include "base/log.h"
#include "catalog/activation_caches.h"
#include "catalog/head_versions.h"
#include "kernels/cpu/vector.h"

struct candidates {
	const struct unstored_search *search;
	int64_t *contents;
	size_t count;
	struct error *err;
};

/* A label that is not stored scores no more than the last one that is. */
static int add_if_cut_short(void *context, int64_t content, const struct prediction *prediction)
{
	struct candidates *candidates = context;
	const struct unstored_search *search = candidates->search;
	int64_t *slot;

	if (!prediction->count ||
	    prediction->labels[prediction->count - 1].score < search->min_score)
		return 0;
	for (size_t i = 0; i < prediction->count; i++)
		if (search->meant[prediction->labels[i].index])
			return 0;
	slot = array_append(candidates->contents, candidates->count);
	if (!slot)
		return error_memory(candidates->err);
	*slot = content;
	return 0;
}

/* A deep version reads other features than its backbone's, and @source becomes their cache. */
static int load_weights(const struct unstored_search *search, float **weights,
			struct backbone *source, struct error *err)
{
	const struct stored_head *head = search->head;
	size_t size = head->class_count * (source->feature_count + 1) * sizeof(float);
	struct cache_keys *keys;
	int ret;

	if (head_is_base(head))
		return search->load_base_weights(search->catalog, source, weights, err);
	ret = part_load(search->catalog, head->id, PART_WEIGHTS, (void **)weights, &size, err);
	if (ret)
		return ret;
	size = sizeof(*keys);
	ret = part_load(search->catalog, head->id, PART_CACHES, (void **)&keys, &size, err);
	if (ret)
		return ret == -ENOENT ? 0 : ret;
	ret = backbone_find(search->catalog, source, &keys->features, err);
	free(keys);
	if (!ret || source->feature_count != search->backbone->feature_count)
		return error_set(err, -ENOENT, "its features are gone, so run 'ndpipe relabel'");
	return MIN(ret, 0);
}

static float best_score(const struct unstored_search *search, const float *weights,
			const float *features)
{
	size_t width = search->backbone->feature_count, class_count = search->head->class_count;
	const float *biases = weights + class_count * width;
	float best = -INFINITY;

	for (size_t i = 0; i < class_count; i++)
		if (search->meant[i])
			best = fmaxf(best,
				     cpu_dot(weights + i * width, features, width) + biases[i]);
	return 1 / (1 + expf(-best));
}

int unstored_labels_visit(const struct unstored_search *search, struct error *err)
{
	struct candidates candidates = { .search = search, .err = err };
	struct backbone source = *search->backbone;
	const struct stored_head *head = search->head;
	float *weights = NULL, *features = NULL;
	int ret;

	if (!head->independent || head->class_count <= head->kept)
		return 0;
	ret = predictions_visit(search->catalog, head, add_if_cut_short, &candidates, err);
	if (ret || !candidates.count)
		goto out;
	if (load_weights(search, &weights, &source, err)) {
		log_warning(
			"searching only the %zu best labels that the head '%s' gave each photo: %s",
			head->kept, head->name, err->message);
		goto out;
	}
	features = calloc(source.feature_count, sizeof(*features));
	if (!features)
		ret = error_memory(err);
	for (size_t i = 0; !ret && i < candidates.count; i++) {
		ret = features_load(search->catalog, &source, candidates.contents[i], features,
				    err);
		if (ret > 0)
			ret = search->visit(search->context, candidates.contents[i],
					    best_score(search, weights, features));
		else if (ret == ERROR_DAMAGED_FEATURES)
			ret = 0;
	}
out:
	free(features);
	free(weights);
	free(candidates.contents);
	return ret;
}
