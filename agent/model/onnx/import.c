// SPDX-License-Identifier: MIT
/* The table of operators, and the walk through a file's nodes. */
#include <stdlib.h>
#include <string.h>

#include "model/onnx/tracer.h"

#define OLDEST_OPSET 7 /* before it, broadcasting had other rules */
#define ATTRIBUTE_LIMIT 64

static const struct {
	const char *name;
	operator_tracer *trace;
} operators[] = {
	{ "Add", trace_arithmetic },
	{ "Attention", trace_attention },
	{ "AveragePool", trace_pool },
	{ "BatchNormalization", trace_batch_norm },
	{ "Cast", trace_cast },
	{ "Clip", trace_clip },
	{ "Concat", trace_concat },
	{ "Constant", trace_constant },
	{ "ConstantOfShape", trace_constant_of_shape },
	{ "Conv", trace_conv },
	{ "Div", trace_arithmetic },
	{ "Dropout", trace_identity },
	{ "Equal", constant_calculate },
	{ "Erf", trace_erf },
	{ "Expand", trace_expand },
	{ "Flatten", trace_flatten },
	{ "Gather", trace_gather },
	{ "Gelu", trace_gelu },
	{ "Gemm", trace_gemm },
	{ "GlobalAveragePool", trace_global_pool },
	{ "HardSigmoid", trace_hard_sigmoid },
	{ "HardSwish", trace_hard_swish },
	{ "Identity", trace_identity },
	{ "IsNaN", trace_is_nan },
	{ "LayerNormalization", trace_layer_norm },
	{ "MatMul", trace_matmul },
	{ "MaxPool", trace_pool },
	{ "Mod", constant_calculate },
	{ "Mul", trace_arithmetic },
	{ "Pad", trace_pad },
	{ "Pow", trace_pow },
	{ "ReduceMean", trace_reduce_mean },
	{ "Relu", trace_relu },
	{ "Reshape", trace_reshape },
	{ "Shape", trace_shape },
	{ "Sigmoid", trace_sigmoid },
	{ "Slice", trace_slice },
	{ "Softmax", trace_softmax },
	{ "Split", trace_split },
	{ "Sqrt", trace_sqrt },
	{ "Squeeze", trace_squeeze },
	{ "Sub", trace_arithmetic },
	{ "Swish", trace_swish },
	{ "Transpose", trace_transpose },
	{ "Unsqueeze", trace_unsqueeze },
	{ "Where", trace_where },
};

static bool is_standard(const char *domain)
{
	return !domain || !*domain || !strcmp(domain, "ai.onnx");
}

static operator_tracer *find_operator(const Onnx__NodeProto *node)
{
	for (size_t i = 0; is_standard(node->domain) && i < ARRAY_SIZE(operators); i++)
		if (!strcmp(operators[i].name, node->op_type ?: ""))
			return operators[i].trace;
	return NULL;
}

static int name_node_in_error(const Onnx__GraphProto *graph, size_t index, int code,
			      struct error *err)
{
	const Onnx__NodeProto *node = graph->node[index];

	if (node->name && *node->name)
		return error_wrap(err, code, "node '%.200s' (%.64s)", node->name,
				  node->op_type ?: "");
	return error_wrap(err, code, "node %zu (%.64s)", index, node->op_type ?: "");
}

/* This check comes first, since an unsupported operator is the most useful cause to report. */
static int check_operators(const Onnx__GraphProto *graph, struct error *err)
{
	for (size_t i = 0; i < graph->n_node; i++) {
		const Onnx__NodeProto *node = graph->node[i];
		bool standard = is_standard(node->domain);

		if (!find_operator(node))
			error_format(err, "the operator %.64s%s%.64s is not supported",
				     standard ? "" : node->domain, standard ? "" : ".",
				     node->op_type ?: "");
		else if (node->n_attribute > ATTRIBUTE_LIMIT)
			error_format(err, "it is over the limit of %d attributes", ATTRIBUTE_LIMIT);
		else
			continue;
		return name_node_in_error(graph, i, -ENOTSUP, err);
	}
	return 0;
}

