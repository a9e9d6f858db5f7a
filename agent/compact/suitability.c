// SPDX-License-Identifier: MIT
#include "compact/suitability.h"

#include <math.h>

#include "base/log.h"
#include "ingest/int8_calibration.h"

#define JUDGED_PHOTOS 48

/* What another model needs, unless the user gave the design an agreement. */
#define DEFAULT_BAR 0.99

struct hearing {
	const struct labeller *labeller;
	const struct sample_source *source;
	struct stored_design stored;
	struct trial *trial; /* once it is needed */
	int input; /* that was last judged */
	struct suitability suitability; /* at that */
};

static int own_input(const struct labeller *labeller)
{
	return labeller->model->config.preprocess.width;
}

int design_adopt(struct catalog *catalog, const struct labeller *labeller,
		 const struct appraisal *appraisal, double bar, struct error *err)
{
	struct stored_design stored = { .design = appraisal->use.design,
					.bar = bar ?: DEFAULT_BAR,
					.shrink = (double)appraisal->use.input /
						own_input(labeller) };
	int ret = catalog_begin_write(catalog, err) ?: design_store(catalog, &stored, err);

	ret = ret ?:
		    suitability_store(catalog, stored.id, &labeller->model->origin,
				      appraisal->use.input,
				      (struct suitability){ appraisal->agreement, true }, err);
	return catalog_end(catalog, ret, err);
}

static int measure(struct hearing *hearing, struct error *err)
{
	struct appraisal appraisal = { { hearing->stored.design, hearing->input } };
	struct catalog *catalog = hearing->source->catalog;
	int ret = 0;

	if (!hearing->trial)
		ret = trial_open(&hearing->trial, hearing->labeller, hearing->source, JUDGED_PHOTOS,
				 err);
	ret = ret ?:
		    trial_run(hearing->trial, &appraisal,
			      (struct portion){ 0, trial_count(hearing->trial) }, err);
	if (ret)
		return ret;
	hearing->suitability = (struct suitability){ appraisal.agreement,
						     appraisal.agreement >= hearing->stored.bar };
	ret = catalog_begin_write(catalog, err) ?:
		suitability_store(catalog, hearing->stored.id, &hearing->labeller->model->origin,
				  hearing->input, hearing->suitability, err);
	return catalog_end(catalog, ret, err);
}

/* Returns whether they are good enough at @input. */
static int judge(struct hearing *hearing, int input, struct error *err)
{
	int ret = suitability_find(hearing->source->catalog, hearing->stored.id,
				   &hearing->labeller->model->origin, input, &hearing->suitability,
				   err);

	hearing->input = input;
	ret = ret ? MIN(ret, 0) : measure(hearing, err);
	return ret ?: hearing->suitability.good;
}

/* The input that is smaller as the design's own model's was, or 0 if this model takes none. */
static int shrunk_input(const struct hearing *hearing)
{
	const struct model *model = hearing->labeller->model;
	int step = model_input_step(model), own = own_input(hearing->labeller);
	int input = step ? step * (int)lround(hearing->stored.shrink * own / step) : 0;

	return hearing->stored.shrink < 1 && input < own && model_takes_input(model, input) ?
		input :
		0;
}

static void pronounce(const struct hearing *hearing, bool taken)
{
	const char *reader = hearing->labeller->model->name;
	const struct suitability *suitability = &hearing->suitability;

	if (suitability->good)
		log_note(
			"the compact copies are good enough for %s: its features agree with those of the originals to %.3f",
			reader, suitability->agreement);
	else
		log_message(
			taken ? LOG_LEVEL_WARNING : LOG_LEVEL_NOTE,
			"the compact copies are not good enough for %s, with an agreement of %.3f where %.3f is asked: it reads %s (see --copies)",
			reader, suitability->agreement, hearing->stored.bar,
			taken ? "them all the same" : "the originals");
}

/* Returns whether to read them. With no photo to judge by, nobody can say that they are good enough. */
static int hear(struct hearing *hearing, bool may_shrink, struct error *err)
{
	const struct labeller *labeller = hearing->labeller;
	bool forced = labeller->copies == COPIES_ALWAYS;
	int shrunk = may_shrink ? shrunk_input(hearing) : 0;
	int ret = (shrunk ? judge(hearing, shrunk, err) : 0) ?:
		judge(hearing, own_input(labeller), err);

	trial_close(hearing->trial);
	if (ret == ERROR_FEW_SAMPLES) {
		log_warning("no original can be read, to judge the compact copies by%s",
			    forced ? "" : ": they are not used (see --copies)");
		hearing->input = own_input(labeller);
		return forced;
	}
	if (ret >= 0)
		pronounce(hearing, ret || forced);
	return ret ?: forced;
}

/* Returns whether there is one to judge. */
static int find_design(struct hearing *hearing, struct error *err)
{
	const struct labeller *labeller = hearing->labeller;
	bool forced = labeller->copies == COPIES_ALWAYS;
	int ret;

	if (labeller->copies == COPIES_NEVER || labeller_reads_copies(labeller))
		return 0;
	ret = design_find_newest(hearing->source->catalog, &hearing->stored, !forced, err);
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
	int ret = hearing->labeller->copies == COPIES_ALWAYS ?
		0 :
		backbone_find_kin(hearing->source->catalog, &kin, &hearing->labeller->model->origin,
				  NULL, err);

	return ret > 0 ? kin.slots || kin.adopted > hearing->stored.built : ret;
}

int labeller_choose_copies(struct labeller *labeller, const struct sample_source *source,
			   struct error *err)
{
	struct hearing hearing = { labeller, source };
	int ret = labeller->backbone.id || labeller->device ? 0 : find_design(&hearing, err);

	if (ret <= 0)
		return ret;
	ret = is_settled(&hearing, err);
	if (ret)
		return MIN(ret, 0);
	ret = hear(&hearing, true, err);
	return ret <= 0 ?
		ret :
		labeller_use_copies(labeller, source->catalog,
				    &(struct copy_use){ hearing.stored.design, hearing.input },
				    err);
}

int frozen_prefix_choose_copies(struct copy_design *design, const struct labeller *labeller,
				const struct sample_source *source, struct error *err)
{
	struct hearing hearing = { labeller, source };
	int ret = find_design(&hearing, err);

	if (ret > 0)
		ret = hear(&hearing, false, err);
	*design = ret > 0 ? hearing.stored.design : (struct copy_design){ 0 };
	if (ret > 0 || labeller_reads_copies(labeller))
		log_note("the frozen blocks read compact copies");
	return MIN(ret, 0);
}
