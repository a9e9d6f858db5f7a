/* SPDX-License-Identifier: MIT */
/*
 * What it takes to run one graph in int8: which filters do, and how the values that they meet are
 * kept in bytes. Features depend on every bit of it. Documentation/int8.md gives the stored form.
 * Once made it is read-only, and any threads may share it.
 */
#pragma once

#include "base/bytes.h"
#include "model/graph/graph.h"

/* By channel, for one node's output: a value is (code - zero) * step. */
struct int8_coding {
	float *step, *zero;
	float *mean; /* of the codes */
};

struct int8_node {
	bool quantised; /* it is a filter, and runs in int8 */
	struct int8_coding coding; /* all NULL if it has none */
};

/* How it did beside fp32. */
struct int8_agreement {
	uint32_t observed, compared; /* photos; the latter are others, if there were enough */
	uint32_t filters, int8_filters;
	float cosine; /* the mean, between features */
	/* The share of photos whose best class is the same; negative if there are no classes. */
	float top1;
};

struct int8_calibration {
	const struct graph *graph;
	struct int8_node *nodes;
	struct int8_agreement agreement;
};

/* One in which nothing runs in int8. After any of these, failed or not, release it. */
int int8_calibration_init(struct int8_calibration *calibration, const struct graph *graph,
			  struct error *err);
int int8_calibration_unpack(struct int8_calibration *calibration, const struct graph *graph,
			    struct slice packed, struct error *err);
void int8_calibration_release(struct int8_calibration *calibration);

void int8_calibration_pack(struct bytes *out, const struct int8_calibration *calibration);

int int8_coding_create(struct int8_coding *coding, size_t channels, struct error *err);
void int8_coding_release(struct int8_coding *coding);

/* The next number, at least @value, that the stored form holds exactly. */
float int8_storable(float value);
