// SPDX-License-Identifier: MIT
#include "catalog/copies.h"

#include <fcntl.h>
#include <stdlib.h>

#include "base/file.h"
#include "catalog/db.h"
#include "catalog/files/copy_pack.h"
#include "catalog/files/record_file.h"

/* A pack that has passed this size takes no more. Forgetting one photo rewrites its pack. */
#define PACK_BYTES (64 * MIB)

static int open_pack(struct pack **pack, const struct catalog *catalog, int64_t number,
		     const struct copy_design *design, bool writable, struct error *err)
{
	char folder[PATH_MAX];
	int ret = catalog_subfolder(catalog, folder, COPIES_FOLDER, writable, err);

	if (ret)
		return ret;
	return pack_open(pack, folder, number, design, writable, err);
}

int copy_exists(struct catalog *catalog, const struct stored_design *design, int64_t content,
		struct error *err)
{
	return db_exists(catalog, err, "SELECT 1 FROM copies WHERE content = ? AND design = ?",
			 DB_INT(content), DB_INT(design->id));
}

/* Without a snapshot the pack may be rewritten meanwhile, and the copy then only seems damaged. */
int copy_load(struct catalog *catalog, const struct stored_design *design, int64_t content,
	      struct bytes *out, struct error *err)
{
	int64_t number, start, size;
	struct pack *pack = NULL;
	int ret = db_get(catalog, DB_INTO(&number, &start, &size), db_read_numbers, err,
			 "SELECT pack, start, size FROM copies WHERE content = ? AND design = ?",
			 DB_INT(content), DB_INT(design->id));

	if (ret <= 0)
		return ret;
	ret = open_pack(&pack, catalog, number, &design->design, false, err);
	if (!ret)
		ret = pack_read(pack, start, size, content, out, err);
	pack_close(pack);
	if (ret == ERROR_DAMAGED_COPY)
		return 0;
	return ret ?: 1;
}

/* Returns 0 in *@number if the design has gone. */
static int add_pack(struct catalog *catalog, int64_t design, int64_t *number, struct error *err)
{
	int ret;

	ret = db_run(catalog, err, "UPDATE designs SET built = ? WHERE id = ? AND NOT built",
		     DB_INT(catalog->sequence), DB_INT(design));
	if (ret)
		return ret;
	return db_number(catalog, number, err,
			 "INSERT INTO packs (design, size) SELECT id, ? FROM designs WHERE id = ?"
			 " RETURNING id",
			 DB_INT(PACK_HEADER_SIZE), DB_INT(design));
}

/* Only bytes past a pack's committed size are written, so a crash harms no copy. */
static int append(struct catalog *catalog, const struct stored_design *design, int64_t number,
		  int64_t content, struct slice copy, struct error *err)
{
	int64_t start = 0;
	int ret = db_number(catalog, &start, err,
			    "UPDATE packs SET size = size + ?1 WHERE id = ?2 RETURNING size - ?1",
			    DB_INT(PACK_RECORD_OVERHEAD + copy.size), DB_INT(number));

	if (!ret && !pack_has_number(catalog->pack, number)) {
		ret = pack_sync(catalog->pack, err);
		pack_close(catalog->pack);
		catalog->pack = NULL;
		if (!ret)
			ret = open_pack(&catalog->pack, catalog, number, &design->design, true,
					err);
	}
	if (!ret)
		ret = pack_write(catalog->pack, start, content, copy, err);
	if (ret)
		return ret;
	return db_run(catalog, err, "REPLACE INTO copies VALUES (?, ?, ?, ?, ?)", DB_INT(content),
		      DB_INT(design->id), DB_INT(number), DB_INT(start), DB_INT(copy.size));
}

int copy_store(struct catalog *catalog, const struct stored_design *design, int64_t content,
	       struct slice copy, struct error *err)
{
	int64_t number = 0;
	int ret = db_number(
		catalog, &number, err,
		"SELECT iif(size < ?, id, 0) FROM packs WHERE design = ? ORDER BY id DESC LIMIT 1",
		DB_INT(PACK_BYTES), DB_INT(design->id));

	if (!ret && !number)
		ret = add_pack(catalog, design->id, &number, err);
	if (ret || !number)
		return ret;
	ret = append(catalog, design, number, content, copy, err);
	return ret ?: 1;
}

