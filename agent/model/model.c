// SPDX-License-Identifier: MIT
#include "model/model.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "model/config/imagenet.h"
#include "model/machine_cache.h"
#include "model/onnx/onnx.h"
#include "model/onnx/sidecar_files.h"
#include "model/safetensors/import.h"

#define USUAL_INPUT_STEP 16

int model_resolve_name(char name[PATH_MAX], const char *given, struct error *err)
{
	char path[PATH_MAX], file[PATH_MAX];
	struct onnx_options options;
	struct stat info;
	int ret = onnx_options_detach(&options, path, given, err);

	if (ret)
		return ret;
	if (onnx_find(file, path)) {
		ret = path_absolute(name, file, err);
		if (ret)
			return ret;
		return onnx_options_append(name, &options, err);
	}
	if (stat(given, &info)) {
		if (hub_is_name(given))
			return path_format(name, err, "%s", given);
		return error_set(err, -ENOENT,
				 "the model %s is neither a folder nor a Hugging Face name such "
				 "as " DEFAULT_MODEL,
				 given);
	}
	if (!S_ISDIR(info.st_mode))
		return error_set(err, -ENOTSUP,
				 "%s: name a .onnx file, or a folder that holds " CONFIG_FILE
				 " and " WEIGHTS_FILE,
				 given);
	return path_absolute(name, given, err);
}

static int load_config(struct model_config *config, const char *folder, const char *file,
		       config_parser *parse, struct error *err)
{
	char path[PATH_MAX], *text;
	size_t size;
	int ret;

	ret = path_format(path, err, "%s/%s", folder, file);
	if (ret)
		return ret;
	ret = file_load(path, MODEL_HEADER_LIMIT, &text, &size, err);
	if (ret)
		return ret;
	ret = hub_verify(path, NULL, err);
	if (!ret)
		ret = parse(config, text, size, err);
	free(text);
	return ret ? error_wrap(err, ret, "%s", path) : 0;
}

static int add_weights(struct model *model, const char *file, struct digest *digest,
		       struct error *err)
{
	char path[PATH_MAX];
	size_t size;
	int fd, ret;

	ret = path_format(path, err, "%s/%s", model->folder, file);
	if (ret)
		return ret;
	fd = file_open_regular(path, &size, err);
	if (fd < 0)
		return fd;
	ret = safetensors_add(&model->weights, fd, err);
	if (ret && *model->name != '/')
		hub_verify(path, NULL, err); /* a damaged download gets a message with a remedy */
	if (ret)
		return error_wrap(err, ret, "%s", path);
	ret = machine_cache_digest_file(digest, fd);
	if (ret)
		return error_code(err, ret, "%s", path);
	ret = hub_verify(path, digest, err);
	return ret ? error_wrap(err, ret, "%s", path) : 0;
}

/* The digest of sharded weights is that of their files' digests. */
static int add_shards(struct model *model, const char *index, struct error *err)
{
	struct word_list shards = { 0 };
	struct digest *digests = NULL;
	size_t size;
	char *text;
	int ret = file_load(index, MODEL_HEADER_LIMIT, &text, &size, err);

	if (ret)
		return ret;
	ret = config_parse_shards(&shards, text, size, err);
	free(text);
	if (ret) {
		error_prefix(err, "%s", index);
		goto out;
	}
	digests = calloc(shards.count, sizeof(*digests));
	ret = digests ? 0 : error_memory(err);
	for (size_t i = 0; !ret && i < shards.count; i++)
		ret = add_weights(model, shards.words[i], &digests[i], err);
	if (!ret && digest_memory(&model->weights_digest, digests, shards.count * sizeof(*digests)))
		ret = error_memory(err);
out:
	free(digests);
	word_list_release(&shards);
	return ret;
}

static int import_towers(struct model *model, struct error *err)
{
	const struct graph *text = &model->text.graph;
	int ret = import_graph(&model->graph, model->weights, &model->config, err);

	if (ret || !model_has_text(model))
		return ret;
	ret = import_text_tower(&model->text, model->weights, &model->config, err);
	if (ret)
		return ret;
	if (shape_size(graph_output_shape(text, graph_backbone(text))) !=
	    model_feature_count(model))
		return error_set(err, -EINVAL,
				 "texts and photos get different numbers of features");
	return 0;
}

