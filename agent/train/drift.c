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
		ret = features_sample(catalog, backbone->id, NULL, SAMPLE, &sample, &count, err) ?:
			mean_direction(baseline, catalog, backbone, sample, count, err);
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

static int measure_shift(struct standing *standing, struct catalog *catalog,
			 const struct backbone *backbone, struct error *err)
{
	size_t count, size = (backbone->feature_count + 1) * sizeof(float);
	float *before = NULL, *after = NULL;
	int64_t *contents;
	int ret =
		features_list_newest(catalog, backbone->id, standing->serving.training.last_content,
				     SAMPLE, &contents, &count, err);

	if (!ret && count >= FEWEST_NEW_PHOTOS) {
		ret = part_load(catalog, standing->serving.id, PART_BASELINE, (void **)&before,
				&size, err);
		ret = ret ?: mean_direction(&after, catalog, backbone, contents, count, err);
		standing->shift = ret ? 0 : shift_between(before, after, backbone->feature_count);
	}
	standing->feature_drift = standing->shift > SHIFT_THRESHOLD;
	free(contents);
	free(after);
	free(before);
	return ret == -EUCLEAN ? 0 : ret;
}

/* More mistakes among the corrections than the held-out examples led one to expect, by 3 sigma. */
static bool errs_more(const struct standing *standing)
{
	double rate = fmax(1 - fabs(standing->serving.training.accuracy), 0.02);
	double expected = rate * (double)standing->counts.tested;

	return standing->counts.mistaken >= FEWEST_MISTAKES &&
		(double)standing->counts.mistaken > expected + 3 * sqrt(expected * (1 - rate));
}

int standing_survey(struct standing *standing, struct catalog *catalog,
		    const struct backbone *backbone, const struct head_state *head_state,
		    struct error *err)
{
	struct version *versions;
	size_t count;
	int ret = versions_list(catalog, backbone->id, head_state->head, &versions, &count, err);

	*standing = (struct standing){ *head_state };
	for (size_t i = 0; i < count; i++) {
		standing->latest = versions[i];
		if (versions[i].serving)
			standing->serving = versions[i];
	}
	free(versions);
	standing->pending = head_state->changes - standing->latest.training.changes;
	if (!ret)
		ret = head_state_count(catalog, head_state->head,
				       standing->serving.training.sequence, &standing->counts, err);
	if (ret || !standing->serving.number)
		return ret;
	standing->error_drift = errs_more(standing);
	return measure_shift(standing, catalog, backbone, err);
}

/* With nothing new to learn from, training would only give the same head again. */
const char *standing_reason(const struct standing *standing, int64_t enough)
{
	if (standing->pending <= 0)
		return NULL;
	if (standing->pending >= enough)
		return "new taught labels";
	if (!standing->latest.number && standing->head_state.last_version)
		return "a new model";
	if (standing->error_drift && standing->latest.number == standing->serving.number)
		return "a rising error on corrections";
	return standing->feature_drift ? "a shift in new photos" : NULL;
}
