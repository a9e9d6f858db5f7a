/* SPDX-License-Identifier: MIT */
/* What the importers of safetensors share: layers, looked up by the names that PyTorch gives. */
#pragma once

#include "model/graph/builder.h"
#include "model/config/config.h"
#include "model/safetensors/file.h"

struct importer {
	struct builder builder;
	struct safetensors *weights;
	const struct model_config *config;
	char scope[128]; /* the prefix of every name that is looked up */
};

/* Fill @graph, which the caller releases on failure too. An unused tensor is an error. */
int import_graph(struct graph *graph, struct safetensors *weights,
		 const struct model_config *config, struct error *err);

/* One for each family of architectures. Each builds a backbone and returns its last node. */
int import_resnet(struct importer *importer);
int import_vit(struct importer *importer);

void import_scope(struct importer *importer, const char *format, ...) PRINTF_LIKE(2);

/* The tensor whose name is the scope, @layer and @suffix, or NULL. It does not count as used. */
const struct tensor *import_peek(const struct importer *importer, const char *layer,
				 const char *suffix);

/* The same tensor, which must exist. */
struct tensor import_tensor(struct importer *importer, const char *layer, const char *suffix);

/* The layer's bias, or an absent tensor. */
struct tensor import_bias(struct importer *importer, const char *layer);

int import_linear(struct importer *importer, int input, const char *layer);
int import_norm(struct importer *importer, enum operator_kind op, int input, const char *layer);
