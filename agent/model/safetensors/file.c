// SPDX-License-Identifier: MIT
/* The format: a 64-bit little-endian length, that much JSON, and then the tensors' bytes. */
#include "model/safetensors/file.h"

#include <endian.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/array.h"
#include "base/file.h"
#include "model/config/config.h"

#define damaged(err, ...) \
	(error_format(err, __VA_ARGS__), error_wrap(err, -EINVAL, "the file is damaged"))

static int read_header(struct safetensors_shard *file, struct error *err)
{
	json_error_t problem;
	struct stat info;
	uint64_t length;
	char *text;
	int ret;

	if (fstat(file->fd, &info) || file_read_at(file->fd, &length, sizeof(length), 0))
		return damaged(err, "it is too short to hold a header");
	if (!memcmp(&length, "version ", sizeof(length)))
		return error_set(err, -EINVAL, "this is a Git LFS pointer: run 'git lfs pull'");
	length = le64toh(length);
	if (length > MODEL_HEADER_LIMIT)
		return damaged(err, "its header is over the limit of %zu MiB",
			       MODEL_HEADER_LIMIT / MIB);
	file->data_start = (off_t)(sizeof(length) + length);
	file->data_size = info.st_size - file->data_start;
	if (file->data_size < 0)
		return damaged(err, "it ends inside its header");

	text = malloc(length + 1);
	if (!text)
		return error_memory(err);
	ret = file_read_at(file->fd, text, length, sizeof(length));
	if (!ret)
		file->header = json_loadb(text, length, JSON_REJECT_DUPLICATES, &problem);
	free(text);
	if (ret)
		return error_code(err, ret, "cannot read the header");
	if (!json_is_object(file->header))
		return damaged(err, "its header is not a JSON object");
	return 0;
}

static enum tensor_type parse_type(const char *name)
{
	static const char *const names[] = {
		[TENSOR_F32] = "F32",
		[TENSOR_F16] = "F16",
		[TENSOR_BF16] = "BF16",
	};

	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		if (!strcmp(name, names[i]))
			return i;
	return TENSOR_OTHER;
}

static int parse_entry(const struct safetensors_shard *file, struct tensor *tensor, json_t *entry,
		       struct error *err)
{
	json_int_t start, end;
	json_t *shape, *dim;
	const char *type;
	size_t i;

	if (json_unpack(entry, "{s:s, s:o, s:[II!]}", "dtype", &type, "shape", &shape,
			"data_offsets", &start, &end) ||
	    !json_is_array(shape) || start < 0 || end < start)
		return damaged(err, "the entry for %s is malformed", tensor->name);
	if (end > file->data_size)
		return damaged(err, "it ends before the tensor %s does", tensor->name);

	tensor->fd = file->fd;
	tensor->offset = file->data_start + start;
	tensor->type = json_array_size(shape) > TENSOR_MAX_RANK ? TENSOR_OTHER : parse_type(type);
	if (tensor->type == TENSOR_OTHER)
		return 0;

	tensor->count = 1;
	json_array_foreach(shape, i, dim) {
		json_int_t size = json_integer_value(dim);

		if (!json_is_integer(dim) || size < 0 || size > INT_MAX ||
		    __builtin_mul_overflow(tensor->count, size, &tensor->count))
			return damaged(err, "the shape of %s is malformed", tensor->name);
		tensor->dims[tensor->rank++] = (int)size;
	}
	if (tensor->count > (size_t)file->data_size ||
	    tensor->count * tensor_type_size(tensor->type) != (size_t)(end - start))
		return damaged(err, "the size of %s does not match its shape", tensor->name);
	return 0;
}

static int compare_entries(const void *a, const void *b)
{
	return strcmp(((const struct safetensors_entry *)a)->tensor.name,
		      ((const struct safetensors_entry *)b)->tensor.name);
}

static int add_entries(struct safetensors *file, const struct safetensors_shard *shard,
		       struct error *err)
{
	const char *name;
	json_t *value;

	json_object_foreach(shard->header, name, value) {
		struct safetensors_entry *entry = array_append(file->entries, file->count);
		int ret;

		if (!entry)
			return error_memory(err);
		entry->tensor.name = name;
		ret = parse_entry(shard, &entry->tensor, value, err);
		if (ret)
			return ret;
	}
	if (file->count)
		qsort(file->entries, file->count, sizeof(*file->entries), compare_entries);
	for (size_t i = 1; i < file->count; i++)
		if (!compare_entries(&file->entries[i - 1], &file->entries[i]))
			return damaged(err, "another shard has the tensor %s too",
				       file->entries[i].tensor.name);
	return 0;
}

int safetensors_add(struct safetensors **file, int fd, struct error *err)
{
	struct safetensors_shard *shard = NULL;
	int ret;

	*file = *file ?: calloc(1, sizeof(**file));
	if (*file)
		shard = array_append((*file)->shards, (*file)->shard_count);
	if (!shard) {
		close(fd);
		return error_memory(err);
	}
	shard->fd = fd;
	ret = read_header(shard, err);
	if (ret)
		return ret;
	json_object_del(shard->header, "__metadata__");
	return add_entries(*file, shard, err);
}

void safetensors_close(struct safetensors *file)
{
	if (!file)
		return;
	for (size_t i = 0; i < file->shard_count; i++) {
		close(file->shards[i].fd);
		json_decref(file->shards[i].header);
	}
	free(file->shards);
	free(file->entries);
	free(file);
}

struct safetensors_entry *safetensors_find(const struct safetensors *file, const char *name)
{
	struct safetensors_entry key = { .tensor.name = name };

	if (!file->count)
		return NULL;
	return bsearch(&key, file->entries, file->count, sizeof(key), compare_entries);
}
