// SPDX-License-Identifier: MIT
#include "label/deep/tails.h"

#include <stdlib.h>

#include "base/log.h"
#include "engine/plan.h"
#include "kernels/cpu/vector.h"
#include "label/deep/tail.h"
#include "label/trained.h"

struct tails {
	atomic_int users;
	int64_t generation;
	const struct model *model;
	struct engine *engine; /* of the backbone, in fp32 */
	bool owns_engine;
	size_t count;
	struct tail items[];
};

static void destroy(struct tails *tails)
{
	for (size_t i = 0; i < tails->count; i++)
		tail_release(&tails->items[i]);
	if (tails->owns_engine)
		engine_destroy(tails->engine);
	free(tails);
}

void tails_return(struct tails *tails)
{
	if (tails && !--tails->users)
		destroy(tails);
}

/* A damaged head must not keep photos from getting the others' labels. */
static int enlist(struct tails *tails, struct catalog *catalog, const struct stored_head *head,
		  struct error *err)
{
	struct tail *tail = &tails->items[tails->count];
	int ret = tail_load(tail, tails->model, catalog, head->id, err) ?: tail_start(tail, err);

	tails->count += !ret;
	if (ret)
		tail_release(tail);
	if (ret == -EUCLEAN || ret == ERROR_MALFORMED)
		log_warning("the head '%s': %s", head->name, err->message);
	return ret == -ENOENT || ret == -EUCLEAN || ret == ERROR_MALFORMED ? 0 : ret;
}

static int start_backbone(struct tails *tails, struct labeller *labeller, struct error *err)
{
	const struct graph *graph = &labeller->model->graph;

	tails->owns_engine = labeller->backbone.int8 || !labeller->engine;
	tails->engine = labeller->engine;
	if (!tails->owns_engine)
		return 0;
	return engine_create(&tails->engine, ENGINE_CPU, graph, graph_backbone(graph), err);
}

/* Under the labeller's lock. */
static int load(struct labeller *labeller, struct catalog *catalog, int64_t generation,
		struct error *err)
{
	struct stored_head *heads;
	size_t count;
	int ret = heads_list(catalog, labeller->backbone.id, &heads, &count, err);
	struct tails *tails = calloc(1, sizeof(*tails) + count * sizeof(*tails->items));

	if (tails) {
		tails->users = 1;
		tails->generation = generation;
		tails->model = labeller->model;
	} else {
		ret = error_memory(err);
	}
	for (size_t i = 0; !ret && i < count; i++)
		if (heads[i].serving && !head_is_base(&heads[i]))
			ret = enlist(tails, catalog, &heads[i], err);
	heads_free(heads, count);
	if (!ret && tails->count)
		ret = start_backbone(tails, labeller, err);
	if (!ret) {
		tails_return(labeller->tails);
		labeller->tails = tails;
	} else if (tails) {
		destroy(tails);
	}
	return ret;
}

int tails_follow(struct tails **tails, struct labeller *labeller, struct catalog *catalog,
		 struct error *err)
{
	int64_t generation;
	int ret = heads_generation(catalog, &generation, err);

	tails_return(*tails);
	*tails = NULL;
	if (ret || !generation)
		return ret;
	pthread_mutex_lock(&labeller->lock);
	if (!labeller->tails || labeller->tails->generation < generation)
		ret = load(labeller, catalog, generation, err);
	if (!ret && labeller->tails->count) {
		*tails = labeller->tails;
		labeller->tails->users++;
	}
	pthread_mutex_unlock(&labeller->lock);
	return ret;
}

static struct tailored *make_list(const struct tails *tails)
{
	size_t width = model_feature_count(tails->model), halves = 0;
	struct tailored *list;
	half *room;

