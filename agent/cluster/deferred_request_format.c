// SPDX-License-Identifier: MIT
/*
 * A request is { "fields": { "kind": ... }, "data": BASE64 }. In the data, a flag is one byte, a
 * number is eight, and a text is a flag that says whether it is there and then a C string.
 *
 *   kind    other fields                       data
 *   teach   origin, replace, negative, remove  head, group, folder, CSV's name, and the labels
 *   edit    action, target, batch              head, new name, and the labels
 *   forget  dry_run                            the paths
 *   use                                        model, fit, int8, and any calibration
 *
 * Since release 0.1.0, "teach" may also have the fields "batch", "chosen" and "defaults".
 */
#include "cluster/deferred_request_format.h"

#include "base/encoding/base64.h"
#include "base/json_fields.h"
#include "base/text.h"
#include "exchange/records.h"
#include "ops/forget/forget.h"
#include "ops/model/use.h"
#include "ops/teach/edit.h"
#include "rpc/codec.h"

static void put_flag(struct bytes *data, bool flag)
{
	bytes_add(data, &(uint8_t){ flag }, 1);
}

static void put_number(struct bytes *data, int64_t number)
{
	bytes_add(data, &number, sizeof(number));
}

static void put_text(struct bytes *data, const char *text)
{
	put_flag(data, text);
	if (text)
		bytes_add(data, text, strlen(text) + 1);
}

/* Once it is @malformed, it stays so. */
struct data_reader {
	struct slice rest;
	bool malformed;
	struct memory_pool *pool;
};

static int64_t take_number(struct data_reader *data, size_t size)
{
	int64_t number = 0;

	data->malformed |=
		!slice_take(&data->rest, &number, size) || number < 0 || number > INT_MAX;
	return data->malformed ? 0 : number;
}

static bool take_flag(struct data_reader *data)
{
	return take_number(data, 1);
}

static const char *take_text(struct data_reader *data)
{
	const char *text;

	if (!take_flag(data))
		return NULL;
	text = (const char *)data->rest.data;
	data->malformed |= !slice_take(&data->rest, NULL, strnlen(text, data->rest.size) + 1);
	return data->malformed ? NULL : text;
}

/* Takes over @fields, and returns them with @value under @key; or NULL for want of memory. */
static json_t *add_field(json_t *fields, const char *key, json_t *value)
{
	if (!json_object_set_new(fields, key, value))
		return fields;
	json_decref(fields);
	return NULL;
}

static json_t *put_batch(json_t *fields, const struct label_batch *batch)
{
	if (!batch->time)
		return fields;
	return add_field(fields, "batch",
			 json_pack("{sI sI so}", "time", (json_int_t)batch->time, "number",
				   (json_int_t)batch->number, "author",
				   records_string(batch->author)));
}

static void take_batch(const json_t *fields, struct label_batch *batch)
{
	const json_t *stored = json_object_get(fields, "batch");

	batch->time = fields_number(stored, "time");
	batch->number = fields_number(stored, "number");
	text_copy(batch->author, fields_text(stored, "author"));
}

/* "defaults" has the name of a kind for each head, which is empty for HEAD_KIND_UNSET. */
static json_t *put_kinds(json_t *fields, const struct teach_options *options)
{
	json_t *defaults;

	if (!options->default_count)
		return fields;
	defaults = json_object();
	for (size_t i = 0; i < options->default_count; i++)
		defaults = add_field(defaults, options->defaults[i].head,
				     json_string(head_kind_name(options->defaults[i].kind) ?: ""));
	fields = add_field(fields, "defaults", defaults);
	return add_field(fields, "chosen", json_string(head_kind_name(options->kind) ?: ""));
}

