// SPDX-License-Identifier: MIT
#include "catalog/predictions.h"

#include <stdlib.h>

#include "catalog/db.h"
#include "catalog/features.h"

/* With LABELS_KEPT labels each, this many records just fit one of SQLite's pages. */
#define PAGE_RECORDS 48

/* A record is its number of labels plus one, or zero if it is absent, and then the labels. */
typedef uint32_t record_prefix;

#define LONGEST_RECORD (sizeof(record_prefix) + LABELS_KEPT * sizeof(struct label))

/*
 * Classes fall into this many groups, by their index modulo it. A page's peak for a group is the
 * highest sum of that group's scores in any of its records.
 */
#define PEAKS 128

static size_t record_size(const struct stored_head *head)
{
	return sizeof(record_prefix) + head->kept * sizeof(struct label);
}

static size_t page_size(const struct stored_head *head)
{
	return PAGE_RECORDS * record_size(head);
}

/* Where the record of @content is within its page. */
static size_t record_offset(const struct stored_head *head, int64_t content)
{
	return (uint64_t)content % PAGE_RECORDS * record_size(head);
}

/* A record that makes no sense counts as absent, and "check" has it computed again. */
static bool unpack(struct prediction *prediction, const struct stored_head *head,
		   const char *record)
{
	record_prefix prefix;

	memcpy(&prefix, record, sizeof(prefix));
	if (!prefix || prefix > head->kept + 1)
		return false;
	prediction->count = prefix - 1;
	for (size_t i = 0; i < prediction->count; i++) {
		struct label *label = &prediction->labels[i];

		memcpy(label, record + sizeof(prefix) + i * sizeof(*label), sizeof(*label));
		if (label->index >= head->class_count || !(label->score >= 0 && label->score <= 1))
			return false;
	}
	return true;
}

/* A page that is absent, or has the wrong size, has no records. */
static int load_page(struct catalog *catalog, const struct stored_head *head, int64_t content,
		     char *page, struct error *err)
{
	struct slice records = { 0 };
	sqlite3_stmt *row;
	int ret = db_query(catalog, &row, err,
			   "SELECT records FROM predictions WHERE head = ? AND page = ?",
			   DB_INT(head->id), DB_INT(content / PAGE_RECORDS));

	if (db_next(catalog, row, &ret, err))
		records = db_blob(row, 0);
	if (records.data && records.size == page_size(head))
		memcpy(page, records.data, records.size);
	else
		memset(page, 0, page_size(head));
	db_stop(row);
	return ret;
}

int prediction_load(struct catalog *catalog, const struct stored_head *head, int64_t content,
		    struct prediction *prediction, struct error *err)
{
	char page[PAGE_RECORDS * LONGEST_RECORD];
	int ret;

	ret = load_page(catalog, head, content, page, err);
	if (ret)
		return ret;
	return unpack(prediction, head, page + record_offset(head, content));
}

static void pack(char *record, const struct stored_head *head, const struct prediction *prediction)
{
	record_prefix prefix = prediction ? MIN(prediction->count, head->kept) + 1 : 0;

	memset(record, 0, record_size(head));
	memcpy(record, &prefix, sizeof(prefix));
	if (prediction)
		memcpy(record + sizeof(prefix), prediction->labels,
		       (prefix - 1) * sizeof(struct label));
}

static size_t peak_count(const struct stored_head *head)
{
	return MIN(head->class_count, PEAKS);
}

/* Rounded up, with one more for the rounding of a search's own sums. */
static void find_peaks(uint16_t peaks[PEAKS], const struct stored_head *head, const char *page)
{
	for (int i = 0; i < PAGE_RECORDS; i++) {
		struct prediction prediction;
		const struct label *labels = prediction.labels;
		float sums[PEAKS] = { 0 };

		if (!unpack(&prediction, head, page + i * record_size(head)))
			continue;
		for (size_t k = 0; k < prediction.count; k++) {
			size_t at = labels[k].index % PEAKS;

			sums[at] += labels[k].score;
			peaks[at] =
				MAX(peaks[at], MIN((int)(sums[at] * UINT16_MAX) + 2, UINT16_MAX));
		}
	}
}

