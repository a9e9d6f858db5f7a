// SPDX-License-Identifier: MIT
#include "cluster/text_query.h"

/* If a store fails at it, it is left missing, and the next with the same model is asked. */
static int encode_on_one_host(struct peer_group *peer_group, const struct peer_request *call,
			      struct error *err)
{
	struct digest model = ((const struct text_result *)call->result)->query.model;
	int ret = 0;

	peer_group_for_each(host, peer_group) {
		const struct text_result *answer = host->result;

		if (!answer || !text_result_is_for(answer, &model))
			continue;
		ret = host_call(host, call, err);
		if (!ret)
			return 0;
		if (!peer_group->home)
			error_prefix(err, "%s", host->member->name);
	}
	return ret;
}

int text_query_find(struct peer_group *peer_group, const struct text_search *wanted,
		    struct error *err)
{
	struct text_request request = { .view = wanted->search->view,
					.text = wanted->search->label,
					.progress = wanted->progress };
	struct text_result result = { 0 };
	struct peer_request call = { .operation = &text_operation,
				     .request = &request,
				     .result = &result };
	int ret = peer_group_call(peer_group, &call, err);

	if (ret || !result.is_wanted)
		return ret;
	request.encode = true;
	if (!result.query.count &&
	    !(wanted->ask_agent && wanted->ask_agent(wanted->context, &request, &result)))
		ret = encode_on_one_host(peer_group, &call, err);
	if (ret)
		return ret;
	if (result.refusal)
		return error_set(err, ERROR_BAD_TEXT, "%s", result.refusal);
	wanted->search->text = result.query;
	return 0;
}
