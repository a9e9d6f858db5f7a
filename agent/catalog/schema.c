// SPDX-License-Identifier: MIT
#include "catalog/schema.h"

#include <inttypes.h>
#include <stdio.h>

#include "catalog/db.h"

#define APPLICATION_ID 0x4e445043 /* "NDPC" */

static const char format_1[] =
	"PRAGMA application_id = 0x4e445043;"

	"CREATE TABLE counters (name TEXT PRIMARY KEY, value INTEGER NOT NULL) WITHOUT ROWID;"
	"INSERT INTO counters VALUES ('sequence', 0), ('epoch', 0);"

	"CREATE TABLE contents ("
	" id INTEGER PRIMARY KEY AUTOINCREMENT,"
	" sha256 BLOB NOT NULL UNIQUE, width INTEGER NOT NULL, height INTEGER NOT NULL,"
	" taken TEXT, warning TEXT, error TEXT, error_pixel_limit INTEGER NOT NULL);"

	"CREATE TABLE photos ("
	" id INTEGER PRIMARY KEY AUTOINCREMENT,"
	" path BLOB UNIQUE, mount_length INTEGER NOT NULL,"
	" size INTEGER, modified_ns INTEGER, changed_ns INTEGER, inode INTEGER,"
	" content INTEGER REFERENCES contents ON DELETE SET NULL, error TEXT,"
	" deleted INTEGER NOT NULL, sequence INTEGER NOT NULL);"
	"CREATE INDEX photos_by_content ON photos (content, deleted);"
	"CREATE INDEX photos_by_sequence ON photos (sequence);"

	"CREATE TABLE backbones ("
	" id INTEGER PRIMARY KEY AUTOINCREMENT, key BLOB NOT NULL UNIQUE,"
	" model TEXT NOT NULL, fit TEXT NOT NULL, feature_count INTEGER NOT NULL,"
	" slots INTEGER NOT NULL, adopted INTEGER NOT NULL, origin BLOB NOT NULL, design BLOB,"
	" input INTEGER NOT NULL);"

	"CREATE TABLE calibrations ("
	" backbone INTEGER PRIMARY KEY REFERENCES backbones ON DELETE CASCADE,"
	" origin BLOB NOT NULL, data BLOB NOT NULL);"

	"CREATE TABLE features ("
	" content INTEGER NOT NULL REFERENCES contents ON DELETE CASCADE,"
	" backbone INTEGER NOT NULL REFERENCES backbones ON DELETE CASCADE,"
	" slot INTEGER NOT NULL,"
	" PRIMARY KEY (content, backbone), UNIQUE (backbone, slot)) WITHOUT ROWID;"

	"CREATE TABLE designs ("
	" id INTEGER PRIMARY KEY AUTOINCREMENT, data BLOB NOT NULL UNIQUE,"
	" bar REAL NOT NULL, shrink REAL NOT NULL, chosen INTEGER NOT NULL,"
	" built INTEGER NOT NULL);"
	"CREATE TABLE suitabilities ("
	" design INTEGER NOT NULL REFERENCES designs ON DELETE CASCADE, origin BLOB NOT NULL,"
	" input INTEGER NOT NULL, agreement REAL NOT NULL, good INTEGER NOT NULL,"
	" PRIMARY KEY (design, origin, input)) WITHOUT ROWID;"
	"CREATE TABLE packs ("
	" id INTEGER PRIMARY KEY AUTOINCREMENT,"
	" design INTEGER NOT NULL REFERENCES designs ON DELETE CASCADE, size INTEGER NOT NULL);"
	"CREATE TABLE copies ("
	" content INTEGER NOT NULL REFERENCES contents ON DELETE CASCADE,"
	" design INTEGER NOT NULL, pack INTEGER NOT NULL REFERENCES packs ON DELETE CASCADE,"
	" start INTEGER NOT NULL, size INTEGER NOT NULL,"
	" PRIMARY KEY (content, design)) WITHOUT ROWID;"
	"CREATE INDEX copies_by_pack ON copies (pack, start);"

	"CREATE TABLE heads ("
	" id INTEGER PRIMARY KEY AUTOINCREMENT,"
	" backbone INTEGER NOT NULL REFERENCES backbones ON DELETE CASCADE, name TEXT NOT NULL,"
	" version INTEGER NOT NULL, kept INTEGER NOT NULL, independent INTEGER NOT NULL,"
	" serving INTEGER NOT NULL, published INTEGER NOT NULL,"
	" UNIQUE (backbone, name, version));"
	"CREATE TABLE trainings ("
	" head INTEGER PRIMARY KEY REFERENCES heads ON DELETE CASCADE,"
	" time INTEGER NOT NULL, method TEXT NOT NULL, seed INTEGER NOT NULL,"
	" examples INTEGER NOT NULL, held_out INTEGER NOT NULL, accuracy REAL NOT NULL,"
	" recall REAL NOT NULL, sequence INTEGER NOT NULL, changes INTEGER NOT NULL,"
	" last_content INTEGER NOT NULL, note TEXT NOT NULL, tainted INTEGER NOT NULL);"
	"CREATE TABLE parts ("
	" head INTEGER NOT NULL REFERENCES heads ON DELETE CASCADE,"
	" name TEXT NOT NULL, checksum INTEGER NOT NULL, data BLOB NOT NULL,"
	" UNIQUE (head, name));"
	"CREATE TABLE courses ("
	" head TEXT PRIMARY KEY, last_version INTEGER NOT NULL,"
	" changes INTEGER NOT NULL) WITHOUT ROWID;"

	"CREATE TABLE classes ("
	" head INTEGER NOT NULL REFERENCES heads ON DELETE CASCADE,"
	" position INTEGER NOT NULL, name TEXT NOT NULL, synonyms TEXT NOT NULL,"
	" synset INTEGER NOT NULL, PRIMARY KEY (head, position)) WITHOUT ROWID;"

	"CREATE TABLE predictions ("
	" head INTEGER NOT NULL REFERENCES heads ON DELETE CASCADE,"
	" page INTEGER NOT NULL, records BLOB NOT NULL, UNIQUE (head, page));"
	"CREATE TABLE peaks ("
	" head INTEGER NOT NULL REFERENCES heads ON DELETE CASCADE,"
	" page INTEGER NOT NULL, scores BLOB NOT NULL, PRIMARY KEY (head, page)) WITHOUT ROWID;"

	"CREATE TABLE notes (name TEXT PRIMARY KEY, value BLOB NOT NULL);"

	/* No cascade here: only forgetting a photo may take its taught labels with it. */
	"CREATE TABLE taught ("
	" content INTEGER NOT NULL REFERENCES contents, head TEXT NOT NULL,"
	" label TEXT NOT NULL COLLATE NOCASE, negative INTEGER NOT NULL, grouping TEXT,"
	" mistaken INTEGER, doubted_since INTEGER, left_by INTEGER, sequence INTEGER NOT NULL,"
	" PRIMARY KEY (content, head, label)) WITHOUT ROWID;"
	"CREATE INDEX taught_by_label ON taught (head, label);";

