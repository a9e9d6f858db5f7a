// SPDX-License-Identifier: MIT
#include "http/routes/json_bodies.h"

#include <stdlib.h>

#include "base/text.h"
#include "catalog/taught_labels.h"
#include "train/linear/sgd_coordinator.h"

#define DATA_SCHEME "data:"
#define BASE64_MARK ";base64"

struct field {
	const char *name;
	json_type type; /* JSON_TRUE stands for either truth value */
	bool required;
};

static int check_field(const json_t *object, const struct field *field, struct error *err)
{
	static const char *const types[] = { [JSON_ARRAY] = "a list",
					     [JSON_STRING] = "a string",
					     [JSON_INTEGER] = "a whole number",
					     [JSON_TRUE] = "true or false" };
	const json_t *value = json_object_get(object, field->name);

	if (!value && field->required)
		return error_set(err, -EINVAL, "'%s' is missing", field->name);
	if (!value)
		return 0;
	if (field->type == JSON_TRUE ? json_is_boolean(value) : json_typeof(value) == field->type)
		return 0;
	return error_set(err, -EINVAL, "'%s' must be %s", field->name, types[field->type]);
}

/* @fields ends with one that has no name. With @closed, there may be no others. */
static int check_fields(json_t *object, const struct field *fields, bool closed, struct error *err)
{
	const char *name;
	json_t *value;
	int ret = 0;

	json_object_foreach(object, name, value) {
		const struct field *field = fields;

		while (field->name && strcmp(field->name, name) != 0)
			field++;
		if (closed && !field->name)
			return error_set(err, -EINVAL, "this route has no field '%.80s'", name);
	}
	for (; !ret && fields->name; fields++)
		ret = check_field(object, fields, err);
	return ret;
}

static const char *text_or_null(const json_t *object, const char *name)
{
	return json_string_value(json_object_get(object, name));
}

static bool is_set(const json_t *object, const char *name)
{
	return json_is_true(json_object_get(object, name));
}

/* It may have other fields, so that a row from a search can be handed back as it is. */
static int read_photo(struct reviewed *photo, json_t *object, struct error *err)
{
	static const struct field fields[] = {
		{ .name = "id", .type = JSON_INTEGER, .required = true },
		{ .name = "host", .type = JSON_STRING },
		{ .name = "sha256", .type = JSON_STRING },
		{ 0 },
	};
	const char *hex = text_or_null(object, "sha256");

	*photo = (struct reviewed){ .named.id = fields_number(object, "id"),
				    .host = text_or_null(object, "host") };
	if (!json_is_object(object))
		return error_set(err, -EINVAL, "a photo is an object, such as {\"id\": 7}");
	if (check_fields(object, fields, false, err))
		return -EINVAL;
	if (photo->named.id < 1)
		return error_set(err, -EINVAL, "'id' must be 1 or more");
	if (hex && !digest_from_hex(&photo->named.digest, hex))
		return error_set(err, -EINVAL, "'sha256' takes 64 hexadecimal digits");
	return 0;
}

static int read_label(struct review *review, const char *text, struct error *err)
{
	char *copy = strdup(text);
	const char *label = copy ? text_trim(copy) : NULL;
	int ret = label ? taught_check_label(label, err) : error_memory(err);

	if (!ret)
		text_copy(review->label, label);
	free(copy);
	return ret;
}

