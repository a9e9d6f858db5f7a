/* SPDX-License-Identifier: MIT */
/* A line chart in SVG, whose x axis is logarithmic. */
#pragma once

#include <stdio.h>

#include "base/macros.h"

struct chart_point {
	char line[48]; /* its name in the legend; neighbours with the same name are joined */
	double x, y; /* @x is above zero */
	const char *note; /* or NULL */
};

struct chart {
	const char *title, *x_title, *y_title; /* any bytes */
	const struct chart_point *points;
	size_t count; /* at least 1 */
};

/* Errors are left on the stream. */
void chart_write(FILE *out, const struct chart *chart);
