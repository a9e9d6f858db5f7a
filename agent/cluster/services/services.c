// SPDX-License-Identifier: MIT
/* The calls that are no operations. */
#include "cluster/services/services.h"

#include "cluster/node/internal.h"
#include "ops/relabel.h"

static int serve_mirror(struct call *call, const void *request, void *result, struct error *err)
{
	return mirror_send(&call->node->mirror, call, err);
}

const struct service_entry store_services[] = {
	{ .operation = &mirror_operation, .run = serve_mirror },
	{ .operation = &relabel_operation, .run = serve_relabel },
	{ .operation = &compute_operation, .run = serve_compute },
	{ 0 },
};

int services_answer_here(struct node_host *host, const struct message *request,
			 struct bytes *records, struct message *result, struct error *err)
{
	struct call call = { host, .request = request, .result = { json_object() },
			     .records = records };
	const struct service_entry *entry = store_services;
	int ret;

	while (entry->kind && strcmp(entry->kind, message_kind(request)) != 0)
		entry++;
	ret = entry->kind ? host->open_context(host, &call.ctx, err) :
			    error_malformed(err, "it is of no known kind");
	if (!ret) {
		ret = entry->serve(&call, err) ?: call_return(&call, json_object(), err);
		host->close_context(call.ctx);
	}
	*result = call.result;
	return ret;
}
