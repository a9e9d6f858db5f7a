/* SPDX-License-Identifier: MIT */
/* Copying the rows that can still be read from a damaged database. For agent/catalog/ alone. */
#pragma once

#include "catalog/maintenance/sqlite_pages.h"
#include "catalog/catalog.h"

/*
 * Within a write transaction, add the rows of @file to the tables of the same names in @to, whether
 * or not they agree with each other. This also fills temporary tables:
 *
 *   found_NAME   the entries of the index NAME, or of SQLite's own table NAME; "row" is the rowid
 *   damaged      the "name" of each table that may have lost rows
 *
 * Returns how many rows it found.
 */
int64_t salvage_rows(struct catalog *to, const struct btree_file *file, struct error *err);