static int load_safetensors(struct model *model, struct error *err)
{
	char single[PATH_MAX], index[PATH_MAX];
	bool sharded;
	int ret;

	ret = load_config(&model->config, model->folder, CONFIG_FILE, config_parse, err);
	if (!ret && !model->config.timm)
		ret = load_config(&model->config, model->folder, PREPROCESSOR_FILE,
				  config_parse_preprocessor, err);
	if (!ret)
		ret = path_format(single, err, "%s/" WEIGHTS_FILE, model->folder);
	if (!ret)
		ret = path_format(index, err, "%s/" SHARD_INDEX_FILE, model->folder);
	if (ret)
		return ret;
	sharded = access(single, F_OK) && !access(index, F_OK);
	if (sharded)
		ret = add_shards(model, index, err);
	else
		ret = add_weights(model, WEIGHTS_FILE, &model->weights_digest, err);
	if (ret)
		return ret;
	ret = import_towers(model, err);
	return ret ? error_wrap(err, ret, "%s", sharded ? index : single) : 0;
}

static int load_onnx(struct model *model, const char *path, const struct onnx_options *options,
		     struct error *err)
{
	const struct node *classifier;
	struct shape input;
	size_t size;
	int fd = file_open_regular(path, &size, err), ret;

	if (fd < 0)
		return fd;
	ret = onnx_open(&model->onnx, fd, path, err);
	if (!ret)
		ret = onnx_input(model->onnx, &input, err);
	if (ret)
		return error_wrap(err, ret, "%s", path);
	ret = sidecar_load(&model->config, path, options, input, err);
	if (ret)
		return ret;
	ret = onnx_import(&model->graph, model->onnx, config_input_shape(&model->config), err);
	if (!ret)
		ret = onnx_digest(model->onnx, &model->weights_digest, err);
	if (ret)
		return error_wrap(err, ret, "%s", path);
	text_copy(model->folder, path);
	path_to_parent(model->folder);

	classifier = graph_classifier(&model->graph);
	if (classifier && !model->config.classes)
		log_note("nothing names the classes of %s: %s (see --class-names)", path_name(path),
			 classifier->shape.channels == IMAGENET_CLASSES ? "assuming ImageNet's" :
									  "numbering them");
	return 0;
}

int model_read_config(struct model_config *config, const char *name, const char *commit,
		      struct error *err)
{
	char path[PATH_MAX], file[PATH_MAX];
	struct onnx_options options;
	int ret;

	*config = (struct model_config){ 0 };
	if (*name == '/')
		ret = onnx_options_detach(&options, path, name, err);
	else
		ret = hub_find_commit(path, name, commit, err);
	if (ret)
		return ret;
	if (*name == '/' && onnx_find(file, path))
		return sidecar_read_files(config, file, (struct shape){ 0 }, err);
	return load_config(config, path, CONFIG_FILE, config_parse, err);
}

/* Catalogs store features under this text's digest, so changing the text loses all of them. */
static int compute_key(struct model *model, struct error *err)
{
	const struct model_config *config = &model->config;
	const struct preprocess *input = &config->preprocess;
	char text[512], hex[DIGEST_HEX_SIZE];
	int length;

	length = snprintf(text, sizeof(text),
			  "weights=%s strides=%d,%d heads=%d epsilon=%g input=%dx%d resize=%dx%d "
			  "fit=%s filter=%s even=%d mean=%g,%g,%g deviation=%g,%g,%g",
			  digest_to_hex(&model->weights_digest, hex), config->stride_first_stage,
			  config->stride_first_layer, config->attention_heads, config->norm_epsilon,
			  input->width, input->height, input->resize_width, input->resize_height,
			  fit_name(input->fit), interpolation_name(input->interpolation),
			  input->centre_to_even, input->mean[0], input->mean[1], input->mean[2],
			  input->deviation[0], input->deviation[1], input->deviation[2]);
	if (digest_memory(&model->key, text, length))
		return error_memory(err);
	model->origin = model->key;
	return 0;
}

static int locate(struct model *model, const char *commit, download_progress *progress,
		  struct error *err)
{
	int ret;

	if (*model->name == '/')
		return path_format(model->folder, err, "%s", model->name);
	ret = hub_find_commit(model->folder, model->name, commit, err);
	if (ret == -ENOENT)
		ret = hub_pull(model->folder, model->name, commit, progress, err);
	if (ret && commit)
		return error_wrap(err, ret,
				  "cannot get the model %s at the commit %s ('ndpipe model pull' "
				  "changes to the newest)",
				  model->name, commit);
	if (ret)
		return error_wrap(err, ret, "cannot get the model %s", model->name);
	text_copy(model->commit, path_name(model->folder));
	return 0;
}

