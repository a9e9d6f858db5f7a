// SPDX-License-Identifier: MIT
#include "tests/support/unit.h"

#include "tests/support/stores.h"
#include "head/head.h"
#include "train/linear/fit.h"
#include "train/linear/loss.h"

#define STORES 4
#define TESTS 2000

static const struct thread_pool alone = { 1 };

/* Runs a whole round, and holds it to its forecast. */
static struct sgd_coordinator *run(const struct examples *stores, size_t count,
				   enum compression compression, const struct thread_pool *pool)
{
	struct sgd_coordinator_settings settings = { stores->head.class_count,
						     stores->feature_count,
						     stores->head.independent,
						     .compression = compression };
	struct bytes message = { 0 }, answer = { 0 };
	struct sgd_worker *sgd_workers[STORES];
	struct sgd_coordinator_forecast forecast;
	size_t turns = 0, down = 0;
	struct sgd_coordinator *coordinator;

	for (size_t i = 0; i < count; i++) {
		settings.examples += stores[i].count;
		settings.held_out += stores[i].folds[0].end;
		ok(sgd_worker_create(&sgd_workers[i], &stores[i], pool, &err));
	}
	forecast = sgd_coordinator_predict(&settings);
	ok(sgd_coordinator_create(&coordinator, &settings, &err));
	for (; ok(sgd_coordinator_send(coordinator, &message, &err)); message.size = 0, turns++) {
		down += message.size;
		for (size_t i = 0; i < count; i++, answer.size = 0) {
			ok(sgd_worker_answer(sgd_workers[i], bytes_slice(&message), &answer, &err));
			ok(sgd_coordinator_receive(coordinator, bytes_slice(&answer), &err));
			assert_true(turns < forecast.set_ups || answer.size == forecast.up);
		}
	}
	assert_int_equal(turns, forecast.set_ups + forecast.steps);
	assert_int_equal(sgd_coordinator_payload(coordinator), forecast.up);
	assert_in_range(down, (forecast.steps - 1) * forecast.down,
			forecast.set_up_down + forecast.steps * forecast.down);
	for (size_t i = 0; i < count; i++)
		sgd_worker_destroy(sgd_workers[i]);
	bytes_release(&message);
	bytes_release(&answer);
	return coordinator;
}

static size_t kinds_of(const struct landscape *landscape)
{
	return MAX(landscape->class_count, 2);
}

/* On fresh examples of each kind alike, in percent. */
static double accuracy(const struct landscape *landscape, const float *weights)
{
	size_t classes = landscape->class_count, kinds = kinds_of(landscape), hits = 0;
	struct examples tests = draw_examples(landscape, (struct span){ 0, kinds }, TESTS, 0, 99);
	float *logits = malloc(TESTS * classes * sizeof(float));

	ok(loss_logits(logits, &tests, (struct span){ 0, TESTS }, weights, &alone, &err));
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
	struct examples all =
		draw_examples(&landscape, (struct span){ 0, kinds }, count, count / 5, 1);
	struct examples stores[STORES];
	double wanted;

	deal(stores, &all, kinds);
	all.fold_count = 0;
	wanted = accuracy_on_one_machine(&landscape, all);
	assert_true(wanted > 60);
	for (int compression = 0; compression < COMPRESSION_COUNT; compression++) {
		struct sgd_coordinator *coordinator = run(stores, STORES, compression, &alone);
		double found = accuracy(&landscape, sgd_coordinator_weights(coordinator));
		double ratio = length(&landscape, sgd_coordinator_weights(coordinator)) /
			length(&landscape, sgd_coordinator_trial(coordinator));

		if (found < wanted - 1.5 || ratio < 0.8 || ratio > 1.25)
			fail_msg("%s: %.1f%% against %.1f%%, and %.2f times the trial's length",
				 compression_names[compression], found, wanted, ratio);
		sgd_coordinator_destroy(coordinator);
	}
	for (size_t s = 0; s < STORES; s++)
		free(stores[s].items);
	free_examples(&all);
}

static void stores_with_different_classes_match_one_machine(void **state)
{
	compare((struct landscape){ 24, 150, false, 0.3f, 1 }, 1920);
	compare((struct landscape){ 2, 32, false, 0.3f, 1 }, 300);
}

static void sigmoids_match_one_machine(void **state)
{
	compare((struct landscape){ 12, 32, true, 0.6f, 1 }, 600);
	compare((struct landscape){ 1, 32, true, 0.3f, 1 }, 400);
}

static void neither_scale_nor_mean_nor_glare_matters(void **state)
{
	compare((struct landscape){ 6, 32, false, 0.5f, 1e-5f, 100 }, 600);
	compare((struct landscape){ 6, 32, false, 0.5f, 200, -300 }, 600);
	compare((struct landscape){ 6, 32, false, 0.5f, 1, 0, 10 }, 600);
}

static void a_handful_of_examples_will_do(void **state)
{
	compare((struct landscape){ 2, 32, false, 1, 1, 5 }, 2);
	compare((struct landscape){ 3, 600, false, 0.5f, 1, 5 }, 15);
	compare((struct landscape){ 2, 1, false, 9, 1, 5 }, 20);
}

