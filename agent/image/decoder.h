/* SPDX-License-Identifier: MIT */
/*
 * From a photo's bytes to a model's input. If the preprocessing has a design, the way leads through the
 * photo's compact copy, which is made for the moment. Each thread has its own decoder.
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
	bool is_copy; /* of that design, so that it has none of the photo's facts */
};

/* Messages give the cause alone, since the same bytes may have many paths. */
int decoder_decode(struct decoder *decoder, float *input, struct photo_facts *facts,
		   struct decodable photo, struct error *err);

/* The same, up to the resized pixels. @picture starts zeroed but for the room for those. */
int decoder_make_picture(struct decoder *decoder, struct picture *picture, struct decodable photo,
			 struct error *err);

/* The picture that @design copies. The caller frees its pixels, on failure too. */
int decoder_frame(struct decoder *decoder, struct picture *picture,
		  const struct copy_design *design, struct slice photo, struct error *err);

/* Add the photo's copy to @out. */
int decoder_make_copy(struct decoder *decoder, struct bytes *out, struct photo_facts *facts,
		      const struct copy_design *design, struct slice photo, struct error *err);
