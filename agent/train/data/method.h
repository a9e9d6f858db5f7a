/* SPDX-License-Identifier: MIT */
/* The ways to divide a training between the solver and the shards. */
#pragma once

/* Queued jobs hold these numbers. */
enum method {
	METHOD_FEATURES,
	METHOD_STATISTICS,
	METHOD_GRADIENTS,
	METHOD_CENTRAL,
	METHOD_PIPELINE, /* only with a split */
	METHOD_COUNT
};

#define HEAD_METHOD_CHOICES "features|statistics|gradients|central"
#define METHOD_CHOICES HEAD_METHOD_CHOICES "|pipeline"

static inline const char *method_name(enum method method)
{
	static const char *const names[METHOD_COUNT] = { "features", "statistics", "gradients",
							 "central", "pipeline" };

	return names[method];
}