static int store_page(struct catalog *catalog, const struct stored_head *head, int64_t number,
		      const char *page, struct error *err)
{
	static const char empty[PAGE_RECORDS * LONGEST_RECORD];
	size_t size = page_size(head);
	uint16_t peaks[PEAKS] = { 0 };
	int ret;

	if (!memcmp(page, empty, size)) {
		ret = db_run(catalog, err, "DELETE FROM predictions WHERE head = ? AND page = ?",
			     DB_INT(head->id), DB_INT(number));
		if (ret)
			return ret;
		return db_run(catalog, err, "DELETE FROM peaks WHERE head = ? AND page = ?",
			      DB_INT(head->id), DB_INT(number));
	}
	find_peaks(peaks, head, page);
	ret = db_run(catalog, err,
		     "INSERT INTO predictions VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE"
		     " SET records = ?3",
		     DB_INT(head->id), DB_INT(number), DB_BLOB(page, size));
	if (ret)
		return ret;
	return db_run(catalog, err,
		      "INSERT INTO peaks VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET scores = ?3",
		      DB_INT(head->id), DB_INT(number),
		      DB_BLOB(peaks, peak_count(head) * sizeof(*peaks)));
}

int predictions_store(struct catalog *catalog, const struct stored_head *head,
		      const int64_t *contents, const struct prediction *predictions, size_t count,
		      struct error *err)
{
	char page[PAGE_RECORDS * LONGEST_RECORD];
	int ret = 0;

	for (size_t i = 0; !ret && i < count;) {
		int64_t number = contents[i] / PAGE_RECORDS;

		ret = load_page(catalog, head, contents[i], page, err);
		for (; i < count && contents[i] / PAGE_RECORDS == number; i++)
			pack(page + record_offset(head, contents[i]), head,
			     predictions ? &predictions[i] : NULL);
		if (!ret)
			ret = store_page(catalog, head, number, page, err);
	}
	return ret;
}

int predictions_erase(struct catalog *catalog, int64_t head_id, const int64_t *contents,
		      size_t count, struct error *err)
{
	struct stored_head head = { .id = head_id };
	int64_t kept, class_count;
	int ret = db_get(catalog, DB_INTO(&kept, &class_count), db_read_numbers, err,
			 "SELECT kept, (SELECT max(position) + 1 FROM classes WHERE head = id)"
			 " FROM heads WHERE id = ?",
			 DB_INT(head_id));

	if (ret <= 0)
		return ret;
	head.kept = MIN((size_t)kept, LABELS_KEPT);
	head.class_count = class_count;
	return predictions_store(catalog, &head, contents, NULL, count, err);
}

int predictions_replace(struct catalog *catalog, const struct stored_head *head,
			const int64_t *contents, const struct prediction *predictions, size_t count,
			struct error *err)
{
	size_t other_count;
	int64_t *others;
	int ret;

	ret = db_numbers(catalog, &others, &other_count, err,
			 "SELECT h.id FROM heads h JOIN heads own USING (backbone, name)"
			 " WHERE own.id = ?1 AND h.id != ?1 AND EXISTS"
			 " (SELECT 1 FROM predictions WHERE head = h.id)",
			 DB_INT(head->id));
	for (size_t i = 0; !ret && i < other_count; i++)
		ret = predictions_erase(catalog, others[i], contents, count, err);
	free(others);
	if (ret)
		return ret;
	return predictions_store(catalog, head, contents, predictions, count, err);
}

