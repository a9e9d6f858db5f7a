/* SPDX-License-Identifier: MIT */
/* Names that search and eval cannot tell apart are one label, spelt as it was first taught. */
#pragma once

#include "base/memory_pool.h"
#include "catalog/taught_labels.h"

/* It starts zeroed, and serves one transaction. */
struct spellings {
	void *tree; /* for tsearch() */
	struct memory_pool pool;
};

/*
 * Point *@label to the spelling that @head has for it, which lasts until the release. A new label
 * is remembered as it is.
 */
int spellings_use_known(struct spellings *spellings, struct catalog *catalog, const char *head,
			const char **label, struct error *err);

void spellings_release(struct spellings *spellings);
