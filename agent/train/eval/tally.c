// SPDX-License-Identifier: MIT
#include "train/eval/tally.h"

#include <math.h>
#include <stdlib.h>

#include "base/array.h"

int tally_start(struct tally *tally, size_t class_count, struct error *err)
{
	*tally = (struct tally){
		.class_count = class_count,
		.cells = calloc(2 * class_count + 1, sizeof(*tally->cells)),
		.cell_count = 2 * class_count,
	};
	return tally->cells ? 0 : error_memory(err);
}

void tally_release(struct tally *tally)
{
	free(tally->cells);
	free(tally->confusions);
	*tally = (struct tally){ 0 };
}

double tally_bound(struct tally_cell cell, int side)
{
	double photos = (double)cell.photos, hits = (double)cell.hits, z = 1.96;
	double spread = z * sqrt(hits * (photos - hits) / photos + z * z / 4);

	if (!cell.photos)
		return -1;
	return fmin(fmax((hits + z * z / 2 + side * spread) / (photos + z * z), 0), 1);
}

int tally_confuse(struct tally *tally, uint32_t actual, uint32_t predicted, struct error *err)
{
	struct confusion *confusion = array_append(tally->confusions, tally->confusion_count);

	if (!confusion)
		return error_memory(err);
	*confusion = (struct confusion){ .actual = actual, .predicted = predicted, .photos = 1 };
	return 0;
}

static const struct struct_field tally_fields[] = {
	FIELD_RAW(struct tally, overall),
	FIELD_ARRAY(struct tally, cells, cell_count),
	FIELD_ARRAY(struct tally, confusions, confusion_count, .most = CONFUSIONS_SENT),
};
const struct struct_type tally_type = STRUCT_TYPE(struct tally, tally_fields);

static bool add_cell(struct tally_cell *cell, struct tally_cell more)
{
	cell->photos += more.photos;
	cell->hits += more.hits;
	return more.hits <= more.photos && more.photos <= UINT32_MAX;
}

int tally_add(struct tally *tally, const struct tally *part, struct error *err)
{
	bool sound =
		part->cell_count == tally->cell_count && add_cell(&tally->overall, part->overall);

	for (size_t i = 0; sound && i < tally->cell_count; i++)
		sound = add_cell(&tally->cells[i], part->cells[i]);
	for (size_t i = 0; sound && i < part->confusion_count; i++) {
		struct confusion *added = array_append(tally->confusions, tally->confusion_count);

		if (!added)
			return error_memory(err);
		*added = part->confusions[i];
		sound = added->photos <= UINT32_MAX &&
			MAX(added->actual, added->predicted) < tally->class_count;
	}
	return sound ? 0 : error_malformed(err, "a tally does not add up");
}

static int compare_pairs(const void *first, const void *second)
{
	const struct confusion *a = first, *b = second;

	return ORDER(a->actual, b->actual) ?: ORDER(a->predicted, b->predicted);
}

static int compare_commonest(const void *first, const void *second)
{
	const struct confusion *a = first, *b = second;

	return ORDER(b->photos, a->photos) ?: compare_pairs(a, b);
}

void tally_finish(struct tally *tally)
{
	struct confusion *list = tally->confusions;
	size_t kept = 1;

	if (!tally->confusion_count)
		return;
	qsort(list, tally->confusion_count, sizeof(*list), compare_pairs);
	for (size_t i = 1; i < tally->confusion_count; i++) {
		if (!compare_pairs(&list[i], &list[kept - 1]))
			list[kept - 1].photos += list[i].photos;
		else
			list[kept++] = list[i];
	}
	tally->confusion_count = kept;
	qsort(list, kept, sizeof(*list), compare_commonest);
}

double tally_mean_recall(const struct tally *tally)
{
	double sum = 0, count = 0;

	for (size_t i = 0; i < 2 * tally->class_count; i++) {
		sum += MAX(tally_share(tally->cells[i]), 0);
		count += !!tally->cells[i].photos;
	}
	return count ? sum / count : -1;
}
