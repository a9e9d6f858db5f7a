/* SPDX-License-Identifier: MIT */
/*
 * Whether a catalog's compact copies are good enough for a model. Each function says what it has
 * decided.
 */
#pragma once

#include "catalog/copy_designs.h"
#include "compact/evaluate_copies.h"

/* Enter a design that a search found for @loaded's model. @bar is 0 unless the user gave one. */
int design_adopt(struct catalog *catalog, const struct loaded_model *loaded,
		 const struct design_result *result, double bar, struct error *err);

/*
 * Returns 1 if a model that is new to @catalog should read its copies in the way that @use says,
 * and 0 if not. Once the model has a device it is too late, and the answer is 0.
 */
int copies_choose_for_model(struct copy_use *use, struct catalog *catalog,
			    const struct loaded_model *loaded, enum copies_choice choice,
			    const struct sampler *sampler, struct error *err);

/* The same for the frozen prefix of a model that reads originals. If not, @design gets no side. */
int copies_choose_for_prefix(struct copy_design *design, struct catalog *catalog,
			     const struct loaded_model *loaded, enum copies_choice choice,
			     const struct sampler *sampler, struct error *err);
