// SPDX-License-Identifier: MIT
/*
 * inputs STATE: for each photo that has a copy, the milliseconds to the model's input from its file
 * and from that.
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/file.h"
#include "catalog/copies.h"
#include "catalog/photos.h"
#include "ingest/labeller.h"

#define RUNS 7

struct timing {
	struct catalog *catalog;
	struct stored_design design;
	struct decoder *decoder;
	float *input;
	struct error err;
};

static double time_once(struct timing *timing, const struct photo *photo, bool copied)
{
	double start = clock_seconds();
	struct bytes bytes = { 0 };
	char *data = NULL;
	bool loaded = copied ? copy_load(timing->catalog, &timing->design, photo->content.id,
					 &bytes, &timing->err) > 0 :
			       !file_load(photo->path, SIZE_MAX, &data, &bytes.size, &timing->err);

	bytes.data = bytes.data ?: (uint8_t *)data;
	loaded = loaded &&
		!decoder_decode(
			 timing->decoder, timing->input, &(struct photo_facts){ 0 },
			 (struct decodable){ .bytes = bytes_slice(&bytes), .is_copy = copied },
			 &timing->err);
	bytes_release(&bytes);
	return loaded ? (clock_seconds() - start) * 1e3 : INFINITY;
}

/* They take turns, so that a busy spell slows both. */
static int time_photo(void *timing, const struct photo *photo)
{
	double best[2] = { INFINITY, INFINITY };

	for (int run = 0; run < 2 * RUNS; run++)
		best[run % 2] = fmin(best[run % 2], time_once(timing, photo, run % 2));
	printf("%f %f\n", best[0], best[1]);
	return 0;
}

int main(int argc, char **argv)
{
	struct decode_settings settings = { .pixel_limit = DEFAULT_PIXEL_LIMIT,
					    .seconds_limit = DECODE_SECONDS_LIMIT };
	struct labeller *labeller = NULL;
	struct timing timing = { 0 };
	int ret;

	if (argc != 2)
		return 2;
	ret = catalog_open(&timing.catalog, argv[1], CATALOG_PEEK, &timing.err);
	if (!ret)
		ret = labeller_open(&labeller, timing.catalog,
				    &(struct model_choice){ .copies = COPIES_NEVER }, &timing.err);
	if (!ret) {
		settings.preprocess = labeller->model->config.preprocess;
		timing.decoder = decoder_create(&settings);
		timing.input =
			calloc(shape_size(labeller->model->graph.nodes[0].shape), sizeof(float));
		ret = design_find_newest(timing.catalog, &timing.design, true, &timing.err);
	}
	if (ret > 0)
		ret = photos_visit_within(timing.catalog, "/", time_photo, &timing, &timing.err);
	if (ret)
		fprintf(stderr, "%s\n", timing.err.message);
	free(timing.input);
	decoder_destroy(timing.decoder);
	labeller_close(labeller);
	catalog_close(timing.catalog);
	return !!ret;
}
