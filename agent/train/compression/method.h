/* SPDX-License-Identifier: MIT */
/* What compress.c asks of each kind of compression. */
#pragma once

#include "train/compression/compress.h"

struct compress_method {
	struct message_layout (*lay_out)(struct compress_format format);
	/* Both arrays start zeroed. */
	int (*encode)(struct compressor *compressor, float *floats, uint8_t *bytes,
		      struct error *err);
	/* @sum += @gain * the message, whose size and floats have been checked. */
	int (*add)(float *sum, float gain, struct compress_format format, const float *floats,
		   const uint8_t *bytes, struct error *err);
};

extern const struct compress_method sign_method, top_k_method, power_sgd_method;
