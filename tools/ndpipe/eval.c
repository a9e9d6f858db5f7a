// SPDX-License-Identifier: MIT
/* ndpipe eval */
#include "command.h"
#include "scores.h"
#include "tasks/exam.h"

static int check_usage(const struct options *options, struct error *err)
{
	if (!options->csv == !options->arguments.count)
		return usage_error(err, "eval needs one of DIR and --csv FILE");
	return 0;
}

static int print_marks(struct run *run, const struct marks *marks, size_t refused,
		       struct error *err)
{
	const struct tally *tally = &marks->tally;
	json_t *object;

	if (!tally->overall.photos)
		return error_set(err, -ENODATA, "there is no labelled photo to test on");
	object = json_pack("{ss so sI so so sI so so}", "head", marks->head, "version",
			   marks->version < 0 ? json_null() : json_integer(marks->version),
			   "photos", (json_int_t)tally->overall.photos, "accuracy",
			   scores_share(tally_share(tally->overall)), "mean_recall",
			   scores_share(tally_mean_recall(tally)), "abstained",
			   (json_int_t)marks->abstained, "classes",
			   scores_by_class(tally, marks->names), "confusions",
			   scores_confusions(tally, marks->names));
	return output_object(run->options.format, object, err) ?: run_outcome(run, refused);
}

static int gather(struct run *run, struct lessons *lessons, struct error *err)
{
	const struct options *options = &run->options;
	char folder[PATH_MAX];

	if (options->csv)
		return lessons_load_csv(lessons, options->csv, err) ?:
			gather_listed(run_site(run), lessons, err);
	return path_absolute(folder, options->arguments.words[0], err) ?:
		gather_folders(run_site(run), lessons, folder, &options->filter, err);
}

int command_eval(struct run *run, struct error *err)
{
	struct lessons lessons = { 0 };
	struct marks marks = { 0 };
	struct exam *exam = NULL;
	int ret = check_usage(&run->options, err) ?: run_open_labeller(run, NULL, err);

	ret = ret ?: exam_open(&exam, run_site(run), run->options.head ?: DEFAULT_HEAD, err);
	ret = ret ?: gather(run, &lessons, err);
	ret = ret ?: exam_sit(exam, &lessons, &marks, err);
	ret = ret ?: print_marks(run, &marks, lessons.refused, err);
	marks_release(&marks);
	exam_close(exam);
	lessons_release(&lessons);
	return ret;
}
