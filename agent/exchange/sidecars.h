/* SPDX-License-Identifier: MIT */
/*
 * Writes photos' labels into their sidecars. A photo may have photo.jpg.xmp and photo.xmp, of which
 * most programs read only one, and it may share the second with photo.cr2. For one thread.
 */
#pragma once

#include "base/path.h"
#include "base/word_list.h"

#define SIDECAR_NAMES 4

/* The names that a photo's sidecars may have: two with its extension, then two without. */
int sidecar_name(char sidecar[PATH_MAX], const char *photo, int choice, struct error *err);

/*
 * Whether @photo without its extension is a name that another photo could have, which goes in
 * @other. If a.jpg exists, then a.jpg.xmp is its sidecar, and not that of a.jpg.png.
 */
bool sidecar_name_is_ambiguous(char other[PATH_MAX], const char *photo);

enum sidecar_naming {
	SIDECAR_AUTO,
	SIDECAR_WITH_EXTENSION,
	SIDECAR_WITHOUT_EXTENSION,
};

#define SIDECAR_NAMING_CHOICES "auto|photo.jpg.xmp|photo.xmp"

struct sidecar_photo {
	char *path;
	struct word_list labels; /* each from keyword_make_label() */
	struct word_list spared; /* labels that stay if a sidecar has them, but are not added */
};

struct sidecar_options {
	enum sidecar_naming naming;
	const char *prefix; /* or NULL for each sidecar's own */
	struct word_list spared; /* for every photo, by their names alone */
	bool dry_run;

	/* These get @context. A result other than zero ends the work, and is returned. */
	int (*written)(void *context, const char *photo, const char *sidecar,
		       const struct word_list *labels);
	int (*removed)(void *context, const char *sidecar);
	int (*failed)(void *context, int status); /* the message is in @err */
	void *context;
};

/* This sorts @photos. */
int sidecars_write(struct sidecar_photo *photos, size_t count,
		   const struct sidecar_options *options, struct error *err);
