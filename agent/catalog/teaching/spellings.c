// SPDX-License-Identifier: MIT
#include "catalog/teaching/spellings.h"

#include <search.h>

#include "base/text.h"
#include "catalog/db.h"

/* No label is empty, so one that is stands for a head whose labels have been read. */
struct spelling {
	const char *head, *label;
};

static int compare_spellings(const void *first, const void *second)
{
	const struct spelling *a = first, *b = second;

	return strcmp(a->head, b->head) ?: text_compare_words(a->label, b->label);
}

static int find_or_add(struct spellings *spellings, const char *head, const char **label,
		       struct error *err)
{
	struct spelling wanted = { .head = head, .label = *label }, *added;
	struct spelling **found = tfind(&wanted, &spellings->tree, compare_spellings);

	if (found) {
		*label = (*found)->label;
		return 0;
	}
	wanted.head = pool_copy_text(&spellings->pool, head);
	wanted.label = pool_copy_text(&spellings->pool, *label);
	added = pool_copy(&spellings->pool, &wanted, sizeof(wanted));
	if (spellings->pool.failed || !tsearch(added, &spellings->tree, compare_spellings))
		return error_memory(err);
	*label = added->label;
	return 0;
}

static int read_head(struct spellings *spellings, struct catalog *catalog, const char *name,
		     struct error *err)
{
	struct spelling mark = { .head = name, .label = "" };
	struct stored_head head;
	int ret;

	if (tfind(&mark, &spellings->tree, compare_spellings))
		return 0;
	ret = taught_list_labels(catalog, &head, name, err);
	for (size_t i = 0; !ret && i < head.class_count; i++)
		ret = find_or_add(spellings, name, &(const char *){ head.classes[i].name }, err);
	stored_head_release(&head);
	if (ret)
		return ret;
	return find_or_add(spellings, name, &mark.label, err);
}

/* Most labels are in the index as they are given, and then the head's others need not be read. */
int spellings_use_known(struct spellings *spellings, struct catalog *catalog, const char *head,
			const char **label, struct error *err)
{
	sqlite3_stmt *row;
	int ret = db_query(catalog, &row, err,
			   "SELECT label FROM taught WHERE head = ? AND label = ? LIMIT 1",
			   DB_TEXT(head), DB_TEXT(*label));

	if (db_next(catalog, row, &ret, err)) {
		if (strcmp(*label, db_text(row, 0)) != 0)
			*label = pool_copy_text(&spellings->pool, db_text(row, 0));
		db_stop(row);
		return *label ? 0 : error_memory(err);
	}
	if (ret)
		return ret;
	ret = read_head(spellings, catalog, head, err);
	if (ret)
		return ret;
	return find_or_add(spellings, head, label, err);
}

static void leave_to_pool(void *spelling)
{
}

void spellings_release(struct spellings *spellings)
{
	tdestroy(spellings->tree, leave_to_pool);
	pool_release(&spellings->pool);
}