static void a_rare_class_counts_by_its_weight(void **state)
{
	struct landscape landscape = { 1, 16, true, 0.8f, 1 };
	struct examples stores[] = { draw_examples(&landscape, (struct span){ 0, 1 }, 60, 12, 1),
				     draw_examples(&landscape, (struct span){ 1, 2 }, 20000, 999,
						   2) };
	struct sgd_coordinator *coordinator;

	for (size_t s = 0; s < 2; s++)
		for (size_t i = 0; i < stores[s].count; i++)
			stores[s].items[i].weight = 10030 / (float)stores[s].count;
	coordinator = run(stores, 2, DEFAULT_COMPRESSION, &alone);
	assert_true(accuracy(&landscape, sgd_coordinator_weights(coordinator)) > 93);
	sgd_coordinator_destroy(coordinator);
	free_examples(&stores[0]);
	free_examples(&stores[1]);
}

static void features_that_never_vary_give_even_odds(void **state)
{
	struct landscape landscape = { 3, 8, false, 0, 1e-5f, 1e9f };
	struct examples store = draw_examples(&landscape, (struct span){ 0, 3 }, 30, 0, 1);
	struct sgd_coordinator *coordinator = run(&store, 1, DEFAULT_COMPRESSION, &alone);

	for (size_t i = 0; i < 27; i++)
		assert_float_equal(sgd_coordinator_weights(coordinator)[i],
				   (i % 9 < 8 ? 0 : sgd_coordinator_weights(coordinator)[8]), 0.05);
	assert_memory_equal(sgd_coordinator_weights(coordinator),
			    sgd_coordinator_trial(coordinator), 27 * sizeof(float));
	sgd_coordinator_destroy(coordinator);
	free_examples(&store);
}

static void the_trial_never_learns_held_out_labels(void **state)
{
	struct landscape landscape = { 4, 16, false, 1, 1 };
	struct examples store = draw_examples(&landscape, (struct span){ 0, 4 }, 1500, 300, 1);
	struct sgd_coordinator *first = run(&store, 1, DEFAULT_COMPRESSION, &alone), *second;

	for (size_t i = 0; i < 300; i++)
		store.targets[i].class = 0;
	second = run(&store, 1, DEFAULT_COMPRESSION, &alone);
	assert_memory_equal(sgd_coordinator_trial(first), sgd_coordinator_trial(second),
			    sizeof(float[4][17]));
	assert_memory_not_equal(sgd_coordinator_weights(first), sgd_coordinator_weights(second),
				sizeof(float[4][17]));
	sgd_coordinator_destroy(first);
	sgd_coordinator_destroy(second);
	free_examples(&store);
}

static void any_number_of_threads_give_the_same_weights(void **state)
{
	struct landscape landscape = { 4, 16, false, 1, 1 };
	struct examples store = draw_examples(&landscape, (struct span){ 0, 4 }, 1500, 300, 1);
	struct sgd_coordinator *one = run(&store, 1, COMPRESSION_POWER_SGD, &alone);
	struct sgd_coordinator *three =
		run(&store, 1, COMPRESSION_POWER_SGD, &(struct thread_pool){ 3 });

	assert_memory_equal(sgd_coordinator_weights(one), sgd_coordinator_weights(three),
			    sizeof(float[4][17]));
	sgd_coordinator_destroy(one);
	sgd_coordinator_destroy(three);
	free_examples(&store);
}

/* Ways 0 and 1 change the length, and the others put NaN or a huge number at @place. */
static void spoil(struct bytes *bytes, int way, size_t place)
{
	if (way < 2)
		damage_bytes(bytes, (struct slice){ (const uint8_t *)(way ? "\1" : "\xff"), 1 });
	else
		memset(bytes->data + place, way == 2 ? 0xff : 0x7e, 8);
}

static void each_side_refuses_a_bad_message_at_once(void **state)
{
	for (int i = 0; i < COMPRESSION_COUNT * 5 * 4; i++) {
		int compression = i % COMPRESSION_COUNT, way = i / COMPRESSION_COUNT % 4;
		int turn = i / COMPRESSION_COUNT / 4;
		struct pair pair;

		pair_start(&pair, compression);
		pair_advance(&pair, turn);
		ok(pair_answer(&pair));
		spoil(&pair.answer, way, 0);
		assert_int_equal(pair_hear(&pair), ERROR_MALFORMED);
		pair_release(&pair);

		pair_start(&pair, compression);
		pair_advance(&pair, turn);
		spoil(&pair.message, way, turn % 4 ? 16 : 8);
		assert_int_equal(pair_answer(&pair), ERROR_MALFORMED);
		pair_release(&pair);
	}
}

static void messages_out_of_turn_are_refused(void **state)
{
	struct pair pair;

	pair_start(&pair, 0);
	assert_int_equal(pair_hear(&pair), ERROR_MALFORMED);
	pair_advance(&pair, 0);
	ok(pair_answer(&pair));
	assert_int_equal(pair_answer(&pair), ERROR_MALFORMED);
	assert_int_equal(pair_speak(&pair), -ENODATA);
	pair_release(&pair);
}

RUN_TESTS(cmocka_unit_test(stores_with_different_classes_match_one_machine),
	  cmocka_unit_test(sigmoids_match_one_machine),
	  cmocka_unit_test(neither_scale_nor_mean_nor_glare_matters),
	  cmocka_unit_test(a_handful_of_examples_will_do),
	  cmocka_unit_test(a_rare_class_counts_by_its_weight),
	  cmocka_unit_test(features_that_never_vary_give_even_odds),
	  cmocka_unit_test(the_trial_never_learns_held_out_labels),
	  cmocka_unit_test(any_number_of_threads_give_the_same_weights),
	  cmocka_unit_test(each_side_refuses_a_bad_message_at_once),
	  cmocka_unit_test(messages_out_of_turn_are_refused))