int bodies_read_review(struct review *review, json_t *object, struct error *err)
{
	bool has_labels = !json_object_get(object, "kind") || json_object_get(object, "label") ||
		json_object_get(object, "photos");
	const struct field fields[] = {
		{ .name = "label", .type = JSON_STRING, .required = has_labels },
		{ .name = "photos", .type = JSON_ARRAY, .required = has_labels },
		{ .name = "kind", .type = JSON_STRING },
		{ .name = "head", .type = JSON_STRING },
		{ .name = "replace", .type = JSON_TRUE },
		{ .name = "negative", .type = JSON_TRUE },
		{ .name = "remove", .type = JSON_TRUE },
		{ 0 },
	};
	const json_t *photos = json_object_get(object, "photos");
	struct teach_options *options = &review->options;
	int ret;

	ret = check_fields(object, fields, true, err);
	if (ret)
		return ret;
	ret = has_labels ? read_label(review, fields_text(object, "label"), err) : 0;
	if (ret)
		return ret;

	*options = (struct teach_options){
		.head = text_or_null(object, "head") ?: DEFAULT_HEAD,
		.replace = is_set(object, "replace"),
		.negative = is_set(object, "negative"),
		.remove = is_set(object, "remove"),
		.keywords = true,
		.kind = head_kind_from_name(fields_text(object, "kind")),
	};
	review->count = json_array_size(photos);
	ret = head_check_name(options->head, err);
	if (ret)
		return ret;
	if (options->remove && (options->replace || options->negative))
		return error_set(err, -EINVAL,
				 "'remove' goes with neither 'replace' nor 'negative'");
	if (!options->kind && json_object_get(object, "kind"))
		return error_set(err, -EINVAL, "'kind' is tags or classes");
	if (has_labels && (!review->count || review->count > REVIEW_LIMIT))
		return error_set(err, -EINVAL, "'photos' takes 1 to %s photos",
				 text_number(REVIEW_LIMIT));
	for (size_t i = 0; i < review->count; i++)
		if (read_photo(&review->photos[i], json_array_get(photos, i), err))
			return error_wrap(err, -EINVAL, "photos[%zu]", i);
	return 0;
}

static int copy_label(char **label, const json_t *value, struct memory_pool *pool,
		      struct error *err)
{
	if (!json_is_string(value))
		return error_set(err, -EINVAL, "a label must be a string");
	*label = pool_copy_text(pool, json_string_value(value));
	if (!*label)
		return error_memory(err);
	*label = text_trim(*label);
	return taught_check_label(*label, err);
}

static int read_edited_labels(struct edit_request *request, const json_t *object,
			      struct memory_pool *pool, struct error *err)
{
	const json_t *one = json_object_get(object, "label");
	const json_t *several = json_object_get(object, "labels");
	const json_t *into = json_object_get(object, one ? "to" : "into");
	size_t count = one ? 1 : json_array_size(several);
	char **words, *name = NULL;
	int ret = 0;

	if (several && (!count || count > EDIT_LABELS_LIMIT))
		return error_set(err, -EINVAL, "'labels' takes 1 to %s labels",
				 text_number(EDIT_LABELS_LIMIT));
	words = pool_calloc(pool, count, sizeof(*words));
	if (!words)
		return error_memory(err);
	for (size_t i = 0; !ret && i < count; i++)
		ret = copy_label(&words[i], one ?: json_array_get(several, i), pool, err);
	if (!ret && into)
		ret = copy_label(&name, into, pool, err);
	request->labels = (struct word_list){ .words = words, .count = count };
	request->into = name;
	return ret;
}

int bodies_read_edit(struct edit *edit, json_t *object, struct memory_pool *pool, struct error *err)
{
	static const struct field fields[][4] = {
		[EDIT_UNDO] = { { .name = "head", .type = JSON_STRING },
				{ .name = "batch", .type = JSON_INTEGER } },
		[EDIT_RENAME] = { { .name = "head", .type = JSON_STRING },
				  { .name = "label", .type = JSON_STRING, .required = true },
				  { .name = "to", .type = JSON_STRING, .required = true } },
		[EDIT_MERGE] = { { .name = "head", .type = JSON_STRING },
				 { .name = "labels", .type = JSON_ARRAY, .required = true },
				 { .name = "into", .type = JSON_STRING, .required = true } },
		[EDIT_REMOVE] = { { .name = "head", .type = JSON_STRING },
				  { .name = "labels", .type = JSON_ARRAY, .required = true } },
		[EDIT_REMOVE_HEAD] = { { .name = "head", .type = JSON_STRING, .required = true } },
	};
	struct edit_request *request = &edit->request;
	int ret = check_fields(object, fields[request->action], true, err);

	if (ret)
		return ret;
	request->head = text_or_null(object, "head");
	if (!request->head && request->action != EDIT_UNDO)
		request->head = DEFAULT_HEAD;
	if (request->head && head_check_name(request->head, err))
		return -EINVAL;
	edit->undoes = fields_number(object, "batch");
	if (json_object_get(object, "batch") && edit->undoes < 1)
		return error_set(err, -EINVAL, "'batch' must be 1 or more");
	return read_edited_labels(request, object, pool, err);
}

