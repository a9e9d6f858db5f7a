// SPDX-License-Identifier: MIT
#include "ingest/moved_photos.h"

#include <stdlib.h>
#include <string.h>

#include "catalog/features.h"
#include "catalog/properties.h"
#include "kernels/cpu/vector.h"

/* The same picture data outranks any likeness of features. */
#define SAME_FINGERPRINT_COSINE 2.0f

/* The same pixels on the same device. Screenshots and scans that differ come very near to this. */
#define SAME_PIXELS_COSINE 0.999998f

/* Enough between two shots from cameras, even if the time has been corrected. */
#define SAME_SHOT_COSINE 0.9995f

/* Few pairs get past their sketches, which keep a cosine of 0.985 well above this. */
#define SKETCH_SIZE 64
#define SKETCH_COSINE 0.95f

#define CONTENTS_PER_TRANSACTION 4096
#define CURSOR_PROPERTY "moves"

struct move_sketch {
	bool made;
	float values[SKETCH_SIZE]; /* of length 1, or zeros if there are no features */
};

static int64_t area_of(const struct photo_facts *facts)
{
	return (int64_t)facts->width * facts->height;
}

/* Returns 1, or 0 if there are no sound ones. */
static int load_features(struct moves *moves, int64_t content, float *features, struct error *err)
{
	int ret = features_load(moves->catalog, moves->backbone, content, features, err);

	return ret == ERROR_DAMAGED_FEATURES ? 0 : ret;
}

/* Sums with random signs, which keep angles roughly as they are. */
static void make_sketch(struct move_sketch *sketch, const float *features, size_t count)
{
	float sums[SKETCH_SIZE] = { 0 };
	unsigned short seed[3] = { 0 };

	for (size_t i = 0; i < count; i++)
		sums[i % SKETCH_SIZE] += jrand48(seed) < 0 ? -features[i] : features[i];
	*sketch = (struct move_sketch){ .made = true };
	cpu_add_scaled(sketch->values, sums, 1 / cpu_length(sums, SKETCH_SIZE), SKETCH_SIZE);
}

/* With the new content's features, whose sketch is @wanted. It is 0 for most that are not close. */
static int measure_cosine(struct moves *moves, size_t index, const struct move_sketch *wanted,
			  float *cosine, struct error *err)
{
	size_t count = moves->backbone->feature_count;
	float *new = moves->features, *old = new + count;
	struct move_sketch *sketch = &moves->sketches[index];
	int ret;

	*cosine = 0;
	if (sketch->made && cpu_dot(sketch->values, wanted->values, SKETCH_SIZE) < SKETCH_COSINE)
		return 0;
	sketch->made = true;
	ret = load_features(moves, moves->pictures[index].content, old, err);
	if (ret <= 0)
		return ret;
	make_sketch(sketch, old, count);
	*cosine = cpu_dot(new, old, count) / (cpu_length(new, count) * cpu_length(old, count));
	return 0;
}

/* The time of the shot confirms features from another device, and a turn, which changes them. */
static bool is_same_photo(const struct taught_picture *old, const struct photo_facts *new,
			  float cosine)
{
	bool turned = old->width != new->width && old->width == new->height;

	if (cosine >= SAME_PIXELS_COSINE)
		return true;
	if (!*old->taken || !*new->taken)
		return false;
	if (strcmp(old->taken, new->taken) != 0)
		return cosine >= SAME_SHOT_COSINE;
	return turned || cosine >= SAME_PICTURE_COSINE;
}

/* Returns 0 only if the file is known to be gone or to have changed. */
static int is_still_there(void *context, const struct photo *photo)
{
	struct moves *moves = context;
	struct stamp now;

	if (source_presence(moves->source, photo->path, photo->mount_length) == PRESENCE_DELETED)
		return 0;
	if (source_stat(moves->source, photo->path, &now))
		return 1;
	return now.size == photo->stamp.size && now.modified_ns == photo->stamp.modified_ns;
}

struct deleted_search {
	struct moves *moves;
	int64_t id;
};

static int find_deleted(void *context, const struct photo *photo)
{
	struct deleted_search *search = context;

	search->id = photo->id;
	return source_presence(search->moves->source, photo->path, photo->mount_length) ==
		PRESENCE_DELETED;
}

static int move_labels(struct moves *moves, int64_t from, int64_t to, struct error *err)
{
	struct deleted_search search = { .moves = moves };
	int ret;

	while ((ret = photos_visit_sources(moves->catalog, from, INT64_MAX, find_deleted, &search,
					   err)) > 0) {
		ret = photo_mark_deleted(moves->catalog, search.id, err);
		if (ret)
			break;
	}
	if (ret)
		return ret;
	return taught_follow_move(moves->catalog, moves->backbone, from, to, err);
}

