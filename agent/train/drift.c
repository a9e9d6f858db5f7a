// SPDX-License-Identifier: MIT
#include "train/drift.h"

#include <math.h>
#include <stdlib.h>

#include "catalog/features.h"
#include "kernels/cpu/vector.h"

#define SAMPLE 500
#define FEWEST_NEW_PHOTOS 50
#define FEWEST_MISTAKES 5
#define SHIFT_THRESHOLD 0.1

/* The number of those that had sound features follows the mean. */
static int mean_direction(float **mean, struct catalog *catalog, const struct backbone *backbone,
			  int64_t *contents, size_t count, struct error *err)
{
	size_t width = backbone->feature_count;
	float *sum = calloc(2 * width + 1, sizeof(*sum)), *row = sum + width + 1;
	int ret = sum ? 0 : error_memory(err);

	for (size_t i = 0; !ret && i < count; i++) {
		ret = features_load(catalog, backbone, contents[i], row, err);
		if (ret > 0)
			cpu_add_scaled(sum, row, 1 / cpu_length(row, width), width);
		sum[width] += (float)(ret > 0);
		ret = ret == ERROR_DAMAGED_FEATURES ? 0 : MIN(ret, 0);
	}
	for (size_t i = 0; sum && i < width; i++)
		sum[i] /= fmaxf(sum[width], 1);
	*mean = sum;
	return ret;
}

int drift_baseline(float **baseline, int64_t *last_content, struct catalog *catalog,
		   const struct backbone *backbone, struct error *err)
{
	int64_t *newest, *sample = NULL;
	size_t count;
	int ret = features_list_newest(catalog, backbone->id, 0, 1, &newest, &count, err);

	*baseline = NULL;
	*last_content = count ? *newest : 0;
	if (!ret)
		ret = features_sample(catalog, backbone->id, NULL, SAMPLE, &sample, &count, err);
	if (!ret)
		ret = mean_direction(baseline, catalog, backbone, sample, count, err);
	free(sample);
	free(newest);
	return ret;
}

/* Two samples' means differ by chance too, and that much is taken off. */
static double shift_between(const float *before, const float *after, size_t width)
{
	double earlier = cpu_dot(before, before, width), later = cpu_dot(after, after, width);
	double chance = (1 - earlier) / fmax(before[width] - 1, 1) +
		(1 - later) / fmax(after[width] - 1, 1);

	return fmax(earlier + later - 2 * cpu_dot(before, after, width) - chance, 0) /
		fmax(1 - earlier, 1e-4);
}

static int measure_shift(struct head_progress *progress, struct catalog *catalog,
			 const struct backbone *backbone, struct error *err)
{
	size_t count, size = (backbone->feature_count + 1) * sizeof(float);
	float *before = NULL, *after = NULL;
	int64_t *contents;
	int ret =
		features_list_newest(catalog, backbone->id, progress->serving.training.last_content,
				     SAMPLE, &contents, &count, err);

	if (!ret && count >= FEWEST_NEW_PHOTOS) {
		ret = part_load(catalog, progress->serving.id, PART_BASELINE, (void **)&before,
				&size, err);
		if (!ret)
			ret = mean_direction(&after, catalog, backbone, contents, count, err);
		progress->shift = ret ? 0 : shift_between(before, after, backbone->feature_count);
	}
	progress->feature_drift = progress->shift > SHIFT_THRESHOLD;
	free(contents);
	free(after);
	free(before);
	return ret == -EUCLEAN ? 0 : ret;
}

/* More mistakes among the corrections than the held-out examples led one to expect, by 3 sigma. */
static bool errs_more(const struct head_progress *progress)
{
	double rate = fmax(1 - fabs(progress->serving.training.accuracy), 0.02);
	double expected = rate * (double)progress->counts.tested;

	return progress->counts.mistaken >= FEWEST_MISTAKES &&
		(double)progress->counts.mistaken > expected + 3 * sqrt(expected * (1 - rate));
}

int head_progress_find(struct head_progress *progress, struct catalog *catalog,
		       const struct backbone *backbone, const struct head_state *head_state,
		       struct error *err)
{
	struct version *versions;
	size_t count;
	int ret = versions_list(catalog, backbone->id, head_state->head, &versions, &count, err);

	*progress = (struct head_progress){ .head_state = *head_state };
	for (size_t i = 0; i < count; i++) {
		progress->latest = versions[i];
		if (versions[i].serving)
			progress->serving = versions[i];
	}
	free(versions);
	progress->pending = head_state->changes - progress->latest.training.changes;
	if (!ret)
		ret = head_state_count(catalog, head_state->head,
				       progress->serving.training.sequence, &progress->counts, err);
	if (ret || !progress->serving.number)
		return ret;
	progress->error_drift = errs_more(progress);
	return measure_shift(progress, catalog, backbone, err);
}

/* With nothing new to learn from, training would only give the same head again. */
const char *head_retraining_reason(const struct head_progress *progress, int64_t enough)
{
	if (progress->pending <= 0)
		return NULL;
	if (progress->pending >= enough)
		return "new taught labels";
	if (!progress->latest.number && progress->head_state.last_version)
		return "a new model";
	if (progress->error_drift && progress->latest.number == progress->serving.number)
		return "a rising error on corrections";
	return progress->feature_drift ? "a shift in new photos" : NULL;
}
