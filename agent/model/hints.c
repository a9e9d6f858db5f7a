// SPDX-License-Identifier: MIT
#include "model/hints.h"

#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/text.h"
#include "model/onnx/onnx.h"

#define EXTENSION ".onnx"

static const char *const names[HINT_COUNT] = {
	"input-size", "resize", "interpolation", "mean", "deviation", "class-names",
};

/* Returns how many numbers @text is, with one of @separators between each two; or 0. */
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

static int read_size(int *height, int *width, enum hint hint, const char *text, struct error *err)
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
				 names[hint], INPUT_SIDE_LIMIT, text);
	*height = (int)sides[0];
	*width = (int)sides[count - 1];
	return 0;
}

static int read_colours(float colours[3], enum hint hint, const char *text, struct error *err)
{
	double numbers[3];
	int count = read_numbers(numbers, text, ",");
	bool good = count == 1 || count == 3;

	for (int i = 0; good && i < 3; i++) {
		double number = numbers[i % count];

		good = hint == HINT_MEAN ? fabs(number) <= 1 : number > 1e-6 && number <= 1;
		colours[i] = good ? (float)number : 0;
	}
	return good ?
		0 :
		error_set(
			err, -EINVAL,
			"--%s takes one number or three, for pixels that run from 0 to 1, such as 0.5,0.4,0.3; not '%s'",
			names[hint], text);
}

static int apply(struct preprocess *to, enum hint hint, const char *text, struct error *err)
{
	switch (hint) {
	case HINT_INPUT_SIZE:
		return read_size(&to->height, &to->width, hint, text, err);
	case HINT_RESIZE:
		return read_size(&to->resize_height, &to->resize_width, hint, text, err);
	case HINT_INTERPOLATION:
		return config_set_interpolation(to, text, err);
	case HINT_MEAN:
		return read_colours(to->mean, hint, text, err);
	case HINT_DEVIATION:
		return read_colours(to->deviation, hint, text, err);
	default:
		return 0;
	}
}

int hints_apply(const struct hints *hints, struct preprocess *preprocess, struct error *err)
{
	int ret = 0;

	for (enum hint hint = 0; !ret && hint < HINT_COUNT; hint++)
		if (hints->texts[hint])
			ret = apply(preprocess, hint, hints->texts[hint], err);
	return ret;
}

/* HINT_COUNT if there is none. */
static enum hint find_hint(const char *name)
{
	enum hint hint = 0;

	while (hint < HINT_COUNT && strcmp(names[hint], name) != 0)
		hint++;
	return hint;
}

int setting_hint(void *field, const struct setting *setting, const char *text, struct error *err)
{
	return setting_text(field, setting, text, err) ?:
		apply(&(struct preprocess){ 0 }, find_hint(setting->name), text, err);
}

static int spell(char text[PATH_MAX], enum hint hint, const struct hints *hints,
		 const struct preprocess *given, struct error *err)
{
	const float *colours = hint == HINT_MEAN ? given->mean : given->deviation;
	int height = hint == HINT_RESIZE ? given->resize_height : given->height;
	int width = hint == HINT_RESIZE ? given->resize_width : given->width;

	if (hint == HINT_CLASS_NAMES)
		return path_absolute(text, hints->texts[hint], err);
	if (hint == HINT_INTERPOLATION)
		return path_format(text, err, "%s", hints->texts[hint]);
	if (hint == HINT_MEAN || hint == HINT_DEVIATION)
		return path_format(text, err, "%g,%g,%g", colours[0], colours[1], colours[2]);
	return height == width ? path_format(text, err, "%d", height) :
				 path_format(text, err, "%dx%d", height, width);
}

int hints_append(char name[PATH_MAX], const struct hints *hints, struct error *err)
{
	char text[PATH_MAX], before[PATH_MAX], separator = '?';
	struct preprocess given = { 0 };
	int ret = hints_apply(hints, &given, err);

	for (enum hint hint = 0; !ret && hint < HINT_COUNT; hint++) {
		if (!hints->texts[hint])
			continue;
		text_copy(before, name);
		ret = spell(text, hint, hints, &given, err) ?:
			path_format(name, err, "%s%c%s=%s", before, separator, names[hint], text);
		separator = '&';
	}
	return ret;
}

int hints_detach(struct hints *hints, char path[PATH_MAX], const char *name, struct error *err)
{
	int ret = path_format(path, err, "%s", name);
	char *rest = ret || !access(name, F_OK) ? NULL : strcasestr(path, EXTENSION "?");

	*hints = (struct hints){ 0 };
	if (!rest)
		return ret;
	rest += strlen(EXTENSION);
	*rest = '\0';
	text_copy(hints->storage, rest + 1);
	for (rest = hints->storage; rest;) {
		const char *key = strsep(&rest, "=");
		enum hint hint = find_hint(key);

		if (hint == HINT_COUNT || !rest)
			return error_set(err, -EINVAL, "%s: '%s' is not an option with a value",
					 name, key);
		hints->texts[hint] = strsep(&rest, hint == HINT_CLASS_NAMES ? "" : "&");
	}
	return 0;
}

int hints_attach(struct hints *hints, const char **model, struct error *err)
{
	enum hint first = 0;
	struct hints all;
	char path[PATH_MAX];
	int ret;

	while (first < HINT_COUNT && !hints->texts[first])
		first++;
	if (first == HINT_COUNT)
		return 0;
	ret = hints_detach(&all, path, *model ?: "", err);
	if (!ret && !onnx_find(hints->storage, path))
		ret = error_set(err, -EINVAL, "--%s goes only with an ONNX model, named by --model",
				names[first]);
	if (ret)
		return ret;
	for (enum hint hint = 0; hint < HINT_COUNT; hint++)
		all.texts[hint] = hints->texts[hint] ?: all.texts[hint];
	*model = hints->storage;
	return hints_append(hints->storage, &all, err);
}
