// SPDX-License-Identifier: MIT
/*
 * Shows the inside of the pipeline, for comparing with other software. Data is raw float32, NHWC.
 *
 *   probe pixels MODEL FIT PHOTO        writes the model's input
 *   probe cpu|reference MODEL FROM TO   runs inputs through the blocks from FROM up to TO
 *
 * A block that the model does not have stands for its end.
 */
#include <stdlib.h>

#include "base/file.h"
#include "engine/engine.h"
#include "image/decoder.h"
#include "model/model.h"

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

int main(int argc, char **argv)
{
	struct model *model;
	struct error err;
	int ret;

	if (argc != 5)
		return 2;
	ret = model_open(&model, argv[2], fit_from_name(argv[3]), NULL, &err);
	if (!ret && !strcmp(argv[1], "pixels"))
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
