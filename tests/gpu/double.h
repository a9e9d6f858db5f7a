/* SPDX-License-Identifier: MIT */
/*
 * A double of a GPU, for testing what is above engine/gpu/device.h. Its results say nothing about
 * CUDA. Its addresses cannot be used on the host, its memory starts as NaN, and it does no work
 * until that is waited for. It appends what it is asked to the file DOUBLE_LOG, and misbehaves as
 * these variables say:
 *
 *   DOUBLE_MEMORY, DOUBLE_CLAIMED   the bytes that it has, and that it says are free
 *   DOUBLE_VERSION                  of its software
 *   DOUBLE_LOST_AFTER               this many recordings have been performed
 *   DOUBLE_DECODE_MOST              more JPEGs than this at once run out of memory
 *   DOUBLE_REFUSED_WIDTH            a JPEG of this width fails its whole batch
 *   DOUBLE_SKIPPED_WIDTH            one of this width is left out, with no error
 *   DOUBLE_OVERFLOW_WIDTH           one of this width gets infinite inputs
 *   DOUBLE_SHRINKS                  its decoder can shrink
 *   DOUBLE_UNFUSED                  it has no fused routines
 *   DOUBLE_WRONG                    1: the first choice for each filter is wrong; 2: every choice;
 *                                   3: pooling; 4: decoding; 5: ranking; 6: a fused ReLU drops NaN;
 *                                   7: decoding of large photos; 8: attention; 9: the classifier
 */
#pragma once

#include "engine/gpu/device.h"

enum wrong {
	WRONG_FIRST_CHOICE = 1,
	WRONG_FILTERS,
	WRONG_POOLING,
	WRONG_DECODING,
	WRONG_RANKING,
	WRONG_NAN,
	WRONG_LARGE,
	WRONG_ATTENTION,
	WRONG_CLASSIFIER,
};

/* 0 if it is not set. */
long double_setting(const char *name);

/* Where the double keeps a device address. Aborts for one of the host's. */
void *double_reach(const void *address);

void double_run_kernel(struct cuda_call call);
void double_run_task(const struct gpu_task *task, struct gpu_operands operands, bool wrongly);
void double_run_decoder(const struct gpu_jpeg *jpeg);
