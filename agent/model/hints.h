/* SPDX-License-Identifier: MIT */
/*
 * What an ONNX file does not say, given as options instead. Hints travel as a suffix of the
 * model's name, as in "/models/a.onnx?resize=256&mean=0.5", so whatever remembers the name or
 * passes it on has them too.
 */
#pragma once

#include "base/path.h"
#include "base/settings.h"
#include "model/config.h"

/* The path comes last, where it can hold any character. */
enum hint {
	HINT_INPUT_SIZE,
	HINT_RESIZE,
	HINT_INTERPOLATION,
	HINT_MEAN,
	HINT_DEVIATION,
	HINT_CLASS_NAMES,
	HINT_COUNT
};

struct hints {
	const char *texts[HINT_COUNT]; /* NULL where none was given */
	char storage[PATH_MAX];
};

/* As setting_text, for the hint that has the setting's name. */
setting_parser setting_hint;

/* The rows for a table of settings whose struct hints is at the offset @at. */
/* clang-format off */
#define HINT_SETTING(group, at, hint, name, value, help) \
	{ group, name, value, setting_hint, (at) + offsetof(struct hints, texts[hint]), help }
#define HINT_SETTINGS(group, at) \
	HINT_SETTING(group, at, HINT_CLASS_NAMES, "class-names", "FILE", \
		     "ONNX: the classes' names, one a line"), \
	HINT_SETTING(group, at, HINT_INPUT_SIZE, "input-size", "N", \
		     "ONNX: the input's side, or HxW, if the file leaves it open"), \
	HINT_SETTING(group, at, HINT_RESIZE, "resize", "N", \
		     "ONNX: the shorter side before cropping"), \
	HINT_SETTING(group, at, HINT_INTERPOLATION, "interpolation", "bilinear|bicubic|lanczos", \
		     "ONNX: how to resize"), \
	HINT_SETTING(group, at, HINT_MEAN, "mean", "R,G,B", \
		     "ONNX: taken from pixels that run from 0 to 1"), \
	HINT_SETTING(group, at, HINT_DEVIATION, "deviation", "R,G,B", \
		     "ONNX: what pixels are then divided by")
/* clang-format on */

/* If there are any hints, point *@model, which may be NULL, at a name in @hints that has them. */
int hints_attach(struct hints *hints, const char **model, struct error *err);

/* Part @name into the file's own path and its hints. */
int hints_detach(struct hints *hints, char path[PATH_MAX], const char *name, struct error *err);

/* Put the hints after @name, in their one spelling. */
int hints_append(char name[PATH_MAX], const struct hints *hints, struct error *err);

/* Override what they give. A size is left to the caller to check against the others. */
int hints_apply(const struct hints *hints, struct preprocess *preprocess, struct error *err);
