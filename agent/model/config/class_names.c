// SPDX-License-Identifier: MIT
/* The names of a classifier's classes, from a model's JSON or from a list of their own. */
#include <ctype.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "model/config/imagenet.h"
#include "model/config/json_fields.h"

void config_release(struct model_config *config)
{
	class_names_free(config->classes, config->class_count);
	config->classes = NULL;
	config->class_count = 0;
}

static int allocate_classes(struct model_config *config, size_t count, struct error *err)
{
	if (count > CLASS_LIMIT)
		return error_set(err, -EFBIG, "%s classes is over the limit of %s",
				 text_number(count), text_number(CLASS_LIMIT));
	class_names_free(config->classes, config->class_count);
	config->classes = calloc(count + 1, sizeof(*config->classes));
	config->class_count = config->classes ? count : 0;
	return config->classes ? 0 : error_memory(err);
}

/* @text is one name, a list of synonyms, or a WordNet number such as "n02123045". */
static int name_class(struct model_config *config, size_t index, const char *text,
		      struct error *err)
{
	const struct imagenet_class *known = imagenet_find(text, index);
	struct class_name *class = &config->classes[index];

	if (strlen(text) > LABEL_LENGTH_LIMIT)
		return error_set(err, -EFBIG, "the name of class %zu is over the limit of %s bytes",
				 index, text_number(LABEL_LENGTH_LIMIT));
	if (known) {
		text = known->names;
		class->synset = known->synset;
	}
	/* In ImageNet a comma separates synonyms. Elsewhere it may be part of the name. */
	class->name = known ? strndup(text, strcspn(text, ",")) : strdup(text);
	class->synonyms = strdup(text);
	return class->name && class->synonyms ? 0 : error_memory(err);
}

/* @names is an array, or an object with the indices as its keys. */
static int read_classes(struct model_config *config, json_t *names, struct error *err)
{
	size_t count = json_array_size(names) + json_object_size(names);
	int ret = count ? allocate_classes(config, count, err) : 0;

	for (size_t i = 0; !ret && i < count; i++) {
		const char *name;
		char key[24];

		snprintf(key, sizeof(key), "%zu", i);
		name = string_or(names, key, json_string_value(json_array_get(names, i)));
		if (!name)
			return error_set(err, -EINVAL, "class %zu has no name", i);
		ret = name_class(config, i, name, err);
	}
	return ret;
}

int config_read_classes(struct model_config *config, json_t *root, bool timm, struct error *err)
{
	json_t *names = json_object_get(root, timm ? "label_names" : "id2label");

	if (timm && !names)
		names = json_object_get(json_object_get(root, "pretrained_cfg"), "label_names");
	return read_classes(config, names, err);
}

int config_name_classes(struct model_config *config, size_t count, struct error *err)
{
	/* By timm's convention, a thousand unnamed classes are ImageNet's. */
	bool imagenet = config->timm && count == IMAGENET_CLASSES;
	int ret;

	if (config->class_count == count)
		return 0;
	if (config->classes)
		return error_set(err, -EINVAL, "%s names %zu classes, but the classifier has %zu",
				 config->listed ? "the list" : "config.json", config->class_count,
				 count);
	ret = allocate_classes(config, count, err);
	for (size_t i = 0; !ret && i < count; i++) {
		char number[32];

		snprintf(number, sizeof(number), "class %zu", i);
		ret = name_class(config, i, imagenet ? imagenet_classes[i].names : number, err);
	}
	return ret;
}

/* Blank lines are skipped. ImageNet's own list has a WordNet number before each name. */
static int split_lines(json_t *names, char *text, struct error *err)
{
	char first[sizeof("n02123045")];

	for (char *line; (line = strsep(&text, "\r\n")) && json_array_size(names) <= CLASS_LIMIT;) {
		line = text_trim(line);
		text_copy(first, line);
		if (imagenet_find(first, IMAGENET_CLASSES) &&
		    isblank((unsigned char)line[strlen(first)]))
			line = first;
		if (*line && json_array_append_new(names, json_string(line)))
			return error_set(err, -EINVAL,
					 "name %zu is not UTF-8: save the file as that",
					 json_array_size(names) + 1);
	}
	return 0;
}

int config_parse_names(struct model_config *config, const char *text, size_t size,
		       struct error *err)
{
	size_t skip = byte_order_mark_size(text, size);
	char *copy = strndup(text + skip, size - skip);
	json_t *names = NULL;
	int ret;

	if (!copy)
		return error_memory(err);
	if (strlen(copy) != size - skip) {
		ret = error_set(err, -EINVAL,
				"this is not UTF-8 text: save it as that, not as UTF-16");
	} else if (strpbrk(copy, "[{") == copy + strspn(copy, " \t\r\n")) {
		ret = config_load_json(&names, text, size, err);
	} else {
		names = json_array();
		ret = split_lines(names, copy, err);
	}
	if (!ret && !json_array_size(names) && !json_object_size(names))
		ret = error_set(err, -EINVAL, "it names no classes");
	if (!ret)
		ret = read_classes(config, names, err);
	config->listed = true;
	json_decref(names);
	free(copy);
	return ret;
}

int config_read_problem_type(struct model_config *config, json_t *root, struct error *err)
{
	const char *type = string_or(root, "problem_type", "single_label_classification");

	if (fnmatch("@(@(single|multi)_label_classification|regression)", type, FNM_EXTMATCH))
		return unsupported(err,
				   "problem_type '%s' is none of single_label_classification, "
				   "multi_label_classification and regression",
				   type);
	config->multi_label = !strcmp(type, "multi_label_classification");
	return 0;
}

/* A softmax over one class would always give 1. */
bool config_is_multi_label(const struct model_config *config, size_t class_count)
{
	return config->multi_label || class_count == 1;
}
