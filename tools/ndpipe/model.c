// SPDX-License-Identifier: MIT
/* ndpipe model pull, list, inspect and use */
#include <stdlib.h>

#include "base/text.h"
#include "command.h"
#include "terminal.h"

static int pull(const char *given, json_t *pulled, struct error *err)
{
	char name[PATH_MAX], folder[PATH_MAX];
	struct model *model;
	int ret;

	ret = model_resolve_name(name, given, err);
	if (!ret && *name != '/') {
		ret = hub_pull(folder, name, progress_download, err);
		/* Offline, a model that is here and sound is as pulled as it can be. */
		if (ret == -ENETDOWN && !hub_find(folder, name, &(struct error){ 0 }))
			ret = 0;
		if (ret)
			error_prefix(err, "cannot get the model %s", name);
	}
	if (!ret)
		ret = model_open(&model, name, FIT_DEFAULT, NULL, err);
	if (ret)
		return ret;
	ret = json_array_append_new(pulled,
				    json_pack("{so so}", "model", records_string(model->name),
					      "folder", records_string(model->folder)));
	model_close(model);
	return ret ? error_memory(err) : 0;
}

int command_model_pull(struct run *run, struct error *err)
{
	static const char *const columns[] = { "model", "folder", NULL };
	const struct options *options = &run->options;
	struct backbone usual = { .model = DEFAULT_MODEL };
	json_t *pulled = json_array();
	int ret = 0;

	if (!options->arguments.count && !options->model)
		ret = run_open_catalog(run, CATALOG_PEEK, err) ?:
			backbone_find_default(run->catalog, &usual, err);
	if (ret >= 0 && !options->arguments.count)
		ret = pull(options->model ?: usual.model, pulled, err);
	for (size_t i = 0; !ret && i < options->arguments.count; i++)
		ret = pull(options->arguments.words[i], pulled, err);
	if (!ret)
		return output_list(options->format, columns, pulled, err);
	json_decref(pulled);
	return ret;
}

struct listing {
	json_t *models;
	const struct backbone *backbones;
	size_t backbone_count;
	struct error *err;
};

static int add_model(struct listing *listing, const char *name, enum fit fit, bool usual,
		     int64_t photos)
{
	json_t *model = json_pack("{so ss sb sI}", "model", records_string(name), "fit",
				  fit_name(fit), "default", usual, "photos", (json_int_t)photos);

	return json_array_append_new(listing->models, model) ? error_memory(listing->err) : 0;
}

static int add_cached(void *context, const char *name, const char *folder)
{
	struct listing *listing = context;

	for (size_t i = 0; i < listing->backbone_count; i++)
		if (!strcmp(listing->backbones[i].model, name))
			return 0;
	return add_model(listing, name, FIT_DEFAULT,
			 !listing->backbone_count && !strcmp(name, DEFAULT_MODEL), 0);
}

int command_model_list(struct run *run, struct error *err)
{
	static const char *const columns[] = { "model", "fit", "default", "photos", NULL };
	struct listing listing = { .models = json_array(), .err = err };
	struct backbone *backbones = NULL;
	int64_t covered, stale;
	int ret;

	ret = run_open_catalog(run, CATALOG_PEEK, err) ?:
		backbones_list(run->catalog, &backbones, &listing.backbone_count, err);
	listing.backbones = backbones;
	for (size_t i = 0; !ret && i < listing.backbone_count; i++)
		ret = backbone_coverage(run->catalog, backbones[i].id, &covered, &stale, err) ?:
			add_model(&listing, backbones[i].model, backbones[i].fit, !i, covered);
	if (!ret)
		ret = hub_each(add_cached, &listing, err);
	free(backbones);
	if (!ret && !json_array_size(listing.models))
		log_note(
			"there are no models here yet: 'ndpipe model pull' fetches " DEFAULT_MODEL);
	if (!ret)
		return output_list(run->options.format, columns, listing.models, err);
	json_decref(listing.models);
	return ret;
}

static json_t *shape_text(struct shape shape)
{
	return json_sprintf("%dx%dx%d", shape.height, shape.width, shape.channels);
}

static json_t *describe_blocks(const struct graph *graph)
{
	json_t *blocks = json_array();

	for (int i = 0; i < graph->block_count; i++) {
		struct block_range block = { i, i + 1 };

		if (json_array_append_new(
			    blocks,
			    json_pack("{ss so sI sI}", "block", graph->blocks[i].name, "output",
				      shape_text(graph_output_shape(graph, block)), "parameters",
				      (json_int_t)graph_parameter_count(graph, block), "operations",
				      (json_int_t)graph_operation_count(graph, block)))) {
			json_decref(blocks);
			return NULL;
		}
	}
	return blocks;
}

static json_t *colours(const float values[3])
{
	return json_pack("[fff]", (double)values[0], (double)values[1], (double)values[2]);
}

int command_model_inspect(struct run *run, struct error *err)
{
	const struct preprocess *preprocess;
	const struct model *model;
	char hex[DIGEST_HEX_SIZE];
	struct block_range whole;
	int ret;

	ret = run_open_labeller(
		run, run->options.arguments.count ? run->options.arguments.words[0] : NULL, err);
	if (ret)
		return ret;
	model = run->labeller->model;
	preprocess = &model->config.preprocess;
	whole = (struct block_range){ 0, model->graph.block_count };
	return output_object(
		run->options.format,
		json_pack(
			"{so so ss so so ss so ss so so sI sI sI sI so}", "model",
			records_string(model->name), "folder", records_string(model->folder),
			"sha256", digest_to_hex(&model->weights_digest, hex), "architecture",
			records_string(model->config.name), "input",
			shape_text(model->graph.nodes[0].shape), "fit", fit_name(preprocess->fit),
			"resize",
			json_sprintf("%dx%d", preprocess->resize_height, preprocess->resize_width),
			"interpolation", interpolation_name(preprocess->interpolation), "mean",
			colours(preprocess->mean), "deviation", colours(preprocess->deviation),
			"features", (json_int_t)model_feature_count(model), "classes",
			(json_int_t)model->config.class_count, "parameters",
			(json_int_t)graph_parameter_count(&model->graph, whole), "operations",
			(json_int_t)graph_operation_count(&model->graph, whole), "blocks",
			describe_blocks(&model->graph)),
		err);
}

int command_model_use(struct run *run, struct error *err)
{
	const struct options *options = &run->options;
	int ret;

	if (!options->arguments.count && !options->model && options->fit < 0)
		return usage_error(err, "model use needs a model, or --fit");
	ret = run_open_labeller(run, options->arguments.count ? options->arguments.words[0] : NULL,
				err);
	if (!ret)
		ret = run_open_catalog(run, CATALOG_CREATE, err) ?:
			labeller_enrol(run->labeller, run->catalog, true, err);
	if (!ret)
		log_note(
			"the default is now %s (fit %s); each photo keeps its old labels until it has new ones",
			run->labeller->backbone.model,
			fit_name(run->labeller->model->config.preprocess.fit));
	return ret;
}
