// SPDX-License-Identifier: MIT
/*
 * A version's final weights have learned from every example, so two versions are compared through
 * their trials, on examples that neither of those has seen.
 */
#include "train/eval/gate.h"

#include <math.h>
#include <stdlib.h>

#include "ingest/trained_heads.h"

/* Chance alone makes one sound version in 40 lose significantly, so the loss must also matter. */
#define HARMFUL_SHARE 0.02

/* With a softmax, a photo is right if its best class is one of its labels. Returns whether it is. */
static bool mark_best(struct tally *tally, const struct examples *examples,
		      const struct example *example, uint32_t best)
{
	const struct target *targets = example_targets(examples, example);
	bool named = false, right;

	for (uint32_t i = 0; i < example->target_count; i++)
		named |= targets[i].class == best && targets[i].negative == !example->positives;
	right = named == !!example->positives;
	for (uint32_t i = 0; i < example->target_count; i++)
		if (targets[i].negative == !example->positives)
			tally_count(&tally->cells[targets[i].class +
						  targets[i].negative * tally->class_count],
				    right);
	return right;
}

/* With sigmoids, lacking a label counts too: a head that said yes to all would have every recall. */
static bool mark_each(struct tally *tally, const struct examples *examples,
		      const struct example *example, const float *logits)
{
	const struct target *target = example_targets(examples, example),
			    *end = target + example->target_count;
	bool right = true;

	for (uint32_t c = 0; c < tally->class_count; c++) {
		bool named = target < end && target->class == c, has = named && !target->negative;

		target += named;
		if (!named && !example->positives)
			continue;
		tally_count(&tally->cells[c + !has * tally->class_count], (logits[c] > 0) == has);
		right &= (logits[c] > 0) == has;
	}
	return right;
}

static uint32_t best_of(const float *logits, size_t count)
{
	struct label best;

	head_rank(&best, 1, logits, count);
	return best.index;
}

static bool mark(struct tally *tally, const struct examples *examples,
		 const struct example *example, const float *logits)
{
	bool right = examples->head.independent ?
		mark_each(tally, examples, example, logits) :
		mark_best(tally, examples, example, best_of(logits, tally->class_count));

	tally_count(&tally->overall, right);
	return right;
}

int gate_assess(struct tally *tally, const struct examples *examples, const float *logits,
		struct error *err)
{
	size_t classes = examples->head.class_count;
	int ret = tally_start(tally, classes, err);

	for (size_t i = 0; !ret && i < examples_held_out(examples); i++, logits += classes) {
		const struct example *example = &examples->items[i];
		const struct target *target = example_targets(examples, example);
		uint32_t best = best_of(logits, classes);

		if (!mark(tally, examples, example, logits) && example->target_count == 1 &&
		    !target->negative && best != target->class)
			ret = tally_confuse(tally, target->class, best, err);
	}
	tally_finish(tally);
	return ret;
}

int serving_version_load(struct serving_version *serving_version, struct catalog *catalog,
			 const struct backbone *backbone, const char *name, struct error *err)
{
	const struct stored_head *stored = &serving_version->stored;
	int ret = head_find(catalog, &serving_version->stored, backbone->id, name, 0, err);

	if (ret <= 0)
		return ret;
	serving_version->head = (struct head){ backbone->feature_count, stored->class_count,
					       .independent = stored->independent };
	ret = trained_load_weights(&serving_version->head, catalog, stored->id, PART_TRIAL, err);
	serving_version->has_trial = ret != -ENOENT;
	if (!serving_version->has_trial)
		ret = trained_load_weights(&serving_version->head, catalog, stored->id,
					   PART_WEIGHTS, err);
	return ret;
}

int serving_version_match(struct serving_version *serving_version, const struct stored_head *head,
			  struct error *err)
{
	free(serving_version->places);
	serving_version->places = calloc(head->class_count, sizeof(*serving_version->places));
	if (!serving_version->places)
		return error_memory(err);
	for (size_t i = 0; i < head->class_count; i++)
		serving_version->places[i] =
			head_find_class(&serving_version->stored, head->classes[i].name);
	return 0;
}

void serving_version_release(struct serving_version *serving_version)
{
	free(serving_version->places);
	head_release(&serving_version->head);
	stored_head_release(&serving_version->stored);
	*serving_version = (struct serving_version){ 0 };
}

