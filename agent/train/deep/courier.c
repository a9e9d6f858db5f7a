// SPDX-License-Identifier: MIT
#include "train/deep/courier.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/cpu/vector.h"

/* Of PowerSGD. A network's filters have far more to spare than a head has. */
#define RATIO 128

struct courier {
	struct stage *stage;
	size_t size;
	uint8_t *message; /* that is being made or read */
	struct {
		struct compressor compressor;
		size_t offset;
	} parts[];
};

struct compress_format courier_format(const struct sheet *sheet, enum compression compression)
{
	return (struct compress_format){ sheet->is_matrix ? compression : COMPRESSION_NONE,
					 sheet->rows, sheet->columns, RATIO };
}

int courier_create(struct courier **result, struct stage *stage, enum compression compression,
		   uint64_t seed, struct error *err)
{
	struct courier *courier =
		calloc(1, sizeof(*courier) + stage->sheet_count * sizeof(*courier->parts));
	int ret = 0;

	*result = courier;
	if (!courier)
		return error_memory(err);
	courier->stage = stage;
	for (size_t i = 0; !ret && i < stage->sheet_count; i++) {
		struct compress_format format = courier_format(&stage->sheets[i], compression);

		courier->parts[i].offset = courier->size;
		courier->size += compress_size(format);
		ret = compressor_init(&courier->parts[i].compressor, format, seed + (i << 40), err);
	}
	return ret;
}

void courier_destroy(struct courier *courier)
{
	for (size_t i = 0; courier && i < courier->stage->sheet_count; i++)
		compressor_release(&courier->parts[i].compressor);
	free(courier);
}

size_t courier_size(const struct courier *courier)
{
	return courier->size;
}

static int send_sheet(void *context, size_t index, int thread, struct error *err)
{
	struct courier *courier = context;
	struct compressor *compressor = &courier->parts[index].compressor;
	const struct sheet *sheet = &courier->stage->sheets[index];
	float *gradients = courier->stage->gradients + sheet->at;
	struct bytes part = { 0 };
	int ret;

	cpu_add_scaled(compressor->owed, gradients, 1, sheet->rows * sheet->columns);
	memset(gradients, 0, sheet->rows * sheet->columns * sizeof(*gradients));
	ret = compressor_send(compressor, &part, err);
	if (!ret)
		memcpy(courier->message + courier->parts[index].offset, part.data, part.size);
	bytes_release(&part);
	return ret == -ERANGE ? error_diverged(err) : ret;
}

int courier_send(struct courier *courier, struct bytes *out, struct error *err)
{
	const struct stage *stage = courier->stage;

	courier->message = bytes_extend(out, courier->size);
	if (!courier->message)
		return error_memory(err);
	return crew_run(stage->settings.crew, stage->sheet_count, send_sheet, courier, err);
}

static int add_sheet(void *context, size_t index, int thread, struct error *err)
{
	const struct courier *courier = context;
	struct compress_format format = courier->parts[index].compressor.format;
	struct slice part = { courier->message + courier->parts[index].offset,
			      compress_size(format) };

	return compress_add(courier->stage->gradients + courier->stage->sheets[index].at, format,
			    part, err);
}

int courier_add(struct courier *courier, struct slice *in, struct error *err)
{
	const struct stage *stage = courier->stage;

	courier->message = (uint8_t *)in->data;
	if (!slice_take(in, NULL, courier->size))
		return error_malformed(err, "the gradients are cut short");
	return crew_run(stage->settings.crew, stage->sheet_count, add_sheet, courier, err);
}
