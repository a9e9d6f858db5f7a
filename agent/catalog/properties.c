// SPDX-License-Identifier: MIT
#include "catalog/properties.h"

#include "catalog/db.h"

int property_load(struct catalog *catalog, const char *name, struct bytes *value, struct error *err)
{
	sqlite3_stmt *row;
	int ret = db_query(catalog, &row, err, "SELECT value FROM notes WHERE name = ?",
			   DB_TEXT(name));
	struct slice blob;

	if (!db_next(catalog, row, &ret, err))
		return ret;
	blob = db_blob(row, 0);
	bytes_add(value, blob.data, blob.size);
	db_stop(row);
	return value->failed ? error_memory(err) : 1;
}

int property_store(struct catalog *catalog, const char *name, struct slice value, struct error *err)
{
	return db_run(catalog, err, "REPLACE INTO notes VALUES (?, ?)", DB_TEXT(name),
		      DB_BLOB(value.size ? (const void *)value.data : "", value.size));
}
