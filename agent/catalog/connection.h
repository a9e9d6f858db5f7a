/* SPDX-License-Identifier: MIT */
/* Giving a catalog its connection to SQLite, for writing or for reading. For agent/catalog/. */
#pragma once

#include "catalog/catalog.h"

/*
 * If the catalog cannot be written or upgraded, CATALOG_PEEK makes do with reading it. Without
 * @upgrade, an older format stays as it is on disk, since it may be a backup.
 */
int connection_open(struct catalog *catalog, enum catalog_mode mode, bool upgrade,
		    struct error *err);

/* Without looking at what @name holds, which is a path or SQLite's ":memory:". */
int connection_open_file(struct catalog *catalog, const char *name, int flags, struct error *err);

/* For reading the database at @path, which nobody may change meanwhile. It makes no file. */
int connection_open_unshared(struct catalog *catalog, const char *path, struct error *err);

/*
 * For filling the empty file @path, which has no journal, since it counts for nothing until it is
 * renamed. After connection_finish() it is one file in WAL mode, but has yet to be synced.
 */
int connection_open_unfinished(struct catalog *catalog, const char *path, struct error *err);
int connection_finish(struct catalog *catalog, struct error *err);

/* Replace the database of @to with the snapshot that @from has open, or else its present state. */
int connection_copy(struct catalog *to, struct catalog *from, struct error *err);

/* Move all of the log into the database, and empty it. This waits for older snapshots to end. */
int connection_checkpoint(struct catalog *catalog, struct error *err);

/* With the catalog alone, and no connection: the same for a database that may be damaged. */
int connection_absorb_log(struct catalog *catalog, struct error *err);

/* Remove a database that is not in use, if it is there, with its journal and log. */
int connection_remove_database(const char *path, struct error *err);

void connection_close(struct catalog *catalog);
