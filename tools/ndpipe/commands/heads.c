// SPDX-License-Identifier: MIT
/* ndpipe model history, rollback and export */
#include <stdlib.h>
#include <time.h>

#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "cluster/version_history.h"
#include "exchange/weights.h"
#include "ingest/trained_heads.h"
#include "tools/ndpipe/leader.h"
#include "train/export.h"

/* Of the head that --head names, or of all. On failure too, free its versions. */
static int load_history(struct history *history, struct run *run, struct error *err)
{
	const char *head = run->options.head;

	*history = (struct history){ 0 };
	if (run->options.cluster)
		return run_open_cluster(run, err) ?: history_ask(history, run->cluster, head, err);
	return run_find_backbone(run, &history->backbone, err) ?:
		versions_list(run->catalog, history->backbone.id, head, &history->versions,
			      &history->count, err);
}

int command_model_history(struct run *run, struct error *err)
{
	static const char *const columns[] = { "head",	      "version", "serving",  "published",
					       "trained",     "classes", "examples", "accuracy",
					       "mean_recall", "note",	 "split",    NULL };
	struct history history;
	int ret = load_history(&history, run, err);
	json_t *list = history_describe(&history);

	free(history.versions);
	if (!ret && !history.count)
		log_note("no such head has been trained on %s with this fit: see 'ndpipe teach' "
			 "and 'ndpipe train'",
			 history.backbone.model);
	if (!ret)
		return output_list(run->options.format, columns, list, err);
	json_decref(list);
	return ret;
}

/*
 * The head that was named, or the only one; and with @earlier, the last published before the
 * serving one.
 */
static int choose_version(struct run *run, struct backbone *backbone, bool earlier,
			  struct version *chosen, struct error *err)
{
	struct history history;
	int ret = load_history(&history, run, err);
	struct version *versions = history.versions;
	size_t count = history.count;

	*backbone = history.backbone;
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
		return error_set(err, -ENOENT,
				 "the head '%s' has no earlier version that was published: see "
				 "'ndpipe model history'",
				 chosen->head);
	return ret;
}

static int load_version(struct run *run, struct trained_head *trained,
			const struct backbone *backbone, const char *head, int number,
			struct error *err)
{
	int ret = trained_load(trained, run->catalog, backbone, head, number, err);

	return ret ? MIN(ret, 0) : error_no_version(err, head);
}

static int roll_back_across(struct run *run, const char *head, int number, struct error *err)
{
	json_t *request =
		json_pack("{ss ss si}", "kind", "rollback", "head", head, "version", number);
	json_t *result;
	int ret = leader_run_job(run, request, &result, err);

	if (!ret)
		log_note("version %d of the head '%s' now serves", number, head);
	ret = ret ?: leader_conclude(run, result, err);
	json_decref(result);
	return ret;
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
	ret = choose_version(run, &backbone, !number, &version, err);
	if (ret || run->options.cluster)
		return ret ?:
			     roll_back_across(run, version.head, (int)number ?: version.number, err);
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

static int write_file(const char *path, const struct bytes *file, struct error *err)
{
	struct draft draft;
	int ret = draft_open(&draft, path, err);

	if (ret)
		return ret;
	fwrite(file->data, 1, file->size, draft.stream);
	return draft_commit(&draft, err);
}

static int pack_base(struct bytes *file, struct run *run, struct error *err)
{
	int ret = run_open_labeller(run, NULL, err);
	const struct labeller *labeller = run->labeller;

	if (ret)
		return ret;
	if (!labeller->base.class_count)
		return error_set(err, -ENOENT, "%s has no head of its own",
				 labeller->backbone.model);
	return weights_pack(file,
			    &(struct weights){ &labeller->loaded.head, &labeller->base,
					       labeller->backbone.model },
			    err);
}

static int pack_trained(struct bytes *file, struct run *run, struct error *err)
{
	struct head_version head_version = { 0 };
	struct backbone backbone;
	struct version version;
	int ret = choose_version(run, &backbone, false, &version, err);

	if (ret)
		return ret;
	ret = catalog_begin_read(run->catalog, err) ?:
		head_version_load(&head_version, run->catalog, &backbone, version.head,
				  (int)run->options.version, err);
	ret = catalog_end(run->catalog, ret ? MIN(ret, 0) : error_no_version(err, version.head),
			  err);
	if (!ret && head_version.suffix.size && !run->labeller)
		ret = run_open_labeller(run, NULL, err);
	if (!ret)
		ret = head_version_export(file, &head_version, backbone.model,
					  run->labeller ? run->labeller->model : NULL, err);
	head_version_release(&head_version);
	return ret;
}

int command_model_export(struct run *run, struct error *err)
{
	const char *path = run->options.arguments.words[0], *head = run->options.head;
	struct bytes file = { 0 };
	int ret = (head && !strcmp(head, BASE_HEAD) ? pack_base : pack_trained)(&file, run, err);

	ret = ret ?: write_file(path, &file, err);
	bytes_release(&file);
	return ret;
}

/* The tuner makes the file, since this host may not have the model. */
int command_model_export_across(struct run *run, struct error *err)
{
	const char *path = run->options.arguments.words[0];
	struct message answer = { 0 };
	struct backbone backbone;
	struct version version;
	int ret = choose_version(run, &backbone, false, &version, err);

	if (!ret)
		ret = leader_ask(run,
				 json_pack("{ss ss si}", "kind", "weights", "head", version.head,
					   "version", (int)run->options.version),
				 &answer, err);
	ret = ret ?: write_file(path, &answer.data, err);
	message_release(&answer);
	return ret;
}
