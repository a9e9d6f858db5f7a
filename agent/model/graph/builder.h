/* SPDX-License-Identifier: MIT */
/*
 * Building a graph, with every shape checked. The first error sticks and later calls do
 * nothing, so an importer reads as a description of the network and checks once, at the end.
 * The functions that add a node return its index.
 */
#pragma once

#include "model/graph/graph.h"

struct builder {
	struct graph *graph;
	struct error *err;
	int status; /* zero, or the first error */
};

void builder_start(struct builder *builder, struct graph *graph, struct shape input,
		   struct error *err);
void builder_fail(struct builder *builder, const char *format, ...) PRINTF_LIKE(2);

/* The nodes added from now on belong to a new block. */
void builder_block(struct builder *builder, const char *format, ...) PRINTF_LIKE(2);

struct shape builder_shape(const struct builder *builder, int node);

/* A tensor of @count values for the caller to fill through *@values. The graph owns them. */
struct tensor builder_own(struct builder *builder, size_t count, float **values);

/* Add @node as it is: its inputs and parameters are the caller's to check. */
int builder_append(struct builder *builder, const struct node *node);

/* The weights' shape gives the window and the number of groups. */
int builder_convolution(struct builder *builder, int input, struct tensor weight,
			struct tensor bias, int stride, int padding);
/* The same, for padding that differs between the axes. @window has the weights' size. */
int builder_filter(struct builder *builder, int input, struct tensor weight, struct tensor bias,
		   struct window window);
int builder_linear(struct builder *builder, int input, struct tensor weight, struct tensor bias);

/* A batch norm, layer norm or scale. Each of its @parameters has one value a channel. */
int builder_by_channel(struct builder *builder, enum operator_kind op, int input,
		       const struct tensor parameters[NODE_PARAMETERS], float epsilon);

/* With @round_up, a last window that hangs over the edge counts too. */
int builder_pool(struct builder *builder, enum operator_kind op, int input, struct window window,
		 bool round_up);
int builder_global_pool(struct builder *builder, int input);
int builder_activation(struct builder *builder, enum operator_kind op, int input);
int builder_add(struct builder *builder, int a, int b);
int builder_embed(struct builder *builder, int patches, struct tensor token,
		  struct tensor positions);
int builder_attention(struct builder *builder, int queries, int keys, int values, int heads);
/* @query comes from builder_own(). */
int builder_attention_pool(struct builder *builder, int keys, int values, struct tensor query,
			   struct attention_pool pool);
int builder_first_token(struct builder *builder, int input);
int builder_curve(struct builder *builder, enum curve curve, int input);
int builder_gate(struct builder *builder, int input, int gains);
int builder_concatenate(struct builder *builder, int a, int b);
int builder_slice(struct builder *builder, int input, int first, int count);
int builder_shuffle(struct builder *builder, int input, int groups);
