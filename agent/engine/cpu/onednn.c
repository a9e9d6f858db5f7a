// SPDX-License-Identifier: MIT
#include "engine/cpu/onednn.h"

#include <dnnl.h>
#include <dnnl_debug.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/huge_pages.h"
#include "engine/cpu/instruction_set.h"

/* From libgomp, which oneDNN runs on. Declared here because clang has no omp.h for that. */
void omp_set_num_threads(int count);

/* Version 3 made memory descriptors opaque and did away with operation descriptors. */
#if DNNL_VERSION_MAJOR >= 3
typedef dnnl_memory_desc_t layout;
typedef const_dnnl_memory_desc_t layout_view;
#define view(layout) (layout)
#define layout_init dnnl_memory_desc_create_with_tag
#define layout_release(layout) dnnl_memory_desc_destroy(layout)
#define append_sum(ops) dnnl_post_ops_append_sum(ops, 1, 0, dnnl_data_type_undef)
#define append_activation(ops, kind) dnnl_post_ops_append_eltwise(ops, kind, 0, 0)
#define describe_convolution(result, attributes, ...) \
	dnnl_convolution_forward_primitive_desc_create(result, cpu_engine, __VA_ARGS__, attributes)
#define describe_pooling(result, attributes, ...) \
	dnnl_pooling_forward_primitive_desc_create(result, cpu_engine, __VA_ARGS__, attributes)
#else
typedef dnnl_memory_desc_t layout;
typedef const dnnl_memory_desc_t *layout_view;
#define view(layout) (&(layout))
#define layout_init dnnl_memory_desc_init_by_tag
#define layout_release(layout) (void)(layout)
#define append_sum(ops) dnnl_post_ops_append_sum(ops, 1)
#define append_activation(ops, kind) dnnl_post_ops_append_eltwise(ops, 1, kind, 0, 0)
#define describe(type, init, result, attributes, ...)                                        \
	({                                                                                   \
		type operation;                                                              \
		dnnl_status_t status_ = init(&operation, __VA_ARGS__);                       \
		if (!status_)                                                                \
			status_ = dnnl_primitive_desc_create(result, &operation, attributes, \
							     cpu_engine, NULL);              \
		status_;                                                                     \
	})
#define describe_convolution(...) \
	describe(dnnl_convolution_desc_t, dnnl_dilated_convolution_forward_desc_init, __VA_ARGS__)
#define describe_pooling(...) \
	describe(dnnl_pooling_v2_desc_t, dnnl_pooling_v2_forward_desc_init, __VA_ARGS__)
#endif

struct primitive {
	dnnl_primitive_desc_t description;
	dnnl_primitive_t code;
	void *weights; /* in the order that the code wants them */
	size_t weights_size;
	float *bias;
};

/* One argument of a call. */
struct binding {
	int role;
	layout_view layout;
	const void *data;
};

static dnnl_engine_t cpu_engine;
static char description_text[64];

static void start_onednn(void)
{
	const dnnl_version_t *version = dnnl_version();
	int limit = instructions_limit(&(struct error){ 0 });

	if (limit == INSTRUCTIONS_SSE41 || limit == INSTRUCTIONS_AVX2)
		dnnl_set_max_cpu_isa(limit == INSTRUCTIONS_AVX2 ? dnnl_cpu_isa_avx2 :
								  dnnl_cpu_isa_sse41);
	if (dnnl_engine_create(&cpu_engine, dnnl_cpu, 0))
		cpu_engine = NULL;
	snprintf(description_text, sizeof(description_text), "oneDNN %d.%d.%d, %s", version->major,
		 version->minor, version->patch, dnnl_cpu_isa2str(dnnl_get_effective_cpu_isa()));
}

/* oneDNN plans for, and runs on, as many threads as the calling thread's OpenMP setting says. */
static void enter_onednn(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	omp_set_num_threads(1);
	pthread_once(&once, start_onednn);
}

const char *onednn_describe(void)
{
	enter_onednn();
	return description_text;
}

static int check(dnnl_status_t status, const char *what, struct error *err)
{
	if (status == dnnl_success)
		return 0;
	return error_set(err, status == dnnl_out_of_memory ? -ENOMEM : -EINVAL,
			 "oneDNN cannot do a %s: %s", what, dnnl_status2str(status));
}

