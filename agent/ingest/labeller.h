/* SPDX-License-Identifier: MIT */
/*
 * A loaded model, tied to a catalog: the backbone under which its features are stored, and the
 * choices that the catalog has made for it. Any threads may share one.
 */
#pragma once

#include <pthread.h>

#include "catalog/predictions.h"
#include "infer/loaded_model.h"
#include "infer/word_features.h"

enum int8_choice {
	INT8_AS_USUAL,
	INT8_OFF,
	INT8_ON,
	INT8_ANEW, /* with no calibration that the catalog has */
};

static inline enum int8_choice int8_choice_of(enum precision precision)
{
	if (precision == PRECISION_DEFAULT)
		return INT8_AS_USUAL;
	return precision == PRECISION_INT8 ? INT8_ON : INT8_OFF;
}

/* What the user asked for. Whatever is left out comes from the catalog's default. */
struct model_choice {
	const char *model; /* or NULL */
	enum fit fit;
	bool exact; /* FIT_DEFAULT means the model's own fit, not the catalog's */
	download_progress *progress;
	enum int8_choice int8;
	struct slice calibration; /* if it is not empty, int8 with this one */
	enum copies_choice copies;
	const struct copy_use *use; /* if it is not NULL, exactly this */

	/* For the vocabulary of an image-text model. With no threads, it takes every core. */
	struct thread_pool pool;
	word_progress *word_progress;
};

struct serving_suffixes;

struct labeller {
	struct model *model;
	struct backbone backbone; /* its id is set by labeller_register() */
	struct stored_head base; /* the model's classifier; it has no classes if there is none */
	struct backbone regions; /* their cache; its id is 0 unless they are registered too */
	struct loaded_model loaded;
	enum int8_choice int8; /* these four as they were asked for */
	enum copies_choice copies;
	struct thread_pool pool;
	word_progress *word_progress;

	pthread_mutex_t lock; /* guards @suffixes */
	struct serving_suffixes *suffixes; /* the newest that were asked for, or NULL */
};

/* Load the chosen model. This only reads the catalog. */
int labeller_open(struct labeller **labeller, struct catalog *catalog,
		  const struct model_choice *choice, struct error *err);
void labeller_close(struct labeller *labeller);

/* Until it has one, it has no key and cannot be registered. See ingest/photo_sample.h. */
static inline bool labeller_lacks_calibration(const struct labeller *labeller)
{
	return labeller->backbone.int8 && !labeller->loaded.packed_calibration.size;
}

int labeller_take_calibration(struct labeller *labeller, struct slice packed, struct error *err);

static inline bool labeller_reads_copies(const struct labeller *labeller)
{
	return labeller->backbone.copies.design.side;
}

/* For one that reads originals, and has no device or id yet. See compact/copies_suit_model.h. */
int labeller_use_copies(struct labeller *labeller, struct catalog *catalog,
			const struct copy_use *use, struct error *err);

/*
 * Enter the model in the catalog. It becomes the default if @adopt, if there is none yet, or if it
 * is the default's own name and fit, with new weights or in place of a way of reading that was
 * never used. An image-text model gets the catalog's vocabulary.
 */
int labeller_register(struct labeller *labeller, struct catalog *catalog, bool adopt,
		      struct error *err);

/* Compute on @device, which must outlive the labeller. The default is the CPU. */
static inline int labeller_use_device(struct labeller *labeller, struct device *device,
				      struct error *err)
{
	return loaded_model_use_device(&labeller->loaded, device, err);
}

/* NULL on the CPU. */
static inline const struct gpu *labeller_gpu(const struct labeller *labeller)
{
	return loaded_model_gpu(&labeller->loaded);
}

/* "fp32", "fp16" or "int8". */
const char *labeller_precision(const struct labeller *labeller);
