// SPDX-License-Identifier: MIT
/* The input is a database file. Every page, child and record in it is read. */
#include "tests/fuzz/fuzz.h"

#include <sqlite3.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/file.h"
#include "catalog/maintenance/sqlite_pages.h"

static void require_within_payload(const struct btree_record *record)
{
	const uint8_t *start = record->payload.data, *end = start + record->payload.size;

	require(record->count > 0 && record->count <= BTREE_MAX_VALUES);
	for (size_t i = 0; i < record->count; i++) {
		const struct btree_value *value = &record->values[i];

		require(value->type >= SQLITE_INTEGER && value->type <= SQLITE_NULL);
		require(value->bytes.data > start && value->bytes.data + value->bytes.size <= end);
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct btree_record record = { 0 };
	struct btree_file file;
	struct btree_page page = { .file = &file };
	int fd = memfd_create("database", 0);

	require(fd >= 0 && !file_write_at(fd, data, size, 0));
	btree_file_init(&file, fd, size);
	page.data = malloc(file.page_size);
	for (uint32_t number = 0; number <= file.page_count + 1; number++) {
		if (!btree_read_page(&page, number))
			continue;
		for (uint32_t cell = 0; !page.is_leaf && cell <= page.cell_count; cell++)
			btree_child(&page, cell);
		for (uint32_t cell = 0; cell < btree_record_count(&page); cell++)
			if (btree_read_record(&page, cell, &record) > 0)
				require_within_payload(&record);
	}
	bytes_release(&record.payload);
	free(page.data);
	close(fd);
	return 0;
}
