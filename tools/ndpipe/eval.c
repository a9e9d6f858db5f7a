// SPDX-License-Identifier: MIT
/* ndpipe eval */
#include "base/log.h"
#include "dispatch.h"
#include "tasks/exam.h"
#include "train/scores.h"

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
		return error_set(err, ERROR_NOTHING_THERE, "there is no labelled photo to test on");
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

static int check_result(const json_t *result, struct error *err)
{
	return marks_check(json_object_get(result, "marks"), err);
}

static int merge_results(struct marks *marks, const json_t *results, struct error *err)
{
	json_t *list = json_array();
	int ret = 0;

	for (size_t i = 0; !ret && i < json_array_size(results); i++)
		if (json_array_append(list, json_object_get(json_array_get(results, i), "marks")))
			ret = error_memory(err);
	ret = ret ?: marks_merge(marks, list, err);
	if (!ret && marks->version < 0)
		log_warning(
			"the stores serve different versions of the head '%s': see 'ndpipe status --cluster'",
			marks->head);
	json_decref(list);
	return ret;
}

int command_eval_across(struct run *run, struct error *err)
{
	const struct options *options = &run->options;
	struct fleet fleet = { 0 };
	struct dispatch dispatch = {
		.fleet = &fleet,
		.exam = true,
		.options.head = options->head,
		.origin = options->csv ? LESSONS_LISTED : LESSONS_IN_FOLDERS,
		.lessons.hosts = true,
		.check = check_result,
	};
	struct marks marks = { 0 };
	int ret = check_usage(options, err);

	if (!ret)
		ret = options->csv ?
			lessons_load_csv(&dispatch.lessons, options->csv, err) :
			path_absolute(dispatch.folder, options->arguments.words[0], err);
	ret = ret ?: fleet_open(&fleet, run, ROLE_STORE, err);
	ret = ret ?: dispatch_run(&dispatch, err);
	ret = ret ?: merge_results(&marks, dispatch.results, err);
	if (!ret)
		ret = print_marks(run, &marks,
				  dispatch.lessons.refused + dispatch_sum(&dispatch, "refused"),
				  err);
	marks_release(&marks);
	dispatch_release(&dispatch);
	return fleet_close(&fleet, ret, err);
}
