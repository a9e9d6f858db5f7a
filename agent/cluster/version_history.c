// SPDX-License-Identifier: MIT
#include "cluster/version_history.h"

#include <time.h>

#include "base/array.h"
#include "base/text.h"
#include "cluster/job_queue.h"
#include "cluster/head_update.h"
#include "exchange/records.h"
#include "train/eval/scores.h"

static int read_version(struct history *history, const json_t *described, struct error *err)
{
	struct version *version = array_append(history->versions, history->count);

	if (!version)
		return error_memory(err);
	*version = (struct version){ .number = (int)fields_number(described, "version"),
				     fields_number(described, "classes"),
				     json_is_true(json_object_get(described, "serving")),
				     json_is_true(json_object_get(described, "published")) };
	text_copy(version->head, fields_text(described, "head"));
	return update_read_training(&version->training, json_object_get(described, "training"),
				    err);
}

int history_ask(struct history *history, struct cluster *cluster, const char *head,
		struct error *err)
{
	struct message answer;
	int ret = jobs_ask_leader(cluster, json_pack("{ss ss*}", "kind", "history", "head", head),
				  &answer, err);
	json_t *version;
	size_t i;

	text_copy(history->backbone.model, fields_text(answer.fields, "model"));
	json_array_foreach(json_object_get(answer.fields, "versions"), i, version)
		ret = ret ?: read_version(history, version, err);
	message_release(&answer);
	return ret;
}

static json_t *describe_version(const struct version *version)
{
	const struct training *training = &version->training;
	char trained[32] = "";
	struct tm parts;

	if (gmtime_r(&(time_t){ training->time }, &parts))
		strftime(trained, sizeof(trained), "%FT%TZ", &parts);
	return json_pack("{ss si sb sb ss ss sI sI sI so so so so}", "head", version->head,
			 "version", version->number, "serving", version->serving, "published",
			 version->published, "trained", trained, "method", training->method, "seed",
			 (json_int_t)training->seed, "classes", (json_int_t)version->class_count,
			 "examples", (json_int_t)training->examples, "accuracy",
			 scores_share(training->accuracy), "mean_recall",
			 scores_share(training->recall), "note", records_string(training->note),
			 "split", records_string(*training->split ? training->split : "head"));
}

json_t *history_describe(const struct history *history)
{
	json_t *list = json_array();

	for (size_t i = 0; i < history->count; i++) {
		if (json_array_append_new(list, describe_version(&history->versions[i]))) {
			json_decref(list);
			return NULL;
		}
	}
	return list;
}
