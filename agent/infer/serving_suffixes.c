// SPDX-License-Identifier: MIT
#include "infer/serving_suffixes.h"

#include <stdlib.h>

#include "base/log.h"
#include "engine/plan/plan.h"
#include "kernels/cpu/vector.h"
#include "infer/tuned_suffix.h"
#include "ingest/trained_heads.h"

struct serving_suffixes {
	atomic_int users;
	int64_t generation;
	const struct model *model;
	struct engine *engine; /* of the backbone, in fp32 */
	bool owns_engine;
	size_t count;
	struct tuned_suffix items[];
};

static void destroy(struct serving_suffixes *suffixes)
{
	for (size_t i = 0; i < suffixes->count; i++)
		suffix_release(&suffixes->items[i]);
	if (suffixes->owns_engine)
		engine_destroy(suffixes->engine);
	free(suffixes);
}

void suffixes_return(struct serving_suffixes *suffixes)
{
	if (suffixes && !--suffixes->users)
		destroy(suffixes);
}

/* A damaged head must not keep photos from getting the others' labels. */
static int enlist(struct serving_suffixes *suffixes, struct catalog *catalog,
		  const struct stored_head *head, struct error *err)
{
	struct tuned_suffix *suffix = &suffixes->items[suffixes->count];
	int ret = suffix_load(suffix, suffixes->model, catalog, head->id, err);

	if (!ret)
		ret = suffix_start(suffix, err);
	suffixes->count += !ret;
	if (ret)
		suffix_release(suffix);
	if (ret == -EUCLEAN || ret == ERROR_MALFORMED)
		log_warning("the head '%s': %s", head->name, err->message);
	return ret == -ENOENT || ret == -EUCLEAN || ret == ERROR_MALFORMED ? 0 : ret;
}

static int start_backbone(struct serving_suffixes *suffixes, struct labeller *labeller,
			  struct error *err)
{
	const struct graph *graph = &labeller->model->graph;

	suffixes->owns_engine = labeller->backbone.int8 || !labeller->engine;
	suffixes->engine = labeller->engine;
	if (!suffixes->owns_engine)
		return 0;
	return engine_create(&suffixes->engine, ENGINE_CPU, graph, graph_backbone(graph), err);
}

/* Under the labeller's lock. */
static int load(struct labeller *labeller, struct catalog *catalog, int64_t generation,
		struct error *err)
{
	struct stored_head *heads;
	size_t count;
	int ret = heads_list(catalog, labeller->backbone.id, &heads, &count, err);
	struct serving_suffixes *suffixes =
		calloc(1, sizeof(*suffixes) + count * sizeof(*suffixes->items));

	if (suffixes) {
		suffixes->users = 1;
		suffixes->generation = generation;
		suffixes->model = labeller->model;
	} else {
		ret = error_memory(err);
	}
	for (size_t i = 0; !ret && i < count; i++)
		if (heads[i].serving && !head_is_base(&heads[i]))
			ret = enlist(suffixes, catalog, &heads[i], err);
	heads_free(heads, count);
	if (!ret && suffixes->count)
		ret = start_backbone(suffixes, labeller, err);
	if (!ret) {
		suffixes_return(labeller->suffixes);
		labeller->suffixes = suffixes;
	} else if (suffixes) {
		destroy(suffixes);
	}
	return ret;
}

int suffixes_follow(struct serving_suffixes **suffixes, struct labeller *labeller,
		    struct catalog *catalog, struct error *err)
{
	int64_t generation;
	int ret = heads_generation(catalog, &generation, err);

	suffixes_return(*suffixes);
	*suffixes = NULL;
	if (ret || !generation)
		return ret;
	pthread_mutex_lock(&labeller->lock);
	if (!labeller->suffixes || labeller->suffixes->generation < generation)
		ret = load(labeller, catalog, generation, err);
	if (!ret && labeller->suffixes->count) {
		*suffixes = labeller->suffixes;
		labeller->suffixes->users++;
	}
	pthread_mutex_unlock(&labeller->lock);
	return ret;
}

static struct suffix_output *make_list(const struct serving_suffixes *suffixes)
{
	size_t width = model_feature_count(suffixes->model), halves = 0;
	struct suffix_output *list;
	half *room;

