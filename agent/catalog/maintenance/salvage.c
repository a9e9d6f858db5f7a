// SPDX-License-Identifier: MIT
/*
 * Each table and index is a tree, which is walked from its root. A page that no walk reaches hung
 * below a damaged one, and goes to the one damaged tree whose columns its records fit. No deleted
 * row can come back that way, since the catalog zeroes the pages that it frees.
 */
#include "catalog/maintenance/salvage.h"

#include <stdlib.h>

#include "base/text.h"
#include "catalog/db.h"

/* SQLite's own limit. */
#define MAX_DEPTH 20

struct column {
	int type; /* of its values; SQLITE_NULL if none is declared */
	bool may_be_null;
	bool is_rowid; /* so its records hold NULL */
};

struct tree {
	char name[64], table[64]; /* the same, unless it is the index of a table */
	bool is_index; /* in the file: so is a table WITHOUT ROWID */
	bool is_table; /* of the catalog's own */
	uint32_t root; /* 0 if unknown */
	bool damaged;
	struct column columns[BTREE_MAX_VALUES]; /* in the order of its records */
	size_t column_count;
	size_t fewest_values; /* a row from before a migration lacks the columns that it added */
	sqlite3_stmt *insert;
};

struct salvage {
	struct catalog *to;
	const struct btree_file *file;
	bool *taken; /* by page number */
	struct btree_record record;
	int64_t rows;
	struct error *err;
};

static int declared_type(const char *name)
{
	static const char *const names[] = { [SQLITE_INTEGER] = "INTEGER",
					     [SQLITE_FLOAT] = "REAL",
					     [SQLITE_TEXT] = "TEXT",
					     [SQLITE_BLOB] = "BLOB" };

	for (int type = SQLITE_INTEGER; type <= SQLITE_BLOB; type++)
		if (!strcmp(name, names[type]))
			return type;
	return SQLITE_NULL;
}

/* Fill in the columns, and list their names and the values to insert. ?1 is a record's count. */
static int read_columns(struct salvage *salvage, struct tree *tree, sqlite3_str *names,
			sqlite3_str *values)
{
	sqlite3_stmt *row;
	int ret;

	ret = db_query(salvage->to, &row, salvage->err,
		       "SELECT 0, cid, name, upper(type), \"notnull\", pk, dflt_value"
		       " FROM pragma_table_info(?2) WHERE NOT ?3 UNION ALL SELECT 1, seqno,"
		       " coalesce(i.name, 'row'), coalesce(type, 'INTEGER'), \"notnull\", 0,"
		       " dflt_value FROM pragma_index_xinfo(?1) i"
		       " LEFT JOIN pragma_table_info(?2) USING (cid) WHERE ?3 ORDER BY 2",
		       DB_TEXT(tree->name), DB_TEXT(tree->table), DB_INT(tree->is_index));
	while (tree->column_count < BTREE_MAX_VALUES &&
	       db_next(salvage->to, row, &ret, salvage->err)) {
		int type = declared_type(db_text(row, 3)), place = (int)tree->column_count++;
		const char *comma = place ? ", " : "", *fallback = db_text(row, 6);

		tree->columns[place] = (struct column){
			.type = type,
			.may_be_null = !sqlite3_column_int(row, 4),
			.is_rowid = sqlite3_column_int(row, 5) && type == SQLITE_INTEGER,
		};
		if (!*fallback)
			tree->fewest_values = tree->column_count;
		sqlite3_str_appendf(names, "%s\"%w\"", comma, db_text(row, 2));
		sqlite3_str_appendf(values, "%siif(?1 > %d, ?%d, %s)", comma, place, place + 2,
				    *fallback ? fallback : "NULL");
	}
	db_stop(row);
	return ret;
}

