// SPDX-License-Identifier: MIT
#include "train/finetune/bottleneck.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "engine/cpu/matrix.h"
#include "kernels/cpu/vector.h"
#include "train/algebra/lapack.h"

/*
 * Added to the diagonals, as fractions of their means. The second is large because training makes
 * the loss depend on directions that the model's own blocks ignore.
 */
#define ACTIVATION_FLOOR 1e-3f
#define GRADIENT_FLOOR 0.1f

/* A code spans at least this many standard deviations each way. */
#define DEVIATIONS 8

/* The importance of a direction whose variance rounding has made zero or negative. */
#define NO_IMPORTANCE 1e-15f

struct band {
	float *mean, *covariance, *metric; /* the last is the gradients' covariance */
	/* [rank][channel]. The codes have a variance of 1, and are uncorrelated. */
	float *encoder, *decoder;
	float *importances; /* each direction's standard deviation, as the loss weighs it */
};

struct bottleneck {
	size_t channels, rank; /* the most directions that one band may keep */
	float cells; /* of all examples */
	struct band bands[BAND_LIMIT];
};

static void raise_diagonal(float *matrix, size_t size, float fraction)
{
	float sum = 0;

	for (size_t i = 0; i < size; i++)
		sum += fabsf(matrix[i * size + i]);
	for (size_t i = 0; i < size; i++)
		matrix[i * size + i] += fraction * sum / (float)size + 1e-8f;
}

static int fit_band(void *context, size_t index, int thread, struct error *err)
{
	const struct bottleneck *bottleneck = context;
	const struct band *band = &bottleneck->bands[index];
	size_t channels = bottleneck->channels, square = channels * channels;
	float *copy = malloc((square + channels) * sizeof(*copy)), *eigenvalues;
	int width = (int)channels, ret;

	if (!copy)
		return error_memory(err);

	/* Turn the sums into means, and the activations' products into a covariance. */
	for (size_t i = 0; i < channels + square; i++)
		band->mean[i] /= bottleneck->cells;
	for (size_t row = 0; row < channels; row++)
		cpu_add_scaled(band->covariance + row * channels, band->mean, -band->mean[row],
			       channels);
	raise_diagonal(band->covariance, channels, ACTIVATION_FLOOR);
	raise_diagonal(band->metric, channels, GRADIENT_FLOOR);

	memcpy(copy, band->metric, square * sizeof(*copy));
	eigenvalues = copy + square;
	ret = lapack_eigenvectors(band->covariance, copy, eigenvalues, channels, err);
	if (ret)
		goto out;

	/* The decoder is the leading eigenvectors, and the encoder is those times the metric. */
	for (size_t i = 0; i < bottleneck->rank; i++) {
		size_t from = channels - 1 - i;
		float importance = sqrtf(fmaxf(eigenvalues[from], 0));

		band->importances[i] = fmaxf(importance, NO_IMPORTANCE);
		cpu_add_scaled(band->decoder + i * channels, band->covariance + from * channels,
			       importance, channels);
		for (size_t c = 0; c < channels; c++)
			copy[i * channels + c] =
				importance ? band->covariance[from * channels + c] / importance : 0;
	}
	ret = matrix_multiply(band->encoder, width, false, 1,
			      matrix_dense(copy, (int)bottleneck->rank, width),
			      matrix_dense(band->metric, width, width), err);
out:
	free(copy);
	return ret;
}

/* The bands compete for the width. Returns the importance of the last direction that is kept. */
static float choose_ranks(struct coding *coding, const struct bottleneck *bottleneck)
{
	float highest = 0;

	for (size_t i = 0; i < MAX(coding_rank_budget(coding->shape), 1); i++) {
		int best = 0;

		highest = 0;
		for (int band = 0; band < coding_band_count(coding->shape); band++) {
			const float *importances = bottleneck->bands[band].importances;
			uint32_t next = coding->ranks[band];

			if (next < bottleneck->rank && importances[next] > highest) {
				highest = importances[next];
				best = band;
			}
		}
		coding->ranks[best]++;
	}
	return highest;
}

/*
 * Scale each code so that rounding it to an integer costs the loss the same in every direction,
 * and less than dropping the last direction would.
 */
static int write_values(struct coding *coding, const struct bottleneck *bottleneck,
			struct error *err)
{
	float lowest = choose_ranks(coding, bottleneck), *values;
	size_t channels = bottleneck->channels;

	values = coding->values = calloc(coding_value_count(coding), sizeof(*values));
	if (!values)
		return error_memory(err);
	for (int i = 0; i < coding_band_count(coding->shape); i++) {
		const struct band *band = &bottleneck->bands[i];
		size_t rank = coding->ranks[i];

		memcpy(values, band->mean, channels * sizeof(*values));
		values += channels;
		for (size_t k = 0; k < rank; k++) {
			float gain =
				fminf(band->importances[k] / lowest, (float)INT8_MAX / DEVIATIONS);

			gain = fmaxf(gain, 1);
			cpu_add_scaled(values + k * channels, band->encoder + k * channels, gain,
				       channels);
			cpu_add_scaled(values + (rank + k) * channels, band->decoder + k * channels,
				       1 / gain, channels);
		}
		values += 2 * rank * channels;
	}
	if (!cpu_all_finite(coding->values, coding_value_count(coding)))
		return error_set(err, -ERANGE, "the bottleneck came out as no numbers");
	return 0;
}

int bottleneck_fit(struct coding *coding, struct observations *observations,
		   const struct thread_pool *pool, struct error *err)
{
	size_t channels = coding->shape.channels, count = coding_band_count(coding->shape);
	struct bottleneck bottleneck = {
		.channels = channels,
		.rank = MIN(MAX(coding_rank_budget(coding->shape), 1), channels),
		.cells = (float)(observations->count * coding_cell_count(coding->shape)),
	};
	size_t each = bottleneck.rank * (2 * channels + 1);
	float *memory = calloc(count * each, sizeof(*memory));
	int ret;

	if (!memory)
		return error_memory(err);
	for (size_t i = 0; i < count; i++) {
		struct band *band = &bottleneck.bands[i];

		band->mean = observations->sums + i * (1 + 2 * channels) * channels;
		band->covariance = band->mean + channels;
		band->metric = band->covariance + channels * channels;
		band->encoder = memory + i * each;
		band->decoder = band->encoder + bottleneck.rank * channels;
		band->importances = band->decoder + bottleneck.rank * channels;
	}
	ret = thread_pool_run(pool, count, fit_band, &bottleneck, err);
	if (!ret)
		ret = write_values(coding, &bottleneck, err);
	free(memory);
	return ret;
}