static const char format_2[] =
	"CREATE TABLE spans (first INTEGER PRIMARY KEY, last INTEGER);"
	"INSERT INTO spans SELECT 0, NULL FROM counters WHERE name = 'sequence' AND value > 0;"

	/*
	 * Nothing tells a restored backup of format 1 from its original, so both count as copies.
	 */
	"INSERT INTO counters SELECT 'file', -1 FROM spans;"

	/* The default matches no decoders, so every earlier failure is tried again. */
	"ALTER TABLE contents ADD COLUMN error_codecs INTEGER NOT NULL DEFAULT 0;"

	"ALTER TABLE contents ADD COLUMN fingerprint INTEGER NOT NULL DEFAULT 0;"

	"ALTER TABLE classes ADD COLUMN ancestors TEXT NOT NULL DEFAULT '';"

	"ALTER TABLE heads ADD COLUMN tags INTEGER NOT NULL DEFAULT 0;"

	"CREATE TABLE forgotten (id INTEGER PRIMARY KEY, digest BLOB NOT NULL UNIQUE,"
	" path_since INTEGER);"

	"ALTER TABLE courses ADD COLUMN kind INTEGER NOT NULL DEFAULT 0;"
	"ALTER TABLE courses ADD COLUMN kind_chosen INTEGER NOT NULL DEFAULT 0;"

	"ALTER TABLE taught ADD COLUMN taught_at INTEGER NOT NULL DEFAULT 0;"
	"ALTER TABLE taught ADD COLUMN taught_by TEXT NOT NULL DEFAULT '';"
	"CREATE TABLE batches ("
	" time INTEGER PRIMARY KEY, number INTEGER NOT NULL, author TEXT NOT NULL,"
	" command TEXT NOT NULL, undoes INTEGER NOT NULL, undone INTEGER NOT NULL,"
	" size INTEGER NOT NULL);"

	/*
	 * A row of taught as it was before the batch, with a NULL "negative" if there was none.
	 * "outcome" is the "taught_at" that the batch left, or NULL if it left no row. salvage.c
	 * tells the two tables' pages apart by "grouping", which is where taught has an integer.
	 */
	"CREATE TABLE label_changes ("
	" content INTEGER NOT NULL REFERENCES contents ON DELETE CASCADE, head TEXT NOT NULL,"
	" label TEXT NOT NULL COLLATE NOCASE,"
	" batch INTEGER NOT NULL REFERENCES batches ON DELETE CASCADE, outcome INTEGER,"
	" negative INTEGER, doubted_since INTEGER, left_by INTEGER, grouping TEXT,"
	" taught_at INTEGER, taught_by TEXT,"
	" PRIMARY KEY (content, head, label, batch)) WITHOUT ROWID;"
	"CREATE INDEX label_changes_by_batch ON label_changes (batch);"

	/* The same for a row of courses, whose "kind_chosen" is the outcome. */
	"CREATE TABLE kind_changes ("
	" batch INTEGER NOT NULL REFERENCES batches ON DELETE CASCADE, head TEXT NOT NULL,"
	" outcome INTEGER, kind INTEGER NOT NULL, kind_chosen INTEGER NOT NULL,"
	" PRIMARY KEY (batch, head)) WITHOUT ROWID;"

	/* Copies need an agreement of 0.99 for another model, unless the design was given one. */
	"UPDATE suitabilities SET good = 0 WHERE agreement < 0.99 AND design IN"
	" (SELECT id FROM designs JOIN suitabilities own ON own.design = id"
	" WHERE bar = own.agreement - 0.02) AND agreement - 0.02 !="
	" (SELECT bar FROM designs WHERE id = design);"
	"UPDATE designs SET bar = 0.99 WHERE bar IN"
	" (SELECT agreement - 0.02 FROM suitabilities WHERE design = id);";

