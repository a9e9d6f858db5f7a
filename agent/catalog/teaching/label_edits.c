// SPDX-License-Identifier: MIT
#include "catalog/teaching/label_edits.h"

#include "base/text.h"
#include "catalog/db.h"

static bool is_among(const char *label, const struct word_list *names)
{
	for (size_t i = 0; i < names->count; i++)
		if (text_same_words(label, names->words[i]))
			return true;
	return false;
}

/* Fill the temporary table "edited" with the head's spellings of @names and of any @other. */
static int choose_labels(struct catalog *catalog, const char *head, const struct word_list *names,
			 const char *other, struct error *err)
{
	struct stored_head taught;
	int ret = db_script(catalog,
			    "CREATE TEMP TABLE IF NOT EXISTS edited (label TEXT COLLATE NOCASE);"
			    "DELETE FROM edited",
			    err);

	if (ret)
		return ret;
	ret = taught_list_labels(catalog, &taught, head, err);
	for (size_t i = 0; !ret && i < taught.class_count; i++) {
		const char *label = taught.classes[i].name;

		if (is_among(label, names) || (other && text_same_words(label, other)))
			ret = db_run(catalog, err, "INSERT INTO edited VALUES (?)", DB_TEXT(label));
	}
	stored_head_release(&taught);
	return ret;
}

/* Only a name that the index lacks as it is needs the others to be read. */
int label_is_taught(struct catalog *catalog, const char *head, const char *name, bool *found,
		    struct error *err)
{
	struct stored_head taught;
	int ret =
		db_exists(catalog, err, "SELECT 1 FROM taught WHERE head = ? AND label = ? LIMIT 1",
			  DB_TEXT(head), DB_TEXT(name));

	*found = ret > 0;
	if (ret)
		return MIN(ret, 0);
	ret = taught_list_labels(catalog, &taught, head, err);
	for (size_t i = 0; !ret && i < taught.class_count; i++)
		*found |= text_same_words(taught.classes[i].name, name);
	stored_head_release(&taught);
	return ret;
}

/* Fill "merged" with the row that wins on each photo. One that is @into already wins a tie. */
static int choose_winners(struct catalog *catalog, const char *head, const char *into,
			  struct error *err)
{
	int ret = db_script(catalog,
			    "CREATE TEMP TABLE IF NOT EXISTS merged AS"
			    " SELECT *, 0 AS place FROM taught WHERE 0",
			    err);

	if (ret)
		return ret;
	return db_run(catalog, err,
		      "INSERT INTO merged SELECT * FROM (SELECT *, row_number() OVER"
		      " (PARTITION BY content ORDER BY doubted_since NOTNULL, negative,"
		      " label != ?2 COLLATE BINARY, label) AS place FROM taught"
		      " WHERE head = ?1 AND label IN edited) WHERE place = 1",
		      DB_TEXT(head), DB_TEXT(into));
}

int labels_merge(struct catalog *catalog, const struct label_batch *batch, const char *head,
		 const struct word_list *names, const char *into, struct error *err)
{
	int ret = choose_labels(catalog, head, names, into, err);

	if (ret)
		return ret;
	ret = choose_winners(catalog, head, into, err);
	if (ret)
		return ret;
	ret = db_run(catalog, err,
		     "DELETE FROM taught WHERE head = ?1 AND label IN edited"
		     " AND (label != ?2 COLLATE BINARY OR content IN"
		     " (SELECT content FROM merged WHERE label != ?2 COLLATE BINARY))",
		     DB_TEXT(head), DB_TEXT(into));
	if (ret)
		return ret;
	ret = db_run(
		catalog, err,
		"INSERT INTO taught SELECT content, head, ?1, negative, grouping, NULL,"
		" doubted_since, left_by, ?2, ?3, ?4 FROM merged WHERE label != ?1 COLLATE BINARY",
		DB_TEXT(into), DB_INT(catalog->sequence), DB_INT(batch->time),
		DB_TEXT(batch->author));
	if (ret)
		return ret;
	return db_script(catalog, "DELETE FROM merged; DELETE FROM edited", err);
}

int labels_remove(struct catalog *catalog, const char *head, const struct word_list *names,
		  struct error *err)
{
	int ret = choose_labels(catalog, head, names, NULL, err);

	if (ret)
		return ret;
	ret = db_run(catalog, err, "DELETE FROM taught WHERE head = ? AND label IN edited",
		     DB_TEXT(head));
	if (ret)
		return ret;
	return db_run(catalog, err, "DELETE FROM edited");
}
