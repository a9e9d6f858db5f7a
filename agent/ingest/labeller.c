// SPDX-License-Identifier: MIT
#include "ingest/labeller.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/text.h"
#include "catalog/copy_designs.h"
#include "kernels/cpu/vector.h"
#include "ingest/base_head.h"
#include "infer/frozen_prefix.h"
#include "infer/serving_suffixes.h"
#include "ingest/model_commits.h"

struct extractor {
	const struct labeller *labeller;
	struct decoded decoded;
	struct runner *runner;
	float *features;
};

int labeller_take_calibration(struct labeller *labeller, struct slice packed, struct error *err)
{
	int ret = int8_calibration_unpack(&labeller->loaded.calibration, &labeller->model->graph,
					  packed, err);

	if (ret)
		return ret;
	bytes_add(&labeller->loaded.packed_calibration, packed.data, packed.size);
	if (labeller->loaded.packed_calibration.failed ||
	    backbone_int8_key(&labeller->backbone.key, &labeller->model->key, packed))
		return error_memory(err);
	return 0;
}

static int load_calibration(struct labeller *labeller, struct catalog *catalog, struct slice given,
			    struct error *err)
{
	struct bytes stored = { 0 };
	int ret = 0;

	labeller->backbone.key = (struct digest){ 0 };
	if (given.size)
		return labeller_take_calibration(labeller, given, err);
	if (labeller->int8 != INT8_ANEW)
		ret = backbone_load_calibration(catalog, &labeller->model->key, &stored, err);
	if (ret > 0)
		ret = labeller_take_calibration(labeller, bytes_slice(&stored), err);
	bytes_release(&stored);
	return ret;
}

static int take_copies(struct labeller *labeller, const struct copy_use *use, struct error *err)
{
	int ret = use->design.side ? model_use_copies(labeller->model, use, err) : 0;

	labeller->backbone.copies = *use;
	labeller->backbone.key = labeller->model->key;
	return ret;
}

int labeller_use_copies(struct labeller *labeller, struct catalog *catalog,
			const struct copy_use *use, struct error *err)
{
	int ret;

	int8_calibration_release(&labeller->loaded.calibration);
	bytes_release(&labeller->loaded.packed_calibration);
	ret = take_copies(labeller, use, err);
	return ret || !labeller->backbone.int8 ?
		ret :
		load_calibration(labeller, catalog, (struct slice){ 0 }, err);
}

/* Read photos in the way in which the catalog already has this model read them. */
static int follow_kin(struct labeller *labeller, struct catalog *catalog, struct error *err)
{
	struct stored_design newest = { 0 };
	struct backbone kin;
	int ret = labeller->copies == COPIES_ALWAYS ?
		design_find_newest(catalog, &newest, false, err) :
		labeller->copies == COPIES_AUTO;

	if (ret > 0)
		ret = backbone_find_kin(catalog, &kin, &labeller->model->origin,
					newest.id ? &newest.design : NULL, err);
	return ret > 0 ? take_copies(labeller, &kin.copies, err) : ret;
}

static int load(struct labeller *labeller, struct catalog *catalog,
		const struct model_choice *choice, struct error *err)
{
	struct backbone usual = { .model = DEFAULT_MODEL }, *backbone = &labeller->backbone;
	int ret;

	ret = backbone_find_default(catalog, &usual, err);
	if (ret < 0)
		return ret;
	backbone->fit = choice->fit || choice->exact ? choice->fit : usual.fit;
	ret = pin_open_model(&labeller->model, catalog, choice->model ?: usual.model, backbone->fit,
			     choice->progress, err);
	if (ret && !choice->model && usual.id)
		error_prefix(err, "the catalog's default model ('ndpipe model use' changes it)");
	if (ret)
		return ret;
	labeller->loaded.model = labeller->model;
	labeller->int8 = choice->int8;
	labeller->copies = choice->copies;
	backbone->key = labeller->model->key;
	backbone->origin = labeller->model->origin;
	backbone->feature_count = model_feature_count(labeller->model);
	text_copy(backbone->model, labeller->model->name);
	backbone->int8 =
		choice->calibration.size || (choice->int8 ? choice->int8 != INT8_OFF : usual.int8);
	ret = choice->use ? take_copies(labeller, choice->use, err) :
			    follow_kin(labeller, catalog, err);
	if (!ret)
		ret = base_head_load(&labeller->base, &labeller->loaded.head, labeller->model, err);
	if (!ret && backbone->int8)
		ret = load_calibration(labeller, catalog, choice->calibration, err);
	return ret ? error_wrap(err, ret, "%s", backbone->model) : 0;
}

