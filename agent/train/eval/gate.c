// SPDX-License-Identifier: MIT
/*
 * A version's final weights have learned from every example. So two versions are compared through
 * their validation weights, on examples that neither of those has seen.
 */
#include "train/eval/gate.h"

#include <math.h>
#include <stdlib.h>

#include "ingest/trained_heads.h"

/* Chance alone makes one sound version in 40 lose significantly, so the loss must also matter. */
#define HARMFUL_SHARE 0.02

int serving_version_load(struct serving_version *serving, struct catalog *catalog,
			 const struct backbone *backbone, const char *name, struct error *err)
{
	const struct stored_head *stored = &serving->stored;
	int ret = head_find(catalog, &serving->stored, backbone->id, name, 0, err);

	if (ret <= 0)
		return ret;
	serving->head = (struct head){
		.feature_count = backbone->feature_count,
		.class_count = stored->class_count,
		.independent = stored->independent,
	};
	ret = trained_load_weights(&serving->head, catalog, stored->id, PART_TRIAL, err);
	serving->has_validation = ret != -ENOENT;
	if (!serving->has_validation)
		ret = trained_load_weights(&serving->head, catalog, stored->id, PART_WEIGHTS, err);
	return ret;
}

int serving_version_match(struct serving_version *serving, const struct stored_head *head,
			  struct error *err)
{
	serving->places = calloc(head->class_count, sizeof(*serving->places));
	if (!serving->places)
		return error_memory(err);
	serving->dropped_classes = serving->stored.class_count;
	for (size_t i = 0; i < head->class_count; i++) {
		serving->places[i] = head_find_class(&serving->stored, head->classes[i].name);
		serving->dropped_classes -= serving->places[i] >= 0;
	}
	return 0;
}

void serving_version_release(struct serving_version *serving)
{
	free(serving->places);
	head_release(&serving->head);
	stored_head_release(&serving->stored);
}

static int note_use(struct examples *examples, struct catalog *catalog, int64_t version_id,
		    enum earlier_use use, struct error *err)
{
	size_t size = 0;
	void *contents;
	int ret = part_load(catalog, version_id, use == LEARNED ? PART_LEARNED : PART_HELD_OUT,
			    &contents, &size, err);

	for (size_t i = 0; !ret && i < examples->count; i++)
		if (bsearch(&examples->items[i].content, contents, size / sizeof(int64_t),
			    sizeof(int64_t), compare_ids))
			examples->items[i].earlier_use = use;
	free(contents);
	return ret;
}

/* The best label, and any other that @head gives. @row has room for scores after the features. */
static int record_labels(struct examples *examples, struct example *example,
			 const struct head *head, float *row, struct error *err)
{
	struct label labels[LABELS_KEPT];
	float *scores = row + head->feature_count;
	size_t count;
	int ret = 0;

	head_score(head, scores, row, (struct regions){ 0 });
	count = head_rank(labels, LABELS_KEPT, scores, head->class_count);
	for (size_t i = 0; !ret && i < count && (!i || labels[i].score > 0.5f); i++)
		ret = examples_add_serving_label(examples, example, labels[i], err);
	return ret;
}

int gate_record_serving_labels(struct examples *examples, const struct serving_version *serving,
			       struct error *err)
{
	float *row = calloc(examples_width(examples) + serving->head.class_count, sizeof(*row));
	int ret = row ? 0 : error_memory(err);

	for (size_t i = 0; !ret && serving->places && i < examples->folds[0].end; i++) {
		if (examples->items[i].serving_label_count)
			continue;
		ret = examples_read(examples, row, span_of_one(i), err);
		if (!ret)
			ret = record_labels(examples, &examples->items[i], &serving->head, row,
					    err);
	}
	free(row);
	return ret;
}

/* A photo that the tuned suffix has not yet seen is not compared, like one that it learned from. */
static int record_deep_labels(struct examples *examples, const struct trained_head *serving,
			      struct catalog *catalog, struct backbone cache, struct error *err)
{
	float *row = calloc(serving->head.feature_count + serving->head.class_count, sizeof(*row));
	int ret = row ? trained_find_features(serving, catalog, &cache, err) : error_memory(err);

