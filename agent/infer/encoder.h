/* SPDX-License-Identifier: MIT */
/*
 * An encoder turns one type of input into numbers, by running some of a graph's blocks. Any threads
 * may share one. Each brings a runner, loads an input into it, and runs it. Engines and buffers are
 * made when they are first needed, so an encoder that is never run costs nothing.
 */
#pragma once

#include <pthread.h>

#include "engine/engine.h"
#include "image/decoder.h"
#include "infer/activation_coding.h"
#include "model/model.h"
#include "model/text/tokenizer.h"

/* Each has its own encoder_load_...() functions, and an encoder refuses the others'. */
enum input_type {
	INPUT_IMAGE,
	INPUT_ACTIVATIONS, /* of the block before its first */
	INPUT_TEXT,
};

/* The caller sets what is above @lock, and zeroes the rest. All of that must outlive it. */
struct encoder {
	const char *model_name; /* for messages */
	const struct graph *graph;
	struct block_range range; /* if it is empty, the output is the input */
	enum input_type input_type;
	union {
		const struct preprocess *preprocess; /* of images */
		const struct coding *coding; /* of activations */
		const struct model *text_model; /* of text */
	};
	const struct int8_calibration *calibration; /* NULL in fp32 */
	size_t region_count; /* whose features follow the photo's in its output */

	pthread_mutex_t lock; /* guards the making of these two */
	struct engine *engine;
	struct tokenizer *tokenizer;
};

/* The blocks of @model before @end, in fp32. */
struct encoder image_encoder(const struct model *model, int end);

/* The whole backbone in fp32, with any regions. */
struct encoder features_encoder(const struct model *model);

/* It can run only if model_has_text(). */
struct encoder text_encoder(const struct model *model);

/* Make its engine now, if it has none. */
int encoder_start(struct encoder *encoder, struct error *err);
void encoder_release(struct encoder *encoder);

/* For one thread. The caller sets the first two fields, and zeroes the rest. */
struct encoder_runner {
	struct encoder *encoder;
	const struct decode_settings *limits; /* for images; the preprocessing is the encoder's */

	struct decoder *decoder;
	struct runner *runner;
	float *input, *output;
};

/* One for each of @count threads, or NULL for want of memory. The second takes NULL. */
struct encoder_runner *encoder_runners_create(struct encoder *encoder,
					      const struct decode_settings *limits, int count);
void encoder_runners_destroy(struct encoder_runner *runners, int count);
void encoder_runner_release(struct encoder_runner *runner);

/* Make its buffers and any decoder. Loading does this too. */
int encoder_runner_prepare(struct encoder_runner *runner, enum input_type type, struct error *err);

int encoder_load_photo(struct encoder_runner *runner, struct photo_facts *facts,
		       struct decodable photo, struct error *err);
int encoder_load_picture(struct encoder_runner *runner, const struct picture *picture,
			 struct error *err);
int encoder_load_activations(struct encoder_runner *runner, const half *record, struct error *err);

/* As tokenizer_encode(). This reads none of the tower's weights. */
int encoder_tokenize(struct encoder *encoder, int ids[TEXT_LENGTH_LIMIT], const char *text,
		     struct error *err);
int encoder_load_tokens(struct encoder_runner *runner, const int *ids, struct error *err);

/* Compute the runner's output, and go on as encoder_finish(). */
int encoder_compute(struct encoder_runner *runner, half *stored, struct error *err);

/*
 * Fail with -ERANGE if the output is not finite. Unless @stored is NULL, round it into that,
 * but for any regions.
 */
int encoder_finish(struct encoder_runner *runner, half *stored, struct error *err);
