/* SPDX-License-Identifier: MIT */
/*
 * A model: its graph, its preprocessing and its class names. Any threads may share one.
 *
 * config/ reads a model's JSON files, and hub/ downloads its files. The importers in safetensors/
 * and onnx/ build a graph, which graph/ defines. text/ has what an image-text model needs besides.
 * To add an architecture, name it in config/config.c and give it an importer in safetensors/.
 */
#pragma once

#include "base/digest.h"
#include "model/config/config.h"
#include "model/graph/graph.h"
#include "model/hub/cache.h"
#include "model/text/tower.h"

#define DEFAULT_MODEL "google/siglip2-base-patch16-224"

struct model {
	char name[PATH_MAX]; /* as model_resolve_name() gives it */
	char folder[PATH_MAX];
	char commit[DIGEST_HEX_SIZE]; /* empty unless it is from the hub */
	struct model_config config;
	struct graph graph;
	struct text_tower text; /* if model_has_text() */
	struct safetensors *weights; /* NULL for an ONNX model */
	struct onnx *onnx; /* NULL for any other */
	struct digest weights_digest;
	struct digest key; /* of everything that shapes the features */
	struct digest origin; /* what @key is when the model reads originals, not copies */
};

/*
 * The canonical name of a model: the absolute path of an ONNX file, with any options, or of an
 * existing folder. Otherwise @given must be a Hugging Face name, which is kept as it is.
 */
int model_resolve_name(char name[PATH_MAX], const char *given, struct error *err);

/*
 * Load a model, after downloading it if it is not in the cache. @progress may be NULL. One from the
 * hub is taken at @commit, or with NULL at the cache's main. For a catalog's model, see
 * ingest/pinned_hub_commits.h.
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

/* A smaller input's width must be a multiple of this. 0 if the model takes only its own size. */
int model_input_step(const struct model *model);

/* The same network for an input that is @width wide. The caller releases @graph, on failure too. */
int model_shrink(struct graph *graph, struct preprocess *preprocess, const struct model *model,
		 int width, struct error *err);
bool model_takes_input(const struct model *model, int width);

/* Make a model read compact copies in place of originals, before anything uses its graph. */
int model_use_copies(struct model *model, const struct copy_use *use, struct error *err);

/* Whether it is an image-text model, whose features can be compared with those of a text. */
static inline bool model_has_text(const struct model *model)
{
	return config_has_text(&model->config);
}

/* How many numbers a photo's features are. */
size_t model_feature_count(const struct model *model);