int bodies_read_training(struct train_options *options, json_t *object, struct error *err)
{
	static const struct field fields[] = {
		{ .name = "head", .type = JSON_STRING },  { .name = "method", .type = JSON_STRING },
		{ .name = "seed", .type = JSON_INTEGER }, { .name = "publish", .type = JSON_TRUE },
		{ .name = "force", .type = JSON_TRUE },	  { 0 },
	};
	const char *method = text_or_null(object, "method");
	int ret;

	*options = (struct train_options){
		.head = text_or_null(object, "head") ?: DEFAULT_HEAD,
		.compression = DEFAULT_COMPRESSION,
		.seed = fields_number(object, "seed"),
		.memory = DEFAULT_TRAINING_MEMORY,
		.publish = !json_is_false(json_object_get(object, "publish")),
		.force = is_set(object, "force"),
	};
	ret = check_fields(object, fields, true, err);
	if (ret)
		return ret;
	ret = head_check_name(options->head, err);
	if (ret)
		return ret;
	if (fields_number(object, "seed") < 0)
		return error_set(err, -EINVAL, "'seed' must be 0 or more");
	if (!method)
		return true;
	for (; options->method < METHOD_PIPELINE; options->method++)
		if (!strcmp(method, method_name(options->method)))
			return false;
	return error_set(err, -EINVAL, "'method' is one of " HEAD_METHOD_CHOICES);
}

static int read_data_url(const char **base64, const char *url, struct error *err)
{
	const char *comma = url ? strchr(url, ',') : NULL;

	if (!url || strncasecmp(url, DATA_SCHEME, strlen(DATA_SCHEME)) != 0)
		return error_set(err, -EINVAL,
				 "the agent fetches nothing, so this must be a data: URL "
				 "(in PhotoPrism, set 'FileScheme: data')");
	if (!comma || (size_t)(comma - url) < strlen(DATA_SCHEME BASE64_MARK) ||
	    strncasecmp(comma - strlen(BASE64_MARK), BASE64_MARK, strlen(BASE64_MARK)) != 0)
		return error_set(err, -EINVAL, "it must have the form data:image/jpeg;base64,...");
	*base64 = comma + 1;
	return 0;
}

int bodies_read_vision(struct vision *vision, json_t *object, struct error *err)
{
	static const struct field fields[] = {
		{ .name = "id", .type = JSON_STRING },
		{ .name = "images", .type = JSON_ARRAY, .required = true },
		{ 0 },
	};
	const json_t *images = json_object_get(object, "images");

	*vision = (struct vision){ .id = text_or_null(object, "id"),
				   .count = json_array_size(images) };
	if (!images && json_object_get(object, "url"))
		return error_set(err, -EINVAL,
				 "the agent fetches nothing: put data: URLs in 'images' "
				 "(in PhotoPrism, set 'RequestFormat: vision')");
	if (check_fields(object, fields, false, err))
		return -EINVAL;
	if (!vision->count || vision->count > VISION_IMAGE_LIMIT)
		return error_set(err, -EINVAL, "'images' takes 1 to %d images", VISION_IMAGE_LIMIT);
	for (size_t i = 0; i < vision->count; i++)
		if (read_data_url(&vision->images[i], json_string_value(json_array_get(images, i)),
				  err))
			return error_wrap(err, -EINVAL, "images[%zu]", i);
	return 0;
}
