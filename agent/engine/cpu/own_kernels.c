// SPDX-License-Identifier: MIT
#include "engine/cpu/own_kernels.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/huge_pages.h"
#include "engine/cpu/instruction_set.h"
#include "kernels/cpu/f32.h"

struct own_kernel {
	const struct f32_kernels *kernels;
	const struct f32_method *method; /* NULL for attention */
	struct f32_filter filter;
	float *weights, *bias;
	size_t weights_size;
};

/* The step's activation, or -1 for one that the kernels lack. */
static int activation_of(const struct step *step)
{
	if (!step->activation)
		return F32_IDENTITY;
	if (step->activation->op == OP_RELU)
		return F32_RELU;
	return step->activation->op == OP_GELU ? F32_GELU : -1;
}

static int tiles_of(const struct step *step)
{
	return DIV_ROUND_UP(step->node->shape.height, WINOGRAD_TILE) *
		DIV_ROUND_UP(step->node->shape.width, WINOGRAD_TILE);
}

static bool suits_product(const struct step *step, const struct f32_kernels *kernels)
{
	const struct node *node = step->node;

	return (node->op == OP_CONVOLUTION || node->op == OP_LINEAR) && node->groups == 1 &&
		node->shape.channels % F32_CHANNELS == 0 && activation_of(step) >= 0;
}

static bool suits_stem(const struct step *step, const struct f32_kernels *kernels)
{
	const struct window *window = &step->node->window;

	return suits_product(step, kernels) && step->in_shape.channels <= STEM_CHANNELS &&
		window->stride < window->width;
}

static bool may_skip_zeros(const struct step *step, const struct f32_kernels *kernels)
{
	return step->rectified && activation_of(step) != F32_GELU &&
		sysconf(_SC_LEVEL1_DCACHE_SIZE) >= (long)kernels->sparse_cache;
}

/* With fewer tiles, the transforms cost more than they save, or than skipping zeros would. */
static bool suits_winograd(const struct step *step, const struct f32_kernels *kernels)
{
	const struct window *window = &step->node->window;

	return suits_product(step, kernels) && activation_of(step) != F32_GELU &&
		window->height == 3 && window->width == 3 && window->stride == 1 &&
		step->in_shape.channels % F32_CHANNELS == 0 &&
		tiles_of(step) >= (may_skip_zeros(step, kernels) ? 5 : 4);
}

/*
 * Transformed weights are four times as large. With few tiles, reading them takes longer than the
 * arithmetic, and the more so the wider the vectors are.
 */
static bool suits_small_winograd(const struct step *step, const struct f32_kernels *kernels)
{
	return suits_winograd(step, kernels) && tiles_of(step) <= (kernels->lanes > 8 ? 16 : 4);
}

/* Strassen's method takes more memory, so only the largest layers use it. */
static bool suits_strassen(const struct step *step, const struct f32_kernels *kernels)
{
	const struct node *node = step->node;

	return suits_product(step, kernels) && node->op == OP_LINEAR && !step->first_only &&
		!step->saves_memory && step->in_shape.channels % STRASSEN_CHANNELS == 0 &&
		node->shape.channels % STRASSEN_CHANNELS == 0 &&
		shape_positions(node->shape) >= 128 &&
		node->parameters[PARAMETER_WEIGHT].count >= 512 * KIB;
}

/* The first rule that suits a filter takes it. */
static const struct rule {
	bool (*suits)(const struct step *step, const struct f32_kernels *kernels);
	enum f32_method_kind method;
} rules[] = {
	{ .suits = suits_small_winograd, .method = F32_SMALL_WINOGRAD },
	{ .suits = suits_winograd, .method = F32_WINOGRAD },
	{ .suits = suits_stem, .method = F32_STEM },
	{ .suits = suits_strassen, .method = F32_STRASSEN },
	{ .suits = suits_product, .method = F32_PRODUCT },
};

static int prepare_filter(struct own_kernel *own, size_t *scratch_size, const struct step *step,
			  struct error *err)
{
	const struct f32_method *method = own->method;
	struct f32_filter *filter = &own->filter;
	float *weights;
	int ret;

	*filter = (struct f32_filter){ .in = step->in_shape,
				       .out = step->node->shape,
				       .window = step->node->window,
				       .accumulates = step->accumulates,
				       .activation = activation_of(step),
				       .skips_zeros = may_skip_zeros(step, own->kernels) };
	*scratch_size = method->scratch_size(filter) * sizeof(float);
	own->weights_size = method->packed_size(filter) * sizeof(float);
	own->weights = pages_map(own->weights_size);
	if (!own->weights)
		return error_memory(err);
	ret = step_load_filter(step, &weights, &own->bias, err);
	if (!ret)
		method->pack(filter, own->weights, weights);
	free(weights);
	filter->weights = own->weights;
	filter->bias = own->bias;
	return ret;
}

int own_kernel_create(struct own_kernel **result, size_t *scratch_size, const struct step *step,
		      struct error *err)
{
	const struct node *node = step->node;
	bool attends =
		node->op == OP_ATTENTION && node->shape.channels / node->groups % F32_CHANNELS == 0;
	const struct f32_method *method = NULL;
	const struct f32_kernels *kernels;
	int limit = instructions_limit(err);

	*result = NULL;
	if (limit < 0)
		return limit;
	kernels = instructions_f32(limit);
	for (size_t i = 0; kernels && !method && i < ARRAY_SIZE(rules); i++)
		if (rules[i].suits(step, kernels))
			method = &kernels->methods[rules[i].method];
	if (!kernels || (!method && !attends))
		return 0;
	*result = malloc(sizeof(**result));
	if (!*result)
		return error_memory(err);
	**result = (struct own_kernel){ .kernels = kernels, .method = method };
	if (method)
		return prepare_filter(*result, scratch_size, step, err);
	*scratch_size = sizeof(float) * kernels->attention_scratch_size(node->shape, node->groups);
	return 0;
}

int own_kernel_run(const struct own_kernel *own, const struct step *step,
		   const struct operands *operands)
{
	const struct node *node = step->node;
	const float *const *in = operands->in;
	struct f32_filter filter = own->filter;

	if (!own->method) {
		int wanted = operands->first_only ? 1 : (int)shape_positions(node->shape);

		own->kernels->attention(operands->out, in[0], in[1], in[2], node->shape,
					node->groups, wanted, operands->scratch);
		return 0;
	}
	if (operands->pooled && own->method == &own->kernels->methods[F32_STEM]) {
		filter.pool = step->pool->node->window;
		filter.pooled = step->pool->node->shape;
		own->method->run(&filter, operands->pooled, in[0], operands->scratch);
		return 1;
	}
	if (operands->first_only && node->op == OP_LINEAR)
		filter.out.height = filter.out.width = 1;
	own->method->run(&filter, operands->out, in[0], operands->scratch);
	return 0;
}

void own_kernel_destroy(struct own_kernel *own)
{
	if (!own)
		return;
	pages_unmap(own->weights, own->weights_size);
	free(own->bias);
	free(own);
}
