// SPDX-License-Identifier: MIT
#include "tasks/marks.h"

#include <stdlib.h>

#include "base/array.h"
#include "base/parcel.h"
#include "base/text.h"
#include "exchange/records.h"

/* So that no sum overflows. */
#define COUNT_LIMIT ((json_int_t)1 << 40)

/* A description, or one of its classes or confusions. */
struct entry {
	const char *name, *taken_for;
	json_int_t photos, hits;
};

struct sheet {
	struct entry overall; /* its name is the head's */
	int version;
	json_int_t abstained;
	json_t *classes, *confusions;
};

int marks_find_name(struct marks *marks, const char *name, struct error *err)
{
	struct class_name *added;
	char *copy;

	for (size_t i = marks->name_count; i--;)
		if (text_same_words(marks->names[i].name, name))
			return (int)i;
	copy = strdup(name);
	added = copy ? array_append(marks->names, marks->name_count) : NULL;
	if (!added) {
		free(copy);
		return error_memory(err);
	}
	added->name = copy;
	return (int)marks->name_count - 1;
}

void marks_release(struct marks *marks)
{
	class_names_free(marks->names, marks->name_count);
	tally_release(&marks->tally);
}

static json_t *describe_cell(const char *name, struct tally_cell cell)
{
	return json_pack("{so sI sI}", "name", records_string(name), "photos",
			 (json_int_t)cell.photos, "hits", (json_int_t)cell.hits);
}

json_t *marks_describe(const struct marks *marks)
{
	const struct tally *tally = &marks->tally;
	json_t *classes = json_array(), *confusions = json_array();
	json_t *described = describe_cell(marks->head, tally->overall);
	int failed = 0;

	for (size_t i = 0; i < tally->class_count; i++)
		failed |= json_array_append_new(
			classes, describe_cell(marks->names[i].name, tally->cells[i]));
	for (size_t i = 0; i < tally->confusion_count; i++) {
		const struct confusion *confusion = &tally->confusions[i];
		json_t *entry = describe_cell(marks->names[confusion->actual].name,
					      (struct tally_cell){ confusion->photos });

		failed |= json_object_set_new(
			entry, "taken_for",
			records_string(marks->names[confusion->predicted].name));
		failed |= json_array_append_new(confusions, entry);
	}
	failed |= json_object_update_new(described,
					 json_pack("{si sI so so}", "version", marks->version,
						   "abstained", (json_int_t)marks->abstained,
						   "classes", classes, "confusions", confusions));
	if (failed)
		json_decref(described);
	return failed ? NULL : described;
}

static int read_entry(struct entry *entry, const json_t *object, struct error *err)
{
	int ret;

	*entry = (struct entry){ "", "" };
	ret = fields_unpack(object, err, "{ss s?s sI sI}", "name", &entry->name, "taken_for",
			    &entry->taken_for, "photos", &entry->photos, "hits", &entry->hits);
	if (!ret && (entry->hits < 0 || entry->hits > entry->photos || entry->photos > COUNT_LIMIT))
		return error_malformed(err, "its marks do not add up");
	return ret;
}

static int read_sheet(struct sheet *sheet, const json_t *described, struct error *err)
{
	*sheet = (struct sheet){ 0 };
	return read_entry(&sheet->overall, described, err) ?:
		fields_unpack(described, err, "{si sI so so}", "version", &sheet->version,
			      "abstained", &sheet->abstained, "classes", &sheet->classes,
			      "confusions", &sheet->confusions);
}

int marks_check(const json_t *described, struct error *err)
{
	struct sheet sheet;
	struct entry entry;
	int ret = read_sheet(&sheet, described, err);

	if (!ret &&
	    (sheet.version < 0 || sheet.abstained < 0 || sheet.abstained > sheet.overall.photos ||
	     json_array_size(sheet.classes) > CLASS_LIMIT))
		ret = error_malformed(err, "its marks do not add up");
	for (size_t i = 0; !ret && i < json_array_size(sheet.classes); i++)
		ret = read_entry(&entry, json_array_get(sheet.classes, i), err);
	for (size_t i = 0; !ret && i < json_array_size(sheet.confusions); i++)
		ret = read_entry(&entry, json_array_get(sheet.confusions, i), err);
	return ret;
}

