// SPDX-License-Identifier: MIT
#include "model/onnx/file.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "model/config/config.h"

bool onnx_find(char path[PATH_MAX], const char *given)
{
	struct error err;
	struct stat info;

	if (stat(given, &info) || !S_ISDIR(info.st_mode))
		return !strcasecmp(path_extension(given), "onnx") &&
			!path_format(path, &err, "%s", given);
	if (path_format(path, &err, "%s/" WEIGHTS_FILE, given) || !access(path, F_OK))
		return false;
	return !path_format(path, &err, "%s/" ONNX_FILE, given) && !access(path, F_OK);
}

int onnx_open(struct onnx **result, int fd, const char *path, struct error *err)
{
	struct onnx *onnx = calloc(1, sizeof(*onnx));
	struct stat info;
	int ret;

	*result = onnx;
	if (!onnx) {
		close(fd);
		return error_memory(err);
	}
	onnx->parts[onnx->part_count++].fd = fd;
	if (fstat(fd, &info))
		return error_errno(err, "cannot read it");
	onnx->parts[0].size = info.st_size;
	text_copy(onnx->path, path);
	ret = onnx_read_protobuf(&onnx->model, fd, info.st_size, err);
	if (!ret && onnx->model->graph->n_node > GRAPH_NODE_LIMIT)
		return error_set(err, -EFBIG, "the graph is over the limit of %s nodes",
				 text_number(GRAPH_NODE_LIMIT));
	return ret;
}

void onnx_close(struct onnx *onnx)
{
	if (!onnx)
		return;
	while (onnx->part_count)
		close(onnx->parts[--onnx->part_count].fd);
	onnx__model_proto__free_unpacked(onnx->model, NULL);
	free(onnx);
}

const Onnx__ValueInfoProto *onnx_picture(const struct onnx *onnx)
{
	const Onnx__GraphProto *graph = onnx->model->graph;
	const char *second;

	if (graph->n_input < 2)
		return graph->n_input ? graph->input[0] : NULL;
	/* Older files list their weights as inputs too, after the real one. */
	second = graph->input[1]->name ?: "";
	for (size_t i = 0; i < graph->n_initializer; i++)
		if (!strcmp(graph->initializer[i]->name ?: "", second))
			return graph->input[0];
	return NULL;
}

int onnx_input(const struct onnx *onnx, struct shape *shape, struct error *err)
{
	const Onnx__ValueInfoProto *picture = onnx_picture(onnx);
	const Onnx__TypeProto__Tensor *type = NULL;
	int64_t dims[4] = { 0 };

	if (!picture)
		return error_set(err, -ENOTSUP, "the network must have exactly one input");
	if (picture->type && picture->type->value_case == ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE)
		type = picture->type->tensor_type;
	if (!type || !type->shape || type->shape->n_dim != 4 ||
	    (type->elem_type != ONNX__TENSOR_PROTO__DATA_TYPE__FLOAT &&
	     type->elem_type != ONNX__TENSOR_PROTO__DATA_TYPE__FLOAT16))
		return error_set(err, -ENOTSUP,
				 "the input must be floats, as batch x 3 x height x width");
	for (int i = 0; i < 4; i++)
		if (type->shape->dim[i]->value_case ==
		    ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE)
			dims[i] = MAX(type->shape->dim[i]->dim_value, 0);
	if (dims[0] > 1)
		return error_set(err, -ENOTSUP,
				 "the batch is fixed at %lld: export it with a batch of one, or a "
				 "dynamic one",
				 (long long)dims[0]);
	if (dims[1] && dims[1] != 3)
		return error_set(
			err, -ENOTSUP,
			"the input has %lld channels, where it must be batch x 3 x height x width",
			(long long)dims[1]);
	if (dims[2] > INPUT_SIDE_LIMIT || dims[3] > INPUT_SIDE_LIMIT)
		return error_set(err, -EFBIG, "the input size must be from 1 to %d",
				 INPUT_SIDE_LIMIT);
	*shape = (struct shape){ .height = (int)dims[2], .width = (int)dims[3], .channels = 3 };
	return 0;
}

