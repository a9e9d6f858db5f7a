// SPDX-License-Identifier: MIT
#include "train/tags/tags.h"

#include <math.h>
#include <stdlib.h>

#include "kernels/cpu/vector.h"
#include "train/tags/cutoff.h"
#include "train/tags/library.h"
#include "train/tags/names.h"

/* Beside a name that is wholly trusted, which counts 1. */
#define EXAMPLE_WEIGHT 0.3f
#define MOST_EXAMPLES_WEIGHT 2.5f

/* Of the negative examples' mean, once there are many. They are often much like the positive. */
#define NEGATIVE_SHARE 0.5f

/* How often the examples' regions are chosen again. */
#define REGION_ROUNDS 2

/* A logit rises so much for each of the library's deviations. */
#define SLOPE 2.0f

/* A sound version loses some of the earlier examples as it learns others, but not this share. */
#define HARMFUL_SHARE 0.4

/* The work on one batch of tags. A row is a direction and its bias, for one fit of one tag. */
struct solver {
	const struct tag_training *training;
	struct library library;
	float *all_names; /* see names_find_directions() */
	struct tag_batch batch;
	size_t row_size, row_count;

	float *directions,
		*examples; /* rows: the result so far, and what the examples alone give */
	float *names; /* a row for each tag, times the trust in it */
	float trust[TAG_BATCH];
	float *sums; /* as in struct tag_sums */
	struct tag_scores *scores;
	struct error *err;
};

static int take_sums(void *context, size_t shard, const void *value, struct error *err)
{
	const struct tag_sums *part = value;
	struct solver *solver = context;

	if (part->count != 2 * solver->row_count * solver->row_size)
		return error_malformed(err, "the sums of the tags are cut short");
	cpu_add_scaled(solver->sums, part->values, 1, part->count);
	return 0;
}

static int take_scores(void *context, size_t shard, const void *value, struct error *err)
{
	const struct tag_scores_result *result = value;
	struct solver *solver = context;

	if (result->count != solver->batch.count)
		return error_malformed(err, "the scores of the tags are cut short");
	for (size_t i = 0; i < result->count; i++) {
		const struct tag_scores *part = &result->tags[i];
		struct tag_scores *total = &solver->scores[i];

		histogram_add(&total->library, &part->library);
		histogram_add(&total->learned, &part->learned);
		histogram_add(&total->given_before, &part->given_before);
		histogram_add(&total->missed_before, &part->missed_before);
		histogram_add(&total->held_out, &part->held_out);
		histogram_add(&total->held_out_negative, &part->held_out_negative);
	}
	return 0;
}

static int gather_scores(struct solver *solver)
{
	struct shard_call call = { .op = &score_tags_op,
				   .request = &solver->batch,
				   .most = solver->batch.count * sizeof(*solver->scores),
				   .take = take_scores,
				   .context = solver };

	solver->batch.value_count = solver->row_count * solver->row_size;
	if (!cpu_all_finite(solver->directions, solver->batch.value_count))
		return error_set(solver->err, -EDOM, "the weights came out as no numbers");
	memset(solver->scores, 0, call.most);
	return session_call(solver->training->session, &call, solver->err);
}

/* A name such as "Rex" says nothing of the photos, so it counts as far as it finds the examples. */
static int weigh_names(struct solver *solver)
{
	size_t size = solver->row_size, width = size - 1, count = solver->batch.count;
	int ret;

	for (size_t i = 0; i < count; i++)
		memcpy(solver->names + i * size,
		       solver->all_names + (solver->batch.first + i) * width,
		       width * sizeof(float));
	ret = library_standardise(&solver->library, solver->names, count, solver->err);
	for (size_t row = 0; row < solver->row_count; row++)
		memcpy(solver->directions + row * size, solver->names + row / TAG_FITS * size,
		       size * sizeof(float));
	if (!ret)
		ret = gather_scores(solver);
	for (size_t i = 0; !ret && i < count; i++)
		solver->trust[i] = (float)name_trust(&solver->scores[i]);
	return ret;
}

/* Fill the examples' rows, choosing their regions by the directions so far if there are any. */
static int learn_from_examples(struct solver *solver, bool has_directions)
{
	size_t size = solver->row_size, width = size - 1;
	struct shard_call call = { .op = &sum_tags_op,
				   .request = &solver->batch,
				   .most = 2 * solver->row_count * size * sizeof(float),
				   .take = take_sums,
				   .context = solver };
	int ret;

	solver->batch.value_count = has_directions ? solver->row_count * size : 0;
	memset(solver->sums, 0, call.most);
	memset(solver->examples, 0, call.most / 2);
	ret = session_call(solver->training->session, &call, solver->err);
	if (ret)
		return ret;
	for (size_t row = 0; row < solver->row_count; row++) {
		const float *positive = solver->sums + 2 * row * size, *negative = positive + size;
		float gain = NEGATIVE_SHARE / (fabsf(negative[width]) + 1);
		float *difference = solver->examples + row * size;

		if (positive[width] < 1)
			continue;
		cpu_add_scaled(difference, positive, 1 / positive[width], width);
		cpu_add_scaled(difference, negative, -gain, width);
		cpu_add_scaled(difference, solver->library.mean, gain * negative[width] - 1, width);
	}
	ret = library_discriminate(&solver->library, solver->examples, solver->row_count,
				   solver->err);
	if (ret)
		return ret;
	return library_standardise(&solver->library, solver->examples, solver->row_count,
				   solver->err);
}