	for (size_t i = 0; !ret && i < examples->count; i++) {
		struct example *example = &examples->items[i];

		if (example->earlier_use == LEARNED)
			continue;
		ret = features_load(catalog, &cache, example->content, row, err);
		if (ret == ERROR_DAMAGED_FEATURES)
			ret = 0;
		if (ret > 0)
			ret = record_labels(examples, example, &serving->head, row, err);
		else
			example->earlier_use = LEARNED;
	}
	free(row);
	return ret;
}

int gate_note_earlier_use(struct examples *examples, struct catalog *catalog,
			  const struct backbone *backbone, int version, bool has_validation,
			  struct error *err)
{
	struct trained_head serving = { 0 };
	int ret = trained_load(&serving, catalog, backbone, examples->head.name, version, err);

	if (ret <= 0)
		goto out;
	ret = note_use(examples, catalog, serving.stored.id, LEARNED, err);
	if (!ret && has_validation)
		ret = note_use(examples, catalog, serving.stored.id, HELD_OUT, err);
	if (!ret && serving.deep)
		ret = record_deep_labels(examples, &serving, catalog, *backbone, err);
out:
	trained_release(&serving);
	return ret;
}

/* These count one example in @tally, and return whether it is right. */

/* With a softmax, it is right if the @best class is one of its labels. */
static bool count_best(struct tally *tally, const struct examples *examples,
		       const struct example *example, uint32_t best)
{
	const struct target *targets = example_targets(examples, example);
	bool named = false, right;

	for (uint32_t i = 0; i < example->target_count; i++)
		named |= targets[i].class == best && targets[i].negative == !example->positives;
	right = named == !!example->positives;
	for (uint32_t i = 0; i < example->target_count; i++) {
		size_t cell = targets[i].class + targets[i].negative * tally->class_count;

		if (targets[i].negative == !example->positives)
			tally_count(&tally->cells[cell], right);
	}
	return right;
}

