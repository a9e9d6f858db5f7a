/* SPDX-License-Identifier: MIT */
/*
 * An ONNX file, with the files beside it that hold its weights. A graph imported from it reads
 * its tensors from those files, so it must stay open as long as the graph is used.
 */
#pragma once

#include "base/digest.h"
#include "base/path.h"
#include "model/graph/graph.h"

#define ONNX_FILE "model.onnx"

struct onnx;

/*
 * Whether @given is a .onnx file, or a folder with model.onnx and no safetensors. If so, @path gets
 * the file's name.
 */
bool onnx_find(char path[PATH_MAX], const char *given);

/* This takes over @fd, which @path names. On failure too, close *@onnx. */
int onnx_open(struct onnx **onnx, int fd, const char *path, struct error *err);
void onnx_close(struct onnx *onnx);

/* The shape of the network's input. A side that the file leaves open is zero. */
int onnx_input(const struct onnx *onnx, struct shape *shape, struct error *err);

/* Fill @graph, which the caller releases on failure too. */
int onnx_import(struct graph *graph, struct onnx *onnx, struct shape input, struct error *err);

/* One digest of the file and of the files of weights that onnx_import() has opened. */
int onnx_digest(const struct onnx *onnx, struct digest *digest, struct error *err);
