// SPDX-License-Identifier: MIT
#include "exchange/weights.h"

#include <stdlib.h>
#include <string.h>

#include "exchange/records.h"

#define HEADER_GRAIN 8

struct safetensors_file {
	json_t *header;
	struct bytes data;
};

/* Metadata holds only strings, so the list of classes is JSON within one. */
static json_t *describe(const struct weights *weights)
{
	const struct stored_head *stored = weights->stored;
	json_t *classes = json_array(), *metadata;
	char *list;

	for (size_t i = 0; i < stored->class_count; i++)
		json_array_append_new(classes, records_string(stored->classes[i].name));
	list = json_array_size(classes) == stored->class_count ? json_dumps(classes, 0) : NULL;
	metadata = json_pack("{ss so ss so ss ss ss* ss*}", "format", "pt", "model",
			     records_string(weights->model), "head", stored->name, "version",
			     json_sprintf("%d", stored->version), "activation",
			     weights->head->independent ? "sigmoid" : "softmax", "classes", list,
			     "split", weights->split, "activations", weights->activations);
	free(list);
	json_decref(classes);
	return metadata;
}

/* A tensor with no values is all zeros. */
static void add_values(struct bytes *data, const struct named_tensor *tensor)
{
	size_t size = sizeof(float);
	void *room;

	for (int i = 0; i < tensor->rank; i++)
		size *= tensor->dims[i];
	room = bytes_extend(data, size);
	if (room && tensor->values)
		memcpy(room, tensor->values, size);
	else if (room)
		memset(room, 0, size);
}

/* @first, and those up to @end that have its name. */
static void add_tensor(struct safetensors_file *file, const struct named_tensor *first,
		       const struct named_tensor *end)
{
	size_t start = file->data.size, rows = 0;
	json_t *shape = json_array();

	for (const struct named_tensor *part = first; part < end; part++) {
		if (strcmp(part->name, first->name) != 0)
			continue;
		add_values(&file->data, part);
		rows += part->dims[0];
	}
	for (int i = 0; i < first->rank; i++)
		if (json_array_append_new(shape,
					  json_integer((json_int_t)(i ? first->dims[i] : rows))))
			file->data.failed = true;
	if (json_object_set_new(file->header, first->name,
				json_pack("{ss so s[II]}", "dtype", "F32", "shape", shape,
					  "data_offsets", (json_int_t)start,
					  (json_int_t)file->data.size)))
		file->data.failed = true;
}

static void add_tensors(struct safetensors_file *file, const struct named_tensor *tensors,
			size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (!json_object_get(file->header, tensors[i].name))
			add_tensor(file, &tensors[i], tensors + count);
}

int weights_pack(struct bytes *out, const struct weights *weights, struct error *err)
{
	const struct head *head = weights->head;
	struct named_tensor own[] = {
		{ "weight", 2, { head->class_count, head->feature_count }, head->weights },
		{ "bias", 1, { head->class_count }, head->bias },
	};
	struct safetensors_file file = { .header = json_pack("{so}", "__metadata__",
							     describe(weights)) };
	char *text;

	add_tensors(&file, own, ARRAY_SIZE(own));
	add_tensors(&file, weights->tensors, weights->tensor_count);
	text = file.data.failed ? NULL : json_dumps(file.header, JSON_COMPACT);
	if (text) {
		uint64_t size = ROUND_UP(strlen(text), HEADER_GRAIN);

		bytes_add(out, &size, sizeof(size));
		bytes_add(out, text, strlen(text));
		bytes_add(out, "        ", size - strlen(text));
		bytes_add(out, file.data.data, file.data.size);
	}
	out->failed |= !text;
	free(text);
	json_decref(file.header);
	bytes_release(&file.data);
	return out->failed ? error_memory(err) : 0;
}