static int prepare_insert(struct salvage *salvage, struct tree *tree)
{
	sqlite3 *db = salvage->to->db;
	sqlite3_str *names = sqlite3_str_new(db), *values = sqlite3_str_new(db);
	char *create = NULL, *insert = NULL;
	int ret;

	ret = read_columns(salvage, tree, names, values);
	if (ret)
		goto release;
	create = sqlite3_mprintf("CREATE TEMP TABLE \"found_%w\" (%s)", tree->name,
				 sqlite3_str_value(names));
	insert = sqlite3_mprintf("INSERT OR IGNORE INTO \"%s%w\" (%s) VALUES (%s)",
				 tree->is_table ? "" : "found_", tree->name,
				 sqlite3_str_value(names), sqlite3_str_value(values));
	if (!create || !insert)
		ret = error_memory(salvage->err);
	if (!ret && !tree->is_table)
		ret = db_script(salvage->to, create, salvage->err);
	if (!ret && sqlite3_prepare_v2(db, insert, -1, &tree->insert, NULL))
		ret = db_failure(db, salvage->to->folder, salvage->err);
release:
	sqlite3_free(create);
	sqlite3_free(insert);
	sqlite3_free(sqlite3_str_finish(names));
	sqlite3_free(sqlite3_str_finish(values));
	return ret;
}

static bool value_fits(const struct btree_value *value, const struct column *column)
{
	if (column->is_rowid || value->type == SQLITE_NULL)
		return value->type == SQLITE_NULL && (column->is_rowid || column->may_be_null);
	if (column->type == SQLITE_NULL)
		return value->type != SQLITE_BLOB;
	/* SQLite stores a whole REAL as an integer. */
	return value->type == column->type ||
		(value->type == SQLITE_INTEGER && column->type == SQLITE_FLOAT);
}

static bool record_fits(const struct btree_record *record, const struct tree *tree)
{
	if (record->count < tree->fewest_values || record->count > tree->column_count)
		return false;
	for (size_t i = 0; i < record->count; i++)
		if (!value_fits(&record->values[i], &tree->columns[i]))
			return false;
	return true;
}

static void bind_value(sqlite3_stmt *insert, int place, const struct btree_value *value)
{
	const struct slice *bytes = &value->bytes;

	if (value->type == SQLITE_INTEGER)
		sqlite3_bind_int64(insert, place, value->integer);
	else if (value->type == SQLITE_FLOAT)
		sqlite3_bind_double(insert, place, value->real);
	else if (value->type == SQLITE_TEXT)
		sqlite3_bind_text(insert, place, (const char *)bytes->data, (int)bytes->size,
				  SQLITE_STATIC);
	else if (value->type == SQLITE_BLOB)
		sqlite3_bind_blob(insert, place, bytes->data, (int)bytes->size, SQLITE_STATIC);
}

/* Returns 1, or 0 if it breaks one of the table's constraints. */
static int insert_record(struct salvage *salvage, const struct tree *tree)
{
	const struct btree_record *record = &salvage->record;
	int ret = 0;

	sqlite3_bind_int(tree->insert, 1, (int)record->count);
	for (int i = 0; i < (int)record->count; i++) {
		if (tree->columns[i].is_rowid)
			sqlite3_bind_int64(tree->insert, i + 2, record->rowid);
		else
			bind_value(tree->insert, i + 2, &record->values[i]);
	}
	db_next(salvage->to, tree->insert, &ret, salvage->err);
	sqlite3_clear_bindings(tree->insert);
	return ret ?: sqlite3_changes(salvage->to->db);
}

static int take_records(struct salvage *salvage, struct tree *tree, const struct btree_page *page)
{
	for (uint32_t cell = 0; cell < btree_record_count(page); cell++) {
		int ret = btree_read_record(page, cell, &salvage->record);

		if (ret < 0)
			return error_memory(salvage->err);
		if (ret && record_fits(&salvage->record, tree))
			ret = insert_record(salvage, tree);
		else
			ret = 0;
		if (ret < 0)
			return ret;
		salvage->rows += ret;
		tree->damaged |= !ret;
	}
	return 0;
}

/* NOLINTNEXTLINE(misc-no-recursion): MAX_DEPTH bounds it. */
static int walk_tree(struct salvage *salvage, struct tree *tree, uint32_t number, int depth)
{
	struct btree_page page = { .file = salvage->file,
				   .data = malloc(salvage->file->page_size) };
	int ret = 0;

	if (!page.data)
		return error_memory(salvage->err);
	if (depth == MAX_DEPTH || !btree_read_page(&page, number) || salvage->taken[number] ||
	    page.is_index != tree->is_index) {
		tree->damaged = true;
		goto release;
	}
	salvage->taken[number] = true;
	ret = take_records(salvage, tree, &page);
	for (uint32_t cell = 0; !ret && !page.is_leaf && cell <= page.cell_count; cell++)
		ret = walk_tree(salvage, tree, btree_child(&page, cell), depth + 1);
release:
	free(page.data);
	return ret;
}

