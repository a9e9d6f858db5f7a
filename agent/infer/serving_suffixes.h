/* SPDX-License-Identifier: MIT */
/*
 * The tuned suffixes of the deep heads that serve, run on photos as these are first labelled. They
 * branch off the backbone's own pass, so the frozen prefix runs once. Any threads may share them.
 */
#pragma once

#include "infer/loaded_model.h"
#include "infer/tuned_suffix.h"

/* What one suffix made of one photo. A list ends with one that has no record; free() frees it. */
struct suffix_output {
	struct cache_keys keys;
	size_t record_size;
	half *record, *features;
};

struct serving_suffixes {
	atomic_int users;
	int64_t generation; /* of the heads that they belong to */
	struct loaded_model *loaded;
	struct encoder fp32; /* the backbone, for a model that itself runs in int8 */
	size_t count;
	struct tuned_suffix items[]; /* started */
};

/* With one user, no suffixes yet and @room for some; or NULL for want of memory. */
struct serving_suffixes *suffixes_create(struct loaded_model *loaded, size_t room,
					 int64_t generation);

/* Takes NULL. The last user frees them, which must be before their model is released. */
void suffixes_return(struct serving_suffixes *suffixes);

/*
 * Run them on @photo, which @image has loaded; that input may be spoilt. With @whole, the backbone
 * runs to its end, and leaves its features as @image's output.
 */
int suffixes_compute(struct serving_suffixes *suffixes, struct suffix_output **list,
		     struct encoder_runner *image, struct slice photo, bool whole,
		     struct error *err);

/* NULL if that version's tuned suffix is not in @list, which may be NULL. */
const struct suffix_output *suffix_output_find(const struct suffix_output *list,
					       const struct cache_keys *keys);
