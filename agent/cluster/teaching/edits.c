// SPDX-License-Identifier: MIT
#include "cluster/teaching/edits.h"

#include <inttypes.h>

#include "base/text.h"
#include "cluster/teaching/new_batch.h"
#include "ops/teach/batch_list.h"

/* The first host that has not answered, or NULL. */
static const struct host *find_missing(const struct peer_group *peer_group)
{
	peer_group_for_each(host, peer_group)
		if (host->state)
			return host;
	return NULL;
}

/* Of several with one number, which stores have made by themselves, the newest goes first. */
static int choose_target(struct peer_group *peer_group, struct edit *edit, struct error *err)
{
	struct batch_filter filter = { .head = edit->request.head,
				       .number = edit->undoes,
				       .next_to_undo = !edit->undoes,
				       .limit = !edit->undoes };
	struct batch_list list;
	struct peer_request call = { .operation = &batch_list_operation,
				     .request = &filter,
				     .result = &list };
	const struct host *missing;
	int ret = peer_group_call(peer_group, &call, err);

	if (ret)
		return ret;
	missing = find_missing(peer_group);
	if (missing && !edit->undoes)
		return error_set(
			err, ERROR_EDIT_CONFLICTS,
			"%s may have the latest batch, and has not answered: give a batch's "
			"number",
			missing->member->name);
	for (size_t i = 0; i < list.count; i++) {
		if (list.batches[i].undone)
			continue;
		edit->request.target = list.batches[i].batch.time;
		edit->undoes = list.batches[i].batch.number;
		return 0;
	}
	if (list.count)
		return error_set(err, ERROR_EDIT_CONFLICTS, "batch %" PRId64 " is undone already",
				 edit->undoes);
	if (!edit->undoes)
		return error_set(err, ERROR_NOTHING_TO_EDIT, "there is no batch left to undo");
	return error_set(err, ERROR_NOTHING_TO_EDIT,
			 "the history%s has no batch %" PRId64 "%s: see 'ndpipe teach --history'",
			 missing ? " of the stores that answered" : "", edit->undoes,
			 filter.head ? " for that head" : "");
}

/* What no store has may be on one that is away. */
static int check_names(struct peer_group *peer_group, const struct edit_request *request,
		       struct error *err)
{
	struct edit_survey found;
	struct peer_request call = { .operation = &edit_survey_operation,
				     .request = request,
				     .result = &found };
	int ret = peer_group_call(peer_group, &call, err);

	if (ret)
		return ret;
	if (!find_missing(peer_group)) {
		if (!found.has_head)
			return error_set(err, ERROR_NOTHING_TO_EDIT,
					 "there is no head named '%s': see 'ndpipe status'",
					 request->head);
		for (size_t i = 0; i < request->labels.count; i++)
			if (!word_list_has(&found.labels, request->labels.words[i]))
				return error_set(err, ERROR_NOTHING_TO_EDIT,
						 "the head '%s' has no taught label '%.200s': see "
						 "'ndpipe labels list'",
						 request->head, request->labels.words[i]);
	}
	if (request->action == EDIT_RENAME && found.has_into &&
	    !text_same_words(request->labels.words[0], request->into))
		return error_set(
			err, ERROR_EDIT_CONFLICTS,
			"the head '%s' has the label '%.200s' already: to join the two, use "
			"'ndpipe labels merge'",
			request->head, request->into);
	return 0;
}

int peer_group_edit(struct peer_group *peer_group, struct edit *edit, struct error *err)
{
	struct edit_request *request = &edit->request;
	struct peer_request call = { .operation = &edit_operation,
				     .request = request,
				     .result = &edit->result };
	int ret;

	if (request->action == EDIT_UNDO)
		ret = choose_target(peer_group, edit, err);
	else
		ret = check_names(peer_group, request, err);
	if (ret)
		return ret;
	ret = peer_group_number_batch(peer_group, &request->batch, err);
	if (ret)
		return ret;
	ret = peer_group_call(peer_group, &call, err);
	peer_group_for_each(host, peer_group) {
		if (ret || host->state != HOST_AWAY)
			continue;
		ret = host_defer(host, &edit_operation, request, err);
		edit->result.batch = request->batch.number;
	}
	return ret;
}

json_t *edit_describe(const struct edit *edit)
{
	const struct edit_result *result = &edit->result;
	bool undoes = edit->request.action == EDIT_UNDO;
	bool removes_head = edit->request.action == EDIT_REMOVE_HEAD;

	return json_pack("{so so* sI sI so* so*}", "batch",
			 result->batch ? json_integer(result->batch) : json_null(), "undoes",
			 undoes ? json_integer(edit->undoes) : NULL, "taught",
			 (json_int_t)result->counts.taught, "removed",
			 (json_int_t)result->counts.removed, "kept",
			 undoes ? json_integer((json_int_t)result->kept) : NULL, "versions",
			 removes_head ? json_integer(result->versions) : NULL);
}