/* Whether it has records that can be read, and all of those fit. */
static bool page_fits(struct salvage *salvage, const struct btree_page *page,
		      const struct tree *tree)
{
	bool any = false;

	if (page->is_index != tree->is_index)
		return false;
	for (uint32_t cell = 0; cell < btree_record_count(page); cell++) {
		if (btree_read_record(page, cell, &salvage->record) <= 0)
			continue;
		if (!record_fits(&salvage->record, tree))
			return false;
		any = true;
	}
	return any;
}

static int take_stray_pages(struct salvage *salvage, struct tree *trees, size_t count)
{
	struct btree_page page = { .file = salvage->file,
				   .data = malloc(salvage->file->page_size) };
	int ret = 0;

	if (!page.data)
		return error_memory(salvage->err);
	for (uint32_t number = 1; !ret && number <= salvage->file->page_count; number++) {
		struct tree *owner = NULL;
		size_t candidates = 0;

		if (salvage->taken[number] || !btree_read_page(&page, number))
			continue;
		for (size_t i = 0; i < count; i++) {
			if (trees[i].damaged && page_fits(salvage, &page, &trees[i])) {
				owner = &trees[i];
				candidates++;
			}
		}
		if (candidates != 1)
			continue;
		salvage->taken[number] = true;
		ret = take_records(salvage, owner, &page);
	}
	free(page.data);
	return ret;
}

static int salvage_trees(struct salvage *salvage, struct tree *trees, size_t count)
{
	bool damaged = false;

	for (size_t i = 0; i < count; i++) {
		int ret;

		ret = walk_tree(salvage, &trees[i], trees[i].root, 0);
		if (ret)
			return ret;
		damaged |= trees[i].damaged;
	}
	return damaged ? take_stray_pages(salvage, trees, count) : 0;
}

/* The file's own list of its trees says where their roots are. */
static int salvage_schema(struct salvage *salvage)
{
	struct tree schema = { .name = "sqlite_schema", .table = "sqlite_schema", .root = 1 };
	int ret;

	ret = prepare_insert(salvage, &schema);
	if (!ret)
		ret = salvage_trees(salvage, &schema, 1);
	sqlite3_finalize(schema.insert);
	return ret;
}

static void read_tree(void *item, sqlite3_stmt *row)
{
	struct tree *tree = item;

	text_copy(tree->name, db_text(row, 0));
	text_copy(tree->table, db_text(row, 1));
	tree->is_index = sqlite3_column_int(row, 2);
	tree->is_table = sqlite3_column_int(row, 3);
	tree->root = (uint32_t)sqlite3_column_int(row, 4);
}

int64_t salvage_rows(struct catalog *to, const struct btree_file *file, struct error *err)
{
	struct salvage salvage = { .to = to, .file = file, .err = err };
	struct tree *trees = NULL;
	size_t count = 0;
	int ret;

	salvage.taken = calloc((size_t)file->page_count + 1, sizeof(*salvage.taken));
	if (!salvage.taken)
		return error_memory(err);
	ret = salvage_schema(&salvage);
	if (ret)
		goto release;
	ret = db_list(to, &trees, &count, read_tree, err,
		      "SELECT name, tbl_name, EXISTS (SELECT 1 FROM pragma_index_xinfo(s.name)),"
		      " type = 'table' AND name NOT GLOB 'sqlite_*',"
		      " (SELECT rootpage FROM found_sqlite_schema WHERE name = s.name)"
		      " FROM main.sqlite_schema s WHERE rootpage ORDER BY s.rowid");
	for (size_t i = 0; !ret && i < count; i++)
		ret = prepare_insert(&salvage, &trees[i]);
	if (ret)
		goto release;
	ret = salvage_trees(&salvage, trees, count);
	if (ret)
		goto release;
	ret = db_script(to, "CREATE TEMP TABLE damaged (name)", err);
	for (size_t i = 0; !ret && i < count; i++)
		if (trees[i].is_table && trees[i].damaged)
			ret = db_run(to, err, "INSERT INTO damaged VALUES (?)",
				     DB_TEXT(trees[i].name));
release:
	for (size_t i = 0; i < count; i++)
		sqlite3_finalize(trees[i].insert);
	free(trees);
	free(salvage.taken);
	bytes_release(&salvage.record.payload);
	return ret ?: salvage.rows;
}
