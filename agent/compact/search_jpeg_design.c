// SPDX-License-Identifier: MIT
#include "compact/search_jpeg_design.h"

#include <math.h>

#include "base/text.h"
#include "catalog/files/copy_pack.h"
#include "compact/jpeg_parameters.h"

#define TIMED_PHOTOS ((size_t)12)
#define TIMED_QUALITY 75

/* How the logarithms of the bytes and of the loss usually follow that of the coarseness. */
#define BYTES_SLOPE (-0.64)
#define LOSS_SLOPE 1.45

/* Tuning ends this far within the budget, as a logarithm. */
#define TOLERANCE 0.03
#define TUNING_LIMIT 8

/*
 * A choice must save this share of the bytes to count. One that moves the loss further is tried
 * again.
 */
#define LEAST_GAIN 0.01
#define NEAR_LOSS 0.25

/*
 * Above this the loss flattens out, towards that between unrelated photos, and the slopes hold less
 * far.
 */
#define STRAIGHT_LOSS 0.04

#define LEAST_LOSS 1e-7

struct candidate {
	struct design_parameters parameters;
	struct design_result result;
};

struct search {
	struct design_tester *tester;
	const struct compact_budget *budget;
	struct search_observer *observer;
	struct trade_off *trade_off;
	struct sensitivity sensitivity;
	struct photo_range range;
	const char *choice; /* these two are for the observer */
	size_t tried;
	struct candidate best;
	double level; /* the loss at which choices are compared */
	struct error *err;
};

static int run(struct search *search, struct design_result *result, struct photo_range range)
{
	int ret;

	search->observer->progress(search->observer, search->choice, search->tried++);
	ret = tester_run(search->tester, result, range, search->err);
	result->loss = fmax(result->loss, LEAST_LOSS);
	return ret;
}

static int try(struct search *search, struct candidate *candidate)
{
	candidate->result.use = parameters_to_design(&candidate->parameters, &search->sensitivity);
	return run(search, &candidate->result, search->range);
}

static bool aims_at_bytes(const struct search *search)
{
	return search->budget->bytes && !search->budget->agreement;
}

/*
 * The logarithm of what it takes over what it may. With time alone, the smaller input's own loss is
 * free.
 */
static double excess(const struct search *search, const struct design_result *result)
{
	const struct compact_budget *budget = search->budget;

	if (aims_at_bytes(search))
		return log(result->bytes / (double)budget->bytes);
	if (budget->agreement)
		return log(fmax(1 - result->agreement, LEAST_LOSS) /
			   fmax(1 - budget->agreement, LEAST_LOSS / 2));
	return log(result->loss / (1 - DEFAULT_AGREEMENT));
}

static bool is_nearer(double new, double old)
{
	return new <= 0 && old <= 0 ? new > old : new < old;
}

/* Find the coarseness that just meets the budget, or comes nearest to it, by secants. */
static int tune(struct search *search)
{
	double usual = aims_at_bytes(search) ? BYTES_SLOPE : LOSS_SLOPE, slope = usual;
	struct candidate next = search->best;
	int ret = try(search, &next);

	search->best = next;
	for (int turn = 1; !ret && turn < TUNING_LIMIT; turn++) {
		double before = excess(search, &next.result), from = next.parameters.coarseness;
		double move = fmin(fmax(-(before + TOLERANCE / 2) / slope, -1.5), 1.5);

		if (before <= 0 && (before > -TOLERANCE || turn > TUNING_LIMIT / 2))
			break;
		parameters_coarsen(&next.parameters, exp(move));
		if (next.parameters.coarseness == from)
			break;
		ret = try(search, &next);
		slope = (excess(search, &next.result) - before) /
			log(next.parameters.coarseness / from);
		slope = usual * fmin(fmax(slope / usual, 0.2), 2);
		if (is_nearer(excess(search, &next.result), excess(search, &search->best.result)))
			search->best = next;
	}
	return ret;
}

