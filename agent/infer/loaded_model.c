// SPDX-License-Identifier: MIT
#include "infer/loaded_model.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/text.h"
#include "infer/frozen_prefix.h"
#include "kernels/cpu/vector.h"

int loaded_model_init(struct loaded_model *loaded, const struct model *model, bool int8,
		      struct error *err)
{
	const struct node *classifier = graph_classifier(&model->graph);
	int ret;

	*loaded = (struct loaded_model){
		.model = model,
		.encoders[ENCODER_IMAGE] = features_encoder(model),
		.encoders[ENCODER_TEXT] = text_encoder(model),
		.int8 = int8,
	};
	if (int8)
		loaded->encoders[ENCODER_IMAGE].calibration = &loaded->calibration;
	if (!classifier)
		return 0;
	loaded->head = (struct head){ .feature_count = model_feature_count(model),
				      .class_count = model->config.class_count,
				      .independent = model->graph.multi_label };
	ret = tensor_load(&classifier->parameters[PARAMETER_WEIGHT], &loaded->head.weights, err);
	if (ret)
		return ret;
	return tensor_load(&classifier->parameters[PARAMETER_BIAS], &loaded->head.bias, err);
}

void loaded_model_release(struct loaded_model *loaded)
{
	frozen_prefix_destroy(loaded->spare_prefix);
	gpu_engine_destroy(loaded->gpu_engine);
	for (int i = 0; i < ENCODER_COUNT; i++)
		encoder_release(&loaded->encoders[i]);
	int8_calibration_release(&loaded->calibration);
	bytes_release(&loaded->packed_calibration);
	head_release(&loaded->head);
}

int loaded_model_set_calibration(struct loaded_model *loaded, struct slice packed,
				 struct error *err)
{
	int ret;

	int8_calibration_release(&loaded->calibration);
	bytes_release(&loaded->packed_calibration);
	if (!packed.size)
		return 0;
	ret = int8_calibration_unpack(&loaded->calibration, &loaded->model->graph, packed, err);
	if (ret)
		return ret;
	bytes_add(&loaded->packed_calibration, packed.data, packed.size);
	return loaded->packed_calibration.failed ? error_memory(err) : 0;
}

int loaded_model_use_device(struct loaded_model *loaded, struct device *device, struct error *err)
{
	int ret;

	loaded->device = device;
	if (loaded->int8 && device->required)
		return error_set(err, -ENOTSUP,
				 "the catalog's default is int8, which runs on the CPU only: add "
				 "--precision fp16");
	if (loaded->int8 || !device_gpu(device))
		return 0;
	ret = device_load(device, &loaded->gpu_engine, loaded->model, NULL, err);
	return ret ? device_give_up(device, ret, err) : 0;
}

void loaded_model_announce(const struct loaded_model *loaded, int threads)
{
	const struct preprocess *preprocess = &loaded->model->config.preprocess;
	const struct device *device = loaded->device;
	const struct gpu *gpu = device_gpu(device);
	const char *name = loaded->model->name;

	if (loaded->int8)
		log_note("running %s in int8, on the CPU with %d thread%s", name, threads,
			 text_plural(threads));
	else if (gpu)
		log_note("running %s on %s (%s) in fp16", name, gpu->facts.name, gpu->facts.card);
	else if (!device->gpu && *device->reason.message)
		log_note("running %s on the CPU with %d thread%s, as %s", name, threads,
			 text_plural(threads), device->reason.message);
	if (preprocess->copies.side)
		log_note("it reads compact copies, %d pixels on the shorter side, into an input of "
			 "%d",
			 preprocess->copies.side, preprocess->width);
}

int loaded_model_classify(const struct loaded_model *loaded, struct label *labels, size_t wanted,
			  const float *features, struct error *err)
{
	const struct head *head = &loaded->head;
	float *scores;

	if (!head->class_count)
		return 0;
	scores = malloc(head->class_count * sizeof(*scores));
	if (!scores)
		return error_memory(err);
	head_score(head, scores, features, (struct regions){ 0 });
	wanted = head_rank(labels, wanted, scores, head->class_count);
	free(scores);
	return (int)wanted;
}

int predict_labels(struct prediction *prediction, const struct head *head, size_t kept,
		   const half *stored, struct regions regions, struct error *err)
{
	float *features, *scores;

	prediction->count = 0;
	if (!head->class_count)
		return 0;
	features = malloc((head->feature_count + head->class_count) * sizeof(*features));
	if (!features)
		return error_memory(err);
	scores = features + head->feature_count;
	cpu_from_half(features, stored, head->feature_count);
	head_score(head, scores, features, regions);
	prediction->count = head_choose(head, prediction->labels, kept, scores, features);
	free(features);
	return 0;
}