int copies_list_lacking(struct catalog *catalog, const struct stored_design *design, int64_t *after,
			size_t most, struct word_list *paths, struct error *err)
{
	sqlite3_stmt *row;
	int ret;

	ret = db_query(
		catalog, &row, err,
		"SELECT p.id, path FROM photos p JOIN contents c ON c.id = content"
		" WHERE p.id > ? AND NOT deleted AND c.error IS NULL AND NOT EXISTS (SELECT 1"
		" FROM copies WHERE content = c.id AND design = ?) ORDER BY p.id LIMIT ?",
		DB_INT(*after), DB_INT(design->id), DB_INT(most));
	while (db_next(catalog, row, &ret, err)) {
		*after = sqlite3_column_int64(row, 0);
		ret = word_list_add_copy(paths, db_text(row, 1), err);
	}
	return ret;
}

int copies_count(struct catalog *catalog, struct copy_counts *counts, struct error *err)
{
	int ret;

	ret = db_number(catalog, &counts->copies, err, "SELECT count(*) FROM copies");
	if (ret)
		return ret;
	return db_number(catalog, &counts->bytes, err, "SELECT sum(size) FROM packs");
}

int copies_remove(struct catalog *catalog, struct error *err)
{
	int ret;

	if (!catalog_exists(catalog))
		return 0;
	ret = catalog_begin_write(catalog, err);
	if (!ret)
		ret = db_run(catalog, err, "DELETE FROM designs");
	ret = catalog_end(catalog, ret, err);
	if (ret)
		return ret;
	return copies_repack(catalog, true, err);
}

/* One pass over the copies of a pack, within a transaction. */
struct pack_pass {
	int64_t pack;
	int64_t target; /* the pack that the sound copies move to, or 0 */
	bool drops; /* the rows of the damaged ones */
	int64_t seen, damaged;
};

static void read_pack_design(void *item, sqlite3_stmt *row)
{
	struct stored_design *design = item;

	design->id = sqlite3_column_int64(row, 0);
	db_design(row, 1, &design->design);
}

/* With @moves, the sound copies go to a new pack. */
static int pass_over_pack(struct catalog *catalog, struct pack_pass *pass, bool moves,
			  struct error *err)
{
	struct stored_design design = { 0 };
	struct bytes copy = { 0 };
	int64_t *contents = NULL;
	size_t count = 0;
	int ret;

	ret = db_get(
		catalog, &design, read_pack_design, err,
		"SELECT design, data FROM packs p JOIN designs d ON d.id = design WHERE p.id = ?",
		DB_INT(pass->pack));
	if (ret > 0 && moves)
		ret = add_pack(catalog, design.id, &pass->target, err);
	if (ret < 0)
		return ret;
	ret = db_numbers(catalog, &contents, &count, err,
			 "SELECT content FROM copies WHERE pack = ? ORDER BY start",
			 DB_INT(pass->pack));
	for (size_t i = 0; ret >= 0 && i < count; i++) {
		copy.size = 0;
		ret = copy_load(catalog, &design, contents[i], &copy, err);
		pass->seen++;
		pass->damaged += !ret;
		if (!ret && pass->drops)
			ret = db_run(catalog, err,
				     "DELETE FROM copies WHERE content = ? AND design = ?",
				     DB_INT(contents[i]), DB_INT(design.id));
		else if (ret > 0 && pass->target)
			ret = append(catalog, &design, pass->target, contents[i],
				     bytes_slice(&copy), err);
	}
	bytes_release(&copy);
	free(contents);
	return MIN(ret, 0);
}

int copies_check(struct catalog *catalog, int64_t *checked, int64_t *damaged, struct error *err)
{
	int64_t *packs;
	size_t count;
	int ret = db_numbers(catalog, &packs, &count, err, "SELECT id FROM packs");

	for (size_t i = 0; !ret && i < count; i++) {
		struct pack_pass look = { .pack = packs[i] },
				 mend = { .pack = packs[i], .drops = true };

		ret = catalog_begin_read(catalog, err);
		if (!ret)
			ret = pass_over_pack(catalog, &look, false, err);
		ret = catalog_end(catalog, ret, err);
		*checked += look.seen;
		if (ret || !look.damaged)
			continue;
		ret = catalog_begin_write(catalog, err);
		if (!ret)
			ret = pass_over_pack(catalog, &mend, false, err);
		ret = catalog_end(catalog, ret, err);
		*damaged += mend.damaged;
	}
	free(packs);
	return ret;
}

