/* SPDX-License-Identifier: MIT */
/* A model: its graph, its preprocessing and its class names. Any threads may share one. */
#pragma once

#include "base/digest.h"
#include "model/config.h"
#include "model/graph.h"
#include "model/hub.h"

#define DEFAULT_MODEL "microsoft/resnet-50"

struct model {
	char name[PATH_MAX]; /* as model_resolve_name() gives it */
	char folder[PATH_MAX];
	struct model_config config;
	struct graph graph;
	struct safetensors *weights; /* it has either these */
	struct onnx *onnx; /* or this */
	struct digest weights_digest;
	struct digest key; /* of everything that shapes the features */
};

/*
 * The absolute path of an ONNX file, with any hints, or of a folder that exists; else the Hugging
 * Face name that @given must be.
 */
int model_resolve_name(char name[PATH_MAX], const char *given, struct error *err);

/* Load a model, after downloading it if it is not in the cache. @progress may be NULL. */
int model_open(struct model **model, const char *given, enum fit fit, download_progress *progress,
	       struct error *err);
void model_close(struct model *model);

/* How many numbers a photo's features are. */
size_t model_feature_count(const struct model *model);