/* The logarithm of its bytes over the best's, were it tuned to the same loss. */
static double relative_size(const struct search *search, const struct design_result *result)
{
	const struct design_result *best = &search->best.result;

	return log(result->bytes / best->bytes) -
		log(result->loss / best->loss) * BYTES_SLOPE / LOSS_SLOPE;
}

/* Returns whether @candidate is now the best. */
static int try_to_beat_best(struct search *search, struct candidate *candidate)
{
	double near = NEAR_LOSS * fmin(STRAIGHT_LOSS / search->level, 1);
	int ret = try(search, candidate);
	double drift = log(candidate->result.loss / search->level);

	if (!ret && fabs(drift) > near &&
	    relative_size(search, &candidate->result) < 5 * LEAST_GAIN) {
		parameters_coarsen(&candidate->parameters,
				   exp(fmin(fmax(-drift / LOSS_SLOPE, -1), 1)));
		ret = try(search, candidate);
		drift = log(candidate->result.loss / search->level);
	}
	if (ret || drift > 2 * near || relative_size(search, &candidate->result) > -LEAST_GAIN)
		return ret;
	search->best = *candidate;
	return 1;
}

/* Go on in one direction while that pays. Returns whether it did at all. */
static int follow(struct search *search, const struct design_choice *choice, int direction)
{
	for (int gained = 0;; gained = 1) {
		struct candidate next = search->best;
		int ret = 0;

		if (parameters_step(&next.parameters, choice, direction))
			ret = try_to_beat_best(search, &next);
		if (ret <= 0)
			return ret ?: gained;
	}
}

static int try_choices(struct search *search)
{
	int ret = 0;

	search->level = search->best.result.loss;
	for (const struct design_choice *choice = design_choices; ret >= 0 && choice->name;
	     choice++) {
		search->choice = choice->name;
		ret = follow(search, choice, 1);
		if (!ret)
			ret = follow(search, choice, -1);
	}
	return MIN(ret, 0);
}

/* Take the largest input that is quick enough. */
static int meet_time(struct search *search)
{
	const struct design_result *baseline = tester_baseline(search->tester);
	struct photo_range range = { .count = MIN(search->range.count, TIMED_PHOTOS) };
	struct design_parameters *parameters = &search->best.parameters;
	struct design_result result;
	int ret;

	search->choice = "input";
	do {
		result.use = parameters_without_tables(parameters);
		ret = copy_design_ordinary(&result.use.design, TIMED_QUALITY, search->err);
		if (!ret)
			ret = run(search, &result, range);
		if (ret)
			return ret;
		if (result.seconds <= search->budget->time * baseline->seconds)
			return tester_set_reference(search->tester, parameters->input, search->err);
	} while (parameters_shrink_input(parameters, 1));
	return error_set(search->err, -ERANGE,
			 "no design is that quick: %s takes no input smaller than %d, with which "
			 "copies take %.2f of the time",
			 parameters->model->name, parameters->input,
			 result.seconds / baseline->seconds);
}

/* Even the coarsest tables leave something of each block. */
static int meet_budget(struct search *search)
{
	int ret;

	search->choice = "fineness";
	do
		ret = tune(search);
	while (!ret && aims_at_bytes(search) && excess(search, &search->best.result) > 0 &&
	       parameters_shrink_side(&search->best.parameters, 2));
	return ret;
}

static int keep_to_share(struct search *search)
{
	const struct compact_budget *given = search->budget;
	struct compact_budget share = { .bytes = (int64_t)(DEFAULT_SHARE *
							   tester_baseline(search->tester)->bytes) -
						PACK_RECORD_OVERHEAD };
	struct candidate fine = search->best;
	double over = fine.result.bytes / (double)MAX(share.bytes, 1);
	int ret;

	search->trade_off->held_to_share = false;
	if (given->bytes || given->time || given->agreement || over <= 1 ||
	    fine.result.loss * pow(over, -LOSS_SLOPE / BYTES_SLOPE) >
		    2 * (1 - DEFAULT_LEAST_AGREEMENT))
		return 0;
	search->budget = &share;
	ret = tune(search);
	search->trade_off->held_to_share = excess(search, &search->best.result) <= 0 &&
		search->best.result.agreement >= DEFAULT_LEAST_AGREEMENT;
	search->budget = given;
	if (!search->trade_off->held_to_share)
		search->best = fine;
	return ret;
}

