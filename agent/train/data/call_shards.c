// SPDX-License-Identifier: MIT
#include "train/data/call_shards.h"

static int pass_part(void *context, const void *part, struct error *err)
{
	const struct shard_call *call = context;

	return part ? call->take_part(call->context, 0, part, err) : 0;
}

static int call_local(struct shard *shard, const struct shard_call *call, struct error *err)
{
	void *result;
	int ret;

	shard->send_part = pass_part;
	shard->part_context = (void *)call;
	ret = shard_run(shard, call->op, call->request, &result, err);
	if (ret || !call->take)
		return ret;
	return call->take(call->context, 0, result, err);
}

int session_call(struct training_session *session, const struct shard_call *call, struct error *err)
{
	if (session->local)
		return call_local(session->local, call, err);
	return session->call(session, 0, session->count, call, err);
}

int session_call_one(struct training_session *session, size_t shard, const struct shard_call *call,
		     struct error *err)
{
	if (session->local)
		return call_local(session->local, call, err);
	return session->call(session, shard, 1, call, err);
}
