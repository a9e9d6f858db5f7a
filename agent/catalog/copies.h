/* SPDX-License-Identifier: MIT */
/* The compact copy of each content under each design. One that is damaged counts as absent. */
#pragma once

#include "base/bytes.h"
#include "base/word_list.h"
#include "catalog/copy_designs.h"

/* These two return 1 or 0, and need no transaction. A design whose id is 0 has no copies. */
int copy_exists(struct catalog *catalog, const struct stored_design *design, int64_t content,
		struct error *err);
int copy_load(struct catalog *catalog, const struct stored_design *design, int64_t content,
	      struct bytes *out, struct error *err);

/*
 * Store a copy over any earlier one, in a write transaction. Returns 1, or 0 if the design has
 * gone.
 */
int copy_store(struct catalog *catalog, const struct stored_design *design, int64_t content,
	       struct slice copy, struct error *err);

/*
 * Add the paths of up to @most photos that lack copies and have ids above *@after, which moves on.
 */
int copies_list_lacking(struct catalog *catalog, const struct stored_design *design, int64_t *after,
			size_t most, struct word_list *paths, struct error *err);

struct copy_counts {
	int64_t copies, bytes;
};

/* Under all designs. */
int copies_count(struct catalog *catalog, struct copy_counts *counts, struct error *err);

/* Erase every design and copy. No transaction may be open. */
int copies_remove(struct catalog *catalog, struct error *err);

/*
 * Erase the copies of photos that have been deleted or edited. No transaction may be open. Without
 * @wait, -EAGAIN means that others are reading the catalog, and that it is to be called again.
 */
int copies_erase_unused(struct catalog *catalog, bool wait, struct error *err);

/* The rest is for agent/catalog/ alone. */

/* Drop the copies that do not read, and count both kinds. No transaction may be open. */
int copies_check(struct catalog *catalog, int64_t *checked, int64_t *damaged, struct error *err);

/*
 * Rewrite the packs until they hold no byte of a dropped copy. Without @wait, -EAGAIN means that
 * others are reading the catalog. No transaction may be open.
 */
int copies_repack(struct catalog *catalog, bool wait, struct error *err);

/* A record_file_sizer for the folder of copies. */
int copies_committed_size(void *catalog, const char *name, int64_t *size, struct error *err);
