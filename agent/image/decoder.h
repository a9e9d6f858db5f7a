/* SPDX-License-Identifier: MIT */
/* From a photo's bytes to a model's input. Each thread has its own decoder. */
#pragma once

#include "image/picture.h"

struct decoder;

struct decoder *decoder_create(const struct decode_settings *settings);
void decoder_destroy(struct decoder *decoder);

/* Messages give the cause alone, since the same bytes may have many paths. */
int decoder_decode(struct decoder *decoder, float *input, struct photo_facts *facts,
		   const uint8_t *data, size_t size, struct error *err);

/* The same, up to the resized pixels. @picture starts zeroed but for the room for those. */
int decoder_make_picture(struct decoder *decoder, struct picture *picture, const uint8_t *data,
			 size_t size, struct error *err);
