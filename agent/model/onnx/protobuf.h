/* SPDX-License-Identifier: MIT */
/*
 * Reads an ONNX file's protobuf messages, leaving out the weights. protobuf-c would copy every
 * weight into memory, and limits neither its recursion nor what it allocates, so it is given a
 * checked copy of the rest. In that copy:
 *
 * - a tensor's raw_data holds a struct extent, which says where its raw_data or float_data lies;
 * - a node's doc_string holds the list of PyTorch's scopes around it, because Debian 12's schema
 *   is too old to have a field for that.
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
