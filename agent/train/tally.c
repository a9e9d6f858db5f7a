// SPDX-License-Identifier: MIT
#include "train/tally.h"

#include <stdlib.h>

#include "base/array.h"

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