	for (size_t i = 0; i < tails->count; i++)
		halves += coding_record_size(&tails->items[i].split.coding) + width;
	list = calloc(1, (tails->count + 1) * sizeof(*list) + halves * sizeof(half));
	if (!list)
		return NULL;
	room = (half *)(list + tails->count + 1);
	for (size_t i = 0; i < tails->count; i++) {
		size_t size = coding_record_size(&tails->items[i].split.coding);

		list[i] = (struct tailored){ tails->items[i].keys, size, room, room + size };
		room += size + width;
	}
	return list;
}

static int run_tail(const struct tail *tail, struct tailored *result, const float *activations,
		    struct error *err)
{
	size_t size = shape_size(tail->split.coding.shape);
	half *narrow = malloc(size * sizeof(*narrow));
	struct runner *runner = NULL;
	int ret;

	if (!narrow)
		return error_memory(err);
	cpu_to_half(narrow, activations, size);
	ret = coding_encode(&tail->split.coding, result->record, narrow, err) ?:
		runner_create(&runner, tail->engine, err);
	ret = ret ?: tail_run(tail, runner, result->features, result->record, err);
	runner_destroy(runner);
	free(narrow);
	return ret;
}

/* One pass through the backbone, for the tails that read @copies. */
struct pass {
	const struct tails *tails;
	struct tailored *list;
	const struct copy_design *copies;
	size_t left;
};

static bool takes_part(const struct pass *pass, size_t index)
{
	return copy_design_equal(&pass->tails->items[index].split.copies, pass->copies);
}

/* Run those that start from @node's @values. */
static int branch(struct pass *pass, int node, const float *values, struct error *err)
{
	const struct tails *tails = pass->tails;
	const struct block *blocks = tails->model->graph.blocks;
	int ret = 0;

	for (size_t i = 0; !ret && i < tails->count; i++) {
		if (!takes_part(pass, i) || blocks[tails->items[i].split.block].first - 1 != node)
			continue;
		ret = run_tail(&tails->items[i], &pass->list[i], values, err);
		pass->left--;
	}
	return ret;
}

static int run_pass(struct pass *pass, float *features, const float *input, struct error *err)
{
	const struct tails *tails = pass->tails;
	const struct plan *plan = engine_plan(tails->engine);
	const float *values = input;
	struct runner *runner;
	int ret = runner_create(&runner, tails->engine, err);

	if (ret)
		return ret;
	for (size_t i = 0; i < tails->count; i++)
		pass->left += takes_part(pass, i);
	runner_load(runner, input);
	for (int i = 0; !ret && i < plan->step_count && (pass->left || features); i++)
		ret = branch(pass, i ? plan->steps[i - 1].result : 0, values, err) ?:
			runner_step(runner, i, &values, err);
	if (!ret && features)
		memcpy(features, values, model_feature_count(tails->model) * sizeof(*features));
	runner_destroy(runner);
	return ret;
}

int tails_compute(const struct tails *tails, struct tailored **list, float *features,
		  const struct decoded *decoded, struct error *err)
{
	struct pass own = { tails, make_list(tails), &(struct copy_design){ 0 } };
	int ret = own.list ? run_pass(&own, features, decoded->input, err) : error_memory(err);

	*list = own.list;
	for (size_t i = 0; !ret && i < tails->count; i++) {
		struct pass pass = { tails, own.list, &tails->items[i].split.copies };
		bool done = takes_part(&own, i);

		for (size_t earlier = 0; earlier < i; earlier++)
			done |= takes_part(&pass, earlier);
		if (!done)
			ret = decoder_decode(decoded->decoder, decoded->input,
					     &(struct photo_facts){ 0 },
					     (struct decodable){ decoded->photo.bytes, pass.copies },
					     err) ?:
				run_pass(&pass, NULL, decoded->input, err);
	}
	return ret;
}

const struct tailored *tailored_find(const struct tailored *list, const struct cache_keys *keys)
{
	for (; list && list->record; list++)
		if (digest_equal(&list->keys.features, &keys->features))
			return list;
	return NULL;
}