int labeller_open(struct labeller **labeller, struct catalog *catalog,
		  const struct model_choice *choice, struct error *err)
{
	int ret;

	*labeller = calloc(1, sizeof(**labeller));
	if (!*labeller)
		return error_memory(err);
	pthread_mutex_init(&(*labeller)->lock, NULL);
	ret = load(*labeller, catalog, choice, err);
	if (ret) {
		labeller_close(*labeller);
		*labeller = NULL;
	}
	return ret;
}

void labeller_close(struct labeller *labeller)
{
	if (!labeller)
		return;
	frozen_prefix_destroy(labeller->prefix);
	suffixes_return(labeller->suffixes);
	gpu_engine_destroy(labeller->loaded.gpu_engine);
	engine_destroy(labeller->engine);
	int8_calibration_release(&labeller->loaded.calibration);
	bytes_release(&labeller->loaded.packed_calibration);
	head_release(&labeller->loaded.head);
	model_close(labeller->model);
	pthread_mutex_destroy(&labeller->lock);
	free(labeller);
}

int labeller_use_device(struct labeller *labeller, struct device *device, struct error *err)
{
	int ret = device_gpu(device) && !labeller->backbone.int8 ?
		device_load(device, &labeller->loaded.gpu_engine, labeller->model, NULL, err) :
		0;

	labeller->loaded.device = device;
	if (labeller->backbone.int8 && device->required)
		return error_set(err, -ENOTSUP,
				 "the catalog's default is int8, which runs on the CPU only: add "
				 "--precision fp16");
	return ret ? device_give_up(device, ret, err) : 0;
}

const char *labeller_precision(const struct labeller *labeller)
{
	if (labeller->backbone.int8)
		return "int8";
	return labeller_gpu(labeller) ? "fp16" : "fp32";
}

void labeller_announce(const struct labeller *labeller, int threads)
{
	if (labeller->backbone.int8)
		log_note("running %s in int8, on the CPU with %d thread%s",
			 labeller->backbone.model, threads, text_plural(threads));
	else
		device_announce(labeller->loaded.device, labeller->backbone.model, threads);
	if (labeller_reads_copies(labeller))
		log_note("it reads compact copies, %d pixels on the shorter side, into an input of "
			 "%d",
			 labeller->backbone.copies.design.side, labeller->backbone.copies.input);
}

static int start_engine(struct labeller *labeller, struct error *err)
{
	const struct graph *graph = &labeller->model->graph;
	int ret = 0;

	pthread_mutex_lock(&labeller->lock);
	if (labeller_lacks_calibration(labeller))
		ret = error_set(err, -ENODATA, "it has no int8 calibration");
	else if (!labeller->engine && labeller->backbone.int8)
		ret = engine_create_int8(&labeller->engine, &labeller->loaded.calibration,
					 graph_backbone(graph), false, err);
	else if (!labeller->engine)
		ret = engine_create(&labeller->engine, ENGINE_CPU, graph, graph_backbone(graph),
				    err);
	pthread_mutex_unlock(&labeller->lock);
	return ret ? error_wrap(err, ret, "%s", labeller->model->name) : 0;
}

static bool supersedes(const struct backbone *backbone, const struct backbone *usual)
{
	bool reads_otherwise = digest_equal(&usual->origin, &backbone->origin) &&
		(usual->copies.input != backbone->copies.input ||
		 !copy_design_equal(&usual->copies.design, &backbone->copies.design));

	return !strcmp(usual->model, backbone->model) && usual->fit == backbone->fit &&
		usual->int8 == backbone->int8 && !digest_equal(&usual->key, &backbone->key) &&
		!(reads_otherwise && usual->slots);
}

static int store(struct labeller *labeller, struct catalog *catalog, bool adopt, struct error *err)
{
	struct backbone usual, *backbone = &labeller->backbone;
	int ret = backbone_find_default(catalog, &usual, err);

	if (ret < 0)
		return ret;
	if (!ret || supersedes(backbone, &usual))
		adopt = true;
	ret = backbone_store(catalog, backbone, adopt, err);
	if (!ret)
		ret = pin_store_first(catalog, labeller->model, err);
	if (!ret && backbone->int8)
		ret = backbone_store_calibration(catalog, backbone, &labeller->model->key,
						 bytes_slice(&labeller->loaded.packed_calibration),
						 err);
	return ret || !labeller->base.class_count ?
		ret :
		head_store(catalog, backbone->id, &labeller->base, err);
}

