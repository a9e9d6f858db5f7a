/* SPDX-License-Identifier: MIT */
/* Comparing a GPU's results with the CPU's, before any label is taken from it. */
#pragma once

#include "engine/gpu/engine.h"

/* The largest relative error in the Euclidean norm. It implies a cosine of at least 0.999. */
#define CPU_CHECK_TOLERANCE 0.04

struct cpu_check_report {
	int layers; /* that were compared, at each batch size */
	double worst_error, worst_cosine; /* of any layer; of the features */
	double large_error; /* of large photos' pixels, which each decoder shrinks in its own way */
	bool decodes; /* the device decoded the JPEGs itself */
};

/* Nothing else may be using @engine. A failure names the first layer that differs. */
int cpu_check_run(struct gpu_engine *engine, struct cpu_check_report *report, struct error *err);
