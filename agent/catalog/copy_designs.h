/* SPDX-License-Identifier: MIT */
/*
 * The designs of a catalog's compact copies, and how well they suit each model. Functions that find
 * something return 1 if they did, and 0 if not. Those that change something need a write
 * transaction.
 */
#pragma once

#include "base/copy_design.h"
#include "base/digest.h"
#include "catalog/catalog.h"

struct stored_design {
	int64_t id; /* 0 if it is not in the catalog */
	struct copy_design design;
	double bar; /* the agreement at which its copies are good enough for another model */
	double shrink; /* of its own model's input; 1 for none */
	int64_t built; /* the sequence number of its first copy, or 0 */
};

/* Store a design as the newest, and fill in its id. */
int design_store(struct catalog *catalog, struct stored_design *stored, struct error *err);

/*
 * Unless these find one, they leave @stored zeroed. With @built, only one that has copies counts.
 */
int design_find_newest(struct catalog *catalog, struct stored_design *stored, bool built,
		       struct error *err);
int design_find(struct catalog *catalog, struct stored_design *stored,
		const struct copy_design *design, struct error *err);

/*
 * How well a model, at one width of input, agrees with itself on a design's copies and on
 * originals.
 */
struct suitability {
	double agreement;
	bool good;
};

/* @origin is the model's key when it reads originals. */
int suitability_store(struct catalog *catalog, int64_t design, const struct digest *origin,
		      int input, struct suitability suitability, struct error *err);
int suitability_find(struct catalog *catalog, int64_t design, const struct digest *origin,
		     int input, struct suitability *suitability, struct error *err);

/*
 * For agent/catalog/: drop the older designs that nothing reads, once a newer one has their photos.
 */
int designs_drop_unneeded(struct catalog *catalog, struct error *err);
