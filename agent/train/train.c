// SPDX-License-Identifier: MIT
#include "train/train.h"

#include <stdlib.h>
#include <time.h>

#include "base/text.h"
#include "train/drift.h"

struct schooling {
	struct catalog *catalog;
	const struct backbone *backbone;
	const struct train_options *options;
	struct train_report *report;
	struct examples examples;
	struct fitted fit;
	struct head head; /* its prototypes alone */
	float *baseline;
	struct error *err;
};

static int take_snapshot(struct schooling *schooling)
{
	const struct train_options *options = schooling->options;
	struct training *training = &schooling->report->training;
	struct course *courses;
	size_t count;
	int ret = courses_list(schooling->catalog, &courses, &count, schooling->err);

	for (size_t i = 0; i < count; i++)
		if (!strcmp(courses[i].head, options->head))
			training->changes = courses[i].changes;
	free(courses);
	if (!ret)
		ret = photos_cursor(schooling->catalog, &training->sequence, schooling->err) ?:
			examples_load(&schooling->examples, schooling->catalog, schooling->backbone,
				      options->head, options->memory, schooling->err);
	if (ret)
		return ret;
	return drift_baseline(&schooling->baseline, &training->last_content, schooling->catalog,
			      schooling->backbone, schooling->err);
}

static int check_examples(const struct schooling *schooling)
{
	const struct examples *examples = &schooling->examples;

	if (examples->lacking &&
	    (!examples->count ||
	     (schooling->options->patient && 9 * examples->lacking > examples->taught)))
		return error_set(
			schooling->err, -EAGAIN,
			"%s taught photos have no features from %s yet: run 'ndpipe label' on them",
			text_number(examples->lacking), schooling->backbone->model);
	if (!examples->count)
		return error_set(schooling->err, -ENODATA,
				 "the head '%s' has no examples: give it some with 'ndpipe teach'",
				 schooling->options->head);
	return 0;
}

static int learn(struct schooling *schooling)
{
	const struct train_options *options = schooling->options;
	struct train_report *report = schooling->report;
	struct examples *examples = &schooling->examples;
	struct error *err = schooling->err;
	int ret;

	schooling->head = (struct head){ examples->feature_count, examples->head.class_count };
	ret = examples_divide(examples, options->seed, err) ?:
		fit_examples(&schooling->fit, examples, strcmp(options->method, "statistics") != 0,
			     &options->crew, err);
	if (!ret)
		ret = fit_prototypes(&schooling->head, &schooling->fit, examples, err) ?:
			gate_assess(&report->tally, &schooling->fit, examples, err);
	if (!ret && !options->force)
		ret = catalog_end(schooling->catalog,
				  catalog_begin_read(schooling->catalog, err) ?:
					  gate_judge(&report->verdict, schooling->catalog,
						     schooling->backbone, &schooling->fit, examples,
						     err),
				  err);
	return ret;
}

static void describe(struct schooling *schooling)
{
	const struct train_options *options = schooling->options;
	const struct examples *examples = &schooling->examples;
	struct train_report *report = schooling->report;
	struct training *training = &report->training;
	const char *objection = report->verdict.objection.message;

	training->time = time(NULL);
	text_copy(training->method, options->method);
	training->seed = (int64_t)options->seed;
	training->examples = (int64_t)examples->taught;
	training->held_out = (int64_t)examples_held_out(examples);
	training->accuracy = tally_share(report->tally.overall);
	training->recall = tally_mean_recall(&report->tally);
	/* A contrast alone says nothing of whether the class is found. */
	if (examples->count > examples->taught && !report->tally.cells[0].photos) {
		training->held_out = 0;
		training->accuracy = -1;
		training->recall = -1;
	}
	text_copy(training->note, *objection ? objection : options->reason);
	report->lacking = examples->lacking;
	report->several = examples->several;
	report->contrast = examples->count - examples->taught;
}

/* As a struct head has them: all the weights, and then the biases. */
static int store_weights(struct schooling *schooling, enum part part, const float *rows)
{
	size_t classes = schooling->head.class_count, width = schooling->head.feature_count;
	float *stored = malloc(classes * (width + 1) * sizeof(*stored));
	int ret;

	if (!stored)
		return error_memory(schooling->err);
	for (size_t c = 0; c < classes; c++, rows += width + 1) {
		memcpy(stored + c * width, rows, width * sizeof(*rows));
		stored[classes * width + c] = rows[width];
	}
	ret = part_store(schooling->catalog, schooling->examples.head.id, part, stored,
			 classes * (width + 1) * sizeof(*stored), schooling->err);
	free(stored);
	return ret;
}

static int store_contents(struct schooling *schooling, enum part part, size_t count)
{
	int64_t *contents = calloc(count + 1, sizeof(*contents));
	int ret;

	if (!contents)
		return error_memory(schooling->err);
	for (size_t i = 0; i < count; i++)
		contents[i] = schooling->examples.items[i].content;
	qsort(contents, count, sizeof(*contents), compare_ids);
	ret = part_store(schooling->catalog, schooling->examples.head.id, part, contents,
			 count * sizeof(*contents), schooling->err);
	free(contents);
	return ret;
}

static int store(struct schooling *schooling, bool publish)
{
	struct stored_head *stored = &schooling->examples.head;
	struct head *head = &schooling->head;
	size_t size = head->class_count * head->feature_count;
	struct catalog *catalog = schooling->catalog;
	struct error *err = schooling->err;
	int ret;

	head->prototypes[size] = head->floor;
	ret = version_add(catalog, schooling->backbone->id, stored, &schooling->report->training,
			  err);
	if (!ret)
		ret = store_weights(schooling, PART_WEIGHTS, schooling->fit.weights) ?:
			store_weights(schooling, PART_TRIAL, schooling->fit.trial)   ?:
			part_store(catalog, stored->id, PART_PROTOTYPES, head->prototypes,
				   (size + 1) * sizeof(float), err);
	if (!ret)
		ret = part_store(catalog, stored->id, PART_BASELINE, schooling->baseline,
				 (head->feature_count + 1) * sizeof(float), err);
	if (ret)
		return ret;
	return store_contents(schooling, PART_LEARNED, schooling->examples.count)	   ?:
		store_contents(schooling, PART_HELD_OUT, schooling->examples.folds[0].end) ?:
		(publish ? head_publish(catalog, stored, err) : 0);
}

int train(struct train_report *report, struct catalog *catalog, const struct backbone *backbone,
	  const struct train_options *options, struct error *err)
{
	struct schooling schooling = { catalog,	  backbone, options, report, .examples.spill = -1,
				       .err = err };
	int ret;

	*report = (struct train_report){ 0 };
	ret = catalog_end(catalog, catalog_begin_read(catalog, err) ?: take_snapshot(&schooling),
			  err);
	ret = ret ?: check_examples(&schooling) ?: learn(&schooling);
	if (!ret) {
		describe(&schooling);
		report->published = options->publish && !*report->verdict.objection.message;
		ret = catalog_end(catalog,
				  catalog_begin_write(catalog, err) ?:
					  store(&schooling, report->published),
				  err);
	}
	report->head = schooling.examples.head;
	schooling.examples.head = (struct stored_head){ 0 };
	free(schooling.baseline);
	head_release(&schooling.head);
	fitted_release(&schooling.fit);
	examples_release(&schooling.examples);
	return ret;
}

void train_report_release(struct train_report *report)
{
	stored_head_release(&report->head);
	tally_release(&report->tally);
}
