/* SPDX-License-Identifier: MIT */
/* A model's own classifier as a head, and keeping its stored scores true to its activation. */
#pragma once

#include "catalog/heads.h"
#include "head/head.h"
#include "model/model.h"

/* It has no classes if the model has no classifier, and borrows the model's names. */
struct stored_head base_head_describe(const struct model *model);

/* As head_find(), for the base head of @backbone unless that is a vocabulary. */
int classifier_find(struct catalog *catalog, struct stored_head *stored,
		    const struct backbone *backbone, struct error *err);

/*
 * If the catalog's scores for @backbone come from another activation than that of @head, compute
 * them again from the features. One that is cut short starts again. No transaction may be open.
 */
int base_head_rescore(struct catalog *catalog, const struct backbone *backbone,
		      const struct head *head, struct error *err);

/*
 * The same for each backbone that is or was the default, going by its model's configuration; but
 * not for the one with the id @except. A failure is a warning.
 */
void base_heads_rescore_all(struct catalog *catalog, int64_t except);

/*
 * Store each model's classes again, and compute from the features any of its labels that were lost.
 * Unless @classes_lost, a model is opened only if it lacks labels. A failure is a warning.
 */
void base_heads_restore_all(struct catalog *catalog, bool classes_lost);

/* The weights of the model's own head and then its biases, for the caller to free. */
int base_head_load_weights(struct catalog *catalog, const struct backbone *backbone,
			   float **weights, struct error *err);
