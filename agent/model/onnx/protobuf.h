/* SPDX-License-Identifier: MIT */
/*
 * An ONNX file's messages without its weights. protobuf-c would copy every weight into memory,
 * and limits neither its recursion nor what it allocates, so it is given a checked copy of the
 * rest. In that copy:
 *
 * - a tensor's raw_data is a struct extent, which stands for its float_data too;
 * - a node's doc_string is the list of PyTorch's scopes around it, which Debian 12's schema is
 *   too old to have a field for.
 */
#pragma once

#include <onnx.pb-c.h>

#include "base/error.h"

/* Where some bytes lie in the file. */
struct extent {
	uint64_t offset, size;
};

/* Release *@model with onnx__model_proto__free_unpacked(). */
int onnx_read_protobuf(Onnx__ModelProto **model, int fd, size_t size, struct error *err);
