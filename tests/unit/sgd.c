// SPDX-License-Identifier: MIT
#include "head/head.h"
#include "tests/support/stores.h"
#include "train/linear/fit.h"
#include "train/linear/loss.h"

/* Last, since its "err" would be shadowed in the inline functions of those. */
#include "tests/support/unit.h"

#define TESTS 2000

static const struct thread_pool alone = { .threads = 1 };

/* The bulk that the present round has sent to each shard, and what its forecast says of a step. */
static size_t set_up_down, step_size;

static void count_bytes(const struct shard_call *call, const void *result)
{
	const struct sgd_set_up *set_up = call->request;
	const struct sgd_step *step = call->request;

	if (call->op == &sgd_sketch_op || call->op == &sgd_begin_op)
		set_up_down +=
			set_up->whitening.count * sizeof(float) + set_up->whitening.axes.size;
	if (call->op == &sgd_begin_op || call->op == &sgd_step_op)
		assert_int_equal(((const struct packed *)result)->bytes.size, step_size);
	if (call->op == &sgd_step_op)
		assert_int_equal(step->move.size, step_size);
}

/* Runs a whole round, and holds it to its forecast. */
static struct fitted run(const struct examples *stores, size_t count, enum compression compression,
			 const struct thread_pool *pool)
{
	struct loopback loopback = { .watch = count_bytes };
	struct sgd_settings settings = loopback_open(&loopback, stores, count, pool);
	size_t size = examples_weight_count(stores);
	struct sgd_forecast forecast;
	struct fitted fit;

	settings.compression = compression;
	forecast = sgd_predict(&settings);
	set_up_down = 0;
	step_size = forecast.up;
	ok(fitted_init(&fit, stores, &err));
	ok(sgd_solve(&fit, &loopback.session, &settings, &err));
	assert_true(cpu_all_finite(fit.weights, size) && cpu_all_finite(fit.validation, size));
	assert_int_equal(loopback.turns, forecast.set_ups + forecast.steps);
	assert_in_range(forecast.down, step_size, step_size + 16);
	assert_in_range(set_up_down / count, 1, forecast.set_up_down);
	loopback_close(&loopback);
	return fit;
}

static size_t kinds_of(const struct landscape *landscape)
{
	return MAX(landscape->class_count, 2);
}

/* On fresh examples of each kind alike, in percent. */
static double accuracy(const struct landscape *landscape, const float *weights)
{
	size_t classes = landscape->class_count, kinds = kinds_of(landscape), hits = 0;
	struct examples tests =
		draw_examples(landscape, (struct span){ .first = 0, .end = kinds }, TESTS, 0, 99);
	float *logits = malloc(TESTS * classes * sizeof(float));

	ok(loss_logits(logits, &tests, (struct span){ .first = 0, .end = TESTS }, weights, &alone,
		       &err));
	for (size_t i = 0; i < TESTS; i++) {
		struct label best;

		head_rank(&best, 1, logits + i * classes, classes);
		hits += (classes == 1 ? logits[i] < 0 : best.index) == i % kinds;
	}
	free_examples(&tests);
	free(logits);
	return 100.0 * (double)hits / TESTS;
}

static double accuracy_on_one_machine(const struct landscape *landscape, struct examples all)
{
	struct fitted fit;
	double result;

	for (size_t i = 0; i < all.count; i++)
		all.items[i].fingerprint = i + 1;
	all.taught = all.count;
	ok(examples_make_folds(&all, 0, &err));
	ok(fitted_init(&fit, &all, &err));
	ok(fit_examples(&fit, &all, &(struct sums){ 0 }, &alone, &err));
	result = accuracy(landscape, fit.weights);
	fitted_release(&fit);
	return result;
}

/* Bias aside. */
static double length(const struct landscape *landscape, const float *weights)
{
	double squares = 0;

	for (size_t c = 0; c < landscape->class_count; c++, weights += landscape->feature_count + 1)
		squares += cpu_dot(weights, weights, landscape->feature_count);
	return sqrt(squares);
}

/* The stores share no kind, and the last has no examples. */
static void deal(struct examples *stores, const struct examples *all, size_t kinds)
{
	for (size_t s = 0; s < STORES; s++) {
		stores[s] = *all;
		stores[s].items = calloc(all->count, sizeof(*all->items));
		stores[s].count = stores[s].folds[0].end = 0;
	}
	for (size_t i = 0; i < all->count; i++) {
		size_t kind = i % kinds;
		struct examples *store = &stores[(2 * kind >= kinds) + (6 * kind >= 5 * kinds)];

		store->items[store->count++] = all->items[i];
		store->folds[0].end += i < all->folds[0].end;
	}
}