	for (size_t i = 0; i < suffixes->count; i++)
		halves += coding_record_size(&suffixes->items[i].split.coding) + width;
	list = calloc(1, (suffixes->count + 1) * sizeof(*list) + halves * sizeof(half));
	if (!list)
		return NULL;
	room = (half *)(list + suffixes->count + 1);
	for (size_t i = 0; i < suffixes->count; i++) {
		size_t size = coding_record_size(&suffixes->items[i].split.coding);

		list[i] = (struct suffix_output){ .keys = suffixes->items[i].keys,
						  .record_size = size,
						  .record = room,
						  .features = room + size };
		room += size + width;
	}
	return list;
}

static int run_suffix(const struct tuned_suffix *suffix, struct suffix_output *result,
		      const float *activations, struct error *err)
{
	size_t size = shape_size(suffix->split.coding.shape);
	half *narrow = malloc(size * sizeof(*narrow));
	struct runner *runner = NULL;
	int ret;

	if (!narrow)
		return error_memory(err);
	cpu_to_half(narrow, activations, size);
	ret = coding_encode(&suffix->split.coding, result->record, narrow, err);
	if (!ret)
		ret = runner_create(&runner, suffix->engine, err);
	if (!ret)
		ret = suffix_run(suffix, runner, result->features, result->record, err);
	runner_destroy(runner);
	free(narrow);
	return ret;
}

/* One pass through the backbone, for the tuned suffixes that read @copies. */
struct pass {
	const struct serving_suffixes *suffixes;
	struct suffix_output *list;
	const struct copy_design *copies;
	size_t left;
};

static bool takes_part(const struct pass *pass, size_t index)
{
	return copy_design_equal(&pass->suffixes->items[index].split.copies, pass->copies);
}

/* Run those that start from @node's @values. */
static int branch(struct pass *pass, int node, const float *values, struct error *err)
{
	const struct serving_suffixes *suffixes = pass->suffixes;
	const struct block *blocks = suffixes->model->graph.blocks;
	int ret = 0;

	for (size_t i = 0; !ret && i < suffixes->count; i++) {
		if (!takes_part(pass, i) ||
		    blocks[suffixes->items[i].split.block].first - 1 != node)
			continue;
		ret = run_suffix(&suffixes->items[i], &pass->list[i], values, err);
		pass->left--;
	}
	return ret;
}

static int run_pass(struct pass *pass, float *features, const float *input, struct error *err)
{
	const struct serving_suffixes *suffixes = pass->suffixes;
	const struct plan *plan = engine_plan(suffixes->engine);
	const float *values = input;
	struct runner *runner;
	int ret = runner_create(&runner, suffixes->engine, err);

	if (ret)
		return ret;
	for (size_t i = 0; i < suffixes->count; i++)
		pass->left += takes_part(pass, i);
	runner_load(runner, input);
	for (int i = 0; !ret && i < plan->step_count && (pass->left || features); i++) {
		ret = branch(pass, i ? plan->steps[i - 1].result : 0, values, err);
		if (!ret)
			ret = runner_step(runner, i, &values, err);
	}
	if (!ret && features)
		memcpy(features, values, model_feature_count(suffixes->model) * sizeof(*features));
	runner_destroy(runner);
	return ret;
}

int suffixes_compute(const struct serving_suffixes *suffixes, struct suffix_output **list,
		     float *features, const struct decoded *decoded, struct error *err)
{
	struct pass own = { .suffixes = suffixes,
			    .list = make_list(suffixes),
			    .copies = &(struct copy_design){ 0 } };
	int ret = own.list ? run_pass(&own, features, decoded->input, err) : error_memory(err);

	*list = own.list;
	for (size_t i = 0; !ret && i < suffixes->count; i++) {
		struct pass pass = { .suffixes = suffixes,
				     .list = own.list,
				     .copies = &suffixes->items[i].split.copies };
		bool done = takes_part(&own, i);

		for (size_t earlier = 0; earlier < i; earlier++)
			done |= takes_part(&pass, earlier);
		if (!done) {
			ret = decoder_decode(decoded->decoder, decoded->input,
					     &(struct photo_facts){ 0 },
					     (struct decodable){ .bytes = decoded->photo.bytes,
								 .design = pass.copies },
					     err);
			if (!ret)
				ret = run_pass(&pass, NULL, decoded->input, err);
		}
	}
	return ret;
}

const struct suffix_output *suffix_output_find(const struct suffix_output *list,
					       const struct cache_keys *keys)
{
	for (; list && list->record; list++)
		if (digest_equal(&list->keys.features, &keys->features))
			return list;
	return NULL;
}
