// SPDX-License-Identifier: MIT
#include "engine/cpu/own_kernels.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/huge_pages.h"
#include "engine/cpu/instruction_set.h"
#include "kernels/cpu/f32.h"

struct routine {
	const struct f32_kernels *kernels;
	const struct rule *rule;
	struct f32_filter filter;
	float *weights, *bias;
	size_t weights_size;
};

struct rule {
	bool (*suits)(const struct step *step, const struct f32_kernels *kernels);
	int (*prepare)(struct routine *routine, size_t *scratch_size, const struct step *step,
		       struct error *err);
	int (*run)(const struct routine *routine, const struct step *step,
		   const struct operands *operands);
	enum f32_method_kind method; /* of a filter */
};

/* Negative for one that the kernels lack. */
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

/*
 * With fewer channels or tiles, the transforms cost more than they save, or than skipping zeros
 * does.
 */
static bool suits_winograd(const struct step *step, const struct f32_kernels *kernels)
{
	const struct window *window = &step->node->window;

	return suits_product(step, kernels) && activation_of(step) != F32_GELU &&
		window->height == 3 && window->width == 3 && window->stride == 1 &&
		step->in_shape.channels % F32_CHANNELS == 0 &&
		tiles_of(step) >= (may_skip_zeros(step, kernels) ? 5 : 4);
}

/* The faster the arithmetic, the more tiles it takes to hide the reading of larger weights. */
static bool suits_small_winograd(const struct step *step, const struct f32_kernels *kernels)
{
	return suits_winograd(step, kernels) && tiles_of(step) <= (kernels->lanes > 8 ? 16 : 4);
}

/* It takes more memory, so only the largest layers get it. */
static bool suits_strassen(const struct step *step, const struct f32_kernels *kernels)
{
	const struct node *node = step->node;

	return suits_product(step, kernels) && node->op == OP_LINEAR && !step->first_only &&
		!step->frugal && step->in_shape.channels % STRASSEN_CHANNELS == 0 &&
		node->shape.channels % STRASSEN_CHANNELS == 0 &&
		shape_positions(node->shape) >= 128 &&
		node->parameters[PARAMETER_WEIGHT].count >= 512 * KIB;
}

static bool suits_attention(const struct step *step, const struct f32_kernels *kernels)
{
	const struct node *node = step->node;

	return node->op == OP_ATTENTION && node->shape.channels / node->groups % F32_CHANNELS == 0;
}

static int prepare_filter(struct routine *routine, size_t *scratch_size, const struct step *step,
			  struct error *err)
{
	const struct f32_method *method = &routine->kernels->methods[routine->rule->method];
	struct f32_filter *filter = &routine->filter;
	float *weights;
	int ret;

	*filter = (struct f32_filter){ .in = step->in_shape,
				       .out = step->node->shape,
				       .window = step->node->window,
				       .accumulates = step->accumulates,
				       .activation = activation_of(step),
				       .skips_zeros = may_skip_zeros(step, routine->kernels) };
	*scratch_size = method->scratch_size(filter) * sizeof(float);
	routine->weights_size = method->packed_size(filter) * sizeof(float);
	routine->weights = pages_map(routine->weights_size);
	if (!routine->weights)
		return error_memory(err);
	ret = step_load_filter(step, &weights, &routine->bias, err);
	if (!ret)
		method->pack(filter, routine->weights, weights);
	free(weights);
	filter->weights = routine->weights;
	filter->bias = routine->bias;
	return ret;
}

static int run_filter(const struct routine *routine, const struct step *step,
		      const struct operands *operands)
{
	const struct f32_method *method = &routine->kernels->methods[routine->rule->method];
	struct f32_filter filter = routine->filter;

	if (operands->first_only && step->node->op == OP_LINEAR)
		filter.out.height = filter.out.width = 1;
	method->run(&filter, operands->out, operands->in[0], operands->scratch);
	return 0;
}

static int run_stem(const struct routine *routine, const struct step *step,
		    const struct operands *operands)
{
	struct f32_filter filter = routine->filter;

	if (!operands->pooled)
		return run_filter(routine, step, operands);
	filter.pool = step->pool->node->window;
	filter.pooled = step->pool->node->shape;
	routine->kernels->methods[F32_STEM].run(&filter, operands->pooled, operands->in[0],
						operands->scratch);
	return 1;
}

static int prepare_attention(struct routine *routine, size_t *scratch_size, const struct step *step,
			     struct error *err)
{
	*scratch_size = sizeof(float) *
		routine->kernels->attention_scratch_size(step->node->shape, step->node->groups);
	return 0;
}

static int run_attention(const struct routine *routine, const struct step *step,
			 const struct operands *operands)
{
	const struct node *node = step->node;
	int wanted = operands->first_only ? 1 : (int)shape_positions(node->shape);

	routine->kernels->attention(operands->out, operands->in[0], operands->in[1],
				    operands->in[2], node->shape, node->groups, wanted,
				    operands->scratch);
	return 0;
}

/* The first that suits a step takes it. */
static const struct rule rules[] = {
	{ .suits = suits_small_winograd,
	  .prepare = prepare_filter,
	  .run = run_filter,
	  .method = F32_SMALL_WINOGRAD },
	{ .suits = suits_winograd,
	  .prepare = prepare_filter,
	  .run = run_filter,
	  .method = F32_WINOGRAD },
	{ .suits = suits_stem, .prepare = prepare_filter, .run = run_stem, .method = F32_STEM },
	{ .suits = suits_strassen,
	  .prepare = prepare_filter,
	  .run = run_filter,
	  .method = F32_STRASSEN },
	{ .suits = suits_product,
	  .prepare = prepare_filter,
	  .run = run_filter,
	  .method = F32_PRODUCT },
	{ .suits = suits_attention, .prepare = prepare_attention, .run = run_attention },
};

int routine_create(struct routine **result, size_t *scratch_size, const struct step *step,
		   struct error *err)
{
	const struct f32_kernels *kernels;
	int limit = instructions_limit(err);

	*result = NULL;
	if (limit < 0)
		return limit;
	kernels = instructions_f32(limit);
	for (size_t i = 0; kernels && i < ARRAY_SIZE(rules); i++) {
		if (!rules[i].suits(step, kernels))
			continue;
		*result = malloc(sizeof(**result));
		if (!*result)
			return error_memory(err);
		**result = (struct routine){ .kernels = kernels, .rule = &rules[i] };
		return rules[i].prepare(*result, scratch_size, step, err);
	}
	return 0;
}

int routine_run(const struct routine *routine, const struct step *step,
		const struct operands *operands)
{
	return routine->rule->run(routine, step, operands);
}

void routine_destroy(struct routine *routine)
{
	if (!routine)
		return;
	pages_unmap(routine->weights, routine->weights_size);
	free(routine->bias);
	free(routine);
}
