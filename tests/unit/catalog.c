// SPDX-License-Identifier: MIT
/* Seeded random changes to a catalog, held against a few arrays that say what it should contain. */
#include "tests/support/unit.h"

#include <stdio.h>

#include "base/text.h"
#include "catalog/maintenance/maintenance.h"
#include "catalog/features.h"
#include "catalog/label_view.h"
#include "kernels/cpu/vector.h"

#define PATHS 24
#define CONTENTS 70 /* more than a page of predictions */
#define FEATURES 5
#define CLASSES 4
#define NOTHING (-1)

struct world {
	char folder[PATH_MAX];
	struct catalog *catalog;
	struct backbone backbone;
	struct stored_head head;
	int holds[PATHS]; /* the content at each path */

	/* A follower that sees only the changes: the content and row of each path. */
	int follower[PATHS];
	int64_t follower_ids[PATHS], cursor;
};

static char *path_of(char path[32], int index)
{
	snprintf(path, 32, "/photos/%d/a.jpg", index);
	return path;
}

static float feature_of(int content, int index)
{
	return (float)(content % 2000 + index);
}

static void store_photo(struct world *world, const char *path, int content)
{
	struct prediction prediction = { .count = 1, .labels = { { content % CLASSES, 0.5f } } };
	struct photo photo = { .path = path, .content.facts.width = content };
	float features[FEATURES];
	half stored[FEATURES];

	for (int i = 0; i < FEATURES; i++)
		features[i] = feature_of(content, i);
	cpu_to_half(stored, features, FEATURES);
	ok(digest_memory(&photo.content.digest, &content, sizeof(content)));
	ok(content_store(world->catalog, &photo.content, &err));
	ok(features_store(world->catalog, &world->backbone, photo.content.id, stored, &err));
	ok(predictions_store(world->catalog, &world->head, &photo.content.id, &prediction, 1,
			     &err));
	ok(photo_store(world->catalog, &photo, &err));
}

static void start(struct world *world)
{
	static struct class_name classes[CLASSES] = {
		{ "a", "a" }, { "b", "b" }, { "c", "c" }, { "d", "d" }
	};

	*world = (struct world){
		.backbone = { .model = "test", .feature_count = FEATURES },
		.head = { .name = BASE_HEAD,
			  .kept = 2,
			  .classes = classes,
			  .class_count = CLASSES },
	};
	memset(world->holds, NOTHING, sizeof(world->holds));
	memset(world->follower, NOTHING, sizeof(world->follower));
	scratch_folder(world->folder);
	ok(catalog_open(&world->catalog, world->folder, CATALOG_CREATE, &err));
	ok(catalog_begin_write(world->catalog, &err));
	ok(backbone_store(world->catalog, &world->backbone, true, &err));
	ok(head_store(world->catalog, world->backbone.id, &world->head, &err));
	ok(catalog_end(world->catalog, 0, &err));
}

static void finish(struct world *world)
{
	struct check_report report;

	ok(catalog_check(world->catalog, &report, &err));
	assert_int_equal(report.damaged + report.mended_headers, 0);
	catalog_close(world->catalog);
	scratch_remove(world->folder);
}

static int ignore_forgotten(void *context, const char *path, bool shared)
{
	return 0;
}

static void write_at_random(struct world *world, int index, const char *path)
{
	int content = random_below(4) ? random_below(CONTENTS) : NOTHING;
	bool abandon = !random_below(5);
	struct photo photo;

	ok(catalog_begin_write(world->catalog, &err));
	if (content != NOTHING)
		store_photo(world, path, content);
	else if (ok(photo_find(world->catalog, &photo, path, &err)))
		ok(photo_mark_deleted(world->catalog, photo.id, &err));
	assert_int_equal(catalog_end(world->catalog, abandon ? -EIO : 0, &err), abandon ? -EIO : 0);
	if (!abandon)
		world->holds[index] = content;
}