static int rewrite_pack(struct catalog *catalog, int64_t number, struct error *err)
{
	struct pack_pass pass = { .pack = number, .drops = true };
	int ret = catalog_begin_write(catalog, err);

	if (!ret)
		ret = pass_over_pack(catalog, &pass, true, err);
	if (!ret)
		ret = db_run(catalog, err,
			     "DELETE FROM packs WHERE id = ? OR (id = ? AND size = ?)",
			     DB_INT(number), DB_INT(pass.target), DB_INT(PACK_HEADER_SIZE));
	return catalog_end(catalog, ret, err);
}

int copies_committed_size(void *catalog, const char *name, int64_t *size, struct error *err)
{
	int64_t number;
	int ret;

	if (!pack_parse_name(name, &number))
		return 0;
	ret = db_number(catalog, size, err, "SELECT size FROM packs WHERE id = ?", DB_INT(number));
	return ret ?: 1;
}

/* The packs that hold bytes of copies that have been dropped. */
static int list_loose_packs(struct catalog *catalog, int64_t **packs, size_t *count,
			    struct error *err)
{
	return db_numbers(catalog, packs, count, err,
			  "SELECT id FROM packs p WHERE size != ? +"
			  " (SELECT total(size + ?) FROM copies WHERE pack = p.id)",
			  DB_INT(PACK_HEADER_SIZE), DB_INT(PACK_RECORD_OVERHEAD));
}

int copies_repack(struct catalog *catalog, bool wait, struct error *err)
{
	char folder[PATH_MAX];
	int64_t *packs;
	size_t count;
	int ret;

	ret = catalog_subfolder(catalog, folder, COPIES_FOLDER, false, err);
	if (ret)
		return ret;
	ret = catalog_lock(catalog, LOCK_FEATURES, F_WRLCK, wait, err);
	if (ret)
		return ret;
	ret = list_loose_packs(catalog, &packs, &count, err);
	for (size_t i = 0; !ret && i < count; i++)
		ret = rewrite_pack(catalog, packs[i], err);
	free(packs);
	if (ret)
		goto unlock;
	ret = catalog_begin_write(catalog, err);
	if (!ret)
		ret = record_files_trim(folder, copies_committed_size, catalog, err);
	ret = catalog_end(catalog, ret, err);
unlock:
	catalog_unlock(catalog, LOCK_FEATURES);
	return ret;
}

#define UNUSED_COPIES                                                                       \
	"copies WHERE NOT EXISTS (SELECT 1 FROM photos WHERE content = copies.content AND " \
	"deleted = 0)"

/* Returns 1 if a pack is loose, or if a rewrite that was cut short left one without its row. */
static int needs_repacking(struct catalog *catalog, struct error *err)
{
	struct word_list names = { 0 };
	char folder[PATH_MAX];
	int64_t *packs, size;
	size_t count;
	int ret = list_loose_packs(catalog, &packs, &count, err);

	free(packs);
	if (ret || count)
		return ret ?: 1;
	ret = catalog_subfolder(catalog, folder, COPIES_FOLDER, false, err);
	if (!ret)
		ret = file_list_folder(&names, folder, "*", err);
	for (size_t i = 0; !ret && i < names.count; i++) {
		ret = copies_committed_size(catalog, names.words[i], &size, err);
		if (ret > 0)
			ret = !size;
	}
	word_list_release(&names);
	return ret;
}

int copies_erase_unused(struct catalog *catalog, bool wait, struct error *err)
{
	int ret = db_exists(catalog, err, "SELECT 1 FROM " UNUSED_COPIES " LIMIT 1");

	if (ret > 0) {
		ret = catalog_begin_write(catalog, err);
		if (!ret)
			ret = db_run(catalog, err, "DELETE FROM " UNUSED_COPIES);
		ret = catalog_end(catalog, ret, err);
	}
	if (!ret)
		ret = needs_repacking(catalog, err);
	if (ret <= 0)
		return ret;
	return copies_repack(catalog, wait, err);
}
