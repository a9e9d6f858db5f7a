/* SPDX-License-Identifier: MIT */
/* Where to compute: what --device and --precision come to on this machine. */
#pragma once

#include <stdatomic.h>

#include "engine/gpu/cpu_check.h"
#include "model/model.h"

enum precision {
	PRECISION_DEFAULT = -1,
	PRECISION_FP32,
	PRECISION_FP16,
	PRECISION_INT8
};

/* Any threads may share one. */
struct device {
	struct gpu *gpu; /* or NULL */
	bool required; /* the CPU may not stand in for the GPU */
	atomic_bool abandoned; /* the GPU has failed, and the CPU does */
	atomic_int host_decoders; /* workers that are decoding a batch's large photos on the CPU */
	struct error reason; /* why there is no GPU; empty if the CPU was asked for */
};

/* @name is "auto", "cpu", "cuda" or "cuda:N". */
int device_open(struct device *device, const char *name, enum precision precision,
		struct error *err);
void device_close(struct device *device);

/* The GPU, while there is one in use. */
static inline struct gpu *device_gpu(const struct device *device)
{
	return device && !device->abandoned ? device->gpu : NULL;
}

/* The GPU failed with @status and @err. Returns that, or warns and returns 0 if the CPU will do. */
int device_give_up(struct device *device, int status, struct error *err);

/*
 * Put @model on the GPU, and compare it with the CPU unless this very combination of model, card,
 * software and routines has passed before. With @report, it is checked in any case.
 */
int device_load(const struct device *device, struct gpu_engine **engine, const struct model *model,
		struct cpu_check_report *report, struct error *err);
