// SPDX-License-Identifier: MIT
/* How a model wants its pictures, from timm's pretrained_cfg or from preprocessor_config.json. */
#include <math.h>
#include <string.h>

#include "model/config/json_fields.h"

static const float imagenet_mean[] = { 0.485f, 0.456f, 0.406f };
static const float imagenet_deviation[] = { 0.229f, 0.224f, 0.225f };
static const float one_half[] = { 0.5f, 0.5f, 0.5f };

static void read_colours(float colours[3], json_t *value, const float fallback[3])
{
	for (int i = 0; i < 3; i++) {
		json_t *colour = json_is_array(value) ? json_array_get(value, i) : value;

		colours[i] = value ? NAN : fallback[i];
		if (json_is_number(colour) && fabs(json_number_value(colour)) < 1000)
			colours[i] = (float)json_number_value(colour);
	}
}

int config_check_preprocess(const struct preprocess *preprocess, struct error *err)
{
	if (preprocess->width < 1 || preprocess->height < 1)
		return error_set(err, -EINVAL, "the input size must be from 1 to %d",
				 INPUT_SIDE_LIMIT);
	if (preprocess->resize_width < preprocess->width ||
	    preprocess->resize_height < preprocess->height)
		return unsupported(err,
				   "the size before cropping must be from the input size to %d",
				   INPUT_SIDE_LIMIT);
	for (int i = 0; i < 3; i++)
		if (isnan(preprocess->mean[i]) || !(preprocess->deviation[i] > 1e-6))
			return error_set(err, -EINVAL,
					 "the mean and deviation must be three numbers each, "
					 "the deviations above zero");
	return 0;
}

int config_set_interpolation(struct preprocess *preprocess, const char *name, struct error *err)
{
	for (int i = INTERPOLATION_BILINEAR; i <= INTERPOLATION_LANCZOS; i++) {
		preprocess->interpolation = i;
		if (!strcmp(name, interpolation_name(i)))
			return 0;
	}
	return unsupported(err, "interpolation '%s' is not bilinear, bicubic or lanczos", name);
}

void config_assume(struct model_config *config, int height, int width)
{
	struct preprocess *preprocess = &config->preprocess;

	*config = (struct model_config){ .timm = true, .name = "onnx" };
	*preprocess = (struct preprocess){ .width = width,
					   .height = height,
					   .resize_width = width * 8 / 7,
					   .resize_height = height * 8 / 7,
					   .fit = FIT_CROP,
					   .interpolation = INTERPOLATION_BILINEAR,
					   .centre_to_even = true };
	memcpy(preprocess->mean, imagenet_mean, sizeof(imagenet_mean));
	memcpy(preprocess->deviation, imagenet_deviation, sizeof(imagenet_deviation));
}

int config_read_timm_preprocess(struct preprocess *preprocess, json_t *settings, const char *filter,
				struct error *err)
{
	const char *mode = string_or(settings, "crop_mode", "center");
	json_t *size = json_object_get(settings, "input_size");
	double kept = number_or(settings, "crop_pct", 0.875);
	int ret;

	if ((size || !preprocess->width) && json_number_value(json_array_get(size, 0)) != 3)
		return unsupported(err,
				   "input_size must be three numbers: 3, the height and the width");
	if (strcmp(mode, "center") != 0 && strcmp(mode, "squash") != 0)
		return unsupported(err, "crop_mode '%s' is not supported", mode);
	preprocess->fit = strcmp(mode, "squash") ? FIT_CROP : FIT_SQUASH;
	if (size) {
		preprocess->height = to_size(json_number_value(json_array_get(size, 1)));
		preprocess->width = to_size(json_number_value(json_array_get(size, 2)));
	}
	preprocess->resize_height = to_size(kept > 0 ? preprocess->height / kept : 0);
	preprocess->resize_width = to_size(kept > 0 ? preprocess->width / kept : 0);
	preprocess->centre_to_even = true;
	read_colours(preprocess->mean, json_object_get(settings, "mean"), imagenet_mean);
	read_colours(preprocess->deviation, json_object_get(settings, "std"), imagenet_deviation);
	ret = config_set_interpolation(preprocess, string_or(settings, "interpolation", filter),
				       err);
	if (ret)
		return ret;
	return config_check_preprocess(preprocess, err);
}

