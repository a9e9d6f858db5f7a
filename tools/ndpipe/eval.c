// SPDX-License-Identifier: MIT
/* ndpipe eval */
#include <stdlib.h>

#include "base/array.h"
#include "base/log.h"
#include "base/text.h"
#include "catalog/features.h"
#include "gather.h"
#include "label/trained.h"
#include "scores.h"
#include "search/words.h"

/* One label that a photo ought to get. */
struct answer {
	int64_t content;
	const char *path;
	uint32_t actual; /* among the exam's names */
};

struct exam {
	struct run *run;
	struct lessons lessons;
	struct trained_head trained;
	const struct stored_head *stored;
	const struct head *head;
	struct class_name
		*names; /* borrowed: the test's classes, and then others that were predicted */
	size_t name_count, tested_count;
	struct answer *answers;
	size_t answer_count;
	float *features;
	struct tally tally;
	uint64_t abstained;
	struct error *err;
};

/* Before any photo is computed, so that a missing head fails at once. */
static int load_head(struct exam *exam)
{
	struct run *run = exam->run;
	const char *name = run->options.head ?: DEFAULT_HEAD;
	struct backbone backbone;
	int ret = run_open_labeller(run, NULL, exam->err);

	if (ret)
		return ret;
	exam->stored = &run->labeller->base;
	exam->head = &run->labeller->head;
	if (!strcmp(name, BASE_HEAD) && exam->head->class_count)
		return 0;
	exam->stored = &exam->trained.stored;
	exam->head = &exam->trained.head;
	ret = backbone_find(run->catalog, &backbone, &run->labeller->backbone.key, exam->err);
	if (ret > 0)
		ret = trained_load(&exam->trained, run->catalog, &backbone, name, 0, exam->err);
	return ret ?
		MIN(ret, 0) :
		error_set(exam->err, -ENOENT,
			  "%s has no trained head named '%s': run 'ndpipe train', or see --head",
			  run->labeller->backbone.model, name);
}

/* The place of @name, which is added if it is new. */
static int find_name(struct exam *exam, const char *name)
{
	struct class_name *added;

	for (size_t i = exam->name_count; i--;)
		if (text_same_words(exam->names[i].name, name))
			return (int)i;
	added = array_append(exam->names, exam->name_count);
	if (!added)
		return error_memory(exam->err);
	added->name = (char *)name;
	return (int)exam->name_count - 1;
}

static int compare_answers(const void *first, const void *second)
{
	const struct answer *a = first, *b = second;
	int ret;

	ret = ORDER(a->content, b->content) ?: strcmp(a->path, b->path);
	return ret ?: ORDER(a->actual, b->actual);
}

static int list_answers(struct exam *exam)
{
	struct lessons *lessons = &exam->lessons;

	exam->answers = calloc(lessons->count + 1, sizeof(*exam->answers));
	if (!exam->answers)
		return error_memory(exam->err);
	for (const struct lesson *lesson = lessons->items; lesson < lessons->items + lessons->count;
	     lesson++) {
		int64_t content;
		int ret;

		if (lesson->negative || lesson->flagged ||
		    (lesson->head && strcmp(lesson->head, exam->stored->name) != 0))
			continue;
		ret = gather_content(exam->run, lessons, lesson, &content, exam->err);
		if (!ret && content)
			ret = find_name(exam, lesson->label);
		if (ret < 0)
			return ret;
		if (content)
			exam->answers[exam->answer_count++] =
				(struct answer){ content, lesson->path, ret };
	}
	qsort(exam->answers, exam->answer_count, sizeof(*exam->answers), compare_answers);
	exam->tested_count = exam->name_count;
	for (size_t i = 0; i < exam->tested_count; i++) {
		bool known = false;

		for (size_t c = 0; !known && c < exam->stored->class_count; c++)
			known = words_name_class(exam->names[i].name, &exam->stored->classes[c]);
		if (!known)
			log_warning(
				"the head '%s' has no class '%s', so those photos count as wrong",
				exam->stored->name, exam->names[i].name);
	}
	return tally_start(&exam->tally, exam->tested_count, exam->err);
}

