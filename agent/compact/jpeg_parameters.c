// SPDX-License-Identifier: MIT
#include "compact/jpeg_parameters.h"

#include <math.h>

#define FINEST 0.25
#define COARSEST 255.0
#define FULL_REACH 10
#define SIDE_PARTS 8

/*
 * The model does not see the margins that it crops off, but thumbnails and other models do. So they
 * are kept, at about the quality that this coarseness gives.
 */
#define MARGIN_THRIFT 80
#define MARGIN_COARSENESS 12

/* No network was made for an input under this share of its own. */
#define INPUT_SHRINK_LIMIT 4

struct design_parameters parameters_start(const struct model *model)
{
	return (struct design_parameters){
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

static int side_of(const struct design_parameters *parameters)
{
	const struct preprocess *own = &parameters->model->config.preprocess;
	int resized = MAX(own->resize_width, own->resize_height) * parameters->input / own->width;

	return MIN(resized, COPY_SIDE_MOST) * (SIDE_PARTS - parameters->side_steps) / SIDE_PARTS;
}

bool parameters_shrink_side(struct design_parameters *parameters, int steps)
{
	struct design_parameters next = *parameters;

	next.side_steps += steps;
	if (next.side_steps < 0 || (steps && side_of(&next) < COPY_SIDE_LEAST))
		return false;
	*parameters = next;
	return true;
}

bool parameters_shrink_input(struct design_parameters *parameters, int steps)
{
	int step = model_input_step(parameters->model),
	    own = parameters->model->config.preprocess.width;
	int input = step ? (DIV_ROUND_UP(parameters->input, step) - steps) * step : 0;
	bool takes = steps > 0 && input * INPUT_SHRINK_LIMIT >= own &&
		model_takes_input(parameters->model, input);

	if (takes)
		parameters->input = input;
	return takes;
}

void parameters_coarsen(struct design_parameters *parameters, double factor)
{
	parameters->coarseness = fmin(fmax(parameters->coarseness * factor, FINEST), COARSEST);
}

#define AT(field) offsetof(struct design_parameters, field)

/* clang-format off */
const struct design_choice design_choices[] = {
	{ "chroma sampling",	  AT(chroma_shrink),	   1,  1,  2 },
	{ "luma's table",	  AT(tilt),		   1,  -4, 4 },
	{ "chroma's table",	  AT(tint),		   1,  -4, 4 },
	{ "rounding",		  AT(thrift),		   12, 0,  96 },
	{ "masking",		  AT(masking),		   4,  0,  16 },
	{ "contrast",		  AT(adaptation),	   7,  0,  16 },
	{ "luma's frequencies",	  AT(reach[TABLE_LUMA]),   -2, 2,  FULL_REACH },
	{ "chroma's frequencies", AT(reach[TABLE_CHROMA]), -3, 1,  FULL_REACH },
	{ "resolution",		  .change = parameters_shrink_side },
	{ "input",		  .change = parameters_shrink_input },
	{ 0 },
};
/* clang-format on */

bool parameters_step(struct design_parameters *parameters, const struct design_choice *choice,
		     int direction)
{
	int *value = (int *)((char *)parameters + choice->offset);

	if (choice->change)
		return choice->change(parameters, direction);
	*value += choice->step * direction;
	return *value >= choice->least && *value <= choice->most;
}

/* 0 unless the model crops. */
static int window_of(const struct preprocess *own)
{
	int seen = MAX(own->width, own->height),
	    resized = MIN(own->resize_width, own->resize_height);

	return own->fit == FIT_CROP ? MIN(DIV_ROUND_UP(256 * seen, resized), UINT8_MAX) : 0;
}

static int margin_thrift_of(const struct design_parameters *parameters)
{
	double finer = fmax(MARGIN_COARSENESS / parameters->coarseness, 1);

	return (int)fmin(MARGIN_THRIFT * finer * finer, UINT8_MAX);
}

struct copy_use parameters_without_tables(const struct design_parameters *parameters)
{
	struct copy_design design = {
		.side = MAX(side_of(parameters), COPY_SIDE_LEAST),
		.interpolation = parameters->model->config.preprocess.interpolation,
		.chroma_shrink = parameters->chroma_shrink,
		.thrift = parameters->thrift,
		.masking = parameters->masking,
		.adaptation = parameters->adaptation,
		.window = window_of(&parameters->model->config.preprocess),
		.margin_thrift = margin_thrift_of(parameters),
	};

	return (struct copy_use){ .design = design, .input = parameters->input };
}

struct copy_use parameters_to_design(const struct design_parameters *parameters,
				     const struct sensitivity *sensitivity)
{
	struct copy_use use = parameters_without_tables(parameters);

	for (enum copy_table table = 0; table < TABLE_COUNT; table++) {
		for (int i = 0; i < FREQUENCY_COUNT; i++) {
			double radius = frequency_radius(i);
			double step = parameters->coarseness *
				sensitivity_step(sensitivity, &use.design, table, i) *
				exp2(parameters->tilt * (radius - 3) / 12 +
				     (table == TABLE_CHROMA ? parameters->tint / 2.0 : 0));

			if (radius < parameters->reach[table])
				use.design.steps[table][i] =
					(uint8_t)lround(fmin(fmax(step, 1), UINT8_MAX));
		}
	}
	return use;
}