static const char *external(const Onnx__TensorProto *tensor, const char *key)
{
	for (size_t i = 0; i < tensor->n_external_data; i++)
		if (!strcmp(tensor->external_data[i]->key ?: "", key))
			return tensor->external_data[i]->value;
	return NULL;
}

static bool real_folder(char folder[PATH_MAX], const char *path)
{
	return realpath(path, folder) && path_to_parent(folder);
}

/* A link may only lead to the same folder as the model's own, as in the Hugging Face cache. */
static bool leads_away(const struct onnx *onnx, const char *path)
{
	char ours[PATH_MAX], theirs[PATH_MAX];
	struct stat info;

	if (lstat(path, &info) || !S_ISLNK(info.st_mode))
		return false;
	return !real_folder(ours, onnx->path) || !real_folder(theirs, path) ||
		strcmp(ours, theirs) != 0;
}

/* Open the file of weights called @name, unless it is open. Returns its index in @parts. */
static int open_part(struct onnx *onnx, const char *name, struct error *err)
{
	int folder_length = (int)(path_name(onnx->path) - onnx->path), ret;
	struct onnx_part part = { .name = name };
	char path[PATH_MAX];

	for (int i = 1; i < onnx->part_count; i++)
		if (!strcmp(onnx->parts[i].name, name))
			return i;
	if (onnx->part_count == ONNX_FILE_LIMIT)
		return error_set(err, -EFBIG, "its weights are over the limit of %d files",
				 ONNX_FILE_LIMIT);
	ret = path_format(path, err, "%.*s%s", folder_length, onnx->path, name);
	if (ret)
		return ret;
	if (!*name || strchr(name, '/') || leads_away(onnx, path))
		return error_set(err, -EPERM,
				 "its weights are in '%s', which is not a file beside the model",
				 name);
	part.fd = file_open_regular(path, &part.size, err);
	if (part.fd < 0)
		return error_wrap(err, part.fd, "the file that holds its weights");
	onnx->parts[onnx->part_count] = part;
	return onnx->part_count++;
}

/* Text that is not a number gives a value too large for any file, and so is refused later. */
static uint64_t parse_number(const char *text, uint64_t fallback)
{
	if (!text)
		return fallback;
	return *text && !text[strspn(text, "0123456789")] ? strtoull(text, NULL, 10) : UINT64_MAX;
}

int onnx_locate(struct onnx *onnx, const Onnx__TensorProto *tensor, size_t size, off_t *offset,
		struct error *err)
{
	struct extent extent = { 0 };
	int index = 0;

	if (tensor->data_location == ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL) {
		index = open_part(onnx, external(tensor, "location") ?: "", err);
		extent.offset = parse_number(external(tensor, "offset"), 0);
		extent.size = parse_number(external(tensor, "length"), size);
	} else if (tensor->raw_data.len == sizeof(extent)) {
		memcpy(&extent, tensor->raw_data.data, sizeof(extent));
	}
	if (index < 0)
		return index;
	if (extent.size != size)
		return error_set(err, -EINVAL, "it has %llu bytes where %zu belong",
				 (unsigned long long)extent.size, size);
	if (size > onnx->parts[index].size || extent.offset > onnx->parts[index].size - size)
		return error_set(err, -EINVAL, "it lies past the end of %s, which may be cut short",
				 onnx->parts[index].name ?: "the file");
	*offset = (off_t)extent.offset;
	return onnx->parts[index].fd;
}

int onnx_digest(const struct onnx *onnx, struct digest *digest, struct error *err)
{
	int ret = digest_file(digest, onnx->parts[0].fd);

	for (int i = 1; !ret && i < onnx->part_count; i++) {
		struct digest pair[2] = { *digest };

		ret = digest_file(&pair[1], onnx->parts[i].fd);
		if (!ret)
			ret = digest_memory(digest, pair, sizeof(pair));
	}
	return ret ? error_code(err, ret, "cannot read its weights") : 0;
}
