/* SPDX-License-Identifier: MIT */
/*
 * The catalog: everything that NDPipe stores, in one folder. Documentation/catalog.md gives the
 * format. A struct catalog is one connection, for one thread at a time; any number of threads
 * and processes may have their own.
 */
#pragma once

#include <sys/stat.h>

#include "base/path.h"

#define CATALOG_VERSION 2
#define CATALOG_DATABASE "catalog.db"

enum catalog_mode {
	CATALOG_CREATE,
	/*
	 * One that does not exist reads as empty, and one that cannot be written can still be read.
	 * One of an older format is migrated only before the first write.
	 */
	CATALOG_PEEK,
};

struct catalog;
struct draft;

/* @given if that is not NULL, else the default folder. */
int catalog_locate(char folder[PATH_MAX], const char *given, struct error *err);

int catalog_open(struct catalog **catalog, const char *folder, enum catalog_mode mode,
		 struct error *err);
void catalog_close(struct catalog *catalog);

const char *catalog_folder(const struct catalog *catalog);
bool catalog_exists(const struct catalog *catalog);

/*
 * Fails with -EROFS, and the cause, for a catalog that could only be opened for reading. Outside a
 * snapshot, this also does a migration that CATALOG_PEEK has put off.
 */
int catalog_check_writable(struct catalog *catalog, struct error *err);

/* As draft_open(), for a file in the catalog's folder. It gets the database's permissions. */
int catalog_open_draft(const struct catalog *catalog, struct draft *draft, const char *path,
		       struct error *err);

/* Fails with -EREMOTE if @folder is, or would be made, on NFS or SMB. */
int catalog_check_filesystem(const char *folder, struct error *err);

/*
 * The process is stopping: from now on any wait for another holder of a catalog fails with
 * -ECANCELED within two seconds. A signal handler may call this.
 */
void catalog_cancel_waits(void);

/*
 * Such a file must not be opened: closing it would drop all of this process's locks on the
 * database.
 */
bool catalog_locks_file(const struct catalog *catalog, const struct stat *info);

/*
 * Start the one transaction that may write, waiting for any other until a deadline. It takes a
 * sequence number.
 */
int catalog_begin_write(struct catalog *catalog, struct error *err);

/* Start a snapshot. While it lasts no features move, so they may be read. */
int catalog_begin_read(struct catalog *catalog, struct error *err);

/* End either: durably if @status is zero, else undoing it. Returns @status or the new error. */
int catalog_end(struct catalog *catalog, int status, struct error *err);

struct catalog_counts {
	int64_t photos; /* paths that hold a readable photo */
	int64_t distinct; /* different photos among those */
	int64_t failed, deleted, taught;
	int64_t sequence; /* of the latest change */
	int64_t bytes; /* on disk */
};

int catalog_count(struct catalog *catalog, struct catalog_counts *counts, struct error *err);
