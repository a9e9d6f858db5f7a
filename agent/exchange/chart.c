// SPDX-License-Identifier: MIT
#include "exchange/chart.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

#define WIDTH 720
#define HEIGHT 440
#define LEFT 72
#define RIGHT (WIDTH - 24)
#define TOP 48
#define BOTTOM (HEIGHT - 52)
#define LEGEND_WIDTH 220
#define LINE_HEIGHT 18

struct bounds {
	double left, right; /* logarithms */
	double low, high;
};

/* They stay apart for the colour-blind too. */
static const char *const colours[] = { "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#555555" };

static void write_text(FILE *out, double x, double y, const char *attributes, const char *text)
{
	char *clean = text_clean(text, TEXT_TERMINAL);
	const char *at = clean ?: "";

	fprintf(out, "<text x='%.1f' y='%.1f' %s>", x, y, attributes);
	while (*at) {
		uint32_t character = text_next(&at);

		if (character < 0x7f && !strchr("<>&", (int)character))
			fputc((int)character, out);
		else
			fprintf(out, "&#%u;", (character | 1) == 0xffff ? 0xfffd : character);
	}
	fputs("</text>\n", out);
	free(clean);
}

static struct bounds find_bounds(const struct chart *chart)
{
	struct bounds bounds = {
		.left = INFINITY, .right = -INFINITY, .low = INFINITY, .high = -INFINITY
	};
	double margin;

	for (const struct chart_point *point = chart->points; point < chart->points + chart->count;
	     point++)
		bounds = (struct bounds){ .left = fmin(bounds.left, log10(point->x)),
					  .right = fmax(bounds.right, log10(point->x)),
					  .low = fmin(bounds.low, point->y),
					  .high = fmax(bounds.high, point->y) };
	margin = fmax((bounds.high - bounds.low) / 16, 1e-4);
	return (struct bounds){ .left = bounds.left - 0.06,
				.right = bounds.right + 0.06,
				.low = bounds.low - margin,
				.high = bounds.high + margin };
}

static double x_position(const struct bounds *bounds, double x)
{
	return LEFT + (RIGHT - LEFT) * (log10(x) - bounds->left) / (bounds->right - bounds->left);
}

static double y_position(const struct bounds *bounds, double y)
{
	return BOTTOM - (BOTTOM - TOP) * (y - bounds->low) / (bounds->high - bounds->low);
}

static void write_grid(FILE *out, const struct bounds *bounds)
{
	static const double marks[] = { 1, 1.5, 2, 3, 5, 7 };
	double range = bounds->high - bounds->low, step = exp10(floor(log10(range / 2)));
	char number[32];

	if (range / step > 10)
		step *= 2;
	else if (range / step < 4)
		step /= 2;
	for (long i = lround(ceil(bounds->low / step)); (double)i * step <= bounds->high; i++) {
		double y = y_position(bounds, (double)i * step);

		fprintf(out, "<path d='M%d %.1fH%d' stroke='#ddd'/>\n", LEFT, y, RIGHT);
		snprintf(number, sizeof(number), "%g", (double)i * step);
		write_text(out, LEFT - 8, y + 4, "text-anchor='end'", number);
	}
	for (int power = (int)floor(bounds->left); power <= bounds->right; power++) {
		for (size_t i = 0; i < ARRAY_SIZE(marks); i++) {
			double value = marks[i] * exp10(power), x = x_position(bounds, value);

			if (x < LEFT || x > RIGHT)
				continue;
			fprintf(out, "<path d='M%.1f %dV%d' stroke='#ddd'/>\n", x, TOP, BOTTOM);
			snprintf(number, sizeof(number), "%g", value);
			write_text(out, x, BOTTOM + LINE_HEIGHT, "text-anchor='middle'", number);
		}
	}
}

static void write_line(FILE *out, const struct bounds *bounds, const struct chart_point *points,
		       size_t count, const char *colour)
{
	fprintf(out, "<polyline fill='none' stroke='%s' stroke-width='2' points='", colour);
	for (size_t i = 0; i < count; i++)
		fprintf(out, "%.1f,%.1f ", x_position(bounds, points[i].x),
			y_position(bounds, points[i].y));
	fputs("'/>\n", out);
	for (size_t i = 0; i < count; i++) {
		double x = x_position(bounds, points[i].x), y = y_position(bounds, points[i].y);

		fprintf(out, "<circle cx='%.1f' cy='%.1f' r='%d' fill='%s'/>\n", x, y,
			points[i].note ? 6 : 3, colour);
		if (points[i].note)
			write_text(out, x - 8, y - 8, "text-anchor='end'", points[i].note);
	}
}

void chart_write(FILE *out, const struct chart *chart)
{
	const struct chart_point *end = chart->points + chart->count;
	struct bounds bounds = find_bounds(chart);
	int line = 0;

	fprintf(out,
		"<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 %d %d' "
		"font-family='sans-serif' font-size='13'>\n"
		"<rect width='100%%' height='100%%' fill='white'/>\n",
		WIDTH, HEIGHT);
	write_text(out, LEFT, TOP - 20, "font-weight='bold'", chart->title);
	write_text(out, (LEFT + RIGHT) / 2.0, HEIGHT - 12, "text-anchor='middle'", chart->x_title);
	write_text(out, -(TOP + BOTTOM) / 2.0, 16, "text-anchor='middle' transform='rotate(-90)'",
		   chart->y_title);
	write_grid(out, &bounds);
	for (const struct chart_point *first = chart->points, *next; first < end;
	     first = next, line++) {
		const char *colour = colours[line % ARRAY_SIZE(colours)];
		int y = BOTTOM - 5 * LINE_HEIGHT + line * LINE_HEIGHT;

		for (next = first; next < end && !strcmp(next->line, first->line);)
			next++;
		write_line(out, &bounds, first, next - first, colour);
		fprintf(out, "<path d='M%d %dh20' stroke='%s' stroke-width='3'/>\n",
			RIGHT - LEGEND_WIDTH, y - 4, colour);
		write_text(out, RIGHT - LEGEND_WIDTH + 28, y, "", first->line);
	}
	fputs("</svg>\n", out);
}