static int say_what_is_stale(const struct labeller *labeller, struct catalog *catalog,
			     struct error *err)
{
	int64_t covered, stale;
	int ret = backbone_coverage(catalog, labeller->backbone.id, &covered, &stale, err);

	if (!ret && stale)
		log_note("the catalog has %s photo%s without features from this version of %s (fit "
			 "%s%s): 'ndpipe label' or the agent will recompute each one that it meets",
			 text_number(stale), text_plural(stale), labeller->backbone.model,
			 fit_name(labeller->model->config.preprocess.fit),
			 labeller->backbone.int8 ? ", int8" : "");
	return ret;
}

int labeller_register(struct labeller *labeller, struct catalog *catalog, bool adopt,
		      struct error *err)
{
	struct backbone known;
	int found, ret;

	found = backbone_find(catalog, &known, &labeller->backbone.key, err);
	/* A model that cannot run must not get into the catalog, least of all as its default. */
	ret = found ? MIN(found, 0) : start_engine(labeller, err);
	if (!ret) {
		ret = catalog_begin_write(catalog, err);
		if (!ret)
			ret = store(labeller, catalog, adopt, err);
		ret = catalog_end(catalog, ret, err);
	}
	if (!ret && found)
		ret = base_head_rescore(catalog, &known, &labeller->loaded.head, err);
	if (ret)
		return ret;
	base_heads_rescore_all(catalog, labeller->backbone.id);
	return found && !adopt ? 0 : say_what_is_stale(labeller, catalog, err);
}

int extractor_create(struct extractor **result, struct labeller *labeller,
		     const struct decode_settings *limits, struct error *err)
{
	struct extractor *extractor = calloc(1, sizeof(*extractor));
	struct decode_settings settings = *limits;
	int ret;

	*result = NULL;
	if (!extractor)
		return error_memory(err);
	settings.preprocess = labeller->model->config.preprocess;
	extractor->labeller = labeller;
	extractor->decoded.decoder = decoder_create(&settings);
	extractor->decoded.input =
		calloc(shape_size(labeller->model->graph.nodes[0].shape), sizeof(float));
	extractor->features = calloc(labeller->backbone.feature_count, sizeof(float));
	if (extractor->decoded.decoder && extractor->decoded.input && extractor->features) {
		ret = start_engine(labeller, err);
		if (!ret)
			ret = runner_create(&extractor->runner, labeller->engine, err);
	} else {
		ret = error_memory(err);
	}
	if (ret)
		extractor_destroy(extractor);
	else
		*result = extractor;
	return ret;
}

void extractor_destroy(struct extractor *extractor)
{
	if (!extractor)
		return;
	runner_destroy(extractor->runner);
	decoder_destroy(extractor->decoded.decoder);
	free(extractor->decoded.input);
	free(extractor->features);
	free(extractor);
}

int extractor_decode(struct extractor *extractor, struct photo_facts *facts, struct decodable photo,
		     struct error *err)
{
	struct decoded *decoded = &extractor->decoded;

	decoded->photo = photo;
	return decoder_decode(decoded->decoder, decoded->input, facts, photo, err);
}

int extractor_tailor(struct extractor *extractor, const struct serving_suffixes *suffixes,
		     struct suffix_output **suffix_output, struct error *err)
{
	return suffixes ?
		suffixes_compute(suffixes, suffix_output, NULL, &extractor->decoded, err) :
		0;
}

int extractor_compute(struct extractor *extractor, half *features, struct prediction *prediction,
		      const struct serving_suffixes *suffixes, struct suffix_output **suffix_output,
		      struct error *err)
{
	const struct labeller *labeller = extractor->labeller;
	size_t count = labeller->backbone.feature_count;
	int ret;

	if (suffixes && !labeller->backbone.int8)
		ret = suffixes_compute(suffixes, suffix_output, extractor->features,
				       &extractor->decoded, err);
	else {
		ret = runner_run(extractor->runner, extractor->features, extractor->decoded.input,
				 1, err);
		if (!ret)
			ret = extractor_tailor(extractor, suffixes, suffix_output, err);
	}
	if (ret)
		return ret;
	if (!cpu_all_finite(extractor->features, count))
		return error_set(err, -ERANGE,
				 "%s gives features that are not finite: its weights are damaged",
				 labeller->model->name);
	cpu_to_half(features, extractor->features, count);
	cpu_from_half(extractor->features, features, count);
	ret = loaded_model_classify(&labeller->loaded, prediction->labels, LABELS_KEPT,
				    extractor->features, err);
	prediction->count = MAX(ret, 0);
	return MIN(ret, 0);
}