static void compare(struct landscape landscape, size_t count)
{
	size_t kinds = kinds_of(&landscape);
	struct examples all = draw_examples(&landscape, (struct span){ .first = 0, .end = kinds },
					    count, count / 5, 1);
	struct examples stores[STORES];
	double wanted;

	deal(stores, &all, kinds);
	all.fold_count = 0;
	wanted = accuracy_on_one_machine(&landscape, all);
	assert_true(wanted > 60);
	for (int compression = 0; compression < COMPRESSION_COUNT; compression++) {
		struct fitted fit = run(stores, STORES, compression, &alone);
		double found = accuracy(&landscape, fit.weights);
		double ratio = length(&landscape, fit.weights) / length(&landscape, fit.validation);

		if (found < wanted - 1.5 || ratio < 0.8 || ratio > 1.25)
			fail_msg("%s: %.1f%% against %.1f%%, and %.2f times the validation "
				 "weights' length",
				 compression_names[compression], found, wanted, ratio);
		fitted_release(&fit);
	}
	for (size_t s = 0; s < STORES; s++)
		free(stores[s].items);
	free_examples(&all);
}

static void stores_with_different_classes_match_one_machine(void **state)
{
	compare((struct landscape){ .class_count = 24,
				    .feature_count = 150,
				    .independent = false,
				    .spread = 0.3f,
				    .scale = 1 },
		1920);
	compare((struct landscape){ .class_count = 2,
				    .feature_count = 32,
				    .independent = false,
				    .spread = 0.3f,
				    .scale = 1 },
		300);
}

static void sigmoids_match_one_machine(void **state)
{
	compare((struct landscape){ .class_count = 12,
				    .feature_count = 32,
				    .independent = true,
				    .spread = 0.6f,
				    .scale = 1 },
		600);
	compare((struct landscape){ .class_count = 1,
				    .feature_count = 32,
				    .independent = true,
				    .spread = 0.3f,
				    .scale = 1 },
		400);
}

static void neither_scale_nor_mean_nor_glare_matters(void **state)
{
	compare((struct landscape){ .class_count = 6,
				    .feature_count = 32,
				    .independent = false,
				    .spread = 0.5f,
				    .scale = 1e-5f,
				    .mean = 100 },
		600);
	compare((struct landscape){ .class_count = 6,
				    .feature_count = 32,
				    .independent = false,
				    .spread = 0.5f,
				    .scale = 200,
				    .mean = -300 },
		600);
	compare((struct landscape){ .class_count = 6,
				    .feature_count = 32,
				    .independent = false,
				    .spread = 0.5f,
				    .scale = 1,
				    .mean = 0,
				    .glare = 10 },
		600);
}

static void a_handful_of_examples_will_do(void **state)
{
	compare((struct landscape){ .class_count = 2,
				    .feature_count = 32,
				    .independent = false,
				    .spread = 1,
				    .scale = 1,
				    .mean = 5 },
		2);
	compare((struct landscape){ .class_count = 3,
				    .feature_count = 600,
				    .independent = false,
				    .spread = 0.5f,
				    .scale = 1,
				    .mean = 5 },
		15);
	compare((struct landscape){ .class_count = 2,
				    .feature_count = 1,
				    .independent = false,
				    .spread = 9,
				    .scale = 1,
				    .mean = 5 },
		20);
}

static void a_rare_class_counts_by_its_weight(void **state)
{
	struct landscape landscape = { .class_count = 1,
				       .feature_count = 16,
				       .independent = true,
				       .spread = 0.8f,
				       .scale = 1 };
	struct examples stores[] = {
		draw_examples(&landscape, (struct span){ .first = 0, .end = 1 }, 60, 12, 1),
		draw_examples(&landscape, (struct span){ .first = 1, .end = 2 }, 20000, 999, 2)
	};
	struct fitted fit;

	for (size_t s = 0; s < 2; s++)
		for (size_t i = 0; i < stores[s].count; i++)
			stores[s].items[i].weight = 10030 / (float)stores[s].count;
	fit = run(stores, 2, DEFAULT_COMPRESSION, &alone);
	assert_true(accuracy(&landscape, fit.weights) > 93);
	fitted_release(&fit);
	free_examples(&stores[0]);
	free_examples(&stores[1]);
}

static void features_that_never_vary_give_even_odds(void **state)
{
	struct landscape landscape = { .class_count = 3,
				       .feature_count = 8,
				       .independent = false,
				       .spread = 0,
				       .scale = 1e-5f,
				       .mean = 1e9f };
	struct examples store =
		draw_examples(&landscape, (struct span){ .first = 0, .end = 3 }, 30, 0, 1);
	struct fitted fit = run(&store, 1, DEFAULT_COMPRESSION, &alone);

	for (size_t i = 0; i < 27; i++)
		assert_float_equal(fit.weights[i], (i % 9 < 8 ? 0 : fit.weights[8]), 0.05);
	assert_memory_equal(fit.weights, fit.validation, 27 * sizeof(float));
	fitted_release(&fit);
	free_examples(&store);
}

