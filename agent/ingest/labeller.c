// SPDX-License-Identifier: MIT
#include "ingest/labeller.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/text.h"
#include "base/thread.h"
#include "catalog/copy_designs.h"
#include "ingest/base_head.h"
#include "infer/serving_suffixes.h"
#include "ingest/pinned_hub_commits.h"
#include "ingest/trained_heads.h"
#include "ingest/vocabulary_head.h"

int labeller_take_calibration(struct labeller *labeller, struct slice packed, struct error *err)
{
	int ret = loaded_model_set_calibration(&labeller->loaded, packed, err);

	labeller->backbone.key = (struct digest){ 0 };
	if (!ret && packed.size &&
	    backbone_int8_key(&labeller->backbone.key, &labeller->model->key, packed))
		return error_memory(err);
	return ret;
}

/* Read copies as @use says, and in int8 take the @given calibration, or else the catalog's. */
static int choose_backbone(struct labeller *labeller, struct catalog *catalog,
			   const struct copy_use *use, struct slice given, struct error *err)
{
	struct bytes stored = { 0 };
	int ret = use->design.side ? model_use_copies(labeller->model, use, err) : 0;

	labeller->loaded.encoders[ENCODER_IMAGE].range = features_encoder(labeller->model).range;
	labeller->backbone.copies = *use;
	labeller->backbone.key = labeller->model->key;
	if (ret || !labeller->backbone.int8)
		return ret;
	if (!given.size && labeller->int8 != INT8_ANEW)
		ret = backbone_load_calibration(catalog, &labeller->model->key, &stored, err);
	if (ret >= 0)
		ret = labeller_take_calibration(labeller, ret ? bytes_slice(&stored) : given, err);
	bytes_release(&stored);
	return ret;
}

int labeller_use_copies(struct labeller *labeller, struct catalog *catalog,
			const struct copy_use *use, struct error *err)
{
	return choose_backbone(labeller, catalog, use, (struct slice){ 0 }, err);
}

/* How the catalog already has this model read photos. If it has not, @use stays as it is. */
static int find_copy_use(struct copy_use *use, const struct labeller *labeller,
			 struct catalog *catalog, struct error *err)
{
	struct stored_design newest = { 0 };
	struct backbone kin;
	int ret = labeller->copies == COPIES_AUTO;

	if (labeller->copies == COPIES_ALWAYS)
		ret = design_find_newest(catalog, &newest, false, err);
	if (ret > 0)
		ret = backbone_find_kin(catalog, &kin, &labeller->model->origin,
					newest.id ? &newest.design : NULL, err);
	if (ret > 0)
		*use = kin.copies;
	return MIN(ret, 0);
}

static int load(struct labeller *labeller, struct catalog *catalog,
		const struct model_choice *choice, struct error *err)
{
	struct backbone usual = { .model = DEFAULT_MODEL }, *backbone = &labeller->backbone;
	struct copy_use use = { 0 };
	int ret = backbone_find_default(catalog, &usual, err);

	if (ret < 0)
		return ret;
	backbone->fit = choice->fit || choice->exact ? choice->fit : usual.fit;
	ret = pin_open_model(&labeller->model, catalog, choice->model ?: usual.model, backbone->fit,
			     choice->progress, err);
	if (ret && !choice->model && usual.id)
		error_prefix(err, "the catalog's default model ('ndpipe model use' changes it)");
	if (ret)
		return ret;
	backbone->origin = labeller->model->origin;
	backbone->feature_count = model_feature_count(labeller->model);
	text_copy(backbone->model, labeller->model->name);
	backbone->int8 =
		choice->calibration.size || (choice->int8 ? choice->int8 != INT8_OFF : usual.int8);
	labeller->base = base_head_describe(labeller->model);

	ret = loaded_model_init(&labeller->loaded, labeller->model, backbone->int8, err);
	if (!ret && !choice->use)
		ret = find_copy_use(&use, labeller, catalog, err);
	if (!ret)
		ret = choose_backbone(labeller, catalog, choice->use ?: &use, choice->calibration,
				      err);
	return ret ? error_wrap(err, ret, "%s", backbone->model) : 0;
}

