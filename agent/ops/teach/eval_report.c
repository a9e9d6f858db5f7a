// SPDX-License-Identifier: MIT
#include "ops/teach/eval_report.h"

#include <math.h>
#include <stdlib.h>

#include "base/text.h"
#include "exchange/records.h"
#include "ops/common_types.h"
#include "ops/scores.h"

#define BIN_COUNT 10

enum subset {
	SUBSET_ALL,
	SUBSET_TAUGHT,
	SUBSET_UNTAUGHT,
};

/* The predictions whose scores lie in one range, and how many of them were right. */
struct bin {
	struct tally_cell cell;
	double scores;
};

/* The score of a photo that has the label, and how many that lack it rank just above or with it. */
struct threshold {
	float score;
	uint64_t false_alarms;
};

struct class_figures {
	struct tally_cell right; /* its photos, and those of them whose best class is right */
	uint64_t predicted, found; /* photos that get it, and those of them that ought to */
	double average_precision;
};

/* Of one subset of the photos. */
struct figures {
	const struct evaluation *evaluation;
	enum subset subset;
	struct tally_cell overall;
	uint64_t abstained;
	double mean_precision, mean_recall, mean_average_precision; /* or -1 */
	struct bin bins[BIN_COUNT];
	struct class_figures *classes; /* by name */
	struct threshold *thresholds; /* room for one class's */
};

static bool in_subset(enum subset subset, const struct evaluated_photo *photo)
{
	return subset == SUBSET_ALL || photo->scored.taught == (subset == SUBSET_TAUGHT);
}

/* A score on the edge of two bins is in the lower. */
static void count_prediction(struct figures *figures, double score, bool right)
{
	struct bin *bin =
		&figures->bins[(int)fmin(fmax(ceil(score * BIN_COUNT), 1), BIN_COUNT) - 1];

	tally_count(&bin->cell, right);
	bin->scores += score;
}

static int compare_thresholds(const void *first, const void *second)
{
	const struct threshold *a = first, *b = second;

	return ORDER(b->score, a->score);
}

