/* SPDX-License-Identifier: MIT */
/*
 * From a photo's bytes to a model's input. If the preprocessing has a design for compact copies,
 * the photo is first made into a temporary copy, which is then decoded. Each thread has its own
 * decoder.
 */
#pragma once

#include "base/bytes.h"
#include "image/picture.h"

struct decoder;

struct decoder *decoder_create(const struct decode_settings *settings);
void decoder_destroy(struct decoder *decoder);

/* What a decoder starts from. */
struct decodable {
	struct slice bytes;
	const struct copy_design *design; /* in place of the preprocessing's own, or NULL */
	bool is_copy; /* the bytes are a copy already, which has none of the photo's facts */
};

/* Messages give the cause alone, since the same bytes may have many paths. */
int decoder_decode(struct decoder *decoder, float *input, struct photo_facts *facts,
		   struct decodable photo, struct error *err);

/* The same, up to the resized pixels. The caller sets @picture->pixels and zeroes the rest. */
int decoder_make_picture(struct decoder *decoder, struct picture *picture, struct decodable photo,
			 struct error *err);

/* Decode the picture from which @design makes a copy. The caller frees its pixels, always. */
int decoder_frame(struct decoder *decoder, struct picture *picture,
		  const struct copy_design *design, struct slice photo, struct error *err);

/* Add the photo's copy to @out. */
int decoder_make_copy(struct decoder *decoder, struct bytes *out, struct photo_facts *facts,
		      const struct copy_design *design, struct slice photo, struct error *err);
