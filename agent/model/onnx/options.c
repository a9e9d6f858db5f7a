// SPDX-License-Identifier: MIT
#include "model/onnx/options.h"

#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/text.h"
#include "model/onnx/onnx.h"

#define EXTENSION ".onnx"

static const char *const names[ONNX_OPTION_COUNT] = {
	"input-size", "resize", "interpolation", "mean", "deviation", "class-names",
};

/* Parse up to three numbers with one of @separators between them. Returns how many, or 0. */
static int read_numbers(double numbers[3], const char *text, const char *separators)
{
	for (int count = 1; count <= 3; count++) {
		char *end;

		numbers[count - 1] = strtod(text, &end);
		if (end == text || !isfinite(numbers[count - 1]))
			break;
		if (!*end)
			return count;
		if (!strchr(separators, *end))
			break;
		text = end + 1;
	}
	return 0;
}

static int read_size(int *height, int *width, enum onnx_option option, const char *text,
		     struct error *err)
{
	double sides[3];
	int count = read_numbers(sides, text, "x");
	bool good = count == 1 || count == 2;

	for (int i = 0; i < count; i++)
		good &= sides[i] >= 1 && sides[i] <= INPUT_SIDE_LIMIT &&
			sides[i] == floor(sides[i]);
	if (!good)
		return error_set(err, -EINVAL,
				 "--%s takes a side from 1 to %d, or HEIGHTxWIDTH, not '%s'",
				 names[option], INPUT_SIDE_LIMIT, text);
	*height = (int)sides[0];
	*width = (int)sides[count - 1];
	return 0;
}

static int read_colours(float colours[3], enum onnx_option option, const char *text,
			struct error *err)
{
	double numbers[3];
	int count = read_numbers(numbers, text, ",");
	bool good = count == 1 || count == 3;

	for (int i = 0; good && i < 3; i++) {
		double number = numbers[i % count];

		good = option == ONNX_MEAN ? fabs(number) <= 1 : number > 1e-6 && number <= 1;
		colours[i] = good ? (float)number : 0;
	}
	if (good)
		return 0;
	return error_set(err, -EINVAL,
			 "--%s takes one number or three, for pixels that run from 0 to 1, "
			 "such as 0.5,0.4,0.3; not '%s'",
			 names[option], text);
}

static int apply(struct preprocess *to, enum onnx_option option, const char *text,
		 struct error *err)
{
	switch (option) {
	case ONNX_INPUT_SIZE:
		return read_size(&to->height, &to->width, option, text, err);
	case ONNX_RESIZE:
		return read_size(&to->resize_height, &to->resize_width, option, text, err);
	case ONNX_INTERPOLATION:
		return config_set_interpolation(to, text, err);
	case ONNX_MEAN:
		return read_colours(to->mean, option, text, err);
	case ONNX_DEVIATION:
		return read_colours(to->deviation, option, text, err);
	default:
		return 0;
	}
}

int onnx_options_apply(const struct onnx_options *options, struct preprocess *preprocess,
		       struct error *err)
{
	int ret = 0;

	for (enum onnx_option option = 0; !ret && option < ONNX_OPTION_COUNT; option++)
		if (options->texts[option])
			ret = apply(preprocess, option, options->texts[option], err);
	return ret;
}

/* ONNX_OPTION_COUNT if there is none. */
static enum onnx_option find_option(const char *name)
{
	enum onnx_option option = 0;

	while (option < ONNX_OPTION_COUNT && strcmp(names[option], name) != 0)
		option++;
	return option;
}

int setting_onnx_option(void *field, const struct setting *setting, const char *text,
			struct error *err)
{
	int ret;

	ret = setting_text(field, setting, text, err);
	if (ret)
		return ret;
	return apply(&(struct preprocess){ 0 }, find_option(setting->name), text, err);
}

static int format_value(char text[PATH_MAX], enum onnx_option option,
			const struct onnx_options *options, const struct preprocess *given,
			struct error *err)
{
	const float *colours = option == ONNX_MEAN ? given->mean : given->deviation;
	int height = option == ONNX_RESIZE ? given->resize_height : given->height;
	int width = option == ONNX_RESIZE ? given->resize_width : given->width;

	if (option == ONNX_CLASS_NAMES)
		return path_absolute(text, options->texts[option], err);
	if (option == ONNX_INTERPOLATION)
		return path_format(text, err, "%s", options->texts[option]);
	if (option == ONNX_MEAN || option == ONNX_DEVIATION)
		return path_format(text, err, "%g,%g,%g", colours[0], colours[1], colours[2]);
	if (height == width)
		return path_format(text, err, "%d", height);
	return path_format(text, err, "%dx%d", height, width);
}

int onnx_options_append(char name[PATH_MAX], const struct onnx_options *options, struct error *err)
{
	char text[PATH_MAX], before[PATH_MAX], separator = '?';
	struct preprocess given = { 0 };
	int ret = onnx_options_apply(options, &given, err);

	for (enum onnx_option option = 0; !ret && option < ONNX_OPTION_COUNT; option++) {
		if (!options->texts[option])
			continue;
		text_copy(before, name);
		ret = format_value(text, option, options, &given, err);
		if (!ret)
			ret = path_format(name, err, "%s%c%s=%s", before, separator, names[option],
					  text);
		separator = '&';
	}
	return ret;
}

int onnx_options_detach(struct onnx_options *options, char path[PATH_MAX], const char *name,
			struct error *err)
{
	int ret = path_format(path, err, "%s", name);
	char *rest = ret || !access(name, F_OK) ? NULL : strcasestr(path, EXTENSION "?");

	*options = (struct onnx_options){ 0 };
	if (!rest)
		return ret;
	rest += strlen(EXTENSION);
	*rest = '\0';
	text_copy(options->storage, rest + 1);
	for (rest = options->storage; rest;) {
		const char *key = strsep(&rest, "=");
		enum onnx_option option = find_option(key);

		if (option == ONNX_OPTION_COUNT || !rest)
			return error_set(err, -EINVAL, "%s: '%s' is not an option with a value",
					 name, key);
		options->texts[option] = strsep(&rest, option == ONNX_CLASS_NAMES ? "" : "&");
	}
	return 0;
}

int onnx_options_attach(struct onnx_options *options, const char **model, struct error *err)
{
	enum onnx_option first = 0;
	struct onnx_options all;
	char path[PATH_MAX];
	int ret;

	while (first < ONNX_OPTION_COUNT && !options->texts[first])
		first++;
	if (first == ONNX_OPTION_COUNT)
		return 0;
	ret = onnx_options_detach(&all, path, *model ?: "", err);
	if (!ret && !onnx_find(options->storage, path))
		ret = error_set(err, -EINVAL, "--%s goes only with an ONNX model, named by --model",
				names[first]);
	if (ret)
		return ret;
	for (enum onnx_option option = 0; option < ONNX_OPTION_COUNT; option++)
		all.texts[option] = options->texts[option] ?: all.texts[option];
	*model = options->storage;
	return onnx_options_append(options->storage, &all, err);
}
