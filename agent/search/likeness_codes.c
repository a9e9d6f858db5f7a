// SPDX-License-Identifier: MIT
#include "search/likeness_codes.h"

#include <stdlib.h>

#include "catalog/features.h"
#include "catalog/photos.h"
#include "kernels/cpu/vector.h"

#define BITS 512
#define CENTRE_SAMPLE 1024

/* The lowest bit holds no sign. It is set if the content has a sketch at all. */
struct sketch {
	uint64_t words[BITS / 64];
};

struct encoder {
	struct sketches *sketches;
	struct catalog *catalog;
	const struct backbone *backbone;
	float *features, *signs;
	struct error *err;
};

static bool is_present(const struct sketch *sketch)
{
	return sketch->words[0] & 1;
}

static struct sketch encode(const struct encoder *encoder, const float *features)
{
	const float *centre = encoder->sketches->centre, *signs = encoder->signs;
	size_t count = encoder->backbone->feature_count;
	float scale = 1 / cpu_length(features, count), folded[BITS] = { 0 }, scratch[BITS];
	struct sketch sketch = { .words = { 1 } };

	for (size_t start = 0; start < count; start += BITS) {
		size_t end = MIN(start + BITS, count);

#pragma omp simd
		for (size_t i = start; i < end; i++)
			folded[i - start] += (features[i] * scale - centre[i]) * signs[i];
	}
	cpu_hadamard(folded, scratch, BITS);
	for (size_t word = 0; word < ARRAY_SIZE(sketch.words); word++) {
		uint64_t bits = 0;

		for (size_t i = 0; i < 64; i++)
			bits |= (uint64_t)(folded[64 * word + i] > 0) << i;
		sketch.words[word] |= bits;
	}
	return sketch;
}

/* Returns 1 or 0. */
static int load(struct encoder *encoder, int64_t content)
{
	int ret = features_load(encoder->catalog, encoder->backbone, content, encoder->features,
				encoder->err);

	return ret == ERROR_DAMAGED_FEATURES ? 0 : ret;
}

static int start_anew(struct encoder *encoder, const int64_t *contents, size_t count)
{
	size_t width = encoder->backbone->feature_count, taken = MIN(count, CENTRE_SAMPLE);
	struct sketches *sketches = encoder->sketches;
	int ret = 0;

	sketches_release(sketches);
	sketches->centre = calloc(width, sizeof(float));
	if (!sketches->centre)
		return error_memory(encoder->err);
	for (size_t i = 0; ret >= 0 && i < taken; i++) {
		ret = load(encoder, contents[i * count / taken]);
		if (ret > 0)
			cpu_add_scaled(sketches->centre, encoder->features,
				       1 / (cpu_length(encoder->features, width) * (float)taken),
				       width);
	}
	if (ret >= 0)
		sketches->backbone = encoder->backbone->id;
	return MIN(ret, 0);
}

static int make_room(struct sketches *sketches, size_t room, struct error *err)
{
	struct sketch *items;

	if (room <= sketches->room)
		return 0;
	items = reallocarray(sketches->items, room, sizeof(*items));
	if (!items)
		return error_memory(err);
	memset(items + sketches->room, 0, (room - sketches->room) * sizeof(*items));
	sketches->items = items;
	sketches->room = room;
	return 0;
}

/* A content's features never change, so only those that have come or gone need any work. */
static int update_sketches(struct encoder *encoder, const int64_t *contents, size_t count)
{
	struct sketches *sketches = encoder->sketches;
	int ret = count ? make_room(sketches, contents[count - 1] + 1, encoder->err) : 0;

	for (size_t content = 0, next = 0; ret >= 0 && content < sketches->room; content++) {
		struct sketch *sketch = &sketches->items[content];
		bool held = false;

		for (; next < count && (size_t)contents[next] == content; next++)
			held = true;
		if (!held)
			*sketch = (struct sketch){ 0 };
		else if (!is_present(sketch) && (ret = load(encoder, (int64_t)content)) > 0)
			*sketch = encode(encoder, encoder->features);
	}
	return MIN(ret, 0);
}

static int catch_up(struct encoder *encoder)
{
	struct sketches *sketches = encoder->sketches;
	bool same = sketches->backbone == encoder->backbone->id;
	int64_t cursor, *contents;
	size_t count;
	int ret = photos_cursor(encoder->catalog, &cursor, encoder->err);

	if (ret || (same && cursor <= sketches->cursor))
		return ret;
	ret = photos_list_contents(encoder->catalog, &contents, &count, encoder->err);
	if (!ret && !same)
		ret = start_anew(encoder, contents, count);
	if (!ret)
		ret = update_sketches(encoder, contents, count);
	if (!ret)
		sketches->cursor = cursor;
	free(contents);
	return ret;
}

/* The Hamming distance. An absent sketch is BITS away, which is further than any other. */
static int distance(const struct sketch *sketch, const struct sketch *wanted)
{
	int bits = 0;

	for (size_t i = 0; i < ARRAY_SIZE(sketch->words); i++)
		bits += __builtin_popcountll(sketch->words[i] ^ wanted->words[i]);
	return is_present(sketch) ? bits : BITS;
}

/* Returns how many it has put in @contents. */
static size_t choose_nearest(const struct sketches *sketches, struct sketch wanted,
			     int64_t *contents, size_t most)
{
	size_t at_distance[BITS + 1] = { 0 }, on_edge = most, count = 0;
	int edge = 0;

	for (size_t i = 0; i < sketches->room; i++)
		at_distance[distance(&sketches->items[i], &wanted)]++;
	for (; edge < BITS - 1 && at_distance[edge] < on_edge; edge++)
		on_edge -= at_distance[edge];

	for (size_t i = 0; i < sketches->room; i++) {
		int bits = distance(&sketches->items[i], &wanted);

		if (bits > edge || (bits == edge && !on_edge))
			continue;
		on_edge -= bits == edge;
		contents[count++] = (int64_t)i;
	}
	return count;
}

int sketches_shortlist(struct sketches *sketches, struct catalog *catalog,
		       const struct backbone *backbone, const float *features, int64_t **contents,
		       size_t *count, struct error *err)
{
	size_t width = backbone->feature_count;
	float *room = calloc(2 * width, sizeof(float));
	struct encoder encoder = { .sketches = sketches,
				   .catalog = catalog,
				   .backbone = backbone,
				   .features = room,
				   .err = err };
	unsigned short seed[3] = { 0 };
	int ret;

	*contents = room ? calloc(*count, sizeof(**contents)) : NULL;
	if (!*contents) {
		free(room);
		return error_memory(err);
	}
	encoder.signs = room + width;
	for (size_t i = 0; i < width; i++)
		encoder.signs[i] = jrand48(seed) < 0 ? -1 : 1;

	pthread_mutex_lock(&sketches->lock);
	ret = catch_up(&encoder);
	if (!ret)
		*count = choose_nearest(sketches, encode(&encoder, features), *contents, *count);
	pthread_mutex_unlock(&sketches->lock);
	free(room);
	return ret;
}

void sketches_release(struct sketches *sketches)
{
	free(sketches->centre);
	free(sketches->items);
	sketches->centre = NULL;
	sketches->items = NULL;
	sketches->room = 0;
	sketches->backbone = sketches->cursor = 0;
}
