// SPDX-License-Identifier: MIT
#include "train/finetune/bottleneck.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "engine/cpu/matrix.h"
#include "kernels/cpu/vector.h"
#include "train/linear/axes.h"

#define ITERATIONS 8

/* As shares of the mean variance. Training comes to mind what the model's own blocks do not. */
#define ACTIVATION_FLOOR 1e-3f
#define GRADIENT_FLOOR 0.1f

/* A code spans so many deviations each way, at least. */
#define DEVIATIONS 8

struct band {
	float *mean, *covariance, *metric;
	/* [rank][channel]. The codes have a variance of 1, and are uncorrelated. */
	float *encoder, *decoder;
	float *worths; /* the deviation of each direction, as the loss sees it */
};

struct fitting {
	size_t channels, most;
	struct band bands[BAND_LIMIT];
};

static float mean_diagonal(const float *matrix, size_t size)
{
	float sum = 0;

	for (size_t i = 0; i < size; i++)
		sum += fabsf(matrix[i * size + i]);
	return sum / (float)size;
}

/* Turn the sums into means, and the first products into a covariance. */
static void prepare_band(struct band *band, size_t channels, float cells)
{
	float least_variance, least_weight;

	for (size_t i = 0; i < (1 + channels) * channels; i++)
		band->mean[i] /= cells;
	for (size_t row = 0; row < channels; row++)
		cpu_add_scaled(band->covariance + row * channels, band->mean, -band->mean[row],
			       channels);
	least_variance = ACTIVATION_FLOOR * mean_diagonal(band->covariance, channels) + 1e-8f;
	least_weight = GRADIENT_FLOOR * mean_diagonal(band->metric, channels) + 1e-8f;
	for (size_t i = 0; i < channels; i++) {
		band->covariance[i * channels + i] += least_variance;
		band->metric[i * channels + i] += least_weight;
	}
}

/* Gram and Schmidt's process under the covariance, which the decoder is the encoder times. */
static void decorrelate(struct band *band, size_t rank, size_t channels)
{
	for (size_t i = 0; i < rank * channels; i += channels) {
		float *encoder = band->encoder + i, *decoder = band->decoder + i, variance;

		for (size_t k = 0; k < i; k += channels)
			cpu_add_scaled(encoder, band->encoder + k,
				       -cpu_dot(encoder, band->decoder + k, channels), channels);
		for (size_t c = 0; c < channels; c++)
			decoder[c] = cpu_dot(encoder, band->covariance + c * channels, channels);
		variance = cpu_dot(encoder, decoder, channels);
		for (size_t c = 0; c < channels; c++) {
			bool sound = isnormal(variance) && variance > 0;

			encoder[c] = sound ? encoder[c] / sqrtf(variance) : 0;
			decoder[c] = sound ? decoder[c] / sqrtf(variance) : 0;
		}
	}
}

/* Orthogonal iteration, which leaves the directions roughly in order. */
static int fit_band(void *context, size_t index, int thread, struct error *err)
{
	struct fitting *fitting = context;
	struct band *band = &fitting->bands[index];
	int rank = (int)fitting->most, channels = (int)fitting->channels, ret = 0;

	axes_revive(band->encoder, rank, channels, index);
	for (int i = 0; !ret && i <= ITERATIONS; i++) {
		decorrelate(band, rank, channels);
		ret = matrix_multiply(i < ITERATIONS ? band->encoder : band->covariance, channels,
				      false, 1,
				      (struct matrix){ .values = band->decoder,
						       .rows = rank,
						       .columns = channels,
						       .stride = channels },
				      (struct matrix){ .values = band->metric,
						       .rows = channels,
						       .columns = channels,
						       .stride = channels },
				      err);
	}
	for (size_t i = 0; i < fitting->most; i++)
		band->worths[i] = sqrtf(fmaxf(cpu_dot(band->covariance + i * channels,
						      band->decoder + i * channels, channels),
					      1e-30f));
	return ret;
}

/* The bands compete for the width. Returns the worth of the last direction to get in. */
static float choose_ranks(struct coding *coding, const struct fitting *fitting)
{
	float worth = 0;

	for (size_t i = 0; i < MAX(coding_rank_budget(coding->shape), 1); i++) {
		int best = 0;

		worth = 0;
		for (int band = 0; band < coding_band_count(coding->shape); band++) {
			uint32_t next = coding->ranks[band];

			if (next < fitting->most && fitting->bands[band].worths[next] > worth) {
				worth = fitting->bands[band].worths[next];
				best = band;
			}
		}
		coding->ranks[best]++;
	}
	return worth;
}

/* Rounding costs the loss the same in every direction, and less than leaving out the last would. */
static int write_values(struct coding *coding, const struct fitting *fitting, struct error *err)
{
	float last_worth = choose_ranks(coding, fitting), *values;
	size_t channels = fitting->channels;

	values = coding->values = calloc(coding_value_count(coding), sizeof(*values));
	if (!values)
		return error_memory(err);
	for (int i = 0; i < coding_band_count(coding->shape); i++) {
		const struct band *band = &fitting->bands[i];
		size_t rank = coding->ranks[i];

		memcpy(values, band->mean, channels * sizeof(*values));
		values += channels;
		for (size_t k = 0; k < rank; k++) {
			float gain =
				fminf(band->worths[k] / last_worth, (float)INT8_MAX / DEVIATIONS);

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
	struct fitting fitting = { .channels = channels,
				   .most = MIN(MAX(coding_rank_budget(coding->shape), 1),
					       channels) };
	size_t each = fitting.most * (2 * channels + 1);
	float *room = calloc(count * each, sizeof(*room));
	int ret;

	if (!room)
		return error_memory(err);
	for (size_t i = 0; i < count; i++) {
		float *sums = observations->sums + i * (1 + 2 * channels) * channels;
		float *encoder = room + i * each;

		fitting.bands[i] = (struct band){ .mean = sums,
						  .covariance = sums + channels,
						  .metric = sums + (1 + channels) * channels,
						  .encoder = encoder,
						  .decoder = encoder + fitting.most * channels,
						  .worths = encoder + 2 * fitting.most * channels };
		prepare_band(&fitting.bands[i], channels,
			     (float)(observations->count * coding_cell_count(coding->shape)));
	}
	ret = thread_pool_run(pool, count, fit_band, &fitting, err);
	if (!ret)
		ret = write_values(coding, &fitting, err);
	free(room);
	return ret;
}
