/* SPDX-License-Identifier: MIT */
/*
 * Changing a head's taught labels on all photos at once. A name stands for each of its spellings.
 * Those that change something must be called within a batch.
 */
#pragma once

#include "catalog/teaching/batches.h"

/* Set *@found to whether some photo has been taught @name, or that it lacks it. */
int label_is_taught(struct catalog *catalog, const char *head, const char *name, bool *found,
		    struct error *err);

/*
 * Turn the labels @names into @into, which is spelt as given from then on. If a photo has several
 * of them, one that counts wins over one that is flagged, and then a positive over a negative.
 */
int labels_merge(struct catalog *catalog, const struct label_batch *batch, const char *head,
		 const struct word_list *names, const char *into, struct error *err);

int labels_remove(struct catalog *catalog, const char *head, const struct word_list *names,
		  struct error *err);
