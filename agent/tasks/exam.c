// SPDX-License-Identifier: MIT
#include "tasks/exam.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/text.h"
#include "catalog/features.h"
#include "label/trained.h"
#include "search/words.h"

/* One label that a photo ought to get. */
struct answer {
	int64_t content;
	const char *path;
	uint32_t actual; /* among the marks' names */
};

struct exam {
	struct site *site;
	struct backbone backbone;
	struct trained_head trained;
	const struct stored_head *stored;
	const struct head *head;

	struct lessons *lessons;
	struct marks *marks;
	struct answer *answers;
	size_t answer_count;
	float *features;
	struct error *err;
};

int exam_open(struct exam **result, struct site *site, const char *head, struct error *err)
{
	const struct labeller *labeller = site->labeller;
	struct exam *exam = malloc(sizeof(*exam));
	int ret;

	*result = exam;
	if (!exam)
		return error_memory(err);
	*exam = (struct exam){ site, .stored = &labeller->base, .head = &labeller->head };
	if (!strcmp(head, BASE_HEAD) && exam->head->class_count)
		return 0;
	exam->stored = &exam->trained.stored;
	exam->head = &exam->trained.head;
	ret = backbone_find(site->catalog, &exam->backbone, &labeller->backbone.key, err);
	if (ret > 0)
		ret = trained_load(&exam->trained, site->catalog, &exam->backbone, head, 0, err);
	if (ret)
		return MIN(ret, 0);
	return error_set(err, -ENOENT,
			 "%s has no trained head named '%s': run 'ndpipe train', or see --head",
			 labeller->backbone.model, head);
}

void exam_close(struct exam *exam)
{
	if (!exam)
		return;
	free(exam->features);
	free(exam->answers);
	trained_release(&exam->trained);
	free(exam);
}

bool exam_covers(const char *head, const struct lesson *lesson)
{
	return !lesson->negative && !lesson->flagged && !strcmp(lesson->head ?: head, head);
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
	struct lessons *lessons = exam->lessons;
	struct marks *marks = exam->marks;

	exam->answers = calloc(lessons->count + 1, sizeof(*exam->answers));
	if (!exam->answers)
		return error_memory(exam->err);
	for (const struct lesson *lesson = lessons->items; lesson < lessons->items + lessons->count;
	     lesson++) {
		int64_t content;
		int ret;

		if (!exam_covers(exam->stored->name, lesson))
			continue;
		ret = gather_content(exam->site, lessons, lesson, false, &content, exam->err);
		if (!ret && content)
			ret = marks_find_name(marks, lesson->label, exam->err);
		if (ret < 0)
			return ret;
		if (content)
			exam->answers[exam->answer_count++] =
				(struct answer){ content, lesson->path, ret };
	}
	qsort(exam->answers, exam->answer_count, sizeof(*exam->answers), compare_answers);
	for (size_t i = 0; i < marks->name_count; i++) {
		bool known = false;

		for (size_t c = 0; !known && c < exam->stored->class_count; c++)
			known = words_name_class(marks->names[i].name, &exam->stored->classes[c]);
		if (!known)
			log_warning(
				"the head '%s' has no class '%s', so those photos count as wrong",
				exam->stored->name, marks->names[i].name);
	}
	return tally_start(&marks->tally, marks->name_count, exam->err);
}

/* Each path counts once, and is right if the best class is any label that its picture has. */
static int mark(struct exam *exam, const struct answer *first, const struct answer *end)
{
	const struct head *head = exam->head;
	struct marks *marks = exam->marks;
	float *scores = exam->features + head->feature_count;
	const struct class_name *class;
	bool right = false, abstains;
	struct label best;
	int ret = features_load(exam->site->catalog, &exam->backbone, first->content,
				exam->features, exam->err);

	if (!ret || ret == ERROR_DAMAGED_FEATURES)
		lessons_refuse(
			exam->lessons, &(struct lesson){ first->path },
			exam->trained.deep ?
				"this version has not labelled it yet: run 'ndpipe relabel'" :
				"it has no sound features from this model");
	if (ret <= 0)
		return ret == ERROR_DAMAGED_FEATURES ? 0 : ret;
	head_score(head, scores, exam->features);
	abstains = !head_choose(head, &best, 1, scores, exam->features);
	class = &exam->stored->classes[best.index];
	for (const struct answer *answer = first; answer < end; answer++)
		right |= words_name_class(marks->names[answer->actual].name, class);
	for (const struct answer *answer = first; ret >= 0 && answer < end; answer++) {
		if (answer == first || strcmp(answer->path, answer[-1].path) != 0) {
			tally_count(&marks->tally.overall, right);
			marks->abstained += abstains;
		} else if (answer->actual == answer[-1].actual) {
			continue;
		}
		tally_count(&marks->tally.cells[answer->actual], right);
		ret = right ? 0 : marks_find_name(marks, class->name, exam->err);
		if (!right && ret >= 0)
			ret = tally_confuse(&marks->tally, answer->actual, ret, exam->err);
	}
	return MIN(ret, 0);
}

static int sit(struct exam *exam)
{
	struct site *site = exam->site;
	int ret = backbone_find(site->catalog, &exam->backbone, &site->labeller->backbone.key,
				exam->err);

	ret = MIN(ret, 0) ?:
		trained_find_features(&exam->trained, site->catalog, &exam->backbone, exam->err);
	ret = ret ?: list_answers(exam);
	exam->features = calloc(exam->head->feature_count + exam->head->class_count, sizeof(float));
	if (!ret && !exam->features)
		ret = error_memory(exam->err);
	for (size_t first = 0, end = 0; !ret && first < exam->answer_count; first = end) {
		while (end < exam->answer_count &&
		       exam->answers[end].content == exam->answers[first].content)
			end++;
		ret = mark(exam, exam->answers + first, exam->answers + end);
	}
	tally_finish(&exam->marks->tally);
	return ret;
}

int exam_sit(struct exam *exam, struct lessons *lessons, struct marks *marks, struct error *err)
{
	struct catalog *catalog = exam->site->catalog;

	exam->lessons = lessons;
	exam->marks = marks;
	exam->err = err;
	*marks = (struct marks){ .version = exam->stored->version };
	text_copy(marks->head, exam->stored->name);
	return catalog_end(catalog, catalog_begin_read(catalog, err) ?: sit(exam), err);
}
