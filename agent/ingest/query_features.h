/* SPDX-License-Identifier: MIT */
/* The features of any one photo, in the catalog or not, for searching by example. */
#pragma once

#include "catalog/backbones.h"
#include "image/picture.h"
#include "model/hub/download.h"

struct query_photo {
	const char *path;
	size_t file_size_limit;
	struct decode_settings limits;
	download_progress *progress;
	struct slice calibration; /* of an int8 backbone that is not the catalog's */
};

/* Needs a snapshot. The model is loaded only if the catalog lacks them, and nothing is stored. */
int query_features(struct catalog *catalog, const struct backbone *backbone,
		   const struct query_photo *photo, float *features, struct error *err);
