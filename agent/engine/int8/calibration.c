// SPDX-License-Identifier: MIT
#include "engine/int8/calibration.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "kernels/int8.h"

#define MAGIC "NDPINT8"
#define FORMAT 1

enum {
	FLAG_INT8 = 1 << 0,
	FLAG_CODING = 1 << 1,
};

struct header {
	char magic[sizeof(MAGIC)];
	uint32_t format, node_count;
	struct int8_agreement agreement;
};

struct __attribute__((packed)) stored_channel {
	uint16_t step, mean; /* bfloat16 */
	uint8_t zero;
};

static uint16_t to_bfloat16(float value)
{
	uint32_t bits;

	memcpy(&bits, &value, sizeof(bits));
	return (bits + UINT16_MAX) >> 16;
}

static float from_bfloat16(uint16_t stored)
{
	uint32_t bits = (uint32_t)stored << 16;
	float value;

	memcpy(&value, &bits, sizeof(value));
	return value;
}

float int8_storable(float value)
{
	return from_bfloat16(to_bfloat16(value));
}

int int8_coding_create(struct int8_coding *coding, size_t channels, struct error *err)
{
	float *values = calloc(3 * channels, sizeof(*values));

	if (!values)
		return error_memory(err);
	*coding = (struct int8_coding){ .step = values,
					.zero = values + channels,
					.mean = values + 2 * channels };
	return 0;
}

void int8_coding_release(struct int8_coding *coding)
{
	free(coding->step);
	*coding = (struct int8_coding){ 0 };
}

int int8_calibration_init(struct int8_calibration *calibration, const struct graph *graph,
			  struct error *err)
{
	*calibration = (struct int8_calibration){
		.graph = graph, .nodes = calloc(graph->node_count, sizeof(struct int8_node))
	};
	return calibration->nodes ? 0 : error_memory(err);
}

void int8_calibration_release(struct int8_calibration *calibration)
{
	for (int i = 0; calibration->nodes && i < calibration->graph->node_count; i++)
		int8_coding_release(&calibration->nodes[i].coding);
	free(calibration->nodes);
	*calibration = (struct int8_calibration){ 0 };
}

void int8_calibration_pack(struct bytes *out, const struct int8_calibration *calibration)
{
	const struct graph *graph = calibration->graph;
	struct header header = { .magic = MAGIC,
				 .format = FORMAT,
				 .node_count = graph->node_count,
				 .agreement = calibration->agreement };

	bytes_add(out, &header, sizeof(header));
	for (int i = 0; i < graph->node_count; i++) {
		const struct int8_coding *coding = &calibration->nodes[i].coding;
		uint8_t flags = (calibration->nodes[i].quantised ? FLAG_INT8 : 0) |
			(coding->step ? FLAG_CODING : 0);

		bytes_add(out, &flags, sizeof(flags));
		for (int c = 0; coding->step && c < graph->nodes[i].shape.channels; c++) {
			struct stored_channel stored = { .step = to_bfloat16(coding->step[c]),
							 .mean = to_bfloat16(coding->mean[c]),
							 .zero = (uint8_t)coding->zero[c] };

			bytes_add(out, &stored, sizeof(stored));
		}
	}
}

static int damaged(struct error *err)
{
	return error_set(err, -EBADMSG, "the int8 calibration is damaged, or is another model's");
}

static int unpack_coding(struct int8_coding *coding, size_t channels, struct slice *packed,
			 struct error *err)
{
	int ret = int8_coding_create(coding, channels, err);

	for (size_t c = 0; !ret && c < channels; c++) {
		struct stored_channel stored;

		if (!slice_take(packed, &stored, sizeof(stored)))
			return damaged(err);
		coding->step[c] = from_bfloat16(stored.step);
		coding->mean[c] = from_bfloat16(stored.mean);
		coding->zero[c] = stored.zero;
		if (!(coding->step[c] > 1e-20f && coding->step[c] < 1e20f && coding->mean[c] >= 0 &&
		      coding->mean[c] <= INT8_CODE_LIMIT))
			return damaged(err);
	}
	return ret;
}

int int8_calibration_unpack(struct int8_calibration *calibration, const struct graph *graph,
			    struct slice packed, struct error *err)
{
	struct header header;
	int ret = int8_calibration_init(calibration, graph, err);

	if (ret)
		return ret;
	if (!slice_take(&packed, &header, sizeof(header)) ||
	    memcmp(header.magic, MAGIC, sizeof(MAGIC)) != 0)
		return damaged(err);
	if (header.format > FORMAT)
		return error_set(err, -ENOTSUP,
				 "the int8 calibration has format %u, newer than this program's "
				 "%d: upgrade NDPipe",
				 header.format, FORMAT);
	if (header.format != FORMAT || header.node_count != (uint32_t)graph->node_count ||
	    !(fabsf(header.agreement.cosine) <= 1 && fabsf(header.agreement.top1) <= 1))
		return damaged(err);
	calibration->agreement = header.agreement;
	for (int i = 0; !ret && i < graph->node_count; i++) {
		uint8_t flags;

		if (!slice_take(&packed, &flags, sizeof(flags)) ||
		    flags > (FLAG_INT8 | FLAG_CODING))
			return damaged(err);
		calibration->nodes[i].quantised = flags & FLAG_INT8;
		if (flags & FLAG_CODING)
			ret = unpack_coding(&calibration->nodes[i].coding,
					    graph->nodes[i].shape.channels, &packed, err);
	}
	if (ret)
		return ret;
	return packed.size ? damaged(err) : 0;
}
