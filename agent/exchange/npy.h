/* SPDX-License-Identifier: MIT */
/* A matrix of float32 in NumPy's .npy format, written a row at a time. It appears only whole. */
#pragma once

#include "base/file.h"

struct npy_writer {
	struct draft draft;
	size_t rows, columns;
};

/* After success, finish with npy_commit() or npy_abandon(). */
int npy_open(struct npy_writer *writer, const char *path, size_t columns, struct error *err);
int npy_append(struct npy_writer *writer, const float *row, struct error *err);
int npy_commit(struct npy_writer *writer, struct error *err);
void npy_abandon(struct npy_writer *writer);
