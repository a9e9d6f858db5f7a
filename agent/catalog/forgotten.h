/* SPDX-License-Identifier: MIT */
/*
 * What keeps forgotten photos out of the catalog: marks, which are one-way hashes of their paths,
 * bytes and pictures. A mark recognises a photo that is met again, and gives nothing of it back.
 * Functions that change something need a write transaction, unless they say otherwise.
 */
#pragma once

#include "base/bytes.h"
#include "base/word_list.h"
#include "catalog/photos.h"

/* What recognises a photo after its metadata is edited. Either may be zeroed. */
struct picture_traits {
	int64_t fingerprint;
	struct slice features; /* as they are stored */
};

/* These return 1 or 0. */
int forgotten_any(struct catalog *catalog, struct error *err);
int forgotten_find_path(struct catalog *catalog, const char *path, int64_t *mark,
			struct error *err);

/* Whether @photo has any mark. */
int forgotten_find_photo(struct catalog *catalog, const struct photo *photo,
			 const struct picture_traits *picture, struct error *err);

int forgotten_add_path(struct catalog *catalog, const char *path, struct error *err);

/* If another path keeps its content, @shared, it is recognised only at its own. */
int forgotten_add_photo(struct catalog *catalog, const struct photo *photo,
			const struct picture_traits *picture, bool shared, struct error *err);

/* Returns 1 if @photo had any mark, or 0. */
int forgotten_remove_photo(struct catalog *catalog, const struct photo *photo,
			   const struct picture_traits *picture, struct error *err);

/* The marks of paths that were made up to the cursor @until, in order, for the caller to free. */
int forgotten_list_paths(struct catalog *catalog, int64_t until, int64_t **marks, size_t *count,
			 struct error *err);

/* Let other photos have those paths. No transaction may be open. */
int forgotten_free_paths(struct catalog *catalog, const int64_t *marks, size_t count,
			 struct error *err);

/* Add every mark to @marks. The same set always gives the same bytes. */
int forgotten_export(struct catalog *catalog, struct bytes *marks, struct error *err);

/* Add @marks, and to @paths the photos that have any mark. No transaction may be open. */
int forgotten_merge(struct catalog *catalog, struct slice marks, struct word_list *paths,
		    struct error *err);
