/* SPDX-License-Identifier: MIT */
/*
 * The locks that connections take on the bytes of the file "lock", and every wait on a catalog.
 * A wait names the process that it waits for, and has a deadline. For agent/catalog/ alone.
 */
#pragma once

#include <sys/types.h>

#include "catalog/catalog.h"

enum catalog_lock {
	LOCK_FORMAT, /* shared while open; exclusive during a migration or a repair */
	LOCK_SETUP, /* exclusive while the database is opened or created */
	LOCK_FEATURES, /* shared by snapshots; exclusive while features or copies move */
	LOCK_WRITER, /* exclusive during a write transaction or a checkpoint */
	LOCK_NEXT_WRITER, /* shared by those who wait for LOCK_WRITER */
	LOCK_NO_CHECKPOINT, /* shared by readers that SQLite cannot see */
	LOCK_BACKBONES = 16, /* plus an id: shared while features are being added to it */
};

/* @type is F_RDLCK, F_WRLCK or F_UNLCK. Without @wait, -EAGAIN means that it is held. */
int catalog_lock(struct catalog *catalog, int64_t lock, short type, bool wait, struct error *err);
void catalog_unlock(struct catalog *catalog, int64_t lock);

/* Whether another connection, in this process or another, holds it. */
bool catalog_lock_is_held(const struct catalog *catalog, int64_t lock);

#define LOCK_HOLDER_SIZE 160

/* As "process 12 (ndpipe export)". */
void catalog_describe_holder(char text[LOCK_HOLDER_SIZE], const struct catalog *catalog,
			     int64_t lock);

/* Starts zeroed. */
struct lock_wait {
	double start, deadline; /* by clock_seconds() */
	pid_t holder; /* when last looked for; 0 if it is not one of our programs */
	double holder_cpu_seconds;
};

/*
 * Sleep before trying again, while waiting for the holder of @lock. Fails with
 * -EBUSY at the deadline, or -ECANCELED after catalog_cancel_waits().
 */
int lock_wait_sleep(struct lock_wait *wait, const struct catalog *catalog, int64_t lock,
		    struct error *err);

/*
 * Take LOCK_WRITER and call @attempt with @argument, until that gives anything but -EBUSY. The lock
 * is let go between attempts, and kept only on success. A wait names the holder of the lock
 * @obstacle.
 */
int catalog_lock_for_writing(struct catalog *catalog,
			     int (*attempt)(struct catalog *, const char *, struct error *),
			     const char *argument, int64_t obstacle, struct error *err);
void catalog_unlock_writing(struct catalog *catalog);
