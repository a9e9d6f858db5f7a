/* SPDX-License-Identifier: MIT */
/* Finds and reads the sidecars of the photos that may share one. For exchange/sidecars.c. */
#pragma once

#include <sys/stat.h>

#include "exchange/sidecars.h"
#include "exchange/xmp.h"

struct sidecar {
	char path[PATH_MAX];
	bool exists;
	struct stat info;
	char *text;
	size_t size;
	struct xmp xmp;
	bool is_ours; /* it has nothing of the user's, and no other name */
	bool is_target; /* it is edited and stays; any other is removed */
	bool is_short; /* one of its names lacks the photo's extension */
};

struct group_member {
	const struct sidecar_photo *photo;
	struct keywords inside;
	struct xmp packet; /* the first inside it */
	struct {
		struct sidecar *sidecar;
		bool is_target; /* it gets this photo's labels */
	} uses[SIDECAR_NAMES];
	size_t use_count;
	struct sidecar *own, *shared; /* the first with and without its extension, or NULL */
	const struct sidecar *refused; /* the one that its labels were kept out of, or NULL */
};

/* The photos whose names differ only in their extensions, and all of their sidecars. */
struct sidecar_group {
	const struct sidecar_options *options;
	struct group_member *members;
	size_t member_count;
	struct sidecar *sidecars; /* with room for every name of every member */
	size_t sidecar_count;
	struct word_list prefixes; /* the present one last */
};

/* @photos have one stem. On failure too, release @group. */
int sidecar_group_load(struct sidecar_group *group, const struct sidecar_photo *photos,
		       size_t count, const struct sidecar_options *options, struct error *err);
void sidecar_group_release(struct sidecar_group *group);

bool member_uses(const struct group_member *member, const struct sidecar *sidecar);
void member_add_use(struct group_member *member, struct sidecar *sidecar, bool with_extension);

/* The length of @photo without its extension. */
size_t sidecar_stem_length(const char *photo);

/* Whether a sidecar without the extension of @photo would be its own, and not another photo's. */
bool sidecar_has_short_name(const char *photo);