static dnnl_status_t execute(const_dnnl_primitive_t code, const struct binding *bindings, int count)
{
	dnnl_stream_t stream = NULL;
	dnnl_exec_arg_t arguments[5];
	dnnl_status_t status;
	int made = 0;

	status = dnnl_stream_create(&stream, cpu_engine, dnnl_stream_default_flags);
	while (!status && made < count) {
		arguments[made].arg = bindings[made].role;
		status = dnnl_memory_create(&arguments[made].memory, bindings[made].layout,
					    cpu_engine, (void *)bindings[made].data);
		made += !status;
	}
	if (!status)
		status = dnnl_primitive_execute(code, stream, count, arguments);
	if (!status)
		status = dnnl_stream_wait(stream);
	while (made--)
		dnnl_memory_destroy(arguments[made].memory);
	dnnl_stream_destroy(stream);
	return status;
}

static layout_view layout_of(const struct primitive *primitive, int role)
{
	return dnnl_primitive_desc_query_md(primitive->description, dnnl_query_exec_arg_md, role);
}

static dnnl_status_t activation_layout(layout *result, struct shape shape)
{
	dnnl_dims_t dims = { 1, shape.channels, shape.height, shape.width };

	return layout_init(result, 4, dims, dnnl_f32, dnnl_nhwc);
}

static dnnl_status_t weights_layout(layout *result, const struct step *step, bool as_stored)
{
	const struct node *node = step->node;
	dnnl_dims_t dims = { node->groups, node->shape.channels / node->groups,
			     step->in_shape.channels / node->groups, node->window.height,
			     node->window.width };

	if (node->groups > 1)
		return layout_init(result, 5, dims, dnnl_f32,
				   as_stored ? dnnl_goihw : dnnl_format_tag_any);
	return layout_init(result, 4, (dnnl_dims_t){ dims[1], dims[2], dims[3], dims[4] }, dnnl_f32,
			   as_stored ? dnnl_oihw : dnnl_format_tag_any);
}

static dnnl_status_t make_attributes(dnnl_primitive_attr_t *attributes, const struct step *step)
{
	dnnl_post_ops_t after = NULL;
	dnnl_status_t status;

	status = dnnl_primitive_attr_create(attributes);
	if (!status)
		status = dnnl_primitive_attr_set_scratchpad_mode(*attributes,
								 dnnl_scratchpad_mode_user);
	if (!status)
		status = dnnl_post_ops_create(&after);
	if (!status && step->accumulates)
		status = append_sum(after);
	if (!status && step->activation)
		status = append_activation(after,
					   step->activation->op == OP_RELU ? dnnl_eltwise_relu :
									     dnnl_eltwise_gelu_erf);
	if (!status)
		status = dnnl_primitive_attr_set_post_ops(*attributes, after);
	dnnl_post_ops_destroy(after);
	return status;
}

/* The padding after the last row or column. It is more than @near if the output needs that. */
static int far_padding(int in, int out, int size, int stride, int near)
{
	return MAX(near, (out - 1) * stride + size - in - near);
}

static dnnl_alg_kind_t pooling_of(const struct node *node)
{
	if (node->op == OP_MAX_POOL)
		return dnnl_pooling_max;
	if (node->window.counts_padding)
		return dnnl_pooling_avg_include_padding;
	return dnnl_pooling_avg_exclude_padding;
}

/* A linear layer goes as a 1x1 convolution, for which oneDNN 2 has much faster code. */
static dnnl_status_t describe_step(dnnl_primitive_desc_t *result, const struct step *step)
{
	const struct node *node = step->node;
	const struct window *window = &node->window;
	dnnl_dims_t size = { window->height, window->width },
		    strides = { window->stride, window->stride };
	dnnl_dims_t near = { window->pad_y, window->pad_x }, no_dilation = { 0 };
	dnnl_dims_t far = {
		far_padding(step->in_shape.height, node->shape.height, window->height,
			    window->stride, window->pad_y),
		far_padding(step->in_shape.width, node->shape.width, window->width, window->stride,
			    window->pad_x),
	};
	layout in = { 0 }, out = { 0 }, weights = { 0 }, bias = { 0 };
	dnnl_primitive_attr_t attributes = NULL;
	dnnl_status_t status;

	status = make_attributes(&attributes, step);
	if (!status)
		status = activation_layout(&in, step->in_shape);
	if (!status)
		status = activation_layout(&out, node->shape);
	if (!status && (node->op == OP_MAX_POOL || node->op == OP_AVERAGE_POOL)) {
		status = describe_pooling(result, attributes, dnnl_forward_inference,
					  pooling_of(node), view(in), view(out), strides, size,
					  no_dilation, near, far);
	} else if (!status) {
		status = weights_layout(&weights, step, false);
		if (!status)
			status = layout_init(&bias, 1, (dnnl_dims_t){ node->shape.channels },
					     dnnl_f32, dnnl_a);
		if (!status)
			status = describe_convolution(result, attributes, dnnl_forward_inference,
						      dnnl_convolution_direct, view(in),
						      view(weights), view(bias), view(out), strides,
						      no_dilation, near, far);
	}
	dnnl_primitive_attr_destroy(attributes);
	layout_release(in);
	layout_release(out);
	layout_release(weights);
	layout_release(bias);
	return status;
}