/* Each path counts once, and is right if the best class is any label that its picture has. */
static int mark(struct exam *exam, const struct answer *first, const struct answer *end)
{
	const struct head *head = exam->head;
	float *scores = exam->features + head->feature_count;
	const struct class_name *class;
	bool right = false, abstains;
	struct label best;
	int ret = features_load(exam->run->catalog, &exam->run->labeller->backbone, first->content,
				exam->features, exam->err);

	if (!ret || ret == ERROR_DAMAGED_FEATURES)
		lessons_refuse(&exam->lessons, &(struct lesson){ first->path },
			       "it has no sound features from this model");
	if (ret <= 0)
		return ret == ERROR_DAMAGED_FEATURES ? 0 : ret;
	head_score(head, scores, exam->features);
	abstains = !head_choose(head, &best, 1, scores, exam->features);
	class = &exam->stored->classes[best.index];
	for (const struct answer *answer = first; answer < end; answer++)
		right |= words_name_class(exam->names[answer->actual].name, class);
	for (const struct answer *answer = first; ret >= 0 && answer < end; answer++) {
		if (answer == first || strcmp(answer->path, answer[-1].path) != 0) {
			tally_count(&exam->tally.overall, right);
			exam->abstained += abstains;
		} else if (answer->actual == answer[-1].actual) {
			continue;
		}
		tally_count(&exam->tally.cells[answer->actual], right);
		ret = right ? 0 : find_name(exam, class->name);
		if (!right && ret >= 0)
			ret = tally_confuse(&exam->tally, answer->actual, ret, exam->err);
	}
	return MIN(ret, 0);
}

static int sit(struct exam *exam)
{
	struct run *run = exam->run;
	int ret = backbone_find(run->catalog, &run->labeller->backbone, &run->labeller->model->key,
				exam->err);

	ret = MIN(ret, 0) ?: list_answers(exam);
	exam->features = calloc(exam->head->feature_count + exam->head->class_count, sizeof(float));
	if (!ret && !exam->features)
		ret = error_memory(exam->err);
	for (size_t first = 0, end = 0; !ret && first < exam->answer_count; first = end) {
		while (end < exam->answer_count &&
		       exam->answers[end].content == exam->answers[first].content)
			end++;
		ret = mark(exam, exam->answers + first, exam->answers + end);
	}
	tally_finish(&exam->tally);
	return ret || exam->tally.overall.photos ?
		ret :
		error_set(exam->err, -ENODATA, "there is no labelled photo to test on");
}

int command_eval(struct run *run, struct error *err)
{
	const struct options *options = &run->options;
	struct exam exam = { run, .err = err };
	int ret;

	if (!options->csv == !options->arguments.count)
		return usage_error(err, "eval needs one of DIR and --csv FILE");
	ret = load_head(&exam);
	if (!ret)
		ret = (options->csv ? gather_csv(run, &exam.lessons, options->csv, err) :
				      gather_folders(run, &exam.lessons,
						     options->arguments.words[0], err));
	ret = ret ?: catalog_begin_read(run->catalog, err) ?: sit(&exam);
	if (!ret)
		ret = output_object(
			options->format,
			json_pack("{ss si sI so so sI so so}", "head", exam.stored->name, "version",
				  exam.stored->version, "photos",
				  (json_int_t)exam.tally.overall.photos, "accuracy",
				  scores_share(tally_share(exam.tally.overall)), "mean_recall",
				  scores_share(tally_mean_recall(&exam.tally)), "abstained",
				  (json_int_t)exam.abstained, "classes",
				  scores_by_class(&exam.tally, exam.names), "confusions",
				  scores_confusions(&exam.tally, exam.names)),
			err);
	ret = ret ?: gather_outcome(run, &exam.lessons);
	tally_release(&exam.tally);
	free(exam.features);
	free(exam.answers);
	free(exam.names);
	trained_release(&exam.trained);
	lessons_release(&exam.lessons);
	return ret;
}
