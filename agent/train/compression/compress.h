/* SPDX-License-Identifier: MIT */
/*
 * Lossy compression of a stream of matrices, with error feedback: what one message leaves out is
 * carried to the next, so the receiver's sum follows the sender's. A receiver keeps no state.
 */
#pragma once

#include "base/struct_type.h"

/* No number in a message may be larger. */
#define COMPRESS_LIMIT 1e6f

enum compression {
	COMPRESSION_NONE,
	COMPRESSION_SIGN, /* a bit a value: 31 times smaller */
	COMPRESSION_TOP_K, /* the largest value in 32, or 256 if that is more: 102 times */
	COMPRESSION_POWER_SGD, /* factors of low rank, in bytes: 21 times, given six rows or more */
};

#define COMPRESSION_COUNT 4

/* "none", "sign", "topk" and "powersgd", and then NULL. */
extern const char *const compression_names[COMPRESSION_COUNT + 1];

/* What both ends must agree on. Neither side of the matrix is 0. */
struct compress_format {
	enum compression compression;
	size_t rows, columns;
	size_t ratio; /* that PowerSGD aims at, or 0 for a head's */
};

/* Every message of a format is so many floats, and then so many bytes. */
struct message_layout {
	size_t floats, bytes;
	size_t state; /* floats that the sender keeps between messages */
	double encode_work, add_work; /* for the planner, in operations of a matrix product */
};

struct message_layout compress_lay_out(struct compress_format format);
size_t compress_size(struct compress_format format);

struct compressor {
	struct compress_format format;
	/* [row][column], to which the caller adds what it wants sent; and then the state. */
	float *pending;
	uint64_t seed;
};

/* A want of memory shows in @memory. */
void compressor_init(struct compressor *compressor, struct compress_format format, uint64_t seed,
		     struct memory_pool *memory);

/* Append a message, and subtract it from @pending. -ERANGE if a value is NaN or over the limit. */
int compressor_send(struct compressor *compressor, struct bytes *out, struct error *err);

/* Add @message to @sum; or fail with ERROR_MALFORMED, and leave @sum as it was. */
int compress_add(float *sum, struct compress_format format, struct slice message,
		 struct error *err);
