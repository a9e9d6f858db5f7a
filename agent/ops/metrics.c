// SPDX-License-Identifier: MIT
#include "ops/metrics.h"

#include <stdlib.h>

#include "base/array.h"
#include "base/message.h"
#include "base/text.h"
#include "exchange/records.h"

/* So that no sum overflows. */
#define COUNT_LIMIT ((json_int_t)1 << 40)

/* A description, or one of its classes or confusions. */
struct entry {
	const char *name, *taken_for;
	json_int_t photos, hits;
};

struct parameter_group {
	struct entry overall; /* its name is the head's */
	int version;
	json_int_t abstained;
	json_t *classes, *confusions;
};

int metrics_find_name(struct metrics *metrics, const char *name, struct error *err)
{
	struct class_name *added;
	char *copy;

	for (size_t i = metrics->name_count; i--;)
		if (text_same_words(metrics->names[i].name, name))
			return (int)i;
	copy = strdup(name);
	added = copy ? array_append(metrics->names, metrics->name_count) : NULL;
	if (!added) {
		free(copy);
		return error_memory(err);
	}
	added->name = copy;
	return (int)metrics->name_count - 1;
}

void metrics_release(struct metrics *metrics)
{
	class_names_free(metrics->names, metrics->name_count);
	tally_release(&metrics->tally);
}

static json_t *describe_cell(const char *name, struct tally_cell cell)
{
	return json_pack("{so sI sI}", "name", records_string(name), "photos",
			 (json_int_t)cell.photos, "hits", (json_int_t)cell.hits);
}

json_t *metrics_describe(const struct metrics *metrics)
{
	const struct tally *tally = &metrics->tally;
	json_t *classes = json_array(), *confusions = json_array();
	json_t *described = describe_cell(metrics->head, tally->overall);
	int failed = 0;

	for (size_t i = 0; i < tally->class_count; i++)
		failed |= json_array_append_new(
			classes, describe_cell(metrics->names[i].name, tally->cells[i]));
	for (size_t i = 0; i < tally->confusion_count; i++) {
		const struct confusion *confusion = &tally->confusions[i];
		json_t *entry = describe_cell(metrics->names[confusion->actual].name,
					      (struct tally_cell){ confusion->photos });

		failed |= json_object_set_new(
			entry, "taken_for",
			records_string(metrics->names[confusion->predicted].name));
		failed |= json_array_append_new(confusions, entry);
	}
	failed |= json_object_update_new(described,
					 json_pack("{si sI so so}", "version", metrics->version,
						   "abstained", (json_int_t)metrics->abstained,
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

static int read_parameter_group(struct parameter_group *parameter_group, const json_t *described,
				struct error *err)
{
	*parameter_group = (struct parameter_group){ 0 };
	return read_entry(&parameter_group->overall, described, err) ?:
		fields_unpack(described, err, "{si sI so so}", "version", &parameter_group->version,
			      "abstained", &parameter_group->abstained, "classes",
			      &parameter_group->classes, "confusions",
			      &parameter_group->confusions);
}

int metrics_check(const json_t *described, struct error *err)
{
	struct parameter_group parameter_group;
	struct entry entry;
	int ret = read_parameter_group(&parameter_group, described, err);

	if (!ret &&
	    (parameter_group.version < 0 || parameter_group.abstained < 0 ||
	     parameter_group.abstained > parameter_group.overall.photos ||
	     json_array_size(parameter_group.classes) > CLASS_LIMIT))
		ret = error_malformed(err, "its marks do not add up");
	for (size_t i = 0; !ret && i < json_array_size(parameter_group.classes); i++)
		ret = read_entry(&entry, json_array_get(parameter_group.classes, i), err);
	for (size_t i = 0; !ret && i < json_array_size(parameter_group.confusions); i++)
		ret = read_entry(&entry, json_array_get(parameter_group.confusions, i), err);
	return ret;
}

/* Until the tally is started, this only learns the classes' names. */
static int add_classes(struct metrics *metrics, const json_t *classes, struct error *err)
{
	for (size_t i = 0; i < json_array_size(classes); i++) {
		struct entry entry;
		int place = read_entry(&entry, json_array_get(classes, i), err) ?:
			metrics_find_name(metrics, entry.name, err);

		if (place < 0)
			return place;
		if (!metrics->tally.cells)
			continue;
		metrics->tally.cells[place].photos += entry.photos;
		metrics->tally.cells[place].hits += entry.hits;
	}
	return 0;
}

static int add_confusion(struct metrics *metrics, const json_t *object, struct error *err)
{
	struct tally *tally = &metrics->tally;
	struct confusion *confusion;
	struct entry entry;
	int actual = read_entry(&entry, object, err) ?: metrics_find_name(metrics, entry.name, err);
	int predicted = actual < 0 ? actual : metrics_find_name(metrics, entry.taken_for, err);

	if (predicted < 0)
		return predicted;
	confusion = array_append(tally->confusions, tally->confusion_count);
	if (!confusion)
		return error_memory(err);
	*confusion = (struct confusion){ actual, predicted, entry.photos };
	return 0;
}

static int add_parameter_group(struct metrics *metrics,
			       const struct parameter_group *parameter_group, struct error *err)
{
	int ret = add_classes(metrics, parameter_group->classes, err);

	metrics->version = !*metrics->head || metrics->version == parameter_group->version ?
		parameter_group->version :
		-1;
	text_copy(metrics->head, parameter_group->overall.name);
	metrics->tally.overall.photos += parameter_group->overall.photos;
	metrics->tally.overall.hits += parameter_group->overall.hits;
	metrics->abstained += parameter_group->abstained;
	for (size_t i = 0; !ret && i < json_array_size(parameter_group->confusions); i++)
		ret = add_confusion(metrics, json_array_get(parameter_group->confusions, i), err);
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

int metrics_merge(struct metrics *metrics, const json_t *list, struct error *err)
{
	struct parameter_group parameter_group;
	int ret = 0;

	for (size_t i = 0; !ret && i < json_array_size(list); i++)
		ret = read_parameter_group(&parameter_group, json_array_get(list, i), err) ?:
			add_classes(metrics, parameter_group.classes, err);
	if (metrics->name_count)
		qsort(metrics->names, metrics->name_count, sizeof(*metrics->names), compare_names);
	ret = ret ?: tally_start(&metrics->tally, metrics->name_count, err);
	for (size_t i = 0; !ret && i < json_array_size(list); i++)
		ret = read_parameter_group(&parameter_group, json_array_get(list, i), err) ?:
			add_parameter_group(metrics, &parameter_group, err);
	sum_confusions(&metrics->tally);
	tally_finish(&metrics->tally);
	return ret;
}