/* With a @deleted_after of -1, every taught picture. */
static int list_pictures(struct moves *moves, int64_t deleted_after, struct error *err)
{
	int ret = taught_list_pictures(moves->catalog, deleted_after, &moves->pictures,
				       &moves->count, err);

	moves->listed = true;
	if (ret || !moves->count)
		return ret;
	moves->sketches = calloc(moves->count, sizeof(*moves->sketches));
	moves->features = calloc(2 * moves->backbone->feature_count, sizeof(*moves->features));
	return moves->sketches && moves->features ? 0 : error_memory(err);
}

static bool has_area(const struct moves *moves, size_t index, int64_t area)
{
	return index < moves->count && moves->pictures[index].area == area;
}

static size_t first_with_area(const struct moves *moves, int64_t area)
{
	size_t low = 0, high = moves->count;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (moves->pictures[middle].area < area)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

/* The closest of the pictures from @first on that are @content's and have left their paths. */
static int find_origin(struct moves *moves, const struct content *content, size_t first,
		       struct taught_picture **origin, struct error *err)
{
	struct move_sketch wanted;
	float best = 0, cosine;
	int ret = 0;

	make_sketch(&wanted, moves->features, moves->backbone->feature_count);
	for (size_t i = first; ret >= 0 && has_area(moves, i, area_of(&content->facts)); i++) {
		struct taught_picture *picture = &moves->pictures[i];

		if (!picture->content || picture->content >= content->id)
			continue;
		if (picture->fingerprint && picture->fingerprint == content->fingerprint)
			cosine = SAME_FINGERPRINT_COSINE;
		else
			ret = measure_cosine(moves, i, &wanted, &cosine, err);
		if (ret < 0 || (*origin && cosine < best) ||
		    !is_same_photo(picture, &content->facts, cosine))
			continue;
		ret = photos_visit_sources(moves->catalog, picture->content, INT64_MAX,
					   is_still_there, moves, err);
		if (ret)
			continue;
		*origin = picture;
		best = cosine;
	}
	return MIN(ret, 0);
}

int moves_follow(struct moves *moves, const struct content *content, struct error *err)
{
	struct taught_picture *origin = NULL;
	size_t first;
	int ret;

	if (!moves->listed) {
		ret = list_pictures(moves, -1, err);
		if (ret)
			return ret;
	}
	first = first_with_area(moves, area_of(&content->facts));
	if (!has_area(moves, first, area_of(&content->facts)))
		return 0;
	ret = taught_exist(moves->catalog, content->id, err);
	if (ret)
		return MIN(ret, 0);
	ret = load_features(moves, content->id, moves->features, err);
	if (ret <= 0)
		return ret;
	ret = find_origin(moves, content, first, &origin, err);
	if (ret || !origin)
		return ret;
	ret = move_labels(moves, origin->content, content->id, err);
	origin->content = 0; /* its labels have a new owner */
	return ret;
}

static int copy_content(void *content, const struct photo *photo)
{
	*(struct content *)content = photo->content;
	return 1;
}

/* A photo cannot have been edited and found again before it was last taught. */
static int follow_earlier(struct moves *moves, struct error *err)
{
	int64_t *ids = NULL, taught = INT64_MAX;
	size_t count = 0;
	int ret;

	for (size_t i = 0; i < moves->count; i++)
		taught = MIN(taught, moves->pictures[i].sequence);
	ret = photos_list_changed_contents(moves->catalog, taught, &ids, &count, err);
	for (size_t i = 0; !ret && i < count;) {
		size_t end = MIN(i + CONTENTS_PER_TRANSACTION, count);
		struct content content;

		for (ret = catalog_begin_write(moves->catalog, err); !ret && i < end; i++) {
			ret = photos_visit_sources(moves->catalog, ids[i], 1, copy_content,
						   &content, err);
			if (ret > 0)
				ret = moves_follow(moves, &content, err);
		}
		ret = catalog_end(moves->catalog, ret, err);
	}
	free(ids);
	return ret;
}

/* The cursor moves on last, so that the next run finishes what a kill cuts short. */
int moves_follow_deleted(struct moves *moves, struct error *err)
{
	int64_t earlier = 0, now;
	struct bytes stored = { 0 };
	int ret = property_load(moves->catalog, CURSOR_PROPERTY, &stored, err);

	if (ret > 0 && stored.size == sizeof(earlier))
		memcpy(&earlier, stored.data, stored.size);
	bytes_release(&stored);
	if (ret < 0)
		return ret;
	ret = photos_cursor(moves->catalog, &now, err);
	if (ret)
		return ret;
	ret = list_pictures(moves, earlier, err);
	if (ret || !moves->count)
		return ret;
	ret = follow_earlier(moves, err);
	if (ret)
		return ret;
	ret = catalog_begin_write(moves->catalog, err);
	if (!ret)
		ret = property_store(
			moves->catalog, CURSOR_PROPERTY,
			(struct slice){ .data = (const uint8_t *)&now, .size = sizeof(now) }, err);
	return catalog_end(moves->catalog, ret, err);
}

void moves_release(struct moves *moves)
{
	free(moves->features);
	free(moves->sketches);
	free(moves->pictures);
}
