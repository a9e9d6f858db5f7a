// SPDX-License-Identifier: MIT
#include "compact/design_parameters.h"

#include <math.h>

#define FINEST 0.25
#define COARSEST 255.0
#define FULL_REACH 10
#define SIDE_PARTS 8

/*
 * More would always suit this model, but margins have to do for thumbnails and for other models
 * too. They need be no finer than they are at this coarseness.
 */
#define MARGIN_THRIFT 80
#define MARGIN_COARSENESS 12

/* No network was made for an input under this share of its own. */
#define INPUT_SHRINK_LIMIT 4

struct sketch sketch_start(const struct model *model)
{
	return (struct sketch){
		.model = model,
		.input = model->config.preprocess.width,
		.chroma_shrink = 2,
		.reach = { FULL_REACH, FULL_REACH },
		.tilt = 1,
		.thrift = 12,
		.masking = 4,
		.adaptation = 7,
		.coarseness = 8,
	};
}

static int side_of(const struct sketch *sketch)
{
	const struct preprocess *own = &sketch->model->config.preprocess;
	int resized = MAX(own->resize_width, own->resize_height) * sketch->input / own->width;

	return MIN(resized, COPY_SIDE_MOST) * (SIDE_PARTS - sketch->side_steps) / SIDE_PARTS;
}

bool sketch_shrink_side(struct sketch *sketch, int steps)
{
	struct sketch next = *sketch;

	next.side_steps += steps;
	if (next.side_steps < 0 || (steps && side_of(&next) < COPY_SIDE_LEAST))
		return false;
	*sketch = next;
	return true;
}

bool sketch_shrink_input(struct sketch *sketch, int steps)
{
	int step = model_input_step(sketch->model), own = sketch->model->config.preprocess.width;
	int input = step ? (DIV_ROUND_UP(sketch->input, step) - steps) * step : 0;
	bool takes = steps > 0 && input * INPUT_SHRINK_LIMIT >= own &&
		model_takes_input(sketch->model, input);

	if (takes)
		sketch->input = input;
	return takes;
}

void sketch_coarsen(struct sketch *sketch, double factor)
{
	sketch->coarseness = fmin(fmax(sketch->coarseness * factor, FINEST), COARSEST);
}

static bool move(int *value, int by, int least, int most)
{
	*value += by;
	return *value >= least && *value <= most;
}

static bool change_sampling(struct sketch *sketch, int direction)
{
	return move(&sketch->chroma_shrink, direction, 1, 2);
}

static bool change_tilt(struct sketch *sketch, int direction)
{
	return move(&sketch->tilt, direction, -4, 4);
}

static bool change_tint(struct sketch *sketch, int direction)
{
	return move(&sketch->tint, direction, -4, 4);
}

static bool change_thrift(struct sketch *sketch, int direction)
{
	return move(&sketch->thrift, 12 * direction, 0, 96);
}

static bool change_masking(struct sketch *sketch, int direction)
{
	return move(&sketch->masking, 4 * direction, 0, 16);
}

static bool change_adaptation(struct sketch *sketch, int direction)
{
	return move(&sketch->adaptation, 7 * direction, 0, 16);
}

static bool change_luma_reach(struct sketch *sketch, int direction)
{
	return move(&sketch->reach[TABLE_LUMA], -2 * direction, 2, FULL_REACH);
}

static bool change_chroma_reach(struct sketch *sketch, int direction)
{
	return move(&sketch->reach[TABLE_CHROMA], -3 * direction, 1, FULL_REACH);
}

/* clang-format off */
const struct sketch_choice sketch_choices[] = {
	{ "chroma sampling",	change_sampling },
	{ "luma's table",	change_tilt },
	{ "chroma's table",	change_tint },
	{ "rounding",		change_thrift },
	{ "masking",		change_masking },
	{ "contrast",		change_adaptation },
	{ "luma's frequencies",	change_luma_reach },
	{ "chroma's frequencies", change_chroma_reach },
	{ "resolution",		sketch_shrink_side },
	{ "input",		sketch_shrink_input },
	{ 0 },
};
/* clang-format on */

/* 0 unless the model crops. */
static int window_of(const struct preprocess *own)
{
	int seen = MAX(own->width, own->height),
	    resized = MIN(own->resize_width, own->resize_height);

	return own->fit == FIT_CROP ? MIN(DIV_ROUND_UP(256 * seen, resized), UINT8_MAX) : 0;
}

static int margin_thrift_of(const struct sketch *sketch)
{
	double finer = fmax(MARGIN_COARSENESS / sketch->coarseness, 1);

	return (int)fmin(MARGIN_THRIFT * finer * finer, UINT8_MAX);
}

struct copy_use sketch_outline(const struct sketch *sketch)
{
	struct copy_design design = {
		.side = MAX(side_of(sketch), COPY_SIDE_LEAST),
		.interpolation = sketch->model->config.preprocess.interpolation,
		.chroma_shrink = sketch->chroma_shrink,
		.thrift = sketch->thrift,
		.masking = sketch->masking,
		.adaptation = sketch->adaptation,
		.window = window_of(&sketch->model->config.preprocess),
		.margin_thrift = margin_thrift_of(sketch),
	};

	return (struct copy_use){ .design = design, .input = sketch->input };
}

struct copy_use sketch_draw(const struct sketch *sketch, const struct sensitivity *sensitivity)
{
	struct copy_use use = sketch_outline(sketch);

	for (enum copy_table table = 0; table < TABLE_COUNT; table++) {
		for (int i = 0; i < FREQUENCY_COUNT; i++) {
			double radius = frequency_radius(i);
			double step = sketch->coarseness *
				sensitivity_step(sensitivity, &use.design, table, i) *
				exp2(sketch->tilt * (radius - 3) / 12 +
				     (table == TABLE_CHROMA ? sketch->tint / 2.0 : 0));

			if (radius < sketch->reach[table])
				use.design.steps[table][i] =
					(uint8_t)lround(fmin(fmax(step, 1), UINT8_MAX));
		}
	}
	return use;
}
