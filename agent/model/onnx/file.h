/* SPDX-License-Identifier: MIT */
/* What the importer sees of an ONNX file. */
#pragma once

#include "base/path.h"
#include "model/onnx/onnx.h"
#include "model/onnx/protobuf.h"

#define ONNX_FILE_LIMIT 512

struct onnx {
	Onnx__ModelProto *model;
	char path[PATH_MAX];
	struct onnx_part {
		const char *name;
		int fd;
		size_t size;
	} parts[ONNX_FILE_LIMIT]; /* the file itself comes first */
	int part_count;
};

/* The graph's one input that is not a weight. NULL if it has none, or several. */
const Onnx__ValueInfoProto *onnx_picture(const struct onnx *onnx);

/* Find the @size bytes of @tensor. Returns a descriptor, which @onnx still owns. */
int onnx_locate(struct onnx *onnx, const Onnx__TensorProto *tensor, size_t size, off_t *offset,
		struct error *err);