/* At @first, before any region is chosen, the examples count only where the name does not. */
static int mix_directions(struct solver *solver, bool first)
{
	size_t size = solver->row_size;

	memset(solver->directions, 0, solver->row_count * size * sizeof(float));
	for (size_t row = 0; row < solver->row_count; row++) {
		const float *sums = solver->sums + 2 * row * size;
		float count = sums[size - 1] + sums[2 * size - 1];
		float trust = solver->trust[row / TAG_FITS];
		float weight = fminf(EXAMPLE_WEIGHT * count, MOST_EXAMPLES_WEIGHT);
		float *direction = solver->directions + row * size;

		/* A name that is not trusted predicts nothing, and so holds nothing out. */
		if (sums[size - 1] < 1 && trust < 0.5f)
			continue;
		cpu_add_scaled(direction, solver->names + row / TAG_FITS * size, trust, size);
		cpu_add_scaled(direction, solver->examples + row * size, first ? 1 - trust : weight,
			       size);
	}
	return library_standardise(&solver->library, solver->directions, solver->row_count,
				   solver->err);
}

static struct tally_cell count_above(const struct histogram *histogram, double cutoff)
{
	return (struct tally_cell){ .photos = (uint64_t)histogram_moments(histogram).count,
				    .hits = (uint64_t)round(histogram_above(histogram, cutoff)) };
}

/* Give the batch's tag @index its weights, and count how it does. */
static void conclude_tag(const struct solver *solver, size_t index)
{
	const struct tag_training *training = solver->training;
	const struct tag_scores *scores = &solver->scores[index];
	size_t size = solver->row_size, class = solver->batch.first + index;
	double others = histogram_moments(&scores->library).count;
	double cutoff = others ? tag_cutoff(scores) : 0;
	struct tally_cell positive = count_above(&scores->held_out, cutoff);
	struct tally_cell negative = count_above(&scores->held_out_negative, cutoff);
	struct tally_cell given = count_above(&scores->given_before, cutoff);
	struct tally_cell missed = count_above(&scores->missed_before, cutoff);
	struct gate_counts *counts = training->counts;
	float *weights = training->weights + class * size;

	/* With nothing to tell its examples from, it is given to no other photo. */
	if (!others) {
		weights[size - 1] = -30;
		training->coverage[class] = -1;
		return;
	}
	cpu_add_scaled(weights, solver->directions + (index * TAG_FITS + FINAL_FIT) * size, SLOPE,
		       size);
	weights[size - 1] -= SLOPE * (float)cutoff;
	training->coverage[class] = histogram_above(&scores->library, cutoff) / others;

	negative.hits = negative.photos - negative.hits;
	counts->all.cells[class] = positive;
	counts->all.cells[class + counts->all.class_count] = negative;
	counts->all.overall.photos += positive.photos + negative.photos;
	counts->all.overall.hits += positive.hits + negative.hits;
	counts->retested += given.photos + missed.photos;
	counts->lost += given.photos - given.hits;
	counts->gained += missed.hits;
}

static int solve_batch(struct solver *solver)
{
	int rounds = solver->all_names ? REGION_ROUNDS : 0;
	int ret = solver->all_names ? weigh_names(solver) : 0;

	for (int round = 0; !ret && round <= rounds; round++) {
		ret = learn_from_examples(solver, round);
		if (!ret)
			ret = mix_directions(solver, !round);
	}
	if (!ret)
		ret = gather_scores(solver);
	for (size_t i = 0; !ret && i < solver->batch.count; i++)
		conclude_tag(solver, i);
	return ret;
}

int tags_train(const struct tag_training *training, struct error *err)
{
	size_t width = training->backbone->feature_count, classes = training->head->class_count;
	size_t most = MIN(classes, TAG_BATCH), row_bytes = (width + 1) * sizeof(float);
	struct open_tags_request request = { .serving_version = training->serving_version };
	struct memory_pool pool = { 0 };
	struct solver solver = {
		.training = training,
		.row_size = width + 1,
		.directions = pool_calloc(&pool, most * TAG_FITS, row_bytes),
		.examples = pool_calloc(&pool, most * TAG_FITS, row_bytes),
		.names = pool_calloc(&pool, most, row_bytes),
		.sums = pool_calloc(&pool, 2 * most * TAG_FITS, row_bytes),
		.scores = pool_calloc(&pool, most, sizeof(*solver.scores)),
		.err = err,
	};
	int ret =
		pool.failed ? error_memory(err) : gate_counts_start(training->counts, classes, err);

	if (!ret)
		ret = names_find_directions(&solver.all_names, training->head, training->ctx,
					    training->backbone, training->pool, err);
	request.reads_regions = solver.all_names;
	training->head->independent = true;
	training->head->tags = request.reads_regions ? TAGS_BY_REGIONS : TAGS_BY_FEATURES;
	if (!ret)
		ret = library_measure(&solver.library, training->session, width, &request,
				      training->pool, err);
	for (size_t first = 0; !ret && first < classes; first += TAG_BATCH) {
		solver.batch = (struct tag_batch){ .first = first,
						   .count = MIN(classes - first, TAG_BATCH),
						   .directions = solver.directions };
		solver.row_count = solver.batch.count * TAG_FITS;
		ret = solve_batch(&solver);
	}
	library_release(&solver.library);
	free(solver.all_names);
	pool_release(&pool);
	return ret;
}

void tags_decide(struct error *objection, const struct gate_counts *counts, int serving_version)
{
	double lost = (double)counts->lost, gained = (double)counts->gained;

	if (lost - gained > fmax(2 * sqrt(lost + gained), HARMFUL_SHARE * (double)counts->retested))
		error_format(objection,
			     "of the %ju examples that version %d learned from too, it finds %.0f "
			     "fewer",
			     (uintmax_t)counts->retested, serving_version, lost - gained);
}
