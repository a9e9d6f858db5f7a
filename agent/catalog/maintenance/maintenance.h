/* SPDX-License-Identifier: MIT */
/* Looking after a catalog. Each of these but a rebuild may run while other programs use it. */
#pragma once

#include "base/bytes.h"
#include "catalog/catalog.h"

struct check_report {
	int64_t features; /* sets that were verified */
	int64_t damaged; /* sets that were dropped, to be computed again */
	int64_t mended_headers;
	int64_t copies, damaged_copies; /* likewise */
};

/*
 * Damage to the database itself is an error; damage to features and copies is mended and reported.
 */
int catalog_check(struct catalog *catalog, struct check_report *report, struct error *err);

struct gc_report {
	int64_t contents, backbones; /* removed */
};

/* Drop what no photo needs: deleted photos' features, models that serve none, and old heads. */
int catalog_gc(struct catalog *catalog, struct gc_report *report, struct error *err);

/*
 * Within a batch, drop the head @name: its taught labels, and under every model its versions, their
 * labels, and the caches that no other head needs. *@versions gets the number of those.
 */
int catalog_remove_head(struct catalog *catalog, const char *name, int64_t *versions,
			struct error *err);

/* Once that is committed, free the space of its files. If this is cut short, "gc" finishes it. */
int catalog_free_head_files(struct catalog *catalog, const char *name, struct error *err);

/* A result other than zero undoes everything. */
struct forget_visitor {
	/* First, each version of a head that learned from the photos; then each path. */
	int (*tainted)(void *context, const char *head, int version);
	int (*path)(void *context, const char *path, bool shared);
	void *context;
};

/*
 * Erase the photos at or below @roots, which are absolute, from every file of the catalog. A
 * content that is @shared with a path elsewhere stays. With @dry_run, only visit.
 */
int catalog_forget(struct catalog *catalog, char *const *roots, size_t root_count, bool dry_run,
		   const struct forget_visitor *visitor, struct error *err);

/* Add the @marks of forgotten_export(), and forget the photos that they match. */
int forgotten_import(struct catalog *catalog, struct slice marks,
		     const struct forget_visitor *visitor, struct error *err);

/* Copy one snapshot to @folder, which must be new or empty. It is a catalog only once verified. */
int catalog_backup(struct catalog *catalog, const char *folder, struct error *err);

struct repair_loss {
	enum {
		LOST_LABEL, /* a taught one: @label of the head @name, on the photo at @path */
		LOST_VERSION, /* @version of the head @name */
		LOST_ROWS, /* perhaps some of the table @name */
	} kind;
	const char *name, *label, *path;
	int version;
};

struct repair_visitor {
	int (*loss)(void *context, const struct repair_loss *loss, struct error *err);
	void *context;
};

/*
 * Returns 0 if the database of the catalog in @folder is sound. Otherwise it is rebuilt from all
 * that can be read, which needs the catalog alone, and this returns 1. Follow it with
 * catalog_check().
 */
int catalog_repair_database(const char *folder, const struct repair_visitor *visitor,
			    struct error *err);