int labeller_open(struct labeller **labeller, struct catalog *catalog,
		  const struct model_choice *choice, struct error *err)
{
	int ret;

	*labeller = malloc(sizeof(**labeller));
	if (!*labeller)
		return error_memory(err);
	**labeller = (struct labeller){ .int8 = choice->int8,
					.copies = choice->copies,
					.pool = choice->pool,
					.word_progress = choice->word_progress,
					.lock = PTHREAD_MUTEX_INITIALIZER };
	(*labeller)->pool.threads = choice->pool.threads ?: thread_cpu_count();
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
	suffixes_return(labeller->suffixes);
	loaded_model_release(&labeller->loaded);
	model_close(labeller->model);
	free(labeller);
}

const char *labeller_precision(const struct labeller *labeller)
{
	if (labeller->backbone.int8)
		return "int8";
	return labeller_gpu(labeller) ? "fp16" : "fp32";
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

static int store(struct labeller *labeller, struct catalog *catalog,
		 struct vocabulary_head *vocabulary, bool adopt, struct error *err)
{
	struct backbone usual = { 0 }, *backbone = &labeller->backbone;
	size_t region_halves = loaded_model_regions_size(&labeller->loaded);
	struct digest key_of_regions = regions_key(&backbone->key);
	int ret = catalog_begin_write(catalog, err);

	if (!ret)
		ret = backbone_find_default(catalog, &usual, err);
	if (ret >= 0)
		ret = backbone_store(catalog, backbone,
				     adopt || !ret || supersedes(backbone, &usual), err);
	if (!ret)
		ret = pin_store_first(catalog, labeller->model, err);
	if (!ret && backbone->int8)
		ret = backbone_store_calibration(catalog, backbone, &labeller->model->key,
						 bytes_slice(&labeller->loaded.packed_calibration),
						 err);
	if (!ret && labeller->base.class_count)
		ret = head_store(catalog, backbone->id, &labeller->base, err);
	if (!ret && region_halves)
		ret = cache_open(catalog, &labeller->regions, &key_of_regions, region_halves, err);
	if (!ret)
		ret = vocabulary_head_publish(vocabulary, catalog, backbone, err);
	return catalog_end(catalog, ret, err);
}

/* For a backbone that the catalog had already. A relabelling that was cut short is finished too. */
static int update_base_labels(const struct labeller *labeller, struct catalog *catalog,
			      const struct backbone *known, bool has_new_vocabulary,
			      struct error *err)
{
	int ret;

	if (!model_has_text(labeller->model))
		return base_head_rescore(catalog, known, &labeller->loaded.head, err);
	ret = has_new_vocabulary ? 1 : vocabulary_is_changing(catalog, known, err);
	if (ret <= 0)
		return ret;
	log_note("giving the photos the labels of the present vocabulary, from their features");
	return vocabulary_relabel(catalog, known, &(struct relabelling){ .pool = labeller->pool },
				  err);
}

int labeller_register(struct labeller *labeller, struct catalog *catalog, bool adopt,
		      struct error *err)
{
	const struct backbone *backbone = &labeller->backbone;
	struct vocabulary_head vocabulary = { 0 };
	struct backbone known;
	int64_t covered, stale;
	int found = backbone_find(catalog, &known, &backbone->key, err), ret = MIN(found, 0);

	/* A model that cannot run must not get into the catalog, least of all as its default. */
	if (labeller_lacks_calibration(labeller))
		return error_set(err, -ENODATA, "%s: it has no int8 calibration", backbone->model);
	/* First, so that one tower is loaded at a time. */
	if (!ret && model_has_text(labeller->model))
		ret = vocabulary_head_prepare(&vocabulary, labeller, catalog, NULL, err);
	if (!ret && !found)
		ret = encoder_start(&labeller->loaded.encoders[ENCODER_IMAGE], err);
	if (!ret)
		ret = store(labeller, catalog, &vocabulary, adopt, err);
	if (!ret && found)
		ret = update_base_labels(labeller, catalog, &known, vocabulary.stored.id, err);
	vocabulary_head_release(&vocabulary);
	if (ret)
		return ret;
	base_heads_rescore_all(catalog, backbone->id);
	if (found && !adopt)
		return 0;
	ret = backbone_coverage(catalog, backbone->id, &covered, &stale, err);
	if (!ret && stale)
		log_note("the catalog has %s photo%s without features from this version of %s (fit "
			 "%s%s): 'ndpipe label' or the agent will recompute each one",
			 text_number(stale), text_plural(stale), backbone->model,
			 fit_name(labeller->model->config.preprocess.fit),
			 backbone->int8 ? ", int8" : "");
	return ret;
}
