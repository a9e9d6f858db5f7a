/* SPDX-License-Identifier: MIT */
/*
 * Converts resized pictures to sRGB, which costs far less than converting whole photos. It keeps
 * its last transform, since photos from one camera come together. For one thread at a time.
 */
#pragma once

#include "image/picture.h"

enum colour_model {
	COLOUR_RGB,
	COLOUR_GREY, /* the same value in three channels */
	COLOUR_CMYK, /* 255 is full ink */
	COLOUR_CMYK_INVERTED,
};

struct colour_source {
	enum colour_model model;
	bool adobe_rgb; /* applies when there is no profile */
	const void *profile; /* ICC, or NULL */
	size_t profile_size;
};

/* Starts zeroed. */
struct colour_converter {
	struct colour_source source; /* with our own copy of the profile */
	void *transform;
};

/* A profile that is damaged, or for another colour model, counts as absent. */
void colour_convert(struct colour_converter *converter, struct picture *picture,
		    const struct colour_source *source);

/* Whether the transform that it keeps is the one for @source. */
bool colour_converter_serves(const struct colour_converter *converter,
			     const struct colour_source *source);

void colour_converter_release(struct colour_converter *converter);