static void the_validation_weights_never_learn_held_out_labels(void **state)
{
	struct landscape landscape = {
		.class_count = 4, .feature_count = 16, .independent = false, .spread = 1, .scale = 1
	};
	struct examples store =
		draw_examples(&landscape, (struct span){ .first = 0, .end = 4 }, 1500, 300, 1);
	struct fitted first = run(&store, 1, DEFAULT_COMPRESSION, &alone), second;

	for (size_t i = 0; i < 300; i++)
		store.targets[i].class = 0;
	second = run(&store, 1, DEFAULT_COMPRESSION, &alone);
	assert_memory_equal(first.validation, second.validation, sizeof(float[4][17]));
	assert_memory_not_equal(first.weights, second.weights, sizeof(float[4][17]));
	fitted_release(&first);
	fitted_release(&second);
	free_examples(&store);
}

static void any_number_of_threads_give_the_same_weights(void **state)
{
	struct landscape landscape = {
		.class_count = 4, .feature_count = 16, .independent = false, .spread = 1, .scale = 1
	};
	struct examples store =
		draw_examples(&landscape, (struct span){ .first = 0, .end = 4 }, 1500, 300, 1);
	struct fitted one = run(&store, 1, COMPRESSION_POWER_SGD, &alone);
	struct fitted three =
		run(&store, 1, COMPRESSION_POWER_SGD, &(struct thread_pool){ .threads = 3 });

	assert_memory_equal(one.weights, three.weights, sizeof(float[4][17]));
	fitted_release(&one);
	fitted_release(&three);
	free_examples(&store);
}

/* Ways 0 and 1 change the length, and the others put NaN or a huge number at @place. */
struct spoiling {
	int way;
	size_t place;
};

static void spoil(struct bytes *bytes, const void *how)
{
	const struct spoiling *spoiling = how;
	struct slice change = { .data = (const uint8_t *)(spoiling->way ? "\1" : "\xff"),
				.size = 1 };

	if (spoiling->way < 2)
		damage_bytes(bytes, &change);
	else
		memset(bytes->data + spoiling->place, spoiling->way == 2 ? 0xff : 0x7e, 8);
}

static void each_side_refuses_a_bad_message_at_once(void **state)
{
	/* By turn: where the codec puts the first numbers of a request, and of a result. */
	static const size_t places[5][2] = { { 2, 2 }, { 16, 2 }, { 16, 2 }, { 16, 4 }, { 10, 4 } };

	for (int i = 0; i < COMPRESSION_COUNT * 4 * 5 * 2; i++) {
		int compression = i % COMPRESSION_COUNT, rest = i / COMPRESSION_COUNT;
		int turn = rest / 4 % 5, of_result = rest / 4 / 5;
		struct spoiling spoiling = { .way = rest % 4, .place = places[turn][of_result] };
		struct loopback loopback = { .spoil = spoil,
					     .how = &spoiling,
					     .spoils_result = of_result,
					     .spoilt_turn = turn };

		assert_int_equal(loopback_train(&loopback, compression), ERROR_MALFORMED);
		assert_int_equal(loopback.turns, turn);
		assert_int_equal(loopback.shard_failed, !of_result);
	}
}

static void messages_out_of_turn_are_refused(void **state)
{
	struct landscape landscape = {
		.class_count = 2, .feature_count = 3, .spread = 1, .scale = 1
	};
	struct examples none = draw_examples(&landscape, (struct span){ .end = 2 }, 0, 0, 1);
	struct loopback loopback = { 0 };
	struct sgd_settings settings = loopback_open(&loopback, &none, 1, &alone);
	struct shard_call step = { .op = &sgd_step_op, .request = &(struct sgd_step){ 0 } };
	struct fitted fit = { 0 };

	settings.examples = 16;
	assert_int_equal(session_call(&loopback.session, &step, &err), ERROR_MALFORMED);
	assert_int_equal(sgd_solve(&fit, &loopback.session, &settings, &err), -ENODATA);
	assert_int_equal(session_call(&loopback.session, &step, &err), ERROR_MALFORMED);
	assert_non_null(strstr(err.message, "out of turn"));
	assert_int_equal(sgd_solve(&fit, &loopback.session, &settings, &err), ERROR_MALFORMED);
	loopback_close(&loopback);
	free_examples(&none);
}

RUN_TESTS(cmocka_unit_test(stores_with_different_classes_match_one_machine),
	  cmocka_unit_test(sigmoids_match_one_machine),
	  cmocka_unit_test(neither_scale_nor_mean_nor_glare_matters),
	  cmocka_unit_test(a_handful_of_examples_will_do),
	  cmocka_unit_test(a_rare_class_counts_by_its_weight),
	  cmocka_unit_test(features_that_never_vary_give_even_odds),
	  cmocka_unit_test(the_validation_weights_never_learn_held_out_labels),
	  cmocka_unit_test(any_number_of_threads_give_the_same_weights),
	  cmocka_unit_test(each_side_refuses_a_bad_message_at_once),
	  cmocka_unit_test(messages_out_of_turn_are_refused))
