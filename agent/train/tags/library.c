// SPDX-License-Identifier: MIT
#include "train/tags/library.h"

#include <math.h>
#include <stdlib.h>

#include "engine/cpu/matrix.h"
#include "kernels/cpu/vector.h"
#include "train/algebra/lapack.h"
#include "train/linear/ridge.h"

/*
 * What is added to the variance in every direction, as a share of the total. A few examples tell
 * only along the strong directions. Regions give many more descriptors, and so need less.
 */
#define SHRINKAGE (1.0 / 32)
#define REGION_SHRINKAGE (1.0 / 96)

/* And this share of the mean when a deviation is measured, since a small library varies little. */
#define LEAST_VARIANCE 0.05

static int take_sums(void *sums, size_t shard, const void *value, struct error *err)
{
	const struct open_tags_result *result = value;

	return sums_add_packed(sums, result->sums, result->count, err);
}

static int fill(struct library *library, const struct sums *sums, double shrinkage,
		struct error *err)
{
	size_t width = library->width;
	const double *totals = sums->values + width * sums->width;
	double photos = totals[width], variance;

	if (!(photos > 0))
		return error_set(err, -ENODATA, "no photo has features: run 'ndpipe label'");
	variance = sums_variance(sums);
	for (size_t row = 0; row < width; row++) {
		library->mean[row] = (float)(totals[row] / photos);
		for (size_t i = 0; i <= row; i++) {
			double value = sums->values[row * sums->width + i] / photos -
				totals[row] * totals[i] / (photos * photos);

			library->factor[row * width + i] = value;
			library->covariance[row * width + i] = (float)value;
			library->covariance[i * width + row] = (float)value;
		}
		library->factor[row * width + row] += shrinkage * variance;
		library->covariance[row * width + row] +=
			(float)(LEAST_VARIANCE * variance / (double)width);
	}
	return lapack_factor(library->factor, width, library->pool, err);
}

int library_measure(struct library *library, struct training_session *session, size_t width,
		    const struct open_tags_request *request, const struct thread_pool *pool,
		    struct error *err)
{
	struct sums sums = { 0 };
	struct shard_call call = {
		.op = &open_tags_op, .request = request, .take = take_sums, .context = &sums
	};
	int ret;

	*library = (struct library){ .width = width,
				     .mean = calloc(width, sizeof(float)),
				     .covariance = calloc(width * width, sizeof(float)),
				     .factor = calloc(width * width, sizeof(double)),
				     .pool = pool };
	if (!library->mean || !library->covariance || !library->factor)
		return error_memory(err);
	ret = sums_init(&sums, &(struct examples){ .feature_count = width }, err);
	call.most = sums_packed_count(&sums) * sizeof(float);
	if (!ret)
		ret = session_call(session, &call, err);
	if (!ret)
		ret = fill(library, &sums, request->reads_regions ? REGION_SHRINKAGE : SHRINKAGE,
			   err);
	sums_release(&sums);
	return ret;
}

void library_release(struct library *library)
{
	free(library->mean);
	free(library->covariance);
	free(library->factor);
}

int library_discriminate(const struct library *library, float *rows, size_t count,
			 struct error *err)
{
	size_t width = library->width;
	double *solved = malloc(count * width * sizeof(*solved));
	int ret;

	if (!solved)
		return error_memory(err);
	for (size_t i = 0; i < count * width; i++)
		solved[i] = rows[i + i / width];
	ret = lapack_solve(library->factor, width, solved, count, library->pool, err);
	for (size_t i = 0; i < count * width; i++)
		rows[i + i / width] = (float)solved[i];
	free(solved);
	return ret;
}

int library_standardise(const struct library *library, float *rows, size_t count, struct error *err)
{
	size_t width = library->width;
	struct matrix left = matrix_dense(rows, (int)count, (int)width);
	float *products = malloc(count * width * sizeof(*products));
	int ret;

	if (!products)
		return error_memory(err);
	left.stride++;
	ret = matrix_multiply(products, (int)width, false, 1, left,
			      matrix_dense(library->covariance, (int)width, (int)width), err);
	for (size_t i = 0; !ret && i < count; i++, rows += width + 1) {
		float variance = cpu_dot(rows, products + i * width, width);
		float gain = variance > 1e-30f ? 1 / sqrtf(variance) : 0;

		for (size_t k = 0; k < width; k++)
			rows[k] *= gain;
		rows[width] = -cpu_dot(rows, library->mean, width);
	}
	free(products);
	return ret;
}
