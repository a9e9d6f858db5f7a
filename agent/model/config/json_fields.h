/* SPDX-License-Identifier: MIT */
/* Reading the JSON files of a model. These are for the parsers of those files alone. */
#pragma once

#include <jansson.h>

#include "model/config/config.h"

#define unsupported(err, ...) error_set(err, -ENOTSUP, __VA_ARGS__)

/* Parse JSON that may start with a byte order mark. On failure too, the caller drops *@root. */
int config_load_json(json_t **root, const char *text, size_t size, struct error *err);

/* The same for an object, in which every key that we read must have a value of the right type. */
int config_load_object(json_t **root, const char *text, size_t size, struct error *err);

/* Without this check, a value of the wrong type would silently give the default. */
int config_check_types(json_t *object, struct error *err);

size_t byte_order_mark_size(const char *text, size_t size);

static inline const char *string_or(json_t *object, const char *key, const char *fallback)
{
	return json_string_value(json_object_get(object, key)) ?: fallback;
}

static inline double number_or(json_t *object, const char *key, double fallback)
{
	json_t *value = json_object_get(object, key);

	return json_is_number(value) ? json_number_value(value) : fallback;
}

static inline bool flag_or(json_t *object, const char *key, bool fallback)
{
	json_t *value = json_object_get(object, key);

	return json_is_boolean(value) ? json_is_true(value) : fallback;
}

/* A value that is out of range becomes -1, so that later checks refuse it. */
static inline int to_size(double value)
{
	return value >= 0 && value <= INPUT_SIDE_LIMIT ? (int)value : -1;
}

/* Read timm's pretrained_cfg. @filter is the interpolation to use if it names none. */
int config_read_timm_preprocess(struct preprocess *preprocess, json_t *settings, const char *filter,
				struct error *err);

/* Read problem_type, and so whether each class has a sigmoid of its own. */
int config_read_problem_type(struct model_config *config, json_t *root, struct error *err);

/* Read the names of the classes from timm's label_names, or else from transformers' id2label. */
int config_read_classes(struct model_config *config, json_t *root, bool timm, struct error *err);
