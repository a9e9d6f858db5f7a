/* SPDX-License-Identifier: MIT */
/* What the importers of safetensors share: layers, looked up by the names that PyTorch gives. */
#pragma once

#include "model/graph/builder.h"
#include "model/config/config.h"
#include "model/safetensors/file.h"
#include "model/text/tower.h"

struct importer {
	struct builder builder;
	struct safetensors *weights;
	const struct model_config *config;
	float norm_epsilon; /* these two are of the tower that is being built */
	int attention_heads;
	char scope[128]; /* the prefix of every name that is looked up */
};

/* Fill @graph, which the caller releases on failure too. An unused tensor is an error. */
int import_graph(struct graph *graph, struct safetensors *weights,
		 const struct model_config *config, struct error *err);

/* The text tower of an image-text model. Only its graph is to be released, on failure too. */
int import_text_tower(struct text_tower *tower, struct safetensors *weights,
		      const struct model_config *config, struct error *err);

/* One for each family of architectures. Each builds a backbone and returns its last node. */
int import_resnet(struct importer *importer);
int import_vit(struct importer *importer);
int import_siglip(struct importer *importer);

/* What transformers call their layers. Those that an architecture lacks are NULL. */
struct vit_names {
	const char *root; /* what a classifier's file puts before the backbone's names */
	const char *patches, *token, *positions, *blocks, *norm;
	const char *norm1, *qkv[3], *projection, *scale1; /* only qkv[0] if they share a tensor */
	const char *norm2, *expand, *contract, *scale2;
	bool tanh_gelu;
};

/* Add every transformer block whose name starts with @root. */
int import_blocks(struct importer *importer, int x, const struct vit_names *names,
		  const char *root);

/* A block's second half: @x plus what a norm and two linear layers make of it. */
int import_perceptron(struct importer *importer, int x, const struct vit_names *names);

/* The queries', keys' or values' part of a tensor that has all three. */
struct tensor import_third(struct importer *importer, struct tensor tensor, int index);

/* Fail if the file has an unused tensor whose name matches the extended shell @pattern. */
int import_finish(struct importer *importer, const char *pattern);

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