static void take_kinds(json_t *fields, struct teach_options *options, struct memory_pool *pool)
{
	json_t *defaults = json_object_get(fields, "defaults"), *kind;
	const char *head;

	options->kind = head_kind_from_name(fields_text(fields, "chosen"));
	json_object_foreach(defaults, head, kind) {
		struct default_kind *usual =
			pool_append(pool, options->defaults, options->default_count);

		if (!usual)
			return;
		*usual = (struct default_kind){ .kind = head_kind_from_name(
							json_string_value(kind) ?: "") };
		text_copy(usual->head, head);
	}
}

static json_t *put_teach(struct bytes *data, const void *value)
{
	const struct teach_request *request = value;
	const struct teach_options *options = &request->options;
	const struct label_list *list = &request->labels.list;
	json_t *fields;

	put_text(data, options->head);
	put_text(data, options->group);
	put_text(data, request->labels.folder);
	put_text(data, list->source);
	for (size_t i = 0; i < list->count; i++) {
		const struct label_item *item = &list->items[i];

		put_text(data, item->path);
		put_text(data, item->label);
		put_text(data, item->group);
		put_text(data, item->head);
		put_flag(data, item->negative);
		put_flag(data, item->flagged);
		put_flag(data, item->pinned);
		bytes_add(data, &item->digest, sizeof(item->digest));
		put_number(data, (int64_t)item->line);
	}
	fields = json_pack("{si sb sb sb}", "origin", request->labels.origin, "replace",
			   options->replace, "negative", options->negative, "remove",
			   options->remove);
	return put_batch(put_kinds(fields, options), &options->batch);
}

static void take_teach(struct data_reader *data, json_t *fields, void *value)
{
	struct teach_request *request = value;
	struct label_list *list = &request->labels.list;
	int origin = 0, replace = 0, negative = 0, remove = 0;

	data->malformed |= json_unpack(fields, "{si sb sb sb}", "origin", &origin, "replace",
				       &replace, "negative", &negative, "remove", &remove) != 0;
	request->labels = (struct label_source){ .origin = origin, .is_deferred = true };
	request->options = (struct teach_options){ .replace = replace,
						   .negative = negative,
						   .remove = remove,
						   .keywords = origin == LABELS_IN_SIDECARS };
	take_kinds(fields, &request->options, data->pool);
	take_batch(fields, &request->options.batch);
	request->options.head = take_text(data);
	request->options.group = take_text(data);
	request->labels.folder = take_text(data);
	list->source = take_text(data);
	while (data->rest.size && !data->malformed) {
		struct label_item *item = pool_append(data->pool, list->items, list->count);

		if (!item)
			return;
		item->path = take_text(data);
		item->label = take_text(data);
		item->group = take_text(data);
		item->head = take_text(data);
		item->negative = take_flag(data);
		item->flagged = take_flag(data);
		item->pinned = take_flag(data);
		data->malformed |= !slice_take(&data->rest, &item->digest, sizeof(item->digest));
		item->line = take_number(data, sizeof(int64_t));
	}
}

static json_t *put_edit(struct bytes *data, const void *value)
{
	const struct edit_request *request = value;

	put_text(data, request->head);
	put_text(data, request->into);
	for (size_t i = 0; i < request->labels.count; i++)
		put_text(data, request->labels.words[i]);
	return put_batch(json_pack("{si sI}", "action", request->action, "target",
				   (json_int_t)request->target),
			 &request->batch);
}

/* The rest of the data are texts. */
static void take_words(struct data_reader *data, struct word_list *list)
{
	while (data->rest.size && !data->malformed) {
		char **word = pool_append(data->pool, list->words, list->count);

		if (!word)
			return;
		*word = (char *)take_text(data);
	}
}

static void take_edit(struct data_reader *data, json_t *fields, void *value)
{
	struct edit_request *request = value;
	json_int_t target = 0;
	int action = 0;

	data->malformed |=
		json_unpack(fields, "{si sI}", "action", &action, "target", &target) != 0;
	request->action = action;
	request->target = target;
	take_batch(fields, &request->batch);
	request->head = take_text(data);
	request->into = take_text(data);
	take_words(data, &request->labels);
}

