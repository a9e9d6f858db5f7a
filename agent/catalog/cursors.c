// SPDX-License-Identifier: MIT
#include "catalog/cursors.h"

#include <fcntl.h>
#include <time.h>
#include <xxhash.h>

#include "catalog/db.h"
#include "catalog/photos.h"

int cursor_check(struct catalog *catalog, int64_t cursor, struct error *err)
{
	int64_t sequence, known;
	int ret;

	if (cursor <= 0)
		return 0;
	ret = photos_cursor(catalog, &sequence, err);
	if (ret)
		return ret;
	ret = db_number(catalog, &known, err,
			"SELECT ?1 <= coalesce(last, ?2) FROM spans WHERE first <= ?1"
			" ORDER BY first DESC LIMIT 1",
			DB_INT(cursor), DB_INT(sequence));
	if (ret || known)
		return ret;
	return error_set(
		err, -ERANGE,
		"the cursor is ahead of this catalog: it comes from another, or this one was "
		"restored or repaired (drop what you hold, and export again with --since 0)");
}

/* Transactions are far slower than these, and JSON's readers can hold 2^53 of them. */
static int64_t clock_microseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

/* A number above zero that stays with the database's file, and differs for a copy of it. */
static int identify_file(const struct catalog *catalog, int64_t *identity, struct error *err)
{
	const char *path = sqlite3_db_filename(catalog->db, "main");
	struct statx info = { 0 };
	uint64_t facts[3];

	if (*path && statx(AT_FDCWD, path, 0, STATX_INO | STATX_BTIME, &info))
		return error_errno(err, "%s", path);
	facts[0] = info.stx_ino;
	facts[1] = info.stx_btime.tv_sec;
	facts[2] = info.stx_btime.tv_nsec;
	*identity = (int64_t)(XXH3_64bits(facts, sizeof(facts)) >> 1 | 1);
	return 0;
}

int cursor_was_restored(struct catalog *catalog, struct error *err)
{
	int64_t identity = 0, restored;
	int ret;

	ret = identify_file(catalog, &identity, err);
	if (ret)
		return ret;
	ret = db_number(catalog, &restored, err,
			"SELECT count(*) FROM counters"
			" WHERE name = 'restored' OR (name = 'file' AND value != ?)",
			DB_INT(identity));
	if (ret)
		return ret;
	return restored > 0;
}

int cursor_clear_restored(struct catalog *catalog, struct error *err)
{
	int ret = catalog_begin_write(catalog, err);

	if (!ret)
		ret = db_run(catalog, err, "DELETE FROM counters WHERE name = 'restored'");
	return catalog_end(catalog, ret, err);
}

int cursor_mark_copy(struct catalog *catalog, struct error *err)
{
	return db_run(catalog, err, "REPLACE INTO counters VALUES ('file', -1)");
}

/* The original may have given any of the next ids to other photos since this copy was made. */
static int skip_ids_if_copied(struct catalog *catalog, struct error *err)
{
	int64_t identity = 0, stored;
	int ret;

	ret = identify_file(catalog, &identity, err);
	if (ret)
		return ret;
	ret = db_number(catalog, &stored, err, "SELECT value FROM counters WHERE name = 'file'");
	if (ret || stored == identity)
		return ret;
	ret = db_run(catalog, err, "REPLACE INTO counters VALUES ('file', ?)", DB_INT(identity));
	if (ret || !stored)
		return ret;
	ret = db_script(catalog,
			"REPLACE INTO counters VALUES ('restored', 1);"
			"DELETE FROM sqlite_sequence WHERE name = 'photos'",
			err);
	if (ret)
		return ret;
	return db_run(catalog, err, "INSERT INTO sqlite_sequence VALUES ('photos', ?)",
		      DB_INT(catalog->sequence));
}

int cursor_take_sequence(struct catalog *catalog, struct error *err)
{
	int64_t earlier;
	int ret;

	ret = photos_cursor(catalog, &earlier, err);
	if (ret)
		return ret;
	catalog->sequence = earlier + 1;
	if (!catalog->has_committed)
		catalog->sequence = MAX(earlier + 1, clock_microseconds());
	ret = db_run(catalog, err, "UPDATE counters SET value = ? WHERE name = 'sequence'",
		     DB_INT(catalog->sequence));
	if (ret || catalog->has_committed)
		return ret;

	ret = db_run(catalog, err,
		     "UPDATE spans SET last = ? WHERE first ="
		     " (SELECT max(first) FROM spans) AND last ISNULL",
		     DB_INT(earlier));
	if (ret)
		return ret;
	ret = db_run(catalog, err, "INSERT INTO spans VALUES (?, NULL)", DB_INT(catalog->sequence));
	if (ret)
		return ret;
	return skip_ids_if_copied(catalog, err);
}