static int check_budget(const struct search *search)
{
	const struct compact_budget *budget = search->budget;
	const struct design_result *best = &search->best.result;

	if ((!budget->bytes || best->bytes <= (double)budget->bytes) &&
	    best->agreement >= budget->agreement)
		return 0;
	return error_set(search->err, -ERANGE,
			 "no design is within that budget: the nearest takes %s bytes a photo, "
			 "with an input of %d and an agreement of %.4f",
			 text_number((uint64_t)ceil(best->bytes)), best->use.input,
			 best->agreement);
}

static int chart_ours(struct search *search)
{
	static const double factors[] = { 0.5, M_SQRT1_2, 1, M_SQRT2, 2, 3 };
	struct trade_off *trade_off = search->trade_off;
	int ret = 0;

	for (size_t i = 0; !ret && i < ARRAY_SIZE(factors); i++) {
		struct candidate other = search->best;

		parameters_coarsen(&other.parameters, factors[i]);
		if (factors[i] == 1)
			trade_off->chosen = trade_off->count;
		else if (other.parameters.coarseness == search->best.parameters.coarseness)
			continue;
		else
			ret = try(search, &other);
		trade_off->points[trade_off->count++].result = other.result;
	}
	return ret;
}

/* For the same input: at the size that the model resizes to, in both samplings, and smaller. */
static int chart_ordinary(struct search *search)
{
	static const struct {
		int chroma_shrink, side_steps, qualities[6];
	} kinds[] = {
		{ 1, 0, { 95, 90, 75 } },
		{ 2, 0, { 95, 90, 75, 50, 25 } },
		{ 2, 2, { 90, 75, 50 } },
	};
	struct trade_off *trade_off = search->trade_off;
	int ret = 0;

	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
		struct design_parameters parameters = search->best.parameters;

		parameters.chroma_shrink = kinds[i].chroma_shrink;
		parameters.side_steps = 0;
		if (!parameters_shrink_side(&parameters, kinds[i].side_steps))
			continue;
		for (const int *quality = kinds[i].qualities; !ret && *quality; quality++) {
			struct trade_off_point *point = &trade_off->points[trade_off->count++];

			*point = (struct trade_off_point){
				.result = { .use = parameters_without_tables(&parameters) },
				.quality = *quality
			};
			ret = copy_design_ordinary(&point->result.use.design, *quality,
						   search->err);
			if (!ret)
				ret = run(search, &point->result, search->range);
		}
	}
	return ret;
}

int compact_search(struct trade_off *trade_off, struct design_tester *tester,
		   const struct model *model, const struct compact_budget *budget,
		   struct search_observer *observer, struct error *err)
{
	size_t count = tester_count(tester), first = count < COMPACT_ENOUGH_PHOTOS ? 0 : count / 2;
	struct search search = { .tester = tester,
				 .budget = budget,
				 .observer = observer,
				 .trade_off = trade_off,
				 .range.count = first ?: count,
				 .best.parameters = parameters_start(model),
				 .err = err };
	int ret;

	*trade_off = (struct trade_off){ .judged = count - first };
	ret = budget->time ? meet_time(&search) : 0;

	observer->progress(observer, "frequencies", search.tried);
	if (!ret)
		ret = sensitivity_measure(&search.sensitivity, tester,
					  parameters_without_tables(&search.best.parameters),
					  search.range, err);
	if (!ret)
		ret = meet_budget(&search);
	if (!ret)
		ret = keep_to_share(&search);
	if (!ret)
		ret = try_choices(&search);

	search.range = (struct photo_range){ .first = first, .count = count - first };
	if (!ret)
		ret = meet_budget(&search);
	if (!ret)
		ret = keep_to_share(&search);
	if (!ret)
		ret = check_budget(&search);
	search.choice = "trade-off";
	if (!ret)
		ret = chart_ours(&search);
	if (!ret)
		ret = chart_ordinary(&search);
	return ret;
}
