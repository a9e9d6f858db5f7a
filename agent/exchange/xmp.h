/* SPDX-License-Identifier: MIT */
/* Keywords in XMP sidecars. Ours lie under "NDPipe/", and never come back in. For one thread. */
#pragma once

#include "base/path.h"
#include "base/word_list.h"

#define XMP_SIDECAR_NAMES 4

/* The names that a photo's sidecar may have, in order of preference. */
int xmp_name_sidecar(char sidecar[PATH_MAX], const char *photo, int choice, struct error *err);

/* The photo's sidecar: 1 if it exists, or 0 and the name that a new one gets. */
int xmp_find_sidecar(char sidecar[PATH_MAX], const char *photo, struct error *err);

/* Visit the user's own keywords, by their last parts. A result other than zero ends the visits. */
int xmp_visit_keywords(const char *data, size_t size,
		       int (*visit)(void *context, const char *keyword), void *context,
		       struct error *err);

/*
 * Make @labels our keywords in @sidecar, keeping all else. The file is replaced whole or not at all.
 * Returns whether it changed, or with @dry_run would.
 */
int xmp_write_labels(const char *sidecar, const struct word_list *labels, bool dry_run,
		     struct error *err);

#define XMP_SIZE_LIMIT (64 * MIB)
