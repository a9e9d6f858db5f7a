/* SPDX-License-Identifier: MIT */
/* How a picture becomes a model's input: what a model asks for and the image layer does. */
#pragma once

#include "base/copy_design.h"

enum fit {
	FIT_DEFAULT, /* the model's own; never found in a struct preprocess */
	FIT_CROP, /* resize the shorter side to @resize_width, then take the middle */
	FIT_PAD, /* resize all of the picture to fit, and surround it with the mean colour */
	FIT_SQUASH, /* resize to @resize_width by @resize_height, then take the middle */
};

enum interpolation {
	INTERPOLATION_BILINEAR,
	INTERPOLATION_BICUBIC,
	INTERPOLATION_LANCZOS,
};

struct preprocess {
	int width, height; /* of the model's input */
	int resize_width, resize_height;
	enum fit fit;
	enum interpolation interpolation;
	bool centre_to_even; /* torchvision rounds a half-pixel crop offset to even, others down */
	float mean[3], deviation[3]; /* of red, green and blue on a scale of 0 to 1 */
	struct copy_design copies; /* if it has a side, the model sees the photo's compact copy */
};

static inline const char *fit_name(enum fit fit)
{
	return (const char *const[]){ "default", "crop", "pad", "squash" }[fit];
}

/* FIT_DEFAULT for a name that is none of the three. */
static inline enum fit fit_from_name(const char *name)
{
	for (enum fit fit = FIT_CROP; fit <= FIT_SQUASH; fit++)
		if (!strcmp(name, fit_name(fit)))
			return fit;
	return FIT_DEFAULT;
}

static inline const char *interpolation_name(enum interpolation interpolation)
{
	return (const char *const[]){ "bilinear", "bicubic", "lanczos" }[interpolation];
}
