// SPDX-License-Identifier: MIT
#include "catalog/predictions.h"

#include "catalog/db.h"

/* With LABELS_KEPT labels each, this many records just fit one of SQLite's pages. */
#define PAGE_RECORDS 48

/* A record is its number of labels plus one, or zero if it is absent, and then the labels. */
typedef uint32_t record_mark;

#define LONGEST_RECORD (sizeof(record_mark) + LABELS_KEPT * sizeof(struct label))

static size_t record_size(const struct stored_head *head)
{
	return sizeof(record_mark) + head->kept * sizeof(struct label);
}

/* The records in a column, or NULL if it is not the size of a page. */
static const char *page_records(const struct stored_head *head, sqlite3_stmt *row, int column)
{
	const char *records = sqlite3_column_blob(row, column);

	return (size_t)sqlite3_column_bytes(row, column) == PAGE_RECORDS * record_size(head) ?
		       records :
		       NULL;
}

/* A record that makes no sense counts as absent, and "check" has it computed again. */
static bool unpack(struct prediction *prediction, const struct stored_head *head,
		   const char *record)
{
	record_mark mark;

	memcpy(&mark, record, sizeof(mark));
	if (!mark || mark > head->kept + 1)
		return false;
	prediction->count = mark - 1;
	for (size_t i = 0; i < prediction->count; i++) {
		struct label *label = &prediction->labels[i];

		memcpy(label, record + sizeof(mark) + i * sizeof(*label), sizeof(*label));
		if (label->index >= head->class_count || !(label->score >= 0 && label->score <= 1))
			return false;
	}
	return true;
}

static int load_page(struct catalog *catalog, const struct stored_head *head, int64_t content,
		     char *page, struct error *err)
{
	const char *records;
	sqlite3_stmt *row;
	int ret;

	ret = db_first(catalog, &row, err,
		       "SELECT records FROM predictions WHERE head = ? AND page = ?",
		       DB_INT(head->id), DB_INT(content / PAGE_RECORDS));
	if (ret < 0)
		return ret;
	records = ret ? page_records(head, row, 0) : NULL;
	if (records)
		memcpy(page, records, PAGE_RECORDS * record_size(head));
	else
		memset(page, 0, PAGE_RECORDS * record_size(head));
	db_stop(row);
	return 0;
}

int prediction_load(struct catalog *catalog, const struct stored_head *head, int64_t content,
		    struct prediction *prediction, struct error *err)
{
	char page[PAGE_RECORDS * LONGEST_RECORD];

	return load_page(catalog, head, content, page, err) ?:
							      unpack(prediction, head,
								     page + (uint64_t)content % PAGE_RECORDS * record_size(head));
}

int prediction_store(struct catalog *catalog, const struct stored_head *head, int64_t content,
		     const struct prediction *prediction, struct error *err)
{
	static const char empty[PAGE_RECORDS * LONGEST_RECORD];
	char page[sizeof(empty)],
		*record = page + (uint64_t)content % PAGE_RECORDS * record_size(head);
	size_t size = PAGE_RECORDS * record_size(head);
	int ret;

	ret = load_page(catalog, head, content, page, err);
	if (ret)
		return ret;
	memset(record, 0, record_size(head));
	if (prediction) {
		record_mark mark = MIN(prediction->count, head->kept) + 1;

		memcpy(record, &mark, sizeof(mark));
		memcpy(record + sizeof(mark), prediction->labels,
		       (mark - 1) * sizeof(struct label));
	}
	if (!memcmp(page, empty, size))
		return db_run(catalog, err, "DELETE FROM predictions WHERE head = ? AND page = ?",
			      DB_INT(head->id), DB_INT(content / PAGE_RECORDS));
	return db_run(
		catalog, err,
		"INSERT INTO predictions VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET records = ?3",
		DB_INT(head->id), DB_INT(content / PAGE_RECORDS), DB_BLOB(page, size));
}

int predictions_visit(struct catalog *catalog, const struct stored_head *head,
		      prediction_visitor *visit, void *context, struct error *err)
{
	struct prediction prediction;
	sqlite3_stmt *row;
	int ret;

	for (ret = db_first(catalog, &row, err,
			    "SELECT page, records FROM predictions WHERE head = ? ORDER BY page",
			    DB_INT(head->id));
	     ret > 0; ret = db_next(catalog, row, err)) {
		int64_t first = sqlite3_column_int64(row, 0) * PAGE_RECORDS;
		const char *records = page_records(head, row, 1);

		for (int i = 0; records && i < PAGE_RECORDS; i++) {
			ret = unpack(&prediction, head, records + i * record_size(head)) ?
				      visit(context, first + i, &prediction) :
				      0;
			if (ret) {
				db_stop(row);
				return ret;
			}
		}
	}
	return ret;
}