static json_t *put_forget(struct bytes *data, const void *value)
{
	const struct forget_request *request = value;

	for (size_t i = 0; i < request->paths.count; i++)
		put_text(data, request->paths.words[i]);
	return json_pack("{sb}", "dry_run", request->dry_run);
}

static void take_forget(struct data_reader *data, json_t *fields, void *value)
{
	struct forget_request *request = value;

	request->dry_run = json_is_true(json_object_get(fields, "dry_run"));
	request->is_deferred = true;
	take_words(data, &request->paths);
}

static json_t *put_use(struct bytes *data, const void *value)
{
	const struct model_choice *choice = &((const struct model_use_request *)value)->choice;

	put_text(data, choice->model);
	put_number(data, choice->fit);
	put_number(data, choice->int8);
	bytes_add(data, choice->calibration.data, choice->calibration.size);
	return json_object();
}

static void take_use(struct data_reader *data, json_t *fields, void *value)
{
	struct model_choice *choice = &((struct model_use_request *)value)->choice;

	choice->model = take_text(data);
	choice->fit = take_number(data, sizeof(int64_t));
	choice->int8 = take_number(data, sizeof(int64_t));
	choice->calibration = data->rest;
}

static const struct stored_form {
	const char *kind;
	const struct operation *operation;
	json_t *(*put)(struct bytes *data, const void *request); /* returns the other fields */
	void (*take)(struct data_reader *data, json_t *fields, void *request);
} forms[] = {
	{ .kind = "teach", .operation = &teach_operation, .put = put_teach, .take = take_teach },
	{ .kind = "edit", .operation = &edit_operation, .put = put_edit, .take = take_edit },
	{ .kind = "forget",
	  .operation = &forget_operation,
	  .put = put_forget,
	  .take = take_forget },
	{ .kind = "use", .operation = &model_use_operation, .put = put_use, .take = take_use },
};

json_t *deferred_format(const struct operation *operation, const void *request)
{
	json_t *fields = NULL, *stored = NULL;
	struct bytes data = { 0 };

	for (const struct stored_form *form = forms; form < forms + ARRAY_SIZE(forms); form++) {
		if (form->operation != operation)
			continue;
		fields = form->put(&data, request);
		if (!data.failed && !json_object_set_new(fields, "kind", json_string(form->kind)))
			stored = json_pack("{sO so}", "fields", fields, "data",
					   base64_encode(data.data, data.size));
	}
	json_decref(fields);
	bytes_release(&data);
	return stored;
}

const char *deferred_kind(const json_t *stored)
{
	return json_string_value(json_object_get(json_object_get(stored, "fields"), "kind")) ?: "";
}

int deferred_parse(const struct operation **operation, void **request, const json_t *stored,
		   struct memory_pool *pool, struct error *err)
{
	const char *base64 = json_string_value(json_object_get(stored, "data"));
	struct data_reader data = { .pool = pool };
	const struct stored_form *form = forms;
	struct bytes decoded = { 0 };

	while (strcmp(form->kind, deferred_kind(stored)) != 0)
		if (++form == forms + ARRAY_SIZE(forms))
			return error_malformed(err, "it is of no kind that can be ordered");
	*operation = form->operation;
	*request = pool_calloc(pool, 1, form->operation->request->size);
	data.malformed = !base64 || !base64_decode(&decoded, base64);
	data.rest = bytes_slice(&decoded);
	if (decoded.data)
		pool_adopt(pool, decoded.data);
	if (!pool->failed && !data.malformed)
		form->take(&data, json_object_get(stored, "fields"), *request);
	if (pool->failed || decoded.failed)
		return error_memory(err);
	if (data.malformed)
		return error_malformed(err, "its data are cut short or out of range");
	return codec_check(form->operation->request, *request, err);
}
