// SPDX-License-Identifier: MIT
#include "cluster/call.h"

#include <string.h>

#include "base/log.h"
#include "base/text.h"
#include "exchange/records.h"

int call_send(struct call *call, json_t *fields, struct slice data, struct error *err)
{
	if (call->link)
		return link_send(call->link, fields, data, err);
	json_decref(fields);
	if (!call->records)
		return 0;
	bytes_add(call->records, data.data, data.size);
	return call->records->failed ? error_memory(err) : 0;
}

static void pass_remark(void *context, enum log_level level, const char *message)
{
	call_send(context,
		  json_pack("{ss sb so}", "kind", "remark", "warning", level != LOG_LEVEL_NOTE,
			    "text", records_string(message)),
		  (struct slice){ 0 }, &(struct error){ 0 });
}

int call_answer(struct call *call, service *serve, struct error *err)
{
	int ret;

	call->result = (struct message){ json_object() };
	log_divert(pass_remark, call);
	ret = call->result.fields ? serve(call, err) : error_memory(err);
	log_divert(NULL, NULL);
	if (!ret &&
	    (call->result.data.failed ||
	     json_object_set_new(call->result.fields, "kind", json_string("done"))))
		ret = error_memory(err);

	if (ret)
		ret = call_send(call,
				json_pack("{ss si so}", "kind", "failed", "code", -ret, "text",
					  records_string(err->message)),
				(struct slice){ 0 }, err);
	else
		ret = call_send(call, json_incref(call->result.fields),
				bytes_slice(&call->result.data), err);
	message_release(&call->result);
	return ret;
}

static int repeat_remark(struct link *link, const struct message *message, struct error *err)
{
	const char *text;
	int warning,
		ret = fields_unpack(message->fields, err, "{sb ss}", "warning", &warning, "text",
				    &text);

	if (!ret)
		log_message(warning ? LOG_LEVEL_WARNING : LOG_LEVEL_NOTE, "%s: %s",
			    link_peer(link)->name, text);
	return ret;
}

static int read_failure(const struct message *message, bool *refused, struct error *err)
{
	const char *text;
	int code,
		ret = fields_unpack(message->fields, err, "{si ss}", "code", &code, "text", &text);

	if (ret)
		return ret;
	if (refused)
		*refused = true;
	return error_set(err, code > 0 ? -code : -EIO, "%s", text);
}

int call_hear(struct link *link, size_t most, answer_visitor *visit, void *context,
	      struct message *result, bool *refused, struct error *err)
{
	if (refused)
		*refused = false;
	for (;; message_release(result)) {
		int ret = link_receive(link, result, MAX(most, MIB), err);
		const char *kind = ret ? "" : message_kind(result);

		if (ret || !strcmp(kind, "done"))
			return ret;
		if (!strcmp(kind, "failed"))
			return read_failure(result, refused, err);
		if (!strcmp(kind, "remark"))
			ret = repeat_remark(link, result, err);
		else
			ret = visit ? visit(context, result, err) :
				      error_malformed(err, "it was not asked for");
		if (ret)
			return ret;
	}
}

int call_make(struct link *link, json_t *fields, struct slice data, struct message *result,
	      struct error *err)
{
	int ret = link_send(link, fields, data, err);

	*result = (struct message){ 0 };
	return ret ?: call_hear(link, LINK_FRAME_LIMIT, NULL, NULL, result, NULL, err);
}