static int acquaint(struct examples *examples, struct catalog *catalog, int64_t head,
		    enum acquaintance acquaintance, struct error *err)
{
	size_t size = 0;
	void *contents;
	int ret = part_load(catalog, head, acquaintance == LEARNED ? PART_LEARNED : PART_HELD_OUT,
			    &contents, &size, err);

	for (size_t i = 0; !ret && i < examples->count; i++)
		if (bsearch(&examples->items[i].content, contents, size / sizeof(int64_t),
			    sizeof(int64_t), compare_ids))
			examples->items[i].acquaintance = acquaintance;
	free(contents);
	return ret;
}

/* Its best label, and any other that it would give. @row has room for the scores after the features. */
static int tell(struct examples *examples, struct example *example, const struct head *head,
		float *row, struct error *err)
{
	struct label labels[LABELS_KEPT];
	float *scores = row + head->feature_count;
	size_t count;
	int ret = 0;

	head_score(head, scores, row);
	count = head_rank(labels, LABELS_KEPT, scores, head->class_count);
	for (size_t i = 0; !ret && i < count && (!i || labels[i].score > 0.5f); i++)
		ret = examples_tell(examples, example, labels[i], err);
	return ret;
}

int gate_hear_serving_version(struct examples *examples,
			      const struct serving_version *serving_version, struct error *err)
{
	float *row =
		calloc(examples_width(examples) + serving_version->head.class_count, sizeof(*row));
	int ret = row ? 0 : error_memory(err);

	for (size_t i = 0; !ret && serving_version->places && i < examples->folds[0].end; i++)
		if (!examples->items[i].told_count)
			ret = examples_read(examples, row, (struct span){ i, i + 1 }, err) ?:
				tell(examples, &examples->items[i], &serving_version->head, row,
				     err);
	free(row);
	return ret;
}

/* A photo that its tuned suffix has not yet seen is left out of the contest, as one that it learned from is. */
static int hear_deep_serving_version(struct examples *examples,
				     const struct trained_head *serving_version,
				     struct catalog *catalog, struct backbone cache,
				     struct error *err)
{
	float *row = calloc(serving_version->head.feature_count + serving_version->head.class_count,
			    sizeof(*row));
	int ret = row ? trained_find_features(serving_version, catalog, &cache, err) :
			error_memory(err);

	for (struct example *example = examples->items;
	     !ret && example < examples->items + examples->count; example++) {
		if (example->acquaintance == LEARNED)
			continue;
		ret = features_load(catalog, &cache, example->content, row, err);
		if (ret <= 0)
			example->acquaintance = LEARNED;
		ret = ret > 0 ? tell(examples, example, &serving_version->head, row, err) :
			ret == ERROR_DAMAGED_FEATURES ? 0 :
							ret;
	}
	free(row);
	return ret;
}

int gate_acquaint(struct examples *examples, struct catalog *catalog,
		  const struct backbone *backbone, int version, bool has_trial, struct error *err)
{
	struct trained_head serving_version = { 0 };
	int ret = version ? trained_load(&serving_version, catalog, backbone, examples->head.name,
					 version, err) :
			    0;

	if (ret > 0)
		ret = acquaint(examples, catalog, serving_version.stored.id, LEARNED, err);
	if (!ret && serving_version.stored.id && has_trial)
		ret = acquaint(examples, catalog, serving_version.stored.id, HELD_OUT, err);
	if (!ret && serving_version.deep)
		ret = hear_deep_serving_version(examples, &serving_version, catalog, *backbone,
						err);
	trained_release(&serving_version);
	return ret;
}

int contest_start(struct contest *contest, size_t class_count, struct error *err)
{
	return tally_start(&contest->ours, class_count, err) ?:
		tally_start(&contest->theirs, class_count, err);
}

void contest_release(struct contest *contest)
{
	tally_release(&contest->ours);
	tally_release(&contest->theirs);
	*contest = (struct contest){ 0 };
}

struct bout {
	struct contest *contest;
	const struct examples *examples;
	const struct serving_version *serving_version;
	float *row, *scores, *logits;
	struct tally spare;
};

