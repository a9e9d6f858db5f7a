// SPDX-License-Identifier: MIT
#include "compact/copies_suit_model.h"

#include <math.h>

#include "base/log.h"
#include "catalog/backbones.h"

#define JUDGED_PHOTOS 48

/* What another model needs, unless the user gave the design an agreement. */
#define DEFAULT_BAR 0.99

struct copies_check {
	const struct loaded_model *loaded;
	struct catalog *catalog;
	enum copies_choice choice;
	const struct sampler *sampler;
	struct stored_design stored;
	struct design_tester *tester; /* once it is needed */
	int input; /* that was last judged */
	struct suitability suitability; /* at that */
};

static int own_input(const struct loaded_model *loaded)
{
	return loaded->model->config.preprocess.width;
}

int design_adopt(struct catalog *catalog, const struct loaded_model *loaded,
		 const struct design_result *result, double bar, struct error *err)
{
	struct stored_design stored = { .design = result->use.design,
					.bar = bar ?: DEFAULT_BAR,
					.shrink = (double)result->use.input / own_input(loaded) };
	int ret = catalog_begin_write(catalog, err);

	if (!ret)
		ret = design_store(catalog, &stored, err);
	if (!ret)
		ret = suitability_store(
			catalog, stored.id, &loaded->model->origin, result->use.input,
			(struct suitability){ .agreement = result->agreement, .good = true }, err);
	return catalog_end(catalog, ret, err);
}

/* Returns whether the copies are good enough at @input. It is measured once, and then stored. */
static int judge(struct copies_check *check, int input, struct error *err)
{
	struct design_result result = { .use = { .design = check->stored.design, .input = input } };
	const struct digest *origin = &check->loaded->model->origin;
	struct suitability *suitability = &check->suitability;
	struct catalog *catalog = check->catalog;
	int ret = suitability_find(catalog, check->stored.id, origin, input, suitability, err);

	check->input = input;
	if (ret)
		return ret < 0 ? ret : suitability->good;
	if (!check->tester)
		ret = tester_open(&check->tester, check->loaded, check->sampler, JUDGED_PHOTOS,
				  err);
	if (!ret)
		ret = tester_run(check->tester, &result,
				 (struct photo_range){ .count = tester_count(check->tester) }, err);
	if (ret)
		return ret;
	suitability->agreement = result.agreement;
	suitability->good = result.agreement >= check->stored.bar;
	ret = catalog_begin_write(catalog, err);
	if (!ret)
		ret = suitability_store(catalog, check->stored.id, origin, input, *suitability,
					err);
	ret = catalog_end(catalog, ret, err);
	return ret ?: suitability->good;
}

/* Returns whether to read the copies. With no photo to judge by, they are not good enough. */
static int decide(struct copies_check *check, bool may_shrink, struct error *err)
{
	const struct model *model = check->loaded->model;
	int step = model_input_step(model), own = own_input(check->loaded), ret = 0;
	int shrunk = step ? step * (int)lround(check->stored.shrink * own / step) : 0;
	bool forced = check->choice == COPIES_ALWAYS;

	/* First with an input that is smaller in the proportion that the design was made for. */
	if (may_shrink && shrunk && shrunk < own && check->stored.shrink < 1 &&
	    model_takes_input(model, shrunk))
		ret = judge(check, shrunk, err);
	if (!ret)
		ret = judge(check, own, err);
	tester_close(check->tester);

	if (ret == ERROR_FEW_SAMPLES) {
		log_warning("no original can be read, to judge the compact copies by%s",
			    forced ? "" : ": they are not used (see --copies)");
		check->input = own;
		return forced;
	}
	if (ret > 0)
		log_note("the compact copies are good enough for %s: its features agree with those "
			 "of the originals to %.3f",
			 model->name, check->suitability.agreement);
	else if (!ret)
		log_message(forced ? LOG_LEVEL_WARNING : LOG_LEVEL_NOTE,
			    "the compact copies are not good enough for %s, with an agreement of "
			    "%.3f where %.3f is asked: it reads %s (see --copies)",
			    model->name, check->suitability.agreement, check->stored.bar,
			    forced ? "them all the same" : "the originals");
	return ret ?: forced;
}

/* Returns whether there is one to judge. */
static int find_design(struct copies_check *check, struct error *err)
{
	const struct loaded_model *loaded = check->loaded;
	bool forced = check->choice == COPIES_ALWAYS;
	int ret;

	if (check->choice == COPIES_NEVER || loaded->model->config.preprocess.copies.side)
		return 0;
	ret = design_find_newest(check->catalog, &check->stored, !forced, err);
	if (!ret && forced)
		return error_set(
			err, -ENOENT,
			"--copies always needs a design: run 'ndpipe compact design' first");
	return ret;
}

int copies_choose_for_model(struct copy_use *use, struct catalog *catalog,
			    const struct loaded_model *loaded, enum copies_choice choice,
			    const struct sampler *sampler, struct error *err)
{
	struct copies_check check = {
		.loaded = loaded, .catalog = catalog, .choice = choice, .sampler = sampler
	};
	struct backbone kin;
	int ret = loaded->device ? 0 : find_design(&check, err);

	if (ret <= 0)
		return ret;
	if (choice != COPIES_ALWAYS) {
		ret = backbone_find_kin(catalog, &kin, &loaded->model->origin, NULL, err);
		/* It keeps to originals if it has their features, or chose them over these. */
		if (ret < 0 || (ret && (kin.slots || kin.adopted > check.stored.built)))
			return MIN(ret, 0);
	}
	ret = decide(&check, true, err);
	*use = (struct copy_use){ .design = check.stored.design, .input = check.input };
	return ret;
}

int copies_choose_for_prefix(struct copy_design *design, struct catalog *catalog,
			     const struct loaded_model *loaded, enum copies_choice choice,
			     const struct sampler *sampler, struct error *err)
{
	struct copies_check check = {
		.loaded = loaded, .catalog = catalog, .choice = choice, .sampler = sampler
	};
	int ret = find_design(&check, err);

	if (ret > 0)
		ret = decide(&check, false, err);
	*design = ret > 0 ? check.stored.design : (struct copy_design){ 0 };
	if (ret > 0 || loaded->model->config.preprocess.copies.side)
		log_note("the frozen blocks read compact copies");
	return MIN(ret, 0);
}