static int load(struct model *model, enum fit fit, struct error *err)
{
	struct preprocess *preprocess = &model->config.preprocess;
	char path[PATH_MAX], file[PATH_MAX];
	const struct node *classifier;
	struct onnx_options options;
	int ret = onnx_options_detach(&options, path, model->name, err);

	if (ret)
		return ret;
	if (*path == '/' && onnx_find(file, path))
		ret = load_onnx(model, file, &options, err);
	else
		ret = load_safetensors(model, err);
	if (ret)
		return ret;

	if (fit != FIT_DEFAULT && fit != preprocess->fit) {
		preprocess->fit = fit;
		preprocess->resize_width = preprocess->width;
		preprocess->resize_height = preprocess->height;
	}
	classifier = graph_classifier(&model->graph);
	if (!classifier)
		config_release(&model->config);
	else
		ret = config_name_classes(&model->config, classifier->shape.channels, err);
	if (ret)
		return error_wrap(err, ret, "%s", model->name);
	model->graph.multi_label = config_is_multi_label(&model->config, model->config.class_count);
	return compute_key(model, err);
}

int model_open_commit(struct model **model, const char *given, const char *commit, enum fit fit,
		      download_progress *progress, struct error *err)
{
	int ret;

	*model = calloc(1, sizeof(**model));
	if (!*model)
		return error_memory(err);
	ret = model_resolve_name((*model)->name, given, err);
	if (!ret)
		ret = locate(*model, commit, progress, err);
	if (!ret)
		ret = load(*model, fit, err);
	if (ret) {
		model_close(*model);
		*model = NULL;
	}
	return ret;
}

void model_close(struct model *model)
{
	if (!model)
		return;
	graph_release(&model->graph);
	graph_release(&model->text.graph);
	safetensors_close(model->weights);
	onnx_close(model->onnx);
	config_release(&model->config);
	free(model);
}

int model_input_step(const struct model *model)
{
	const struct preprocess *preprocess = &model->config.preprocess;
	const struct node *first = &model->graph.nodes[1];
	struct shape fixed = { 0 };

	if (preprocess->width != preprocess->height || model_has_text(model) ||
	    (model->onnx && onnx_input(model->onnx, &fixed, &(struct error){ 0 })) || fixed.width ||
	    fixed.height)
		return 0;
	if (first->op == OP_CONVOLUTION && first->window.stride == first->window.width &&
	    first->window.stride >= USUAL_INPUT_STEP / 2)
		return first->window.stride; /* whole patches */
	return MAX(MIN(USUAL_INPUT_STEP, preprocess->width / 8), 1);
}

int model_shrink(struct graph *graph, struct preprocess *preprocess, const struct model *model,
		 int width, struct error *err)
{
	struct model_config config = model->config;
	int own = config.preprocess.width, ret;

	*graph = (struct graph){ 0 };
	*preprocess = config.preprocess;
	if (width != own && (width < 1 || width > own || !model_input_step(model)))
		return error_set(err, -ENOTSUP, "%s takes no input that is %d wide", model->name,
				 width);
	preprocess->width = width;
	preprocess->height = preprocess->height * width / own;
	preprocess->resize_width = preprocess->resize_width * width / own;
	preprocess->resize_height = preprocess->resize_height * width / own;
	config.preprocess = *preprocess;
	if (model->onnx)
		ret = onnx_import(graph, model->onnx, config_input_shape(&config), err);
	else
		ret = import_graph(graph, model->weights, &config, err);
	graph->multi_label = model->graph.multi_label;
	if (!ret &&
	    shape_size(graph_output_shape(graph, graph_backbone(graph))) !=
		    model_feature_count(model))
		return error_set(err, -ENOTSUP, "%s has other features at a width of %d",
				 model->name, width);
	return ret;
}

bool model_takes_input(const struct model *model, int width)
{
	struct preprocess preprocess;
	struct graph graph;
	int ret = model_shrink(&graph, &preprocess, model, width, &(struct error){ 0 });

	graph_release(&graph);
	return !ret;
}

/* Catalogs store features under this key too, so its recipe must not change. */
int model_use_copies(struct model *model, const struct copy_use *use, struct error *err)
{
	struct digest parts[3] = { model->origin };
	struct preprocess preprocess;
	struct graph graph;
	int ret = model_shrink(&graph, &preprocess, model, use->input, err);

	memcpy(&parts[1], &use->input, sizeof(use->input));
	if (!ret &&
	    (digest_memory(&parts[2], &use->design, sizeof(use->design)) ||
	     digest_memory(&model->key, parts, sizeof(parts))))
		ret = error_memory(err);
	graph_release(ret ? &graph : &model->graph);
	if (ret)
		return ret;
	model->graph = graph;
	model->config.preprocess = preprocess;
	model->config.preprocess.copies = use->design;
	return 0;
}

size_t model_feature_count(const struct model *model)
{
	return shape_size(graph_output_shape(&model->graph, graph_backbone(&model->graph)));
}
