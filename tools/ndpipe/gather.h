/* SPDX-License-Identifier: MIT */
/* What teach and eval share: finding the labelled photos that the options name. */
#pragma once

#include "catalog/photos.h"
#include "command.h"
#include "exchange/lessons.h"

/* Each fills @lessons, and brings their photos into the catalog unless they are to be removed. */
int gather_arguments(struct run *run, struct lessons *lessons, struct error *err);
int gather_csv(struct run *run, struct lessons *lessons, const char *file, struct error *err);
int gather_folders(struct run *run, struct lessons *lessons, const char *folder, struct error *err);
int gather_sidecars(struct run *run, struct lessons *lessons, const char *folder,
		    struct error *err);

/* The content that a lesson is about. If it has none, *@content is 0 and the lesson is refused. */
int gather_content(struct run *run, struct lessons *lessons, const struct lesson *lesson,
		   int64_t *content, struct error *err);

/* The exit code for what was refused or skipped on the way. */
int gather_outcome(const struct run *run, const struct lessons *lessons);
