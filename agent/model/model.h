/* SPDX-License-Identifier: MIT */
/* A model: its graph, its preprocessing and its class names. Any threads may share one. */
#pragma once

#include "base/digest.h"
#include "model/config/config.h"
#include "model/graph/graph.h"
#include "model/hub/cache.h"

#define DEFAULT_MODEL "microsoft/resnet-50"

struct model {
	char name[PATH_MAX]; /* as model_resolve_name() gives it */
	char folder[PATH_MAX];
	char commit[DIGEST_HEX_SIZE]; /* empty unless it is from the hub */
	struct model_config config;
	struct graph graph;
	struct safetensors *weights; /* it has either these */
	struct onnx *onnx; /* or this */
	struct digest weights_digest;
	struct digest key; /* of everything that shapes the features */
	struct digest origin; /* the key that it has when it reads originals */
};

/*
 * The absolute path of an ONNX file, with any options, or of a folder that exists; else the Hugging
 * Face name that @given must be.
 */
int model_resolve_name(char name[PATH_MAX], const char *given, struct error *err);

/*
 * Load a model, after downloading it if it is not in the cache. @progress may be NULL. One from the
 * hub is taken at @commit, or with NULL at the cache's main. For a catalog's model, see
 * ingest/model_commits.h.
 */
int model_open_commit(struct model **model, const char *given, const char *commit, enum fit fit,
		      download_progress *progress, struct error *err);

static inline int model_open(struct model **model, const char *given, enum fit fit,
			     download_progress *progress, struct error *err)
{
	return model_open_commit(model, given, NULL, fit, progress, err);
}

void model_close(struct model *model);

/* Only the JSON that describes the model @name, with no download. Either way, release @config. */
int model_read_config(struct model_config *config, const char *name, const char *commit,
		      struct error *err);

/*
 * Smaller inputs have to be multiples of this wide. It is 0 if the model takes only its own size.
 */
int model_input_step(const struct model *model);

/* The same network for an input that is @width wide. The caller releases @graph, on failure too. */
int model_shrink(struct graph *graph, struct preprocess *preprocess, const struct model *model,
		 int width, struct error *err);
bool model_takes_input(const struct model *model, int width);

/* Change a model that reads originals, before anything uses its graph. */
int model_use_copies(struct model *model, const struct copy_use *use, struct error *err);

/* How many numbers a photo's features are. */
size_t model_feature_count(const struct model *model);
