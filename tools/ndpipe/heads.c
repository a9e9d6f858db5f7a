// SPDX-License-Identifier: MIT
/* ndpipe model history, rollback and export */
#include <stdlib.h>
#include <time.h>

#include "base/log.h"
#include "command.h"
#include "exchange/weights.h"
#include "label/trained.h"
#include "scores.h"

static json_t *describe_version(const struct version *version)
{
	const struct training *training = &version->training;
	char trained[32] = "";
	struct tm parts;

	if (gmtime_r(&(time_t){ training->time }, &parts))
		strftime(trained, sizeof(trained), "%FT%TZ", &parts);
	return json_pack("{ss si sb sb ss ss sI sI sI so so so}", "head", version->head, "version",
			 version->number, "serving", version->serving, "published",
			 version->published, "trained", trained, "method", training->method, "seed",
			 (json_int_t)training->seed, "classes", (json_int_t)version->class_count,
			 "examples", (json_int_t)training->examples, "accuracy",
			 scores_share(training->accuracy), "mean_recall",
			 scores_share(training->recall), "note", records_string(training->note));
}

int command_model_history(struct run *run, struct error *err)
{
	static const char *const columns[] = { "head",	      "version", "serving",  "published",
					       "trained",     "classes", "examples", "accuracy",
					       "mean_recall", "note",	 NULL };
	struct version *versions = NULL;
	struct backbone backbone;
	size_t count = 0;
	json_t *list;
	int ret = run_find_backbone(run, &backbone, err) ?:
		versions_list(run->catalog, backbone.id, run->options.head, &versions, &count, err);

	list = json_array();
	for (size_t i = 0; !ret && i < count; i++)
		if (json_array_append_new(list, describe_version(&versions[i])))
			ret = error_memory(err);
	free(versions);
	if (!ret && !count)
		log_note(
			"no such head has been trained on %s with this fit: see 'ndpipe teach' and 'ndpipe train'",
			backbone.model);
	if (!ret)
		return output_list(run->options.format, columns, list, err);
	json_decref(list);
	return ret;
}

/* The head that was named, or the only one; and with @earlier, the last published before the serving one. */
static int choose_version(struct run *run, const struct backbone *backbone, bool earlier,
			  struct version *chosen, struct error *err)
{
	struct version *versions;
	size_t count;
	int ret = versions_list(run->catalog, backbone->id, run->options.head, &versions, &count,
				err);

	if (!ret && !count)
		ret = error_set(err, -ENOENT, "no such head has been trained on %s with this fit",
				backbone->model);
	else if (!ret && strcmp(versions[0].head, versions[count - 1].head) != 0)
		ret = usage_error(err, "there are several heads: choose one with --head");
	if (!ret)
		*chosen = versions[0];
	chosen->number = 0;
	for (size_t i = 0; !ret && earlier && i < count && !versions[i].serving; i++)
		if (versions[i].published)
			*chosen = versions[i];
	free(versions);
	if (!ret && earlier && !chosen->number)
		return error_set(
			err, -ENOENT,
			"the head '%s' has no earlier version that was published: see 'ndpipe model history'",
			chosen->head);
	return ret;
}

static int load_version(struct run *run, struct trained_head *trained,
			const struct backbone *backbone, const char *head, int number,
			struct error *err)
{
	int ret = trained_load(trained, run->catalog, backbone, head, number, err);

	return ret ?
		MIN(ret, 0) :
		error_set(
			err, -ENOENT,
			"the head '%s' has no such version, or none that serves: see 'ndpipe model history'",
			head);
}

int command_model_rollback(struct run *run, struct error *err)
{
	const struct word_list *arguments = &run->options.arguments;
	struct trained_head trained = { 0 };
	struct backbone backbone;
	struct version version;
	int64_t number = 0;
	int ret;

	if (arguments->count &&
	    setting_number(&number, &(struct setting){ .least = 1, .most = INT32_MAX },
			   arguments->words[0], err))
		return usage_error(err, "'%s' is no version's number", arguments->words[0]);
	ret = run_find_backbone(run, &backbone, err) ?:
		choose_version(run, &backbone, !number, &version, err);
	if (ret)
		return ret;
	ret = catalog_end(
		run->catalog,
		catalog_begin_write(run->catalog, err) ?:
			load_version(run, &trained, &backbone, version.head, (int)number ?: version.number, err) ?:
			head_publish(run->catalog, &trained.stored, err),
		err);
	if (!ret)
		log_note("version %d of the head '%s' now serves", trained.stored.version,
			 version.head);
	trained_release(&trained);
	return ret ?: run_relabel(run, &backbone, version.head, err);
}

int command_model_export(struct run *run, struct error *err)
{
	const char *path = run->options.arguments.words[0];
	struct trained_head trained = { 0 };
	struct backbone backbone;
	struct version version;
	int ret = check_output_file(path, err);

	if (!ret && run->options.head && !strcmp(run->options.head, BASE_HEAD)) {
		ret = run_open_labeller(run, NULL, err);
		if (!ret && !run->labeller->base.class_count)
			ret = error_set(err, -ENOENT, "%s has no head of its own",
					run->labeller->backbone.model);
		if (ret)
			return ret;
		return weights_export(path, &run->labeller->head, &run->labeller->base,
				      run->labeller->backbone.model, err);
	}
	if (!ret)
		ret = run_find_backbone(run, &backbone, err)		     ?:
			choose_version(run, &backbone, false, &version, err) ?:
			load_version(run, &trained, &backbone, version.head,
				     (int)run->options.version, err);
	ret = ret ?: weights_export(path, &trained.head, &trained.stored, backbone.model, err);
	trained_release(&trained);
	return ret;
}
