// SPDX-License-Identifier: MIT
#include "model/tensor.h"

#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "kernels/cpu/vector.h"

size_t tensor_type_size(enum tensor_type type)
{
	return type == TENSOR_F32 ? sizeof(float) : sizeof(half);
}

struct tensor tensor_slice(const struct tensor *tensor, int index, int parts)
{
	struct tensor slice = *tensor;

	slice.dims[0] /= parts;
	slice.count /= parts;
	slice.offset += (off_t)(index * slice.count * tensor_type_size(slice.type));
	if (slice.values)
		slice.values += index * slice.count;
	return slice;
}

static int read_narrow(const struct tensor *tensor, float *values)
{
	uint16_t *narrow = malloc(tensor->count * sizeof(*narrow));
	int ret;

	if (!narrow)
		return -ENOMEM;
	ret = file_read_at(tensor->fd, narrow, tensor->count * sizeof(*narrow), tensor->offset);
	if (!ret && tensor->type == TENSOR_F16)
		cpu_from_half(values, narrow, tensor->count);
	for (size_t i = 0; !ret && tensor->type == TENSOR_BF16 && i < tensor->count; i++) {
		uint32_t bits = (uint32_t)narrow[i] << 16;

		memcpy(&values[i], &bits, sizeof(bits));
	}
	free(narrow);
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
	else if (tensor->type == TENSOR_F32)
		ret = file_read_at(tensor->fd, *values, size, tensor->offset);
	else
		ret = read_narrow(tensor, *values);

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
