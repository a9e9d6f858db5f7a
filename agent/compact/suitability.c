// SPDX-License-Identifier: MIT
#include "compact/suitability.h"

#include <math.h>

#include "base/log.h"
#include "catalog/backbones.h"

#define JUDGED_PHOTOS 48

/* What another model needs, unless the user gave the design an agreement. */
#define DEFAULT_BAR 0.99

struct hearing {
	const struct loaded_model *loaded;
	struct catalog *catalog;
	enum copies_choice choice;
	const struct sampler *sampler;
	struct stored_design stored;
	struct trial *trial; /* once it is needed */
	int input; /* that was last judged */
	struct suitability suitability; /* at that */
};

static int own_input(const struct loaded_model *loaded)
{
	return loaded->model->config.preprocess.width;
}

int design_adopt(struct catalog *catalog, const struct loaded_model *loaded,
		 const struct appraisal *appraisal, double bar, struct error *err)
{
	struct stored_design stored = { .design = appraisal->use.design,
					.bar = bar ?: DEFAULT_BAR,
					.shrink =
						(double)appraisal->use.input / own_input(loaded) };
	int ret = catalog_begin_write(catalog, err);

	if (!ret)
		ret = design_store(catalog, &stored, err);
	if (!ret)
		ret = suitability_store(
			catalog, stored.id, &loaded->model->origin, appraisal->use.input,
			(struct suitability){ .agreement = appraisal->agreement, .good = true },
			err);
	return catalog_end(catalog, ret, err);
}

static int measure(struct hearing *hearing, struct error *err)
{
	struct appraisal appraisal = { .use = { .design = hearing->stored.design,
						.input = hearing->input } };
	struct catalog *catalog = hearing->catalog;
	int ret = 0;

	if (!hearing->trial)
		ret = trial_open(&hearing->trial, hearing->loaded, hearing->sampler, JUDGED_PHOTOS,
				 err);
	if (!ret)
		ret = trial_run(
			hearing->trial, &appraisal,
			(struct portion){ .first = 0, .count = trial_count(hearing->trial) }, err);
	if (ret)
		return ret;
	hearing->suitability =
		(struct suitability){ .agreement = appraisal.agreement,
				      .good = appraisal.agreement >= hearing->stored.bar };
	ret = catalog_begin_write(catalog, err);
	if (!ret)
		ret = suitability_store(catalog, hearing->stored.id,
					&hearing->loaded->model->origin, hearing->input,
					hearing->suitability, err);
	return catalog_end(catalog, ret, err);
}

/* Returns whether they are good enough at @input. */
static int judge(struct hearing *hearing, int input, struct error *err)
{
	int ret = suitability_find(hearing->catalog, hearing->stored.id,
				   &hearing->loaded->model->origin, input, &hearing->suitability,
				   err);

	hearing->input = input;
	ret = ret ? MIN(ret, 0) : measure(hearing, err);
	if (ret)
		return ret;
	return hearing->suitability.good;
}

/* The input that is smaller as the design's own model's was, or 0 if this model takes none. */
static int shrunk_input(const struct hearing *hearing)
{
	const struct model *model = hearing->loaded->model;
	int step = model_input_step(model), own = own_input(hearing->loaded);
	int input = step ? step * (int)lround(hearing->stored.shrink * own / step) : 0;

	return hearing->stored.shrink < 1 && input < own && model_takes_input(model, input) ?
		input :
		0;
}

static void pronounce(const struct hearing *hearing, bool taken)
{
	const char *reader = hearing->loaded->model->name;
	const struct suitability *suitability = &hearing->suitability;

	if (suitability->good)
		log_note("the compact copies are good enough for %s: its features agree with those "
			 "of the originals to %.3f",
			 reader, suitability->agreement);
	else
		log_message(taken ? LOG_LEVEL_WARNING : LOG_LEVEL_NOTE,
			    "the compact copies are not good enough for %s, with an agreement of "
			    "%.3f where %.3f is asked: it reads %s (see --copies)",
			    reader, suitability->agreement, hearing->stored.bar,
			    taken ? "them all the same" : "the originals");
}

/*
 * Returns whether to read them. With no photo to judge by, nobody can say that they are good
 * enough.
 */
static int hear(struct hearing *hearing, bool may_shrink, struct error *err)
{
	const struct loaded_model *loaded = hearing->loaded;
	bool forced = hearing->choice == COPIES_ALWAYS;
	int shrunk = may_shrink ? shrunk_input(hearing) : 0;
	int ret = 0;

	if (shrunk)
		ret = judge(hearing, shrunk, err);
	if (!ret)
		ret = judge(hearing, own_input(loaded), err);

	trial_close(hearing->trial);
	if (ret == ERROR_FEW_SAMPLES) {
		log_warning("no original can be read, to judge the compact copies by%s",
			    forced ? "" : ": they are not used (see --copies)");
		hearing->input = own_input(loaded);
		return forced;
	}
	if (ret >= 0)
		pronounce(hearing, ret || forced);
	if (ret)
		return ret;
	return forced;
}

/* Returns whether there is one to judge. */
static int find_design(struct hearing *hearing, struct error *err)
{
	const struct loaded_model *loaded = hearing->loaded;
	bool forced = hearing->choice == COPIES_ALWAYS;
	int ret;

	if (hearing->choice == COPIES_NEVER || loaded->model->config.preprocess.copies.side)
		return 0;
	ret = design_find_newest(hearing->catalog, &hearing->stored, !forced, err);
	if (!ret && forced)
		return error_set(
			err, -ENOENT,
			"--copies always needs a design: run 'ndpipe compact design' first");
	return ret;
}

/* It has features from the originals, or was told to read those when there were copies already. */
static int is_settled(const struct hearing *hearing, struct error *err)
{
	struct backbone kin;
	int ret = hearing->choice == COPIES_ALWAYS ?
		0 :
		backbone_find_kin(hearing->catalog, &kin, &hearing->loaded->model->origin, NULL,
				  err);

	return ret > 0 ? kin.slots || kin.adopted > hearing->stored.built : ret;
}

int copies_choose_for_model(struct copy_use *use, struct catalog *catalog,
			    const struct loaded_model *loaded, enum copies_choice choice,
			    const struct sampler *sampler, struct error *err)
{
	struct hearing hearing = {
		.loaded = loaded, .catalog = catalog, .choice = choice, .sampler = sampler
	};
	int ret = loaded->device ? 0 : find_design(&hearing, err);

	if (ret <= 0)
		return ret;
	ret = is_settled(&hearing, err);
	if (ret)
		return MIN(ret, 0);
	ret = hear(&hearing, true, err);
	*use = (struct copy_use){ .design = hearing.stored.design, .input = hearing.input };
	return ret;
}

int copies_choose_for_prefix(struct copy_design *design, struct catalog *catalog,
			     const struct loaded_model *loaded, enum copies_choice choice,
			     const struct sampler *sampler, struct error *err)
{
	struct hearing hearing = {
		.loaded = loaded, .catalog = catalog, .choice = choice, .sampler = sampler
	};
	int ret = find_design(&hearing, err);

	if (ret > 0)
		ret = hear(&hearing, false, err);
	*design = ret > 0 ? hearing.stored.design : (struct copy_design){ 0 };
	if (ret > 0 || loaded->model->config.preprocess.copies.side)
		log_note("the frozen blocks read compact copies");
	return MIN(ret, 0);
}
