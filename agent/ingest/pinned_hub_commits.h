/* SPDX-License-Identifier: MIT */
/*
 * The commit of each hub model that a catalog uses. Other programs move "main" in the shared cache,
 * so a catalog keeps its own, from the model's first use until it is pulled again.
 */
#pragma once

#include "catalog/backbones.h"
#include "model/model.h"

/* As model_open(), at the catalog's commit if it has used the model. It only reads @catalog. */
int pin_open_model(struct model **model, struct catalog *catalog, const char *given, enum fit fit,
		   download_progress *progress, struct error *err);

/*
 * The same for the model of @backbone, which must still have these @weights. If it has others, this
 * fails with *@model open. On failure too, close it.
 */
int pin_open_unchanged(struct model **model, struct catalog *catalog,
		       const struct backbone *backbone, const struct digest *weights,
		       download_progress *progress, struct error *err);

/* The commit that is stored for the model @name, or "". */
int pin_load(struct catalog *catalog, const char *name, char commit[DIGEST_HEX_SIZE],
	     struct error *err);

/* These need a write transaction. The second leaves a stored commit as it is. */
int pin_store(struct catalog *catalog, const char *name, const char *commit, struct error *err);
int pin_store_first(struct catalog *catalog, const struct model *model, struct error *err);