/* A size is a bare number, {"shortest_edge": N} or {"width": N, "height": N}. */
static void read_size(json_t *size, double fallback, int *width, int *height)
{
	double side = json_is_number(size) ? json_number_value(size) : fallback;

	side = number_or(size, "shortest_edge", side);
	*width = to_size(number_or(size, "width", side));
	*height = to_size(number_or(size, "height", side));
}

static int parse_geometry(struct preprocess *preprocess, json_t *root, const char *processor,
			  struct error *err)
{
	json_t *size = json_object_get(root, "size");
	double kept = number_or(root, "crop_pct", 0.875);

	read_size(size, 224, &preprocess->resize_width, &preprocess->resize_height);
	preprocess->width = preprocess->resize_width;
	preprocess->height = preprocess->resize_height;
	preprocess->fit = json_object_get(size, "shortest_edge") ? FIT_CROP : FIT_SQUASH;

	if (!strncmp(processor, "ConvNext", strlen("ConvNext"))) {
		/* This processor stops cropping at 384 pixels. */
		preprocess->fit = preprocess->width < 384 ? FIT_CROP : FIT_SQUASH;
		if (preprocess->fit == FIT_CROP) {
			preprocess->resize_width = to_size(kept > 0 ? preprocess->width / kept : 0);
			preprocess->resize_height = preprocess->resize_width;
		}
	} else if (!strncmp(processor, "Bit", strlen("Bit"))) {
		if (!json_object_get(size, "width"))
			preprocess->fit = FIT_CROP;
		if (flag_or(root, "do_center_crop", true))
			read_size(json_object_get(root, "crop_size"), 224, &preprocess->width,
				  &preprocess->height);
	} else if (strncmp(processor, "ViT", strlen("ViT")) != 0 &&
		   strncmp(processor, "Siglip", strlen("Siglip")) != 0) {
		return unsupported(err, "the image processor '%s' is not supported", processor);
	}
	return 0;
}

static int parse_preprocessor(struct model_config *config, json_t *root, struct error *err)
{
	static const char *const usual_processors[] = {
		[ARCHITECTURE_RESNET] = "ConvNext",
		[ARCHITECTURE_VIT] = "ViT",
		[ARCHITECTURE_DINOV2] = "Bit",
		[ARCHITECTURE_SIGLIP] = "Siglip",
	};
	static const char *const pillow_filters[] = { "nearest", "lanczos", "bilinear", "bicubic" };
	const char *processor = string_or(
		root, "image_processor_type",
		string_or(root, "feature_extractor_type", usual_processors[config->architecture]));
	size_t filter = to_size(number_or(root, "resample", strncmp(processor, "ViT", 3) ? 3 : 2));
	struct preprocess *preprocess = &config->preprocess;
	int ret;

	if (!flag_or(root, "do_resize", true) || !flag_or(root, "do_rescale", true) ||
	    fabs(number_or(root, "rescale_factor", 1 / 255.0) * 255 - 1) > 1e-4)
		return unsupported(err, "pictures must be resized, and rescaled by 1/255");
	read_colours(preprocess->mean, json_object_get(root, "image_mean"), one_half);
	read_colours(preprocess->deviation, json_object_get(root, "image_std"), one_half);
	for (int i = 0; i < 3 && !flag_or(root, "do_normalize", true); i++) {
		preprocess->mean[i] = 0;
		preprocess->deviation[i] = 1;
	}
	ret = config_set_interpolation(
		preprocess, filter < ARRAY_SIZE(pillow_filters) ? pillow_filters[filter] : "other",
		err);
	if (ret)
		return ret;
	config->describes_input = true;
	ret = parse_geometry(preprocess, root, processor, err);
	if (ret)
		return ret;
	return config_check_preprocess(preprocess, err);
}

int config_parse_preprocessor(struct model_config *config, const char *text, size_t size,
			      struct error *err)
{
	json_t *root;
	int ret = config_load_object(&root, text, size, err);

	if (!ret)
		ret = parse_preprocessor(config, root, err);
	json_decref(root);
	return ret;
}
