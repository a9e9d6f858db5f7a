// SPDX-License-Identifier: MIT
/* The routes that show the history of teaching, and mend taught labels. */
#include "http/routes.h"
#include "http/routes/json_bodies.h"
#include "http/routes/stores.h"
#include "ops/teach/batch_list.h"

int route_teach_history(struct request *request, struct error *err)
{
	const struct query *query = &request->query;
	struct batch_filter filter = { .head = query->head, .limit = query->offset + query->limit };
	struct batch_list list;
	struct peer_request call = { .operation = &batch_list_operation,
				     .request = &filter,
				     .result = &list };
	size_t skipped;
	int ret = filter.head ? head_check_name(filter.head, err) : 0;

	if (ret)
		return blame_client(request, ret);
	ret = stores_call(request, &call, err);
	if (ret)
		return ret;
	skipped = MIN(list.count, (size_t)query->offset);
	if (skipped) {
		list.batches += skipped;
		list.count -= skipped;
	}
	return stores_reply(request, json_pack("{so}", "batches", batch_list_describe(&list)), err);
}

static int answer_edit(struct request *request, enum edit_action action, struct error *err)
{
	struct edit edit = { .request.action = action };
	json_t *object;
	int ret = request_object(request, &object, err);

	if (ret)
		return ret;
	ret = bodies_read_edit(&edit, object, &request->memory, err);
	if (ret)
		return blame_client(request, ret);
	ret = stores_open(request, ROLE_STORE, err);
	if (ret)
		return ret;
	stores_sign_batch(request, &edit.request.batch);
	ret = peer_group_edit(&request->stores, &edit, err);
	if (ret == ERROR_NOTHING_TO_EDIT)
		request->reply.status = MHD_HTTP_NOT_FOUND;
	if (ret == ERROR_EDIT_CONFLICTS)
		request->reply.status = MHD_HTTP_CONFLICT;
	if (ret)
		return ret;
	return stores_reply(request, edit_describe(&edit), err);
}

int route_teach_undo(struct request *request, struct error *err)
{
	return answer_edit(request, EDIT_UNDO, err);
}

int route_labels_rename(struct request *request, struct error *err)
{
	return answer_edit(request, EDIT_RENAME, err);
}

int route_labels_merge(struct request *request, struct error *err)
{
	return answer_edit(request, EDIT_MERGE, err);
}

int route_labels_remove(struct request *request, struct error *err)
{
	return answer_edit(request, EDIT_REMOVE, err);
}

int route_model_remove(struct request *request, struct error *err)
{
	if (request->server_state->cluster)
		return refuse(request, MHD_HTTP_CONFLICT, err, CLUSTER_KEEPS_HEADS);
	return answer_edit(request, EDIT_REMOVE_HEAD, err);
}