/*
 * Entry N turns format N into N + 1. A new catalog goes through all of them, so it cannot differ
 * from a migrated one. The entry of a released format never changes. A column that is added needs a
 * DEFAULT, by which salvage.c knows that older rows lack it.
 */
static const char *const migrations[CATALOG_VERSION] = { format_1, format_2 };

int schema_migrate(struct catalog *catalog, int from, int to, struct error *err)
{
	char stamp[48];
	int ret;

	snprintf(stamp, sizeof(stamp), "PRAGMA user_version = %d", to);
	ret = catalog_begin_unnumbered(catalog, err);
	for (int format = from; !ret && format < to; format++)
		ret = db_script(catalog, migrations[format], err);
	if (!ret)
		ret = db_script(catalog, stamp, err);
	return catalog_end(catalog, ret, err);
}

int schema_use_log(struct catalog *catalog, struct error *err)
{
	int ret = catalog_lock_for_writing(catalog, db_script, "PRAGMA journal_mode = WAL",
					   LOCK_WRITER, err);

	catalog_unlock_writing(catalog);
	return ret;
}

int schema_check_header(const struct catalog *catalog, int64_t application, int64_t format,
			struct error *err)
{
	if (application != APPLICATION_ID || format < 1)
		return error_set(err, -EINVAL, "%s/" CATALOG_DATABASE " is not an NDPipe catalog",
				 catalog->folder);
	if (format > CATALOG_VERSION)
		return error_set(err, -ENOTSUP,
				 "the catalog in %s has format %" PRId64
				 ", newer than this program's %d: upgrade NDPipe",
				 catalog->folder, format, CATALOG_VERSION);
	return 0;
}

int schema_identify(struct catalog *catalog, int *format, struct error *err)
{
	int64_t application = 0, version = 0, tables = 0;
	int ret;

	ret = db_get(catalog, DB_INTO(&application, &version, &tables), db_read_numbers, err,
		     "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)"
		     " FROM pragma_application_id, pragma_user_version");
	if (ret < 0)
		return ret;
	if (tables || version) {
		ret = schema_check_header(catalog, application, version, err);
		if (ret)
			return ret;
	}
	*format = (int)version;
	return db_script(
		catalog,
		"PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON;"
		"PRAGMA journal_size_limit = 67108864",
		err);
}
