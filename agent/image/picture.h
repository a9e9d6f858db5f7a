/* SPDX-License-Identifier: MIT */
/* A picture at the size that a model needs, and what decoders are told about making one. */
#pragma once

#include "base/error.h"
#include "base/photo.h"
#include "base/preprocess.h"

#define DEFAULT_PIXEL_LIMIT 1000000000
#define DECODE_MEMORY_LIMIT (512 * MIB)
#define DECODE_SECONDS_LIMIT 60

/* The ways in which a photo's own bytes fail. Any other error may pass, and is worth a retry. */
#define ERROR_UNDECODABLE (-EBADMSG)
#define ERROR_TOO_MANY_PIXELS (-EFBIG)

#define WARNING_DAMAGED "the picture is damaged or cut short; labelled from the part that decodes"

struct decode_settings {
	struct preprocess preprocess;
	uint64_t pixel_limit;
	int seconds_limit;
};

struct picture {
	uint8_t *pixels; /* sRGB and a spare byte; the caller's, with room for the model's input */
	int width, height; /* as stored: not yet turned upright */
	int orientation; /* as in EXIF */
	struct photo_facts facts;
};

static inline bool orientation_transposes(int orientation)
{
	return orientation >= 5;
}

/* Whether the stored columns, or rows, run against the upright ones. */
static inline bool orientation_reverses_columns(int orientation)
{
	return orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
}

static inline bool orientation_reverses_rows(int orientation)
{
	return orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
}

/* A picture's pixels as they lie once it is turned upright. */
struct upright {
	const uint8_t *corner; /* the top left */
	ptrdiff_t width, height;
	ptrdiff_t right, down; /* the bytes from a pixel to its neighbours */
};

struct upright picture_upright(const struct picture *picture);

/* Whether the picture, turned upright, lies within the model's input. */
bool picture_fits(const struct picture *picture, const struct preprocess *preprocess);

/* Turn the picture upright, normalise it, and centre it in @input. */
void picture_to_input(float *input, const struct picture *picture,
		      const struct preprocess *preprocess);

/* The refusals that every decoder shares. */
int picture_check_pixels(const struct decode_settings *settings, uint64_t width, uint64_t height,
			 struct error *err);

/*
 * Whether a photo that timed out is itself at fault, having used @cpu_seconds. If not, the machine
 * was suspended or busy.
 */
bool picture_used_its_time(const struct decode_settings *settings, double cpu_seconds);

/* Whether this process cannot get even half of the memory that a photo may need. */
bool picture_memory_is_short(void);

#define picture_refuse_memory(err)                                              \
	error_set(err, ERROR_UNDECODABLE,                                       \
		  "decoding it needs more than the limit of %zu MiB of memory", \
		  DECODE_MEMORY_LIMIT / MIB)
#define picture_refuse_time(settings, err)                                        \
	error_set(err, -ETIME, "decoding it takes longer than the limit of %d s", \
		  (settings)->seconds_limit)
