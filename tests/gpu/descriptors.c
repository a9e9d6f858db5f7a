// SPDX-License-Identifier: MIT
/*
 * descriptors MODEL: has the real cuDNN and cuBLASLt validate everything that the plug-in would
 * describe to them for a model, which needs no card. Prints how many convolutions and products.
 */
#include <stdio.h>

#include "engine/cuda/plugin.h"
#include "engine/gpu/network.h"
#include "model/model.h"

static int counts[2];

static int describe(const struct gpu_task *task, struct error *err)
{
	struct convolution convolution = { 0 };
	struct product product = { 0 };
	int ret = task->kind == GPU_CONVOLUTION ? convolution_describe(&convolution, task, err) :
						  product_describe(&product, task, err);

	convolution_release(&convolution);
	product_release(&product);
	counts[task->kind] += !ret;
	return ret;
}

static int describe_step(const struct step *step, int batch, struct error *err)
{
	struct gpu_task tasks[2];
	int ret = 0, count = step_tasks(tasks, step, batch);

	for (int i = 0; !ret && i < count; i++)
		ret = describe(&tasks[i], err);
	if (ret || !step_is_filter(step))
		return ret;
	tasks[0].fused = false;
	ret = describe(&tasks[0], err);
	if (ret || tasks[0].kind != GPU_CONVOLUTION)
		return ret;
	/* To show that it does look. */
	tasks[0].shape.width++;
	return describe(&tasks[0], err) ? 0 : error_set(err, -EDOM, "cuDNN accepts a wrong shape");
}

int main(int argc, char **argv)
{
	struct plan plan = { 0 };
	struct model *model;
	struct error err;
	int ret;

	if (argc != 2)
		return 2;
	ret = model_open(&model, argv[1], FIT_DEFAULT, NULL, &err) ?:
		plan_make(&plan, &model->graph, graph_backbone(&model->graph), true, &err);
	for (int batch = 1; !ret && batch <= 128; batch *= 2) {
		struct network network = { .feature_count = model_feature_count(model),
					   .class_count = model->config.class_count };
		struct gpu_task classifier = classifier_task(&network, batch);

		for (int i = 0; !ret && i < plan.step_count; i++)
			ret = describe_step(&plan.steps[i], batch, &err);
		if (!ret && graph_classifier(&model->graph))
			ret = describe(&classifier, &err);
	}
	plan_release(&plan);
	model_close(model);
	if (ret)
		fprintf(stderr, "%s\n", err.message);
	else
		printf("%d %d\n", counts[GPU_CONVOLUTION], counts[GPU_PRODUCT]);
	return !!ret;
}