/* The first of @thresholds, which fall, that @score reaches; or @count. */
static size_t find_threshold(const struct threshold *thresholds, size_t count, float score)
{
	size_t low = 0;

	for (size_t high = count; low < high;) {
		size_t middle = low + (high - low) / 2;

		if (thresholds[middle].score > score)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

/* The sum of the precisions at each threshold. Photos with equal scores are found together. */
static double sum_precisions(const struct threshold *thresholds, size_t count)
{
	double sum = 0, false_alarms = 0;

	for (size_t first = 0, end = 0; first < count; first = end) {
		while (end < count && thresholds[end].score == thresholds[first].score)
			end++;
		false_alarms += (double)thresholds[first].false_alarms;
		sum += (double)(end - first) * (double)end / ((double)end + false_alarms);
	}
	return sum;
}

/* A photo whose head lacks the class is never found, at any threshold. */
static void measure_class(struct figures *figures, size_t name)
{
	const struct evaluation *evaluation = figures->evaluation;
	const struct evaluated_photo *end = evaluation->photos + evaluation->count;
	struct class_figures *class = &figures->classes[name];
	struct threshold *thresholds = figures->thresholds;
	size_t count = 0;

	for (const struct evaluated_photo *photo = evaluation->photos; photo < end; photo++) {
		struct name_outcome outcome = evaluation_outcome(evaluation, photo, name);

		if (!in_subset(figures->subset, photo))
			continue;
		if (outcome.expected)
			tally_count(&class->right, outcome.known && photo->scored.right);
		if (outcome.expected && outcome.known)
			thresholds[count++] = (struct threshold){ .score = outcome.score };
		if (outcome.known && evaluation_head_of(evaluation, photo)->independent)
			count_prediction(figures, outcome.score, outcome.expected);
		class->predicted += outcome.predicted;
		class->found += outcome.predicted && outcome.expected;
	}
	if (!count)
		return;
	qsort(thresholds, count, sizeof(*thresholds), compare_thresholds);
	for (const struct evaluated_photo *photo = evaluation->photos; photo < end; photo++) {
		struct name_outcome outcome = evaluation_outcome(evaluation, photo, name);

		if (in_subset(figures->subset, photo) && outcome.known && !outcome.expected &&
		    outcome.score >= thresholds[count - 1].score)
			thresholds[find_threshold(thresholds, count, outcome.score)].false_alarms++;
	}
	class->average_precision = sum_precisions(thresholds, count) / (double)class->right.photos;
}

static double share(uint64_t part, uint64_t whole)
{
	return whole ? (double)part / (double)whole : 0;
}

/* The means are over the classes that the subset has photos of. */
static void measure(struct figures *figures, enum subset subset)
{
	const struct evaluation *evaluation = figures->evaluation;
	double classes = 0, precisions = 0, recalls = 0, averages = 0;

	*figures = (struct figures){ .evaluation = evaluation,
				     .subset = subset,
				     .classes = figures->classes,
				     .thresholds = figures->thresholds };
	memset(figures->classes, 0, evaluation->names.count * sizeof(*figures->classes));
	for (size_t i = 0; i < evaluation->count; i++) {
		const struct evaluated_photo *photo = &evaluation->photos[i];

		if (!in_subset(subset, photo))
			continue;
		tally_count(&figures->overall, photo->scored.right);
		figures->abstained += !photo->scored.given;
		if (!evaluation_head_of(evaluation, photo)->independent)
			count_prediction(figures, photo->scored.ranked->score, photo->scored.right);
	}
	for (size_t name = 0; figures->overall.photos && name < evaluation->names.count; name++) {
		const struct class_figures *class = &figures->classes[name];

		measure_class(figures, name);
		classes += !!class->right.photos;
		precisions += share(class->found, class->predicted);
		recalls += share(class->found, class->right.photos);
		averages += class->average_precision;
	}
	figures->mean_precision = classes > 0 ? precisions / classes : -1;
	figures->mean_recall = classes > 0 ? recalls / classes : -1;
	figures->mean_average_precision = classes > 0 ? averages / classes : -1;
}

/* The expected calibration error, or -1. */
static double calibration_error(const struct figures *figures)
{
	double gaps = 0, count = 0;

	for (const struct bin *bin = figures->bins; bin < figures->bins + BIN_COUNT; bin++) {
		gaps += fabs(bin->scores - (double)bin->cell.hits);
		count += (double)bin->cell.photos;
	}
	return count > 0 ? gaps / count : -1;
}

static json_t *describe_means(const struct figures *figures)
{
	return json_pack("{sI so so sI so so so}", "photos", (json_int_t)figures->overall.photos,
			 "accuracy", scores_share(tally_share(figures->overall)), "mean_recall",
			 scores_share(figures->mean_recall), "abstained",
			 (json_int_t)figures->abstained, "mean_precision",
			 scores_share(figures->mean_precision), "mean_average_precision",
			 scores_share(figures->mean_average_precision), "calibration_error",
			 scores_share(calibration_error(figures)));
}

static json_t *describe_classes(const struct figures *figures)
{
	const struct word_list *names = &figures->evaluation->names;
	json_t *list = json_array();

	for (size_t i = 0; i < names->count; i++) {
		const struct class_figures *class = &figures->classes[i];

		append_json(&list,
			    json_pack("{so sI sf sf sf sf sI sI}", "name",
				      records_string(names->words[i]), "photos",
				      (json_int_t) class->right.photos, "accuracy",
				      tally_share(class->right), "precision",
				      share(class->found, class->predicted), "recall",
				      share(class->found, class->right.photos), "average_precision",
				      class->average_precision, "predicted",
				      (json_int_t) class->predicted, "found",
				      (json_int_t) class->found));
	}
	return list;
}

static json_t *describe_reliability(const struct figures *figures)
{
	json_t *list = json_array();

	for (int i = 0; i < BIN_COUNT; i++) {
		const struct bin *bin = &figures->bins[i];

		if (bin->cell.photos)
			append_json(&list,
				    json_pack("{sf sf sI sf sf}", "from", (double)i / BIN_COUNT,
					      "to", (double)(i + 1) / BIN_COUNT, "predictions",
					      (json_int_t)bin->cell.photos, "mean_score",
					      bin->scores / (double)bin->cell.photos, "right",
					      tally_share(bin->cell)));
	}
	return list;
}

/* A cell of the confusion matrix. */
struct mistake {
	size_t name;
	const char *taken_for;
	uint64_t photos;
};

static int compare_cells(const void *first, const void *second)
{
	const struct mistake *a = first, *b = second;

	return ORDER(a->name, b->name) ?: text_compare_words(a->taken_for, b->taken_for);
}

static int compare_commonest(const void *first, const void *second)
{
	const struct mistake *a = first, *b = second;

	return ORDER(b->photos, a->photos) ?: compare_cells(a, b);
}

static json_t *describe_confusions(const struct evaluation *evaluation)
{
	size_t count = 0, kept = 0;
	struct mistake *cells;
	json_t *list;

	for (size_t i = 0; i < evaluation->count; i++)
		count += evaluation->photos[i].scored.labels.count;
	cells = calloc(count + 1, sizeof(*cells));
	if (!cells)
		return NULL;
	count = 0;
	for (size_t i = 0; i < evaluation->count; i++) {
		const struct evaluated_photo *photo = &evaluation->photos[i];
		const struct class_name *classes = evaluation_head_of(evaluation, photo)->classes;

		for (size_t k = 0; !photo->scored.right && k < photo->scored.labels.count; k++)
			cells[count++] = (struct mistake){
				.name = photo->names[k],
				.taken_for = classes[photo->scored.ranked->index].name,
			};
	}
	qsort(cells, count, sizeof(*cells), compare_cells);
	for (size_t i = 0; i < count; i++) {
		if (!kept || compare_cells(&cells[i], &cells[kept - 1]))
			cells[kept++] = cells[i];
		cells[kept - 1].photos++;
	}
	qsort(cells, kept, sizeof(*cells), compare_commonest);

	list = json_array();
	for (const struct mistake *cell = cells; cell < cells + kept; cell++)
		append_json(&list,
			    json_pack("{so so sI}", "name",
				      records_string(evaluation->names.words[cell->name]),
				      "taken_for", records_string(cell->taken_for), "photos",
				      (json_int_t)cell->photos));
	free(cells);
	return list;
}

/* @figures are those of all photos, and serve for a subset too if that is all of them. */
static json_t *describe_subsets(struct figures *figures)
{
	const struct evaluation *evaluation = figures->evaluation;
	json_t *all = describe_means(figures), *subsets[SUBSET_UNTAUGHT + 1];

	for (enum subset subset = SUBSET_TAUGHT; subset <= SUBSET_UNTAUGHT; subset++) {
		size_t count = 0;

		for (size_t i = 0; i < evaluation->count; i++)
			count += in_subset(subset, &evaluation->photos[i]);
		if (count < evaluation->count)
			measure(figures, subset);
		subsets[subset] =
			count < evaluation->count ? describe_means(figures) : json_incref(all);
	}
	json_decref(all);
	return json_pack("{so so}", "taught", subsets[SUBSET_TAUGHT], "untaught",
			 subsets[SUBSET_UNTAUGHT]);
}

/* The order is that of a CSV's columns, so new fields go at the end. */
json_t *eval_report_summary(const struct evaluation *evaluation)
{
	struct figures figures = {
		.evaluation = evaluation,
		.classes = calloc(evaluation->names.count + 1, sizeof(*figures.classes)),
		.thresholds = calloc(evaluation->count + 1, sizeof(*figures.thresholds)),
	};
	json_t *summary = NULL;
	int failed;

	if (!figures.classes || !figures.thresholds)
		goto out;
	measure(&figures, SUBSET_ALL);
	summary = json_pack("{sn sn sn sn so so}", "photos", "accuracy", "mean_recall", "abstained",
			    "classes", describe_classes(&figures), "confusions",
			    describe_confusions(evaluation));
	failed = json_object_update_new(summary, describe_means(&figures));
	failed |= json_object_set_new(summary, "reliability", describe_reliability(&figures));
	failed |= json_object_update_new(summary, describe_subsets(&figures));
	if (failed) {
		json_decref(summary);
		summary = NULL;
	}
out:
	free(figures.classes);
	free(figures.thresholds);
	return summary;
}

json_t *eval_report_photo(const struct evaluation *evaluation, const struct evaluated_photo *photo)
{
	const struct scored_photo *scored = &photo->scored;
	const struct class_name *classes = evaluation_head_of(evaluation, photo)->classes;
	json_t *labels = json_array(), *predicted = json_array(), *missed = json_array();

	for (size_t i = 0; i < scored->labels.count; i++) {
		append_json(&labels, records_string(scored->labels.words[i]));
		if (!evaluation_outcome(evaluation, photo, photo->names[i]).predicted)
			append_json(&missed, records_string(scored->labels.words[i]));
	}
	for (size_t i = 0; i < scored->ranked_count; i++)
		append_json(&predicted,
			    json_pack("{so sf sb}", "name",
				      records_string(classes[scored->ranked[i].index].name),
				      "score", (double)scored->ranked[i].score, "given",
				      i < scored->given));
	return json_pack("{so so so sb sb ss*}", "labels", labels, "predicted", predicted, "missed",
			 missed, "right", scored->right, "taught", scored->taught, "host",
			 evaluation->heads[photo->head].host);
}