/* Until the tally is started, this only learns the classes' names. */
static int add_classes(struct marks *marks, const json_t *classes, struct error *err)
{
	for (size_t i = 0; i < json_array_size(classes); i++) {
		struct entry entry;
		int place = read_entry(&entry, json_array_get(classes, i), err) ?:
			marks_find_name(marks, entry.name, err);

		if (place < 0)
			return place;
		if (!marks->tally.cells)
			continue;
		marks->tally.cells[place].photos += entry.photos;
		marks->tally.cells[place].hits += entry.hits;
	}
	return 0;
}

static int add_confusion(struct marks *marks, const json_t *object, struct error *err)
{
	struct tally *tally = &marks->tally;
	struct confusion *confusion;
	struct entry entry;
	int actual = read_entry(&entry, object, err) ?: marks_find_name(marks, entry.name, err);
	int predicted = actual < 0 ? actual : marks_find_name(marks, entry.taken_for, err);

	if (predicted < 0)
		return predicted;
	confusion = array_append(tally->confusions, tally->confusion_count);
	if (!confusion)
		return error_memory(err);
	*confusion = (struct confusion){ actual, predicted, entry.photos };
	return 0;
}

static int add_sheet(struct marks *marks, const struct sheet *sheet, struct error *err)
{
	int ret = add_classes(marks, sheet->classes, err);

	marks->version = !*marks->head || marks->version == sheet->version ? sheet->version : -1;
	text_copy(marks->head, sheet->overall.name);
	marks->tally.overall.photos += sheet->overall.photos;
	marks->tally.overall.hits += sheet->overall.hits;
	marks->abstained += sheet->abstained;
	for (size_t i = 0; !ret && i < json_array_size(sheet->confusions); i++)
		ret = add_confusion(marks, json_array_get(sheet->confusions, i), err);
	return ret;
}

static int compare_names(const void *a, const void *b)
{
	return strcmp(((const struct class_name *)a)->name, ((const struct class_name *)b)->name);
}

static int compare_pairs(const void *first, const void *second)
{
	const struct confusion *a = first, *b = second;

	return ORDER(a->actual, b->actual) ?: ORDER(a->predicted, b->predicted);
}

/* tally_finish() would count each as one photo. */
static void sum_confusions(struct tally *tally)
{
	struct confusion *list = tally->confusions;
	size_t kept = 1;

	if (!tally->confusion_count)
		return;
	qsort(list, tally->confusion_count, sizeof(*list), compare_pairs);
	for (size_t i = 1; i < tally->confusion_count; i++) {
		if (compare_pairs(&list[i], &list[kept - 1]))
			list[kept++] = list[i];
		else
			list[kept - 1].photos += list[i].photos;
	}
	tally->confusion_count = kept;
}

int marks_merge(struct marks *marks, const json_t *list, struct error *err)
{
	struct sheet sheet;
	int ret = 0;

	for (size_t i = 0; !ret && i < json_array_size(list); i++)
		ret = read_sheet(&sheet, json_array_get(list, i), err) ?:
			add_classes(marks, sheet.classes, err);
	if (marks->name_count)
		qsort(marks->names, marks->name_count, sizeof(*marks->names), compare_names);
	ret = ret ?: tally_start(&marks->tally, marks->name_count, err);
	for (size_t i = 0; !ret && i < json_array_size(list); i++)
		ret = read_sheet(&sheet, json_array_get(list, i), err) ?:
			add_sheet(marks, &sheet, err);
	sum_confusions(&marks->tally);
	tally_finish(&marks->tally);
	return ret;
}
