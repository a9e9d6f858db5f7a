/* SPDX-License-Identifier: MIT */
/* What a backend provides to engine.c: a way to prepare and to run one step of a plan. */
#pragma once

#include "engine/plan/plan.h"

/* Where a step's values lie in one runner's memory. */
struct operands {
	float *out; /* holds the residual beforehand, if the step accumulates */
	const float *in[NODE_INPUTS];
	void *scratch;

	/* A backend may use these to do less work, or may ignore them. */
	bool first_only; /* the other positions of @out need not be computed */
	float *pooled; /* if set, the step may write its pool's result here, and skip @out */
};

struct backend {
	bool fuses;
	const char *(*describe)(void);

	/* The kernel is read-only afterwards, and needs *@scratch_size bytes to run. */
	int (*prepare)(void **kernel, size_t *scratch_size, const struct step *step,
		       struct error *err);
	/* Returns 1 if it also did the next step, which is the pool. */
	int (*run)(const void *kernel, const struct step *step, const struct operands *operands,
		   struct error *err);
	void (*release)(void *kernel);
};

extern const struct backend cpu_backend, int8_backend, reference_backend;
