// SPDX-License-Identifier: MIT
#include "infer/serving_suffixes.h"

#include <stdlib.h>
#include <string.h>

#include "engine/plan/plan.h"
#include "kernels/cpu/vector.h"

struct serving_suffixes *suffixes_create(struct loaded_model *loaded, size_t room,
					 int64_t generation)
{
	struct serving_suffixes *suffixes =
		calloc(1, sizeof(*suffixes) + room * sizeof(*suffixes->items));

	if (suffixes)
		*suffixes = (struct serving_suffixes){
			.users = 1,
			.generation = generation,
			.loaded = loaded,
			.fp32 = image_encoder(loaded->model,
					      graph_backbone(&loaded->model->graph).end),
		};
	return suffixes;
}

void suffixes_return(struct serving_suffixes *suffixes)
{
	if (!suffixes || --suffixes->users)
		return;
	for (size_t i = 0; i < suffixes->count; i++)
		suffix_release(&suffixes->items[i]);
	encoder_release(&suffixes->fp32);
	free(suffixes);
}

static struct suffix_output *make_list(const struct serving_suffixes *suffixes)
{
	size_t width = model_feature_count(suffixes->loaded->model), halves = 0;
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

static int run_suffix(struct tuned_suffix *suffix, struct suffix_output *result,
		      const float *activations, struct error *err)
{
	struct encoder_runner runner = { .encoder = &suffix->encoder };
	size_t size = shape_size(suffix->split.coding.shape);
	half *rounded = malloc(size * sizeof(*rounded));
	int ret;

	if (!rounded)
		return error_memory(err);
	cpu_to_half(rounded, activations, size);
	ret = coding_encode(&suffix->split.coding, result->record, rounded, err);
	if (!ret)
		ret = suffix_run(suffix, &runner, result->features, result->record, err);
	encoder_runner_release(&runner);
	free(rounded);
	return ret;
}

/* One pass through the backbone, for the suffixes that read @copies. @features may be NULL. */
static int run_pass(struct serving_suffixes *suffixes, struct suffix_output *list,
		    const struct copy_design *copies, float *features, const float *input,
		    struct error *err)
{
	struct loaded_model *loaded = suffixes->loaded;
	struct encoder *backbone =
		loaded->int8 ? &suffixes->fp32 : &loaded->encoders[ENCODER_IMAGE];
	const struct plan *plan;
	struct runner *runner;
	size_t left = 0;
	int ret = encoder_start(backbone, err);

	if (!ret)
		ret = runner_create(&runner, backbone->engine, err);
	if (ret)
		return ret;
	for (size_t i = 0; i < suffixes->count; i++)
		left += copy_design_equal(&suffixes->items[i].split.copies, copies);
	plan = engine_plan(backbone->engine);
	runner_load(runner, input);
	for (int step = 0; !ret && step < plan->step_count && (left || features); step++) {
		int node = step ? plan->steps[step - 1].result : 0; /* whose values @input has */

		for (size_t i = 0; !ret && i < suffixes->count; i++) {
			const struct split *split = &suffixes->items[i].split;

			if (!copy_design_equal(&split->copies, copies) ||
			    backbone->graph->blocks[split->block].first - 1 != node)
				continue;
			ret = run_suffix(&suffixes->items[i], &list[i], input, err);
			left--;
		}
		if (!ret)
			ret = runner_step(runner, step, &input, err);
	}
	if (!ret && features)
		memcpy(features, input,
		       shape_size(graph_output_shape(backbone->graph, backbone->range)) *
			       sizeof(*features));
	runner_destroy(runner);
	return ret;
}

int suffixes_compute(struct serving_suffixes *suffixes, struct suffix_output **list,
		     struct encoder_runner *image, struct slice photo, bool whole,
		     struct error *err)
{
	int ret;

	*list = make_list(suffixes);
	if (!*list)
		return error_memory(err);
	ret = run_pass(suffixes, *list, &(struct copy_design){ 0 }, whole ? image->output : NULL,
		       image->input, err);

	/* Those that learned from compact copies need another pass for each design. */
	for (size_t i = 0; !ret && i < suffixes->count; i++) {
		const struct copy_design *copies = &suffixes->items[i].split.copies;
		bool done = !copies->side;

		for (size_t k = 0; k < i; k++)
			done |= copy_design_equal(&suffixes->items[k].split.copies, copies);
		if (done)
			continue;
		ret = encoder_load_photo(image, &(struct photo_facts){ 0 },
					 (struct decodable){ .bytes = photo, .design = copies },
					 err);
		if (!ret)
			ret = run_pass(suffixes, *list, copies, NULL, image->input, err);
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