/* With sigmoids, lacking a label counts too, or saying yes to all would have every recall. */
static bool count_each(struct tally *tally, const struct examples *examples,
		       const struct example *example, const float *logits)
{
	const struct target *target = example_targets(examples, example);
	const struct target *end = target + example->target_count;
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

static bool count_example(struct tally *tally, const struct examples *examples,
			  const struct example *example, const float *logits)
{
	bool right = examples->head.independent ?
		count_each(tally, examples, example, logits) :
		count_best(tally, examples, example, best_of(logits, tally->class_count));

	tally_count(&tally->overall, right);
	return right;
}

/* @row has the example's features, and after them room for both versions' classes. */
static bool count_serving(struct tally *tally, const struct examples *examples,
			  const struct example *example, const struct serving_version *serving,
			  float *row)
{
	size_t classes = examples->head.class_count, serving_classes = serving->head.class_count;
	float *logits = row + examples_width(examples), *scores = logits + classes;
	uint32_t best;

	if (example->serving_label_count)
		memset(scores, 0, serving_classes * sizeof(*scores));
	else
		head_score(&serving->head, scores, row, (struct regions){ 0 });
	for (size_t i = 0; i < example->serving_label_count; i++) {
		struct label label = examples->serving_labels[example->first_serving_label + i];

		if (label.index < serving_classes)
			scores[label.index] = label.score;
	}

	/* Scores less one half have the order and the signs of logits. */
	for (size_t c = 0; c < classes; c++)
		logits[c] = serving->places[c] < 0 ? -1 : scores[serving->places[c]] - 0.5f;
	if (examples->head.independent)
		return count_each(tally, examples, example, logits);

	/* Its best class may be one that is no longer taught. */
	best = best_of(logits, classes);
	if (serving->places[best] != best_of(scores, serving_classes))
		best = UINT32_MAX;
	return count_best(tally, examples, example, best);
}

static int compare_versions(struct gate_counts *counts, const struct examples *examples,
			    const float *logits, const struct serving_version *serving,
			    struct error *err)
{
	size_t classes = examples->head.class_count, width = examples_width(examples);
	float *row = calloc(width + classes + serving->head.class_count, sizeof(*row));
	struct tally unused = { 0 };
	int ret = row ? tally_start(&unused, classes, err) : error_memory(err);

	for (size_t i = 0; !ret && i < examples->folds[0].end; i++, logits += classes) {
		const struct example *example = &examples->items[i];
		float *shared = row + width;
		bool ours, theirs;

		if (example->earlier_use == LEARNED)
			continue;
		ret = examples_read(examples, row, span_of_one(i), err);
		theirs = count_serving(&counts->theirs, examples, example, serving, row);
		count_example(&counts->ours, examples, example, logits);
		if (example->earlier_use != HELD_OUT)
			continue;

		/* New classes are bound to take some photos from the old, which is no fault. */
		for (size_t c = 0; c < classes; c++) {
			bool is_new = serving->places[c] < 0 && !examples->head.independent;

			shared[c] = is_new ? -INFINITY : logits[c];
		}
		ours = count_example(&unused, examples, example, shared);
		counts->retested++;
		counts->lost += theirs && !ours;
		counts->gained += ours && !theirs;
	}
	tally_release(&unused);
	free(row);
	return ret;
}

int gate_count(struct gate_counts *counts, const struct examples *examples, const float *logits,
	       const struct serving_version *serving, struct error *err)
{
	size_t classes = examples->head.class_count;
	int ret = gate_counts_start(counts, classes, err);

	for (size_t i = 0; !ret && i < examples_held_out(examples); i++) {
		const struct example *example = &examples->items[i];
		const struct target *target = example_targets(examples, example);
		uint32_t best = best_of(logits + i * classes, classes);
		bool right = count_example(&counts->all, examples, example, logits + i * classes);

		if (!right && example->target_count == 1 && !target->negative &&
		    best != target->class)
			ret = tally_confuse(&counts->all, target->class, best, err);
	}
	tally_finish(&counts->all);
	if (ret || !serving->places)
		return ret;
	return compare_versions(counts, examples, logits, serving, err);
}

static const struct struct_field counts_fields[] = {
	FIELD_STRUCT(struct gate_counts, all, &tally_type),
	FIELD_STRUCT(struct gate_counts, ours, &tally_type),
	FIELD_STRUCT(struct gate_counts, theirs, &tally_type),
	FIELD_INT(struct gate_counts, retested, 0, UINT32_MAX),
	FIELD_INT(struct gate_counts, lost, 0, UINT32_MAX),
	FIELD_INT(struct gate_counts, gained, 0, UINT32_MAX),
};
const struct struct_type gate_counts_type = STRUCT_TYPE(struct gate_counts, counts_fields);

int gate_counts_start(struct gate_counts *counts, size_t class_count, struct error *err)
{
	if (tally_start(&counts->all, class_count, err) ||
	    tally_start(&counts->ours, class_count, err))
		return -ENOMEM;
	return tally_start(&counts->theirs, class_count, err);
}

int gate_counts_add(struct gate_counts *counts, const struct gate_counts *part, struct error *err)
{
	int ret = tally_add(&counts->all, &part->all, err);

	if (!ret)
		ret = tally_add(&counts->ours, &part->ours, err);
	if (!ret)
		ret = tally_add(&counts->theirs, &part->theirs, err);
	counts->retested += part->retested;
	counts->lost += part->lost;
	counts->gained += part->gained;
	return ret;
}

void gate_counts_lend(struct gate_counts *counts, struct memory_pool *pool)
{
	counts->all.confusion_count = MIN(counts->all.confusion_count, CONFUSIONS_SENT);
	if (counts->all.confusions)
		pool_adopt(pool, counts->all.confusions);
	pool_adopt(pool, counts->all.cells);
	pool_adopt(pool, counts->ours.cells);
	pool_adopt(pool, counts->theirs.cells);
}

void gate_counts_release(struct gate_counts *counts)
{
	tally_release(&counts->all);
	tally_release(&counts->ours);
	tally_release(&counts->theirs);
}

/* Wrong labels can agree with each other among the new examples, but not among the earlier ones. */
void gate_decide(struct error *objection, const struct gate_counts *counts, int serving_version)
{
	double ours = tally_mean_recall(&counts->ours), theirs = tally_mean_recall(&counts->theirs);
	double lost = (double)counts->lost, gained = (double)counts->gained;
	double tolerated = fmax(2 * sqrt(lost + gained), HARMFUL_SHARE * (double)counts->retested);

	if (ours < theirs - 1e-9)
		error_format(objection,
			     "its mean recall on the %ju held-out examples that neither version "
			     "learned from is %.1f%%, and version %d's is %.1f%%",
			     (uintmax_t)counts->ours.overall.photos, 100 * ours, serving_version,
			     100 * theirs);
	else if (lost - gained > tolerated)
		error_format(objection,
			     "of the examples that version %d held out, it gets %.0f more wrong",
			     serving_version, lost - gained);
}
