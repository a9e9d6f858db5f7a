// SPDX-License-Identifier: MIT
#include "model/graph/tensor.h"

#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "kernels/cpu/vector.h"

size_t tensor_type_size(enum tensor_type type)
{
	return type == TENSOR_F32 ? sizeof(float) : sizeof(half);
}

struct tensor tensor_rows(const struct tensor *tensor, int first, int count)
{
	size_t length = tensor->count ? tensor->count / tensor->dims[0] : 0;
	size_t skipped = first * (tensor->column_stride ? 1 : length);
	struct tensor rows = *tensor;

	rows.dims[0] = count;
	rows.count = count * length;
	rows.offset += (off_t)(skipped * tensor_type_size(rows.type));
	if (rows.values)
		rows.values += skipped;
	return rows;
}

static int read_dense(const struct tensor *tensor, float *values)
{
	size_t size = tensor->count * tensor_type_size(tensor->type);
	uint16_t *stored;
	int ret;

	if (tensor->type == TENSOR_F32)
		return file_read_at(tensor->fd, values, size, tensor->offset);
	stored = malloc(size);
	if (!stored)
		return -ENOMEM;
	ret = file_read_at(tensor->fd, stored, size, tensor->offset);
	if (!ret && tensor->type == TENSOR_F16)
		cpu_from_half(values, stored, tensor->count);
	for (size_t i = 0; !ret && tensor->type == TENSOR_BF16 && i < tensor->count; i++) {
		uint32_t bits = (uint32_t)stored[i] << 16;

		memcpy(&values[i], &bits, sizeof(bits));
	}
	free(stored);
	return ret;
}

/* A band of columns at a time, so that each cache line of @values is written once. */
static int read_columns(const struct tensor *tensor, float *values)
{
	size_t rows = tensor->dims[0], columns = tensor->dims[1], width = MIN(columns, 16);
	float *band = malloc(width * rows * sizeof(*band));
	struct tensor column = *tensor;
	int ret = band ? 0 : -ENOMEM;

	column.count = rows;
	for (size_t first = 0; !ret && first < columns; first += width) {
		width = MIN(width, columns - first);
		for (size_t c = 0; !ret && c < width; c++) {
			ret = read_dense(&column, band + c * rows);
			column.offset +=
				(off_t)(tensor->column_stride * tensor_type_size(tensor->type));
		}
		for (size_t row = 0; !ret && row < rows; row++)
			for (size_t c = 0; c < width; c++)
				values[row * columns + first + c] = band[c * rows + row];
	}
	free(band);
	return ret;
}

int tensor_load(const struct tensor *tensor, float **values, struct error *err)
{
	size_t size = tensor->count * sizeof(float);
	int ret = 0;

	*values = NULL;
	if (!size)
		return 0;
	*values = malloc(size);
	if (!*values)
		return error_memory(err);

	if (tensor->values)
		memcpy(*values, tensor->values, size);
	else if (tensor->column_stride)
		ret = read_columns(tensor, *values);
	else
		ret = read_dense(tensor, *values);

	if (ret)
		error_format_code(err, ret, "cannot read the tensor %s", tensor->name);
	else if (!cpu_all_finite(*values, tensor->count))
		ret = error_set(err, -EINVAL, "the weights are damaged: %s holds NaN or infinity",
				tensor->name);
	if (ret) {
		free(*values);
		*values = NULL;
	}
	return ret;
}