static int define_inputs(struct tracer *tracer, struct error *err)
{
	const Onnx__ModelProto *model = tracer->onnx->model;
	struct value value = value_of_image(tracer, 0);

	for (size_t i = 0; i < model->n_opset_import; i++)
		if (is_standard(model->opset_import[i]->domain))
			tracer->opset = model->opset_import[i]->version;
	if (tracer->opset < OLDEST_OPSET)
		trace_fail(tracer, "its opset is %lld, and must be at least %d",
			   (long long)tracer->opset, OLDEST_OPSET);
	trace_define(tracer, onnx_picture(tracer->onnx)->name, &value);
	for (size_t i = 0; !trace_failed(tracer) && i < model->graph->n_initializer; i++) {
		const Onnx__TensorProto *tensor = model->graph->initializer[i];

		value = constant_read(tracer, tensor);
		trace_define(tracer, tensor->name, &value);
		if (trace_failed(tracer))
			error_prefix(err, "the tensor %.200s", tensor->name ?: "");
	}
	return tracer->builder.status;
}

/* Note in @origins which ONNX node each of ours comes from. */
static int trace_nodes(struct tracer *tracer, const Onnx__NodeProto **origins, struct error *err)
{
	const Onnx__GraphProto *graph = tracer->onnx->model->graph;

	for (size_t i = 0; i < graph->n_node; i++) {
		int first = tracer->builder.graph->node_count;

		tracer->node = graph->node[i];
		find_operator(tracer->node)(tracer);
		if (trace_failed(tracer))
			return name_node_in_error(graph, i, tracer->builder.status, err);
		while (first < tracer->builder.graph->node_count)
			origins[first++] = tracer->node;
	}
	return 0;
}

/* Returns the last node. A final softmax is left to the head, which always applies one. */
static int find_output(struct tracer *tracer, struct error *err)
{
	const Onnx__GraphProto *graph = tracer->onnx->model->graph;
	const char *name = graph->n_output ? graph->output[0]->name : NULL;
	struct value out = *trace_find(tracer, name ?: "");
	bool classifies = value_is(&out, FORM_PROBABILITIES);
	struct node last;
	int index;

	if (classifies)
		out.form = FORM_PLAIN;
	view_reshape(&out.view, 1, &(int){ view_count(&out.view) });
	if (out.form == FORM_PLAIN &&
	    view_count(&out.view) > builder_shape(&tracer->builder, out.node).channels)
		trace_fail(tracer, "it must be one row, of class scores or of features");
	index = value_node(tracer, &out, 0);
	last = *trace_node(tracer, index);

	/* Some networks write their classifier as a convolution. */
	if (last.op == OP_CONVOLUTION && last.groups == 1 && last.window.height == 1 &&
	    last.window.width == 1 &&
	    shape_positions(trace_node(tracer, last.inputs[0])->shape) == 1) {
		last.op = OP_LINEAR;
		index = builder_append(&tracer->builder, &last);
	}
	if (!index || (last.op == OP_LINEAR && !last.inputs[0]))
		trace_fail(tracer, "no layer computes it");
	if (classifies && last.op != OP_LINEAR)
		trace_fail(tracer, "a final Softmax must follow a linear layer");
	return trace_failed(tracer) ? error_wrap(err, tracer->builder.status, "the output") : index;
}

int onnx_import(struct graph *graph, struct onnx *onnx, struct shape input, struct error *err)
{
	const Onnx__NodeProto **origins = calloc(GRAPH_NODE_LIMIT, sizeof(Onnx__NodeProto *));
	struct tracer tracer = { .onnx = onnx, .nothing = { .name = "" } };
	int ret;

	builder_start(&tracer.builder, graph, input, err);
	ret = origins ? tracer.builder.status : error_memory(err);
	if (ret)
		goto out;
	ret = check_operators(onnx->model->graph, err);
	if (ret)
		goto out;
	ret = define_inputs(&tracer, err);
	if (ret)
		goto out;
	ret = trace_nodes(&tracer, origins, err);
	if (ret)
		goto out;
	ret = find_output(&tracer, err);
	if (ret > 0)
		ret = blocks_divide(graph, ret, origins, err);
out:
	trace_release(&tracer);
	free(origins);
	return ret;
}
