// SPDX-License-Identifier: MIT
#include "train/eval/tally.h"

#include <stdlib.h>

#include "base/array.h"

#define CONFUSIONS_PACKED 32

int tally_start(struct tally *tally, size_t class_count, struct error *err)
{
	*tally = (struct tally){ class_count,
				 .cells = calloc(2 * class_count + 1, sizeof(*tally->cells)) };
	return tally->cells ? 0 : error_memory(err);
}

void tally_release(struct tally *tally)
{
	free(tally->cells);
	free(tally->confusions);
	*tally = (struct tally){ 0 };
}

int tally_confuse(struct tally *tally, uint32_t actual, uint32_t predicted, struct error *err)
{
	struct confusion *confusion = array_append(tally->confusions, tally->confusion_count);

	if (!confusion)
		return error_memory(err);
	*confusion = (struct confusion){ actual, predicted, 1 };
	return 0;
}

void tally_pack(struct bytes *out, const struct tally *tally)
{
	uint64_t count = MIN(tally->confusion_count, CONFUSIONS_PACKED);

	bytes_add(out, &tally->overall, sizeof(tally->overall));
	bytes_add(out, tally->cells, 2 * tally->class_count * sizeof(*tally->cells));
	bytes_add(out, &count, sizeof(count));
	bytes_add(out, tally->confusions, count * sizeof(*tally->confusions));
}

static bool add_cell(struct tally_cell *cell, struct slice *in)
{
	struct tally_cell more;

	if (!slice_take(in, &more, sizeof(more)) || more.hits > more.photos ||
	    more.photos > UINT32_MAX)
		return false;
	cell->photos += more.photos;
	cell->hits += more.hits;
	return true;
}

int tally_add_packed(struct tally *tally, struct slice *in, struct error *err)
{
	bool sound = add_cell(&tally->overall, in);
	uint64_t count = 0;

	for (size_t i = 0; sound && i < 2 * tally->class_count; i++)
		sound = add_cell(&tally->cells[i], in);
	sound = sound && slice_take(in, &count, sizeof(count)) && count <= CONFUSIONS_PACKED;
	while (sound && count--) {
		struct confusion *added = array_append(tally->confusions, tally->confusion_count);

		if (!added)
			return error_memory(err);
		sound = slice_take(in, added, sizeof(*added)) && added->photos <= UINT32_MAX &&
			MAX(added->actual, added->predicted) < tally->class_count;
	}
	return sound ? 0 : error_malformed(err, "a tally does not add up");
}

static int compare_confusions(const void *first, const void *second)
{
	const struct confusion *a = first, *b = second;
	int ret;

	ret = ORDER(b->photos, a->photos) ?: ORDER(a->actual, b->actual);
	return ret ?: ORDER(a->predicted, b->predicted);
}

void tally_finish(struct tally *tally)
{
	struct confusion *list = tally->confusions;
	size_t kept = 1;

	if (!tally->confusion_count)
		return;
	qsort(list, tally->confusion_count, sizeof(*list), compare_confusions);
	for (size_t i = 1; i < tally->confusion_count; i++) {
		if (list[i].actual == list[kept - 1].actual &&
		    list[i].predicted == list[kept - 1].predicted)
			list[kept - 1].photos++;
		else
			list[kept++] = list[i];
	}
	tally->confusion_count = kept;
	qsort(list, kept, sizeof(*list), compare_confusions);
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
