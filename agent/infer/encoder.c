// SPDX-License-Identifier: MIT
#include "infer/encoder.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/cpu/vector.h"

struct encoder image_encoder(const struct model *model, int end)
{
	return (struct encoder){
		.model_name = model->name,
		.graph = &model->graph,
		.range.end = end,
		.input_type = INPUT_IMAGE,
		.preprocess = &model->config.preprocess,
	};
}

struct encoder features_encoder(const struct model *model)
{
	const struct graph *graph = &model->graph;
	struct encoder encoder =
		image_encoder(model, graph_backbone(graph).end - !!graph->region_count);

	encoder.region_count = graph->region_count;
	return encoder;
}

struct encoder text_encoder(const struct model *model)
{
	return (struct encoder){
		.model_name = model->name,
		.graph = &model->text.graph,
		.range.end = model->text.graph.block_count,
		.input_type = INPUT_TEXT,
		.text_model = model,
	};
}

int encoder_start(struct encoder *encoder, struct error *err)
{
	int ret = 0;

	pthread_mutex_lock(&encoder->lock);
	if (!encoder->engine && encoder->calibration)
		ret = engine_create_int8(&encoder->engine, encoder->calibration, encoder->range,
					 false, err);
	else if (!encoder->engine)
		ret = engine_create(&encoder->engine, ENGINE_CPU, encoder->graph, encoder->range,
				    err);
	pthread_mutex_unlock(&encoder->lock);
	return ret ? error_wrap(err, ret, "%s", encoder->model_name) : 0;
}

void encoder_release(struct encoder *encoder)
{
	engine_destroy(encoder->engine);
	encoder->engine = NULL;
	tokenizer_close(encoder->tokenizer);
	encoder->tokenizer = NULL;
}

struct encoder_runner *encoder_runners_create(struct encoder *encoder,
					      const struct decode_settings *limits, int count)
{
	struct encoder_runner *runners = malloc(count * sizeof(*runners));

	for (int i = 0; runners && i < count; i++)
		runners[i] = (struct encoder_runner){ .encoder = encoder, .limits = limits };
	return runners;
}

void encoder_runners_destroy(struct encoder_runner *runners, int count)
{
	for (int i = 0; runners && i < count; i++)
		encoder_runner_release(&runners[i]);
	free(runners);
}

void encoder_runner_release(struct encoder_runner *runner)
{
	runner_destroy(runner->runner);
	decoder_destroy(runner->decoder);
	free(runner->input);
	free(runner->output);
	*runner = (struct encoder_runner){ .encoder = runner->encoder, .limits = runner->limits };
}

static size_t output_size(const struct encoder *encoder)
{
	if (encoder->range.first == encoder->range.end)
		return shape_size(graph_input_shape(encoder->graph, encoder->range));
	return shape_size(graph_output_shape(encoder->graph, encoder->range));
}

int encoder_runner_prepare(struct encoder_runner *runner, enum input_type type, struct error *err)
{
	const struct encoder *encoder = runner->encoder;

	if (type != encoder->input_type)
		return error_set(err, -EINVAL, "this part of %s takes another type of input",
				 encoder->model_name);
	if (runner->input)
		return 0;
	runner->input = calloc(shape_size(graph_input_shape(encoder->graph, encoder->range)),
			       sizeof(float));
	runner->output = calloc(output_size(encoder), sizeof(float));
	if (type == INPUT_IMAGE) {
		struct decode_settings settings = *runner->limits;

		settings.preprocess = *encoder->preprocess;
		runner->decoder = decoder_create(&settings);
	}
	if (runner->input && runner->output && (runner->decoder || type != INPUT_IMAGE))
		return 0;
	encoder_runner_release(runner);
	return error_memory(err);
}

int encoder_load_photo(struct encoder_runner *runner, struct photo_facts *facts,
		       struct decodable photo, struct error *err)
{
	int ret = encoder_runner_prepare(runner, INPUT_IMAGE, err);

	if (ret)
		return ret;
	return decoder_decode(runner->decoder, runner->input, facts, photo, err);
}

int encoder_load_picture(struct encoder_runner *runner, const struct picture *picture,
			 struct error *err)
{
	int ret = encoder_runner_prepare(runner, INPUT_IMAGE, err);

	if (!ret)
		picture_to_input(runner->input, picture, runner->encoder->preprocess);
	return ret;
}

int encoder_load_activations(struct encoder_runner *runner, const half *record, struct error *err)
{
	int ret = encoder_runner_prepare(runner, INPUT_ACTIVATIONS, err);

	if (ret)
		return ret;
	return coding_decode(runner->encoder->coding, runner->input, record, err);
}

int encoder_tokenize(struct encoder *encoder, int ids[TEXT_LENGTH_LIMIT], const char *text,
		     struct error *err)
{
	const struct model *model = encoder->text_model;
	int ret = 0;

	pthread_mutex_lock(&encoder->lock);
	if (!encoder->tokenizer)
		ret = tokenizer_open(&encoder->tokenizer, model->folder, &model->text, err);
	pthread_mutex_unlock(&encoder->lock);
	if (ret)
		return ret;
	return tokenizer_encode(encoder->tokenizer, ids, text, err);
}

int encoder_load_tokens(struct encoder_runner *runner, const int *ids, struct error *err)
{
	int ret = encoder_runner_prepare(runner, INPUT_TEXT, err);

	if (ret)
		return ret;
	return text_tower_embed(&runner->encoder->text_model->text, runner->input, ids, err);
}

int encoder_compute(struct encoder_runner *runner, half *stored, struct error *err)
{
	struct encoder *encoder = runner->encoder;
	int ret = 0;

	if (encoder->range.first == encoder->range.end) {
		memcpy(runner->output, runner->input, output_size(encoder) * sizeof(float));
		return encoder_finish(runner, stored, err);
	}
	if (!runner->runner)
		ret = encoder_start(encoder, err);
	if (!ret && !runner->runner)
		ret = runner_create(&runner->runner, encoder->engine, err);
	if (!ret)
		ret = runner_run(runner->runner, runner->output, runner->input, 1, err);
	if (ret)
		return ret;
	return encoder_finish(runner, stored, err);
}

int encoder_finish(struct encoder_runner *runner, half *stored, struct error *err)
{
	const struct encoder *encoder = runner->encoder;
	bool whole =
		encoder->region_count || encoder->range.end == graph_backbone(encoder->graph).end;
	size_t size = output_size(encoder);

	if (!cpu_all_finite(runner->output, size))
		return error_set(err, -ERANGE,
				 "%s gives %s that are not finite: its weights are damaged",
				 encoder->model_name, whole ? "features" : "activations");
	if (stored)
		cpu_to_half(stored, runner->output, size / (1 + encoder->region_count));
	return 0;
}
