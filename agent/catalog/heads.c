// SPDX-License-Identifier: MIT
#include "catalog/heads.h"

#include <stdlib.h>
#include <strings.h>

#include "base/text.h"
#include "catalog/db.h"

#define SELECT_HEADS                                                                              \
	"SELECT id, name, version, kept, independent, serving, tags FROM heads h WHERE backbone " \
	"= ? "

int head_check_name(const char *name, struct error *err)
{
	size_t length =
		strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.");

	if (!strcasecmp(name, BASE_HEAD))
		return error_set(
			err, -EINVAL,
			"the head '" BASE_HEAD
			"' is the model's own, and cannot be taught: choose another with --head");
	if (!length || name[length] || length >= HEAD_NAME_SIZE)
		return error_set(err, -EINVAL,
				 "'%.80s' is no name for a head: use 1 to 63 letters, digits, '-', "
				 "'_' and '.'",
				 name);
	return 0;
}

int64_t head_find_class(const struct stored_head *head, const char *name)
{
	for (size_t i = 0; i < head->class_count; i++)
		if (!strcasecmp(head->classes[i].name, name))
			return (int64_t)i;
	return -1;
}

static void read_class(void *item, sqlite3_stmt *row)
{
	struct class_name *class = item;

	class->name = strdup(db_text(row, 0));
	class->synonyms = strdup(db_text(row, 1));
	class->synset = sqlite3_column_int(row, 2);
	class->ancestors = strdup(db_text(row, 3));
}

static int load_classes(struct catalog *catalog, struct stored_head *head, struct error *err)
{
	int ret = db_list(catalog, &head->classes, &head->class_count, read_class, err,
			  "SELECT name, synonyms, synset, ancestors FROM classes WHERE head = ?"
			  " ORDER BY position",
			  DB_INT(head->id));

	for (size_t i = 0; i < head->class_count; i++)
		if (!head->classes[i].name || !head->classes[i].synonyms ||
		    !head->classes[i].ancestors)
			return error_memory(err);
	return ret;
}

static void read_head(void *item, sqlite3_stmt *row)
{
	struct stored_head *head = item;

	head->id = sqlite3_column_int64(row, 0);
	text_copy(head->name, db_text(row, 1));
	head->version = sqlite3_column_int(row, 2);
	head->kept = MIN((size_t)sqlite3_column_int(row, 3), LABELS_KEPT);
	head->independent = sqlite3_column_int(row, 4);
	head->serving = sqlite3_column_int(row, 5);
	head->tags = sqlite3_column_int(row, 6);
}

int heads_list(struct catalog *catalog, int64_t backbone, struct stored_head **heads, size_t *count,
	       struct error *err)
{
	int ret = db_list(catalog, heads, count, read_head, err,
			  SELECT_HEADS
			  "AND (serving OR EXISTS (SELECT 1 FROM predictions WHERE head = h.id))"
			  " ORDER BY name != '" BASE_HEAD "', name, serving DESC",
			  DB_INT(backbone));

	for (size_t i = 0; !ret && i < *count; i++)
		ret = load_classes(catalog, &(*heads)[i], err);
	return ret;
}

void stored_head_release(struct stored_head *head)
{
	class_names_free(head->classes, head->class_count);
	*head = (struct stored_head){ 0 };
}

void heads_free(struct stored_head *heads, size_t count)
{
	for (size_t i = 0; i < count; i++)
		stored_head_release(&heads[i]);
	free(heads);
}

int head_find(struct catalog *catalog, struct stored_head *head, int64_t backbone, const char *name,
	      int version, struct error *err)
{
	int ret;

	*head = (struct stored_head){ 0 };
	ret = db_get(catalog, head, read_head, err,
		     SELECT_HEADS "AND name = ? AND iif(?3, version = ?3, serving)",
		     DB_INT(backbone), DB_TEXT(name), DB_INT(version));
	if (ret <= 0)
		return ret;
	ret = load_classes(catalog, head, err);
	return ret ?: 1;
}

int heads_generation(struct catalog *catalog, int64_t *generation, struct error *err)
{
	return db_number(catalog, generation, err, "SELECT max(published) FROM heads");
}

int head_store(struct catalog *catalog, int64_t backbone, struct stored_head *head,
	       struct error *err)
{
	bool known, renamed = false;
	int ret;

	ret = db_number(catalog, &head->id, err,
			"SELECT id FROM heads WHERE backbone = ? AND name = ? AND version = ?",
			DB_INT(backbone), DB_TEXT(head->name), DB_INT(head->version));
	known = head->id;
	if (!ret && !known)
		ret = db_number(
			catalog, &head->id, err,
			"INSERT INTO heads VALUES (NULL, ?, ?, ?, ?, ?, ?, 0, ?) RETURNING id",
			DB_INT(backbone), DB_TEXT(head->name), DB_INT(head->version),
			DB_INT(head->kept), DB_INT(head->independent), DB_INT(head_is_base(head)),
			DB_INT(head->tags));

	for (size_t i = 0; !ret && i < head->class_count; i++) {
		ret = db_run(catalog, err,
			     "INSERT INTO classes VALUES (?1, ?2, ?3, ?4, ?5, ?6)"
			     " ON CONFLICT DO UPDATE SET name = ?3, synonyms = ?4, synset = ?5"
			     " WHERE synonyms != ?4 OR synset != ?5",
			     DB_INT(head->id), DB_INT(i), DB_TEXT(head->classes[i].name),
			     DB_TEXT(head->classes[i].synonyms), DB_INT(head->classes[i].synset),
			     DB_TEXT(head->classes[i].ancestors ?: ""));
		renamed |= known && sqlite3_changes(catalog->db);
	}
	if (ret || !renamed)
		return ret;
	return catalog_start_epoch(catalog, err);
}

int head_set_independent(struct catalog *catalog, const struct stored_head *head, bool independent,
			 struct error *err)
{
	int ret = db_run(catalog, err, "UPDATE heads SET independent = ? WHERE id = ?",
			 DB_INT(independent), DB_INT(head->id));

	if (ret)
		return ret;
	return catalog_start_epoch(catalog, err);
}

int head_publish(struct catalog *catalog, const struct stored_head *head, struct error *err)
{
	return db_run(catalog, err,
		      "UPDATE heads SET serving = id = ?1, published = iif(id = ?1, ?2, published)"
		      " WHERE (backbone, name) = (SELECT backbone, name FROM heads WHERE id = ?1)",
		      DB_INT(head->id), DB_INT(catalog->sequence));
}

int heads_drop_old_vocabularies(struct catalog *catalog, int64_t backbone, struct error *err)
{
	return db_run(catalog, err,
		      "DELETE FROM heads WHERE backbone = ? AND name = '" BASE_HEAD "'"
		      " AND NOT serving",
		      DB_INT(backbone));
}

int heads_touch_all(struct catalog *catalog, struct error *err)
{
	return catalog_start_epoch(catalog, err);
}