static void change_at_random(struct world *world)
{
	int index = random_below(PATHS), choice = random_below(20);
	char path[32], *roots[] = { path_of(path, index) };
	struct gc_report report;

	if (choice == 0) {
		ok(catalog_gc(world->catalog, &report, &err));
	} else if (choice == 1) {
		path_to_parent(path);
		ok(catalog_forget(world->catalog, roots, 1, false,
				  &(struct forget_visitor){ .path = ignore_forgotten }, &err));
		world->holds[index] = NOTHING;
	} else if (choice == 2) {
		catalog_close(world->catalog);
		ok(catalog_open(&world->catalog, world->folder, CATALOG_PEEK, &err));
	} else {
		write_at_random(world, index, path);
	}
}

static void verify_path(struct world *world, struct view *view, const char *path, int content)
{
	float features[FEATURES];
	struct photo photo;
	struct row row;

	if (!ok(photo_find(world->catalog, &photo, path, &err)) || photo.deleted) {
		assert_int_equal(content, NOTHING);
		return;
	}
	assert_int_equal(ok(features_load(world->catalog, &world->backbone, photo.content.id,
					  features, &err)),
			 1);
	for (int i = 0; i < FEATURES; i++)
		assert_true(features[i] == feature_of(content, i));
	ok(view_row(view, &row, &photo, 5, &err));
	assert_int_equal(row.label_count, 1);
	assert_int_equal(row.labels[0].index, content % CLASSES);
}

static int follow(void *context, const struct photo *photo)
{
	struct world *world = context;

	for (int i = 0; i < PATHS; i++) {
		char path[32];

		if (photo->path ? !strcmp(photo->path, path_of(path, i)) :
				  world->follower_ids[i] == photo->id) {
			world->follower[i] = photo->deleted ? NOTHING : photo->content.facts.width;
			world->follower_ids[i] = photo->id;
		}
	}
	return 0;
}

static void verify(struct world *world)
{
	struct view view;
	char path[32];

	ok(catalog_begin_read(world->catalog, &err));
	ok(view_open(&view, world->catalog, NULL, NULL, &err));
	for (int i = 0; i < PATHS; i++)
		verify_path(world, &view, path_of(path, i), world->holds[i]);
	ok(photos_visit_changed(world->catalog, world->cursor, follow, world, &err));
	ok(photos_cursor(world->catalog, &world->cursor, &err));
	assert_memory_equal(world->follower, world->holds, sizeof(world->holds));
	view_close(&view);
	ok(catalog_end(world->catalog, 0, &err));
}

static void it_holds_what_was_committed(void **state)
{
	for (int seed = 0; seed < 4; seed++) {
		struct world world;

		srand48(seed);
		start(&world);
		for (int step = 0; step < 250; step++) {
			change_at_random(&world);
			if (!random_below(4))
				verify(&world);
		}
		finish(&world);
	}
}

static void features_move_between_segments(void **state)
{
	const int count = SEGMENT_SLOTS + 10;
	char path[32], *roots[] = { "/photos/0", "/photos/7" };
	struct world world;
	struct view view;

	start(&world);
	ok(catalog_begin_write(world.catalog, &err));
	for (int i = 0; i < count; i++)
		store_photo(&world, path_of(path, i), i);
	ok(catalog_end(world.catalog, 0, &err));
	ok(catalog_forget(world.catalog, roots, ARRAY_SIZE(roots), false,
			  &(struct forget_visitor){ .path = ignore_forgotten }, &err));

	ok(catalog_begin_read(world.catalog, &err));
	ok(view_open(&view, world.catalog, NULL, NULL, &err));
	assert_int_equal(view.layers[0].backbone.slots, count - 2);
	for (int i = count - 20; i < count; i++)
		verify_path(&world, &view, path_of(path, i), i);
	view_close(&view);
	ok(catalog_end(world.catalog, 0, &err));
	finish(&world);
}

RUN_TESTS(cmocka_unit_test(it_holds_what_was_committed),
	  cmocka_unit_test(features_move_between_segments))
