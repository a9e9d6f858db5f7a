/* SPDX-License-Identifier: MIT */
/*
 * Reads the pages and records of a SQLite file that SQLite itself refuses, as its "Database File
 * Format" describes them. Any byte may be wrong. For one thread at a time.
 */
#pragma once

#include "base/bytes.h"

#define BTREE_MAX_VALUES 32

struct btree_file {
	int fd; /* the caller's */
	uint32_t page_size, page_count;
	bool has_header;
	int64_t application, format; /* from the header */
};

/* Without a sound header, the pages are taken to have SQLite's usual size. */
void btree_file_init(struct btree_file *file, int fd, size_t size);

struct btree_page {
	const struct btree_file *file;
	uint8_t *data; /* the caller's, of the file's page size */
	bool is_index; /* so is a table WITHOUT ROWID */
	bool is_leaf;
	uint32_t cell_count;
	uint32_t header, pointers; /* offsets */
};

/* False if the page cannot be read, or is no page of a tree. They are numbered from 1. */
bool btree_read_page(struct btree_page *page, uint32_t number);

/* Of an interior page, for @cell from 0 to its count inclusive. Gives 0 if that is damaged. */
uint32_t btree_child(const struct btree_page *page, uint32_t cell);

/* The interior pages of a table with rowids have none. */
uint32_t btree_record_count(const struct btree_page *page);

struct btree_value {
	int type; /* SQLITE_NULL, _INTEGER, _FLOAT, _TEXT or _BLOB */
	int64_t integer;
	double real;
	struct slice bytes; /* within the record */
};

/* Starts zeroed, and may be used again. The caller releases @payload. */
struct btree_record {
	int64_t rowid; /* 0 in an index */
	struct btree_value values[BTREE_MAX_VALUES];
	size_t count;
	struct bytes payload;
};

/* Returns 1, or 0 if the record is damaged, or -ENOMEM. */
int btree_read_record(const struct btree_page *page, uint32_t cell, struct btree_record *record);
