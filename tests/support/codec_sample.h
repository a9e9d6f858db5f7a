/* SPDX-License-Identifier: MIT */
/* A struct with a field of every kind, for the codec's tests and its fuzzer. */
#pragma once

#include <math.h>
#include <string.h>

#include "rpc/codec.h"

struct sample_item {
	const char *name;
	uint64_t count;
};

static const struct struct_field sample_item_fields[] = {
	FIELD_TEXT(struct sample_item, name, .most = 8),
	FIELD_COUNT(struct sample_item, count),
};
static const struct struct_type sample_item_type =
	STRUCT_TYPE(struct sample_item, sample_item_fields);

struct sample {
	int8_t small;
	uint32_t first, last;
	int64_t wide;
	bool flag;
	float score;
	double seconds;
	const char *path, *note;
	char code[8];
	struct word_list roots;
	struct digest digest;
	struct slice run;
	const uint64_t *hashes;
	const float *floats;
	const uint16_t *halves;
	size_t hash_count, float_count, half_count, item_count;
	struct sample_item inner;
	const struct sample_item *other, *items;
	json_t *document;
};

static int sample_check_code(const char *text, struct error *fault)
{
	return strchr(text, '!') ? error_set(fault, -EINVAL, "it has a mark") : 0;
}

static int sample_check(const void *value, struct error *fault)
{
	const struct sample *sample = value;

	return sample->first > sample->last ? error_set(fault, -EINVAL, "it runs backwards") : 0;
}

static const struct struct_field sample_fields[] = {
	FIELD_INT(struct sample, small, -3, 100),
	FIELD_INT(struct sample, first, 0, UINT32_MAX),
	FIELD_COUNT(struct sample, last),
	FIELD_INT(struct sample, wide, INT64_MIN, INT64_MAX),
	FIELD_BOOL(struct sample, flag),
	FIELD_FLOAT(struct sample, score, 0, 1),
	FIELD_FLOAT(struct sample, seconds, -INFINITY, INFINITY),
	FIELD_PATH(struct sample, path),
	FIELD_TEXT(struct sample, note, .optional = true),
	FIELD_TEXT(struct sample, code, .check = sample_check_code),
	FIELD_WORDS(struct sample, roots, .is_path = true),
	FIELD_DIGEST(struct sample, digest),
	FIELD_BYTES(struct sample, run, .most = 4),
	FIELD_ARRAY(struct sample, hashes, hash_count),
	FIELD_FLOATS(struct sample, floats, float_count),
	FIELD_HALVES(struct sample, halves, half_count),
	FIELD_STRUCT(struct sample, inner, &sample_item_type),
	FIELD_POINTER(struct sample, other, &sample_item_type),
	FIELD_LIST(struct sample, items, item_count, &sample_item_type, .most = 3),
	FIELD_JSON(struct sample, document, .optional = true),
};
static const struct struct_type sample_type =
	STRUCT_TYPE(struct sample, sample_fields, .check = sample_check);

/* Each array has one more item than its count says, which would be refused. */
static inline struct sample sample_make(struct memory_pool *pool)
{
	static const struct sample_item items[] = {
		{ .name = "a", .count = 1 },
		{ .name = "", .count = 300 },
		{ .name = "\xff", .count = FIELD_COUNT_LIMIT },
		{ .name = "d" },
	};
	static const uint64_t hashes[] = { UINT64_MAX, 1 };
	static const float floats[] = { 1.5f, -2e30f, NAN };
	static const uint16_t halves[] = { 0x3c00, 0xfbff, 0xfc00 };
	static char *roots[] = { "/", "/b", "c" };

	return (struct sample){
		.small = -3,
		.first = 7,
		.last = UINT32_MAX,
		.wide = INT64_MIN,
		.flag = true,
		.score = 0.25f,
		.seconds = -1e300,
		.path = "/a/\xe9\x1b[2J.jpg",
		.code = "1234567",
		.roots = { .words = roots, .count = 2 },
		.digest.bytes = { [31] = 9 },
		.run = { .data = (const uint8_t *)"a\0bcd", .size = 4 },
		.hashes = hashes,
		.hash_count = 2,
		.floats = floats,
		.float_count = 2,
		.halves = halves,
		.half_count = 2,
		.inner = items[0],
		.other = &items[1],
		.items = items,
		.item_count = 3,
		.document = pool_adopt_json(pool, json_pack("{s[if]}", "a", 1, 0.1)),
	};
}