int predictions_keep_missing(struct catalog *catalog, const struct stored_head *head,
			     int64_t *contents, size_t *count, struct error *err)
{
	char page[PAGE_RECORDS * LONGEST_RECORD];
	struct prediction prediction;
	int64_t loaded = -1;
	size_t kept = 0;

	for (size_t i = 0; i < *count; i++) {
		int ret = 0;

		if (contents[i] / PAGE_RECORDS != loaded)
			ret = load_page(catalog, head, contents[i], page, err);
		if (ret)
			return ret;
		loaded = contents[i] / PAGE_RECORDS;
		if (!unpack(&prediction, head, page + record_offset(head, contents[i])))
			contents[kept++] = contents[i];
	}
	*count = kept;
	return 0;
}

int predictions_count_missing(struct catalog *catalog, int64_t backbone,
			      const struct stored_head *head, int64_t *missing, struct error *err)
{
	int64_t *contents;
	size_t count;
	int ret = features_list(catalog, backbone, 0, INT64_MAX, &contents, &count, err);

	if (!ret)
		ret = predictions_keep_missing(catalog, head, contents, &count, err);
	*missing = (int64_t)count;
	free(contents);
	return ret;
}

int predictions_visit(struct catalog *catalog, const struct stored_head *head,
		      prediction_visitor *visit, void *context, struct error *err)
{
	struct prediction prediction;
	sqlite3_stmt *row;
	int ret;

	ret = db_query(catalog, &row, err,
		       "SELECT page, records FROM predictions WHERE head = ? ORDER BY page",
		       DB_INT(head->id));
	while (db_next(catalog, row, &ret, err)) {
		int64_t first = sqlite3_column_int64(row, 0) * PAGE_RECORDS;
		struct slice page = db_blob(row, 1);
		const char *records = (const char *)page.data;

		if (page.size != page_size(head))
			continue;
		for (int i = 0; !ret && i < PAGE_RECORDS; i++)
			if (unpack(&prediction, head, records + i * record_size(head)))
				ret = visit(context, first + i, &prediction);
	}
	return ret;
}

int predictions_bound(struct catalog *catalog, const struct stored_head *head, const bool *meant,
		      sum_visitor *visit, void *context, struct error *err)
{
	uint16_t peaks[PEAKS] = { 0 }, mask[PEAKS] = { 0 };
	size_t size = peak_count(head) * sizeof(*peaks);
	sqlite3_stmt *row;
	int ret;

	for (size_t i = 0; i < head->class_count; i++)
		mask[i % PEAKS] |= meant[i] ? UINT16_MAX : 0;
	ret = db_query(catalog, &row, err, "SELECT page, scores FROM peaks WHERE head = ?",
		       DB_INT(head->id));
	while (db_next(catalog, row, &ret, err)) {
		struct slice stored = db_blob(row, 1);
		uint32_t sum = 0;

		if (stored.size == size)
			slice_take(&stored, peaks, size);
		else
			sum = UINT16_MAX;
#pragma omp simd reduction(+ : sum)
		for (size_t i = 0; i < PEAKS; i++)
			sum += peaks[i] & mask[i];
		if (sum)
			ret = visit(context, sqlite3_column_int64(row, 0) * PAGE_RECORDS,
				    (float)sum / UINT16_MAX);
	}
	return ret;
}

int predictions_sum(struct catalog *catalog, const struct stored_head *head, const bool *meant,
		    int64_t first, sum_visitor *visit, void *context, struct error *err)
{
	char page[PAGE_RECORDS * LONGEST_RECORD];
	int ret = load_page(catalog, head, first, page, err);

	for (int i = 0; !ret && i < PAGE_RECORDS; i++) {
		struct prediction prediction;
		float sum = 0;

		if (!unpack(&prediction, head, page + i * record_size(head)))
			continue;
		for (size_t k = 0; k < prediction.count; k++) {
			const struct label *label = &prediction.labels[k];

			if (meant[label->index])
				sum = head->independent ? MAX(sum, label->score) :
							  sum + label->score;
		}
		if (sum > 0)
			ret = visit(context, first + i, sum);
	}
	return ret;
}
