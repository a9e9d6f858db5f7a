// SPDX-License-Identifier: MIT
/*
 * descriptors MODEL: has the real cuDNN and cuBLASLt validate everything that the plug-in would
 * describe to them for a model, which needs no card. Prints how many convolutions, products and
 * attentions.
 */
#include <stdio.h>

#include "engine/cuda/plugin.h"
#include "engine/gpu/network.h"
#include "model/model.h"

static int counts[3];

static int describe(const struct gpu_task *task, struct error *err)
{
	struct dnn_graph graph = { 0 };
	struct product product = { 0 };
	int ret = task->kind == GPU_PRODUCT ? product_describe(&product, task, err) :
					      dnn_describe(&graph, task, err);

	dnn_release(&graph);
	product_release(&product);
	counts[task->kind] += !ret;
	return ret;
}

static int describe_method(struct method *method, struct error *err)
{
	int ret = 0;

	for (int i = 0; !ret && i < method->task_count; i++)
		ret = describe(&method->tasks[i], err);
	if (ret || method->tasks[0].kind != GPU_CONVOLUTION || method->tasks[0].fused)
		return ret;
	/* To show that it does look. */
	method->tasks[0].shape.width++;
	if (describe(&method->tasks[0], err))
		return 0;
	return error_set(err, -EDOM, "cuDNN accepts a wrong shape");
}

int main(int argc, char **argv)
{
	struct plan plan = { 0 };
	struct model *model;
	struct error err;
	int ret;

	if (argc != 2)
		return 2;
	ret = model_open(&model, argv[1], FIT_DEFAULT, NULL, &err);
	if (!ret)
		ret = plan_make(&plan, &model->graph, graph_backbone(&model->graph), true, &err);
	for (int batch = 1; !ret && batch <= 128; batch *= 2) {
		struct network network = {
			.plan = plan,
			.feature_count = model_feature_count(model),
			.class_count =
				graph_classifier(&model->graph) ? model->config.class_count : 0,
		};

		for (int i = 0; !ret && i < layer_count(&network); i++) {
			struct method methods[METHOD_LIMIT];
			int count = step_methods(methods, &network, i, batch);

			for (int k = 0; !ret && k < count; k++)
				ret = describe_method(&methods[k], &err);
		}
	}
	plan_release(&plan);
	model_close(model);
	if (ret)
		fprintf(stderr, "%s\n", err.message);
	else
		printf("%d %d %d\n", counts[GPU_CONVOLUTION], counts[GPU_PRODUCT],
		       counts[GPU_ATTENTION]);
	return !!ret;
}
