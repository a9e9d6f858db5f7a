// SPDX-License-Identifier: MIT
/*
 * A version's final weights have learned from every example, so two versions are compared through
 * their trials, on examples that neither of those has seen.
 */
#include "train/gate.h"

#include <math.h>
#include <stdlib.h>

#include "label/trained.h"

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

int gate_assess(struct tally *tally, const struct fitted *fit, const struct examples *examples,
		struct error *err)
{
	size_t classes = examples->head.class_count;
	int ret = tally_start(tally, classes, err);

	for (size_t i = 0; !ret && i < examples_held_out(examples); i++) {
		const struct example *example = &examples->items[i];
		const struct target *target = example_targets(examples, example);
		uint32_t best = best_of(fit->logits + i * classes, classes);

		if (!mark(tally, examples, example, fit->logits + i * classes) &&
		    example->target_count == 1 && !target->negative && best != target->class)
			ret = tally_confuse(tally, target->class, best, err);
	}
	tally_finish(tally);
	return ret;
}

struct contest {
	const struct examples *examples;
	struct trained_head rival; /* with its trial's weights */
	int64_t *places; /* for each class, the rival's of that name, or -1 */
	int64_t *learned, *held_out; /* by the rival */
	size_t learned_size, held_out_size;
	float *row, *scores, *logits;
	struct tally ours, theirs, spare;
	uint64_t lost, gained; /* among those that the rival held out */
};

static int load_rival(struct contest *contest, struct catalog *catalog,
		      const struct backbone *backbone, struct error *err)
{
	const struct stored_head *head = &contest->examples->head, *rival = &contest->rival.stored;
	size_t classes = head->class_count;
	int ret;

	contest->rival.head = (struct head){ backbone->feature_count, rival->class_count,
					     .independent = rival->independent };
	contest->places = calloc(classes, sizeof(*contest->places));
	contest->row = calloc(examples_width(contest->examples) + rival->class_count + classes,
			      sizeof(float));
	if (!contest->places || !contest->row)
		return error_memory(err);
	contest->scores = contest->row + examples_width(contest->examples);
	contest->logits = contest->scores + rival->class_count;
	for (size_t i = 0; i < classes; i++)
		contest->places[i] = head_find_class(rival, head->classes[i].name);
	ret = trained_load_weights(&contest->rival.head, catalog, rival->id, PART_TRIAL, err) ?:
		part_load(catalog, rival->id, PART_LEARNED, (void **)&contest->learned,
			  &contest->learned_size, err);
	if (!ret)
		ret = part_load(catalog, rival->id, PART_HELD_OUT, (void **)&contest->held_out,
				&contest->held_out_size, err);
	if (ret)
		return ret;
	return tally_start(&contest->ours, classes, err)    ?:
		tally_start(&contest->theirs, classes, err) ?:
		tally_start(&contest->spare, classes, err);
}

static bool lists(const int64_t *list, size_t size, int64_t content)
{
	return bsearch(&content, list, size / sizeof(*list), sizeof(*list), compare_ids);
}

/* Its scores less one half have the order and the signs of logits. */
static bool mark_rival(struct contest *contest, const struct example *example)
{
	size_t classes = contest->ours.class_count;
	const struct head *rival = &contest->rival.head;
	uint32_t best;

	head_score(rival, contest->scores, contest->row);
	for (size_t c = 0; c < classes; c++)
		contest->logits[c] =
			contest->places[c] < 0 ? -1 : contest->scores[contest->places[c]] - 0.5f;
	if (contest->examples->head.independent)
		return mark_each(&contest->theirs, contest->examples, example, contest->logits);
	best = best_of(contest->logits, classes);
	/* Its best class may be one that is no longer taught. */
	if (contest->places[best] != best_of(contest->scores, rival->class_count))
		best = UINT32_MAX;
	return mark_best(&contest->theirs, contest->examples, example, best);
}

static int compete(struct contest *contest, size_t index, const float *logits, struct error *err)
{
	const struct examples *examples = contest->examples;
	const struct example *example = &examples->items[index];
	bool familiar = lists(contest->held_out, contest->held_out_size, example->content), ours,
	     theirs;
	int ret;

	if (!familiar && lists(contest->learned, contest->learned_size, example->content))
		return 0;
	ret = examples_read(examples, contest->row, (struct span){ index, index + 1 }, err);
	mark(&contest->ours, examples, example, logits);
	theirs = mark_rival(contest, example);

	/* New classes are bound to take some photos from the old, which is no sign of wrong labels. */
	for (size_t c = 0; c < examples->head.class_count; c++)
		contest->logits[c] = contest->places[c] < 0 && !examples->head.independent ?
			-INFINITY :
			logits[c];
	ours = mark(&contest->spare, examples, example, contest->logits);
	contest->lost += familiar && theirs && !ours;
	contest->gained += familiar && ours && !theirs;
	return ret;
}

/* Wrong labels can vouch for each other among the new examples, but not among the earlier ones. */
static void conclude(struct verdict *verdict, const struct contest *contest)
{
	double lost = (double)contest->lost, gained = (double)contest->gained;

	verdict->compared = contest->ours.overall.photos;
	verdict->recall = tally_mean_recall(&contest->ours);
	verdict->rival_recall = tally_mean_recall(&contest->theirs);
	if (verdict->recall < verdict->rival_recall - 1e-9)
		error_format(
			&verdict->objection,
			"its mean recall on %ju held-out examples is %.1f%%, and version %d's is %.1f%%",
			(uintmax_t)verdict->compared, 100 * verdict->recall, verdict->rival,
			100 * verdict->rival_recall);
	else if (lost - gained > 2 * sqrt(lost + gained))
		error_format(&verdict->objection,
			     "of the examples that version %d held out, it gets %.0f more wrong",
			     verdict->rival, lost - gained);
}

int gate_judge(struct verdict *verdict, struct catalog *catalog, const struct backbone *backbone,
	       const struct fitted *fit, const struct examples *examples, struct error *err)
{
	struct contest contest = { examples };
	int ret = head_find(catalog, &contest.rival.stored, backbone->id, examples->head.name, 0,
			    err);

	*verdict = (struct verdict){ contest.rival.stored.version };
	if (ret > 0) {
		ret = load_rival(&contest, catalog, backbone, err);
		for (size_t i = 0; !ret && i < examples->folds[0].end; i++)
			ret = compete(&contest, i, fit->logits + i * examples->head.class_count,
				      err);
		if (!ret)
			conclude(verdict, &contest);
	}
	tally_release(&contest.spare);
	tally_release(&contest.theirs);
	tally_release(&contest.ours);
	free(contest.held_out);
	free(contest.learned);
	free(contest.row);
	free(contest.places);
	trained_release(&contest.rival);
	return ret;
}