static dnnl_status_t pack_weights(struct primitive *primitive, const struct step *step,
				  const float *values)
{
	layout_view packed = layout_of(primitive, DNNL_ARG_WEIGHTS);
	dnnl_primitive_desc_t description = NULL;
	dnnl_primitive_t reorder = NULL;
	layout stored = { 0 };
	dnnl_status_t status;

	primitive->weights_size = dnnl_memory_desc_get_size(packed);
	primitive->weights = pages_map(primitive->weights_size);
	if (!primitive->weights)
		return dnnl_out_of_memory;
	status = weights_layout(&stored, step, true);
	if (!status)
		status = dnnl_reorder_primitive_desc_create(&description, view(stored), cpu_engine,
							    packed, cpu_engine, NULL);
	if (!status)
		status = dnnl_primitive_create(&reorder, description);
	if (!status) {
		const struct binding bindings[] = {
			{ .role = DNNL_ARG_FROM, .layout = view(stored), .data = values },
			{ .role = DNNL_ARG_TO, .layout = packed, .data = primitive->weights },
		};

		status = execute(reorder, bindings, ARRAY_SIZE(bindings));
	}
	dnnl_primitive_destroy(reorder);
	dnnl_primitive_desc_destroy(description);
	layout_release(stored);
	return status;
}

int primitive_create(struct primitive **result, size_t *scratch_size, const struct step *step,
		     struct error *err)
{
	struct primitive *primitive = calloc(1, sizeof(*primitive));
	const char *what = operator_name(step->node->op);
	float *weights;
	int ret;

	*result = primitive;
	enter_onednn();
	if (!primitive || !cpu_engine)
		return error_memory(err);
	ret = check(describe_step(&primitive->description, step), what, err);
	if (ret)
		return ret;
	ret = check(dnnl_primitive_create(&primitive->code, primitive->description), what, err);
	if (ret)
		return ret;
	*scratch_size = dnnl_memory_desc_get_size(layout_of(primitive, DNNL_ARG_SCRATCHPAD));
	if (!step->node->parameters[PARAMETER_WEIGHT].count)
		return 0;
	ret = step_load_filter(step, &weights, &primitive->bias, err);
	if (!ret)
		ret = check(pack_weights(primitive, step, weights), what, err);
	free(weights);
	return ret;
}

int primitive_run(const struct primitive *primitive, const struct operands *operands,
		  struct error *err)
{
	struct binding bindings[] = {
		{ .role = DNNL_ARG_SRC, .data = operands->in[0] },
		{ .role = DNNL_ARG_DST, .data = operands->out },
		{ .role = DNNL_ARG_SCRATCHPAD, .data = operands->scratch },
		{ .role = DNNL_ARG_WEIGHTS, .data = primitive->weights },
		{ .role = DNNL_ARG_BIAS, .data = primitive->bias },
	};
	int count = primitive->weights ? 5 : 3;

	enter_onednn();
	for (int i = 0; i < count; i++)
		bindings[i].layout = layout_of(primitive, bindings[i].role);
	return check(execute(primitive->code, bindings, count), "layer", err);
}

void primitive_destroy(struct primitive *primitive)
{
	if (!primitive)
		return;
	dnnl_primitive_destroy(primitive->code);
	dnnl_primitive_desc_destroy(primitive->description);
	pages_unmap(primitive->weights, primitive->weights_size);
	free(primitive->bias);
	free(primitive);
}

int matrix_multiply(float *out, int out_stride, bool accumulates, float gain, struct matrix a,
		    struct matrix b, struct error *err)
{
	enter_onednn();
	return check(dnnl_sgemm(a.transposed ? 'T' : 'N', b.transposed ? 'T' : 'N', a.rows,
				b.columns, a.columns, gain, a.values, a.stride, b.values, b.stride,
				accumulates, out, out_stride),
		     "matrix product", err);
}
