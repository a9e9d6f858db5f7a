/* SPDX-License-Identifier: MIT */
/*
 * Options that tell what an ONNX file does not. They travel as a suffix of the model's name, as in
 * "/models/a.onnx?resize=256&mean=0.5", so whatever stores the name or passes it on has them too.
 */
#pragma once

#include "base/path.h"
#include "base/settings.h"
#include "model/config/config.h"

/* The path of the class names comes last, so that it may hold any character. */
enum onnx_option {
	ONNX_INPUT_SIZE,
	ONNX_RESIZE,
	ONNX_INTERPOLATION,
	ONNX_MEAN,
	ONNX_DEVIATION,
	ONNX_CLASS_NAMES,
	ONNX_OPTION_COUNT
};

struct onnx_options {
	const char *texts[ONNX_OPTION_COUNT]; /* NULL where none was given */
	char storage[PATH_MAX];
};

/* As setting_text, for the option that has the setting's name. */
setting_parser setting_onnx_option;

/* The rows for a table of settings whose struct onnx_options is at the offset @at. */
/* clang-format off */
#define ONNX_OPTION_SETTING(group, at, option, name, value, help) \
	{ group, name, value, setting_onnx_option, \
	  (at) + offsetof(struct onnx_options, texts[option]), help }
#define ONNX_OPTION_SETTINGS(group, at) \
	ONNX_OPTION_SETTING(group, at, ONNX_CLASS_NAMES, "class-names", "FILE", \
			    "ONNX: the classes' names, one a line"), \
	ONNX_OPTION_SETTING(group, at, ONNX_INPUT_SIZE, "input-size", "N", \
			    "ONNX: the input's side, or HxW, if the file leaves it open"), \
	ONNX_OPTION_SETTING(group, at, ONNX_RESIZE, "resize", "N", \
			    "ONNX: the shorter side before cropping"), \
	ONNX_OPTION_SETTING(group, at, ONNX_INTERPOLATION, "interpolation", \
			    "bilinear|bicubic|lanczos", "ONNX: how to resize"), \
	ONNX_OPTION_SETTING(group, at, ONNX_MEAN, "mean", "R,G,B", \
			    "ONNX: taken from pixels that run from 0 to 1"), \
	ONNX_OPTION_SETTING(group, at, ONNX_DEVIATION, "deviation", "R,G,B", \
			    "ONNX: what pixels are then divided by")
/* clang-format on */

/* If any option was given, point *@model at a name that includes them, stored in @options. */
int onnx_options_attach(struct onnx_options *options, const char **model, struct error *err);

/* Split @name into the file's own path and its options. */
int onnx_options_detach(struct onnx_options *options, char path[PATH_MAX], const char *name,
			struct error *err);

/* Append the options to @name, in a canonical form. */
int onnx_options_append(char name[PATH_MAX], const struct onnx_options *options, struct error *err);

/* Override the fields of @preprocess that are given. The caller checks that the sizes agree. */
int onnx_options_apply(const struct onnx_options *options, struct preprocess *preprocess,
		       struct error *err);