static void score_serving_version(struct bout *bout, const struct example *example)
{
	const struct head *head = &bout->serving_version->head;

	if (!example->told_count) {
		head_score(head, bout->scores, bout->row);
		return;
	}
	memset(bout->scores, 0, head->class_count * sizeof(*bout->scores));
	for (size_t i = 0; i < example->told_count; i++) {
		struct label label = bout->examples->told[example->first_told + i];

		if (label.index < head->class_count)
			bout->scores[label.index] = label.score;
	}
}

/* Its scores less one half have the order and the signs of logits. */
static bool mark_serving_version(struct bout *bout, const struct example *example)
{
	size_t classes = bout->examples->head.class_count;
	const int64_t *places = bout->serving_version->places;
	uint32_t best;

	score_serving_version(bout, example);
	for (size_t c = 0; c < classes; c++)
		bout->logits[c] = places[c] < 0 ? -1 : bout->scores[places[c]] - 0.5f;
	if (bout->examples->head.independent)
		return mark_each(&bout->contest->theirs, bout->examples, example, bout->logits);

	best = best_of(bout->logits, classes);
	/* Its best class may be one that is no longer taught. */
	if (places[best] != best_of(bout->scores, bout->serving_version->head.class_count))
		best = UINT32_MAX;
	return mark_best(&bout->contest->theirs, bout->examples, example, best);
}

static int compete(struct bout *bout, size_t index, const float *logits, struct error *err)
{
	const struct examples *examples = bout->examples;
	const struct example *example = &examples->items[index];
	int ret = examples_read(examples, bout->row, (struct span){ index, index + 1 }, err);
	bool ours, theirs = mark_serving_version(bout, example);

	mark(&bout->contest->ours, examples, example, logits);

	/* New classes are bound to take some photos from the old, which is no sign of wrong labels. */
	for (size_t c = 0; c < examples->head.class_count; c++)
		bout->logits[c] =
			bout->serving_version->places[c] < 0 && !examples->head.independent ?
			-INFINITY :
			logits[c];
	ours = mark(&bout->spare, examples, example, bout->logits);
	bout->contest->retested += example->acquaintance == HELD_OUT;
	bout->contest->lost += example->acquaintance == HELD_OUT && theirs && !ours;
	bout->contest->gained += example->acquaintance == HELD_OUT && ours && !theirs;
	return ret;
}

int gate_compete(struct contest *contest, const struct examples *examples, const float *logits,
		 const struct serving_version *serving_version, struct error *err)
{
	size_t classes = examples->head.class_count, width = examples_width(examples);
	struct bout bout = { contest, examples, serving_version,
			     calloc(width + serving_version->head.class_count + classes,
				    sizeof(float)) };
	int ret;

	if (!bout.row)
		return error_memory(err);
	bout.scores = bout.row + width;
	bout.logits = bout.scores + serving_version->head.class_count;
	ret = contest_start(contest, classes, err) ?: tally_start(&bout.spare, classes, err);
	for (size_t i = 0; !ret && serving_version->places && i < examples->folds[0].end; i++)
		if (examples->items[i].acquaintance != LEARNED)
			ret = compete(&bout, i, logits + i * classes, err);
	tally_release(&bout.spare);
	free(bout.row);
	return ret;
}

/* Wrong labels can vouch for each other among the new examples, but not among the earlier ones. */
void gate_conclude(struct verdict *verdict, const struct contest *contest)
{
	double lost = (double)contest->lost, gained = (double)contest->gained;

	verdict->compared = contest->ours.overall.photos;
	verdict->recall = tally_mean_recall(&contest->ours);
	verdict->serving_version_recall = tally_mean_recall(&contest->theirs);
	if (verdict->recall < verdict->serving_version_recall - 1e-9)
		error_format(
			&verdict->objection,
			"its mean recall on the %ju held-out examples that neither version learned from is %.1f%%, and version %d's is %.1f%%",
			(uintmax_t)verdict->compared, 100 * verdict->recall,
			verdict->serving_version, 100 * verdict->serving_version_recall);
	else if (lost - gained >
		 fmax(2 * sqrt(lost + gained), HARMFUL_SHARE * (double)contest->retested))
		error_format(&verdict->objection,
			     "of the examples that version %d held out, it gets %.0f more wrong",
			     verdict->serving_version, lost - gained);
}
