/* SPDX-License-Identifier: MIT */
/* Prometheus's text format. Whether writing failed is for the caller to ask of @out. */
#pragma once

#include <stdio.h>

/*
 * Start a family, whose name gets "ndpipe_" in front. @type is "counter", "gauge" or "histogram".
 */
void prometheus_family(FILE *out, const char *name, const char *type, const char *help);

/*
 * After @value come the names and values of its labels, and a NULL. The values may hold any bytes.
 */
void prometheus_sample(FILE *out, const char *name, double value, ...) __attribute__((sentinel));
