/* SPDX-License-Identifier: MIT */
/* The models on one machine. Each function adds an object for each model to @list. */
#pragma once

#include <jansson.h>

#include "catalog/catalog.h"
#include "model/hub/download.h"

/* Download, update or repair the model @given. @progress may be NULL. */
int models_pull(json_t *list, const char *given, download_progress *progress, struct error *err);

/* Have @catalog, if it exists, use the commits that models_pull() listed. */
int models_pin(struct catalog *catalog, const json_t *pulled, struct error *err);

/* Those in the catalog, and then the others in the download cache. */
int models_list(json_t *list, struct catalog *catalog, struct error *err);
