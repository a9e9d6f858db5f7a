// SPDX-License-Identifier: MIT
/*
 * Shows the inside of the pipeline, for comparing with other software. Data is raw float32, NHWC.
 *
 *   probe pixels MODEL FIT PHOTO        writes the model's input
 *   probe cpu|reference MODEL FROM TO   runs inputs through the blocks from FROM up to TO
 *   probe tokens MODEL                  writes each text's token ids, or zeros if it is refused
 *   probe text MODEL                    writes each text's features
 *
 * Texts come on standard input, each with a NUL after it.
 * A block that the model does not have stands for its end.
 */
#include <stdlib.h>

#include "base/file.h"
#include "engine/engine.h"
#include "image/decoder.h"
#include "infer/encoder.h"

static int write_pixels(const struct model *model, const char *path, struct error *err)
{
	struct decode_settings settings = { .preprocess = model->config.preprocess,
					    .pixel_limit = DEFAULT_PIXEL_LIMIT,
					    .seconds_limit = DECODE_SECONDS_LIMIT };
	size_t size, count = shape_size(model->graph.nodes[0].shape);
	struct decoder *decoder = decoder_create(&settings);
	float *input = calloc(count, sizeof(*input));
	struct photo_facts facts;
	char *data;
	int ret;

	ret = file_load(path, SIZE_MAX, &data, &size, err);
	if (!ret)
		ret = decoder_decode(
			decoder, input, &facts,
			(struct decodable){ .bytes = { .data = (uint8_t *)data, .size = size } },
			err);
	if (!ret)
		fwrite(input, sizeof(*input), count, stdout);
	decoder_destroy(decoder);
	free(input);
	free(data);
	return ret;
}

static int find_block(const struct graph *graph, const char *name)
{
	int block = graph_find_block(graph, name);

	return block < 0 ? graph->block_count : block;
}

static int run_blocks(const struct graph *graph, enum engine_kind kind, struct block_range range,
		      struct error *err)
{
	size_t in_count = shape_size(graph_input_shape(graph, range));
	size_t out_count = shape_size(graph_output_shape(graph, range));
	float *in = calloc(in_count + out_count, sizeof(*in));
	struct runner *runner = NULL;
	struct engine *engine;
	int ret;

	ret = engine_create(&engine, kind, graph, range, err);
	if (!ret)
		ret = runner_create(&runner, engine, err);
	while (!ret && fread(in, sizeof(*in), in_count, stdin) == in_count) {
		ret = runner_run(runner, in + in_count, in, 1, err);
		fwrite(in + in_count, sizeof(*in), out_count, stdout);
	}
	runner_destroy(runner);
	engine_destroy(engine);
	free(in);
	return ret;
}

static int write_tokens(struct encoder_runner *runner, const char *text, struct error *err)
{
	int ids[TEXT_LENGTH_LIMIT];
	int ret = encoder_tokenize(runner->encoder, ids, text, err);

	if (ret < 0 && ret != ERROR_BAD_TEXT)
		return ret;
	for (size_t i = 0; i < text_tower_length(&runner->encoder->text_model->text); i++)
		fwrite(&(float){ ret < 0 ? 0 : (float)ids[i] }, sizeof(float), 1, stdout);
	return 0;
}

static int write_features(struct encoder_runner *runner, const char *text, struct error *err)
{
	int ids[TEXT_LENGTH_LIMIT];
	int ret = encoder_tokenize(runner->encoder, ids, text, err);

	if (ret < 0)
		return ret;
	ret = encoder_load_tokens(runner, ids, err);
	if (!ret)
		ret = encoder_compute(runner, NULL, err);
	if (!ret)
		fwrite(runner->output, sizeof(float),
		       model_feature_count(runner->encoder->text_model), stdout);
	return ret;
}

static int run_texts(const struct model *model, bool only_tokens, struct error *err)
{
	struct encoder encoder = text_encoder(model);
	struct encoder_runner runner = { .encoder = &encoder };
	char *text = NULL;
	size_t room = 0;
	int ret = 0;

	while (!ret && getdelim(&text, &room, '\0', stdin) > 0) {
		if (only_tokens)
			ret = write_tokens(&runner, text, err);
		else
			ret = write_features(&runner, text, err);
	}
	free(text);
	encoder_runner_release(&runner);
	encoder_release(&encoder);
	return ret;
}

int main(int argc, char **argv)
{
	struct model *model;
	struct error err;
	int ret;

	if (argc != 3 && argc != 5)
		return 2;
	ret = model_open(&model, argv[2], argc == 5 ? fit_from_name(argv[3]) : FIT_DEFAULT, NULL,
			 &err);
	if (!ret && argc == 3)
		ret = run_texts(model, !strcmp(argv[1], "tokens"), &err);
	else if (!ret && !strcmp(argv[1], "pixels"))
		ret = write_pixels(model, argv[4], &err);
	else if (!ret)
		ret = run_blocks(&model->graph,
				 strcmp(argv[1], "cpu") ? ENGINE_REFERENCE : ENGINE_CPU,
				 (struct block_range){ .first = find_block(&model->graph, argv[3]),
						       .end = find_block(&model->graph, argv[4]) },
				 &err);
	model_close(model);
	if (ret)
		fprintf(stderr, "%s\n", err.message);
	return !!ret;
}
