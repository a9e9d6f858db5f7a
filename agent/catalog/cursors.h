/* SPDX-License-Identifier: MIT */
/*
 * Sequence numbers, which are also the cursors of "export --since". A catalog that is restored
 * must not give out again the numbers of the changes that it lost. So each connection starts its
 * numbers from the clock, and the catalog records which spans of numbers are its own.
 */
#pragma once

#include "catalog/catalog.h"

/* Fails with -ERANGE unless this catalog has been at @cursor. A negative one stands for none. */
int cursor_check(struct catalog *catalog, int64_t cursor, struct error *err);

/*
 * Returns 1 if the catalog is a backup or another copy that has taken the original's place, or 0.
 * It stays so until cursor_clear_restored(), for which no transaction may be open.
 */
int cursor_was_restored(struct catalog *catalog, struct error *err);
int cursor_clear_restored(struct catalog *catalog, struct error *err);

/* For agent/catalog/, in a write transaction: have its next writer treat it as a restored copy. */
int cursor_mark_copy(struct catalog *catalog, struct error *err);

/* For agent/catalog/, at the start of a write transaction: set catalog->sequence. */
int cursor_take_sequence(struct catalog *catalog, struct error *err);
