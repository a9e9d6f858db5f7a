/* SPDX-License-Identifier: MIT */
/* Whether a catalog's compact copies are good enough for a model. Each function says what it has decided. */
#pragma once

#include "catalog/copy_designs.h"
#include "compact/evaluation.h"

/* Enter a design that a search has found for @labeller's model. @bar is 0 unless the user gave one. */
int design_adopt(struct catalog *catalog, const struct labeller *labeller,
		 const struct appraisal *appraisal, double bar, struct error *err);

/*
 * Have a model that is new to @source's catalog read its copies, if they are good enough. Call it before the
 * labeller gets a device or is enrolled; after that it does nothing.
 */
int labeller_choose_copies(struct labeller *labeller, const struct sample_source *source,
			   struct error *err);

/* The same for the frozen front of a model that reads originals. @design gets no side if they are not. */
int frozen_prefix_choose_copies(struct copy_design *design, const struct labeller *labeller,
				const struct sample_source *source, struct error *err);
