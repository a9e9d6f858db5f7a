/* SPDX-License-Identifier: MIT */
/* Making compact copies. Any threads may call these. */
#pragma once

#include "base/bytes.h"
#include "image/picture.h"

/* The preprocessing that gives the picture from which a copy is made. */
struct preprocess copy_framing(const struct copy_design *design);

/* What a copy lost of each frequency: the mean squared error, in pixel values. */
struct copy_losses {
	double errors[TABLE_COUNT][FREQUENCY_COUNT];
};

/* Add the copy of @picture to @out. @losses may be NULL. */
int copy_encode(struct bytes *out, const struct picture *picture, const struct copy_design *design,
		struct copy_losses *losses, struct error *err);

/* Give @design the JPEG standard's tables at a @quality from 1 to 100, and plain rounding. */
int copy_design_ordinary(struct copy_design *design, int quality, struct error *err);
