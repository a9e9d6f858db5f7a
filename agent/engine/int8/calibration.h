/* SPDX-License-Identifier: MIT */
/*
 * What it takes to run one graph in int8: which filters are quantised, and how each activation is
 * coded as bytes. Features depend on every bit of it. Documentation/int8.md gives the stored form.
 * Once made it is read-only, and any threads may share it.
 */
#pragma once

#include "base/bytes.h"
#include "model/graph/graph.h"

/* The scale (@step) and zero point of each channel of a node: value = (code - zero) * step. */
struct int8_coding {
	float *step, *zero;
	float *mean; /* of the codes */
};

struct int8_node {
	bool quantised; /* it is a filter, and runs in int8 */
	struct int8_coding coding; /* all NULL if it has none */
};

/* How well int8 agreed with fp32 during calibration. */
struct int8_agreement {
	uint32_t observed, compared; /* photos; they are different ones, if there were enough */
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

/* Make a calibration in which nothing is quantised. On failure too, release it. */
int int8_calibration_init(struct int8_calibration *calibration, const struct graph *graph,
			  struct error *err);
/* On failure too, release it. */
int int8_calibration_unpack(struct int8_calibration *calibration, const struct graph *graph,
			    struct slice packed, struct error *err);
void int8_calibration_release(struct int8_calibration *calibration);

void int8_calibration_pack(struct bytes *out, const struct int8_calibration *calibration);

int int8_coding_create(struct int8_coding *coding, size_t channels, struct error *err);
void int8_coding_release(struct int8_coding *coding);

/* Round @value up to a bfloat16, which is what the stored form holds. */
float int8_storable(float value);
