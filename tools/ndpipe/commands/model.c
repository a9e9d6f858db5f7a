// SPDX-License-Identifier: MIT
/* ndpipe model pull, list, inspect and use */
#include <stdlib.h>

#include "base/text.h"
#include "tools/ndpipe/command.h"
#include "ingest/photo_sample.h"
#include "ops/models.h"
#include "tools/ndpipe/terminal.h"

int command_model_pull(struct run *run, struct error *err)
{
	static const char *const columns[] = { "model", "folder", NULL };
	const struct options *options = &run->options;
	struct backbone usual = { .model = DEFAULT_MODEL };
	json_t *pulled = json_array();
	int ret = run_open_catalog(run, CATALOG_PEEK, err);

	if (!ret && !options->arguments.count && !options->model)
		ret = backbone_find_default(run->catalog, &usual, err);
	if (ret >= 0 && !options->arguments.count)
		ret = models_pull(pulled, options->model ?: usual.model, progress_download, err);
	for (size_t i = 0; !ret && i < options->arguments.count; i++)
		ret = models_pull(pulled, options->arguments.words[i], progress_download, err);
	if (!ret)
		ret = models_pin(run->catalog, pulled, err);
	if (!ret)
		return output_list(options->format, columns, pulled, err);
	json_decref(pulled);
	return ret;
}

int command_model_list(struct run *run, struct error *err)
{
	static const char *const columns[] = { "model", "fit",	  "default", "photos",
					       "int8",	"copies", NULL };
	json_t *models = json_array();
	int ret =
		run_open_catalog(run, CATALOG_PEEK, err) ?: models_list(models, run->catalog, err);

	if (!ret && !json_array_size(models))
		log_note(
			"there are no models here yet: 'ndpipe model pull' fetches " DEFAULT_MODEL);
	if (!ret)
		return output_list(run->options.format, columns, models, err);
	json_decref(models);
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
			"{so so ss so so ss so ss so so sI sI sI sI so* so}", "model",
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
			(json_int_t)graph_operation_count(&model->graph, whole), "int8",
			run->labeller->loaded.packed_calibration.size ?
				int8_agreement_describe(
					&run->labeller->loaded.calibration.agreement) :
				NULL,
			"blocks", describe_blocks(&model->graph)),
		err);
}

int model_use_check(const struct options *options, struct error *err)
{
	if (options->recalibrate && int8_choice_of(options->precision) == INT8_OFF)
		return usage_error(err, "--recalibrate goes with int8 only");
	if (!options->arguments.count && !options->model && options->fit < 0 &&
	    options->precision == PRECISION_DEFAULT && !options->recalibrate && !options->copies)
		return usage_error(
			err,
			"model use needs a model, --fit, --precision, or --copies always or never");
	return 0;
}

static int say_heads_left(struct catalog *catalog, int64_t old, int64_t new, struct error *err)
{
	struct stored_head *heads;
	size_t count;
	int ret = heads_list(catalog, old, &heads, &count, err);

	for (size_t i = 0; ret >= 0 && i < count; i++) {
		struct stored_head successor = { 0 };

		if (!heads[i].serving || head_is_base(&heads[i]))
			continue;
		ret = head_find(catalog, &successor, new, heads[i].name, 0, err);
		stored_head_release(&successor);
		if (!ret)
			log_note("the head '%s' belongs to the old features: label all of its "
				 "taught photos, and then train it again",
				 heads[i].name);
	}
	heads_free(heads, count);
	return MIN(ret, 0);
}

static int adopt(struct run *run, struct error *err)
{
	struct backbone old;
	int had, ret = run_open_catalog(run, CATALOG_CREATE, err);

	if (ret)
		return ret;
	had = backbone_find_default(run->catalog, &old, err);
	if (had < 0)
		return had;
	ret = labeller_register(run->labeller, run->catalog, true, err);
	if (ret || !had)
		return ret;
	return say_heads_left(run->catalog, old.id, run->labeller->backbone.id, err);
}

int command_model_use(struct run *run, struct error *err)
{
	const struct options *options = &run->options;
	int ret = model_use_check(options, err) ?:
						  run_open_labeller(
							  run, options->arguments.count ? options->arguments.words[0] : NULL, err);

	ret = ret ?: run_adapt(run, &(struct word_list){ 0 }, err);
	if (ret == ERROR_FEW_SAMPLES)
		return error_wrap(err, ret, "start with 'ndpipe label FOLDER --precision int8'");
	ret = ret ?: adopt(run, err);
	if (!ret)
		log_note("the default is now %s (fit %s%s%s); each photo keeps its old labels "
			 "until it has new ones",
			 run->labeller->backbone.model,
			 fit_name(run->labeller->model->config.preprocess.fit),
			 run->labeller->backbone.int8 ? ", int8" : "",
			 labeller_reads_copies(run->labeller) ? ", from compact copies" : "");
	return ret;
}
