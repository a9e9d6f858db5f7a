// SPDX-License-Identifier: MIT
#include "cluster/call.h"

#include <string.h>

#include "base/log.h"
#include "base/text.h"
#include "exchange/records.h"
#include "ops/common_types.h"
#include "rpc/codec.h"

#define PART_SIZE (64 * KIB)

/* The last message of an operation has this, and then any result. */
struct ending {
	const struct label_counts *counts; /* NULL if all are zero */
	const char *absence;
	bool has_result;
};

static const struct struct_field ending_fields[] = {
	FIELD_POINTER(struct ending, counts, &label_counts_type, .optional = true),
	FIELD_TEXT(struct ending, absence, .optional = true),
	FIELD_BOOL(struct ending, has_result),
};
static const struct struct_type ending_type = STRUCT_TYPE(struct ending, ending_fields);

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

int call_flush(struct call *call, struct error *err)
{
	struct slice records = bytes_slice(&call->part);

	if (call->part.failed)
		return error_memory(err);
	call->part.size = 0;
	return records.size ? call_send(call, json_pack("{ss}", "kind", "part"), records, err) : 0;
}

static int emit_record(struct operation_call *here, const void *record, struct error *err)
{
	struct call *call = container_of(here, struct call, here);

	codec_encode(&call->part, call->operation->record, record);
	return call->part.size < PART_SIZE && !call->part.failed ? 0 : call_flush(call, err);
}

static void *allocate(struct memory_pool *pool, const struct struct_type *type)
{
	return pool_calloc(pool, 1, type ? type->size : 0);
}

int call_serve_operation(struct call *call, const struct operation *operation,
			 service_function *run, struct error *err)
{
	struct memory_pool pool = { 0 };
	void *request = allocate(&pool, operation->request);
	void *result = allocate(&pool, operation->result);
	struct ending ending = { .has_result = operation->result };
	int ret = pool.failed ? error_memory(err) : 0;

	call->operation = operation;
	call->here = (struct operation_call){ .host = call->host,
					      .ctx = call->ctx,
					      .pool = &pool,
					      .is_remote = true,
					      .emit = emit_record };
	call->ctx->counts = (struct label_counts){ 0 };
	if (!ret)
		ret = codec_decode(bytes_slice(&call->request->data), operation->request, request,
				   &pool, err);
	if (!ret && run)
		ret = run(call, request, result, err);
	else if (!ret)
		ret = operation_run(operation, &call->here, request, result, err);
	if (ret == ERROR_NOTHING_THERE) {
		call->here.absence = *err;
		ending.has_result = false;
		ret = 0;
	}
	if (!ret)
		ret = call_flush(call, err);
	if (!ret) {
		if (memcmp(&call->ctx->counts, &(struct label_counts){ 0 },
			   sizeof(struct label_counts)) != 0)
			ending.counts = &call->ctx->counts;
		ending.absence = *call->here.absence.message ? call->here.absence.message : NULL;
		codec_encode(&call->result.data, &ending_type, &ending);
		if (ending.has_result)
			codec_encode(&call->result.data, operation->result, result);
	}
	bytes_release(&call->part);
	pool_release(&pool);
	return ret;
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

int call_start(struct link *link, const struct operation *operation, const void *request,
	       struct error *err)
{
	struct bytes data = { 0 };
	int ret;

	codec_encode(&data, operation->request, request);
	if (data.failed)
		ret = error_memory(err);
	else
		ret = link_send(link, json_pack("{ss}", "kind", operation->name),
				bytes_slice(&data), err);
	bytes_release(&data);
	return ret;
}

static int stop_at_part(void *context, struct message *message, struct error *err)
{
	const struct reply_reader *reader = context;

	if (reader->operation->record && !strcmp(message_kind(message), "part"))
		return 1;
	return error_malformed(err, "it was not asked for");
}

/* The result points into the message, so the pool takes that over. */
static int read_ending(struct reply_reader *reader, struct error *err)
{
	const struct struct_type *type = reader->operation->result;
	struct slice data = bytes_slice(&reader->message.data);
	struct ending ending;
	void *result;
	int ret;

	reader->message.data = (struct bytes){ 0 };
	if (data.data && !pool_adopt(reader->pool, (void *)data.data))
		return error_memory(err);
	ret = codec_take(&data, &ending_type, &ending, reader->pool, err);
	if (ret)
		return ret;
	reader->counts = ending.counts ? *ending.counts : (struct label_counts){ 0 };
	reader->absence = ending.absence;
	if (!ending.has_result && !data.size && (!type || ending.absence))
		return 0;
	if (!ending.has_result || !type)
		return error_malformed(err, "its result is missing, or was not asked for");
	result = allocate(reader->pool, type);
	if (!result)
		return error_memory(err);
	ret = codec_decode(data, type, result, reader->pool, err);
	if (!ret)
		reader->result = result;
	return ret;
}

int reply_next(struct reply_reader *reader, struct error *err)
{
	const struct struct_type *type = reader->operation->record;
	int ret = 1;

	pool_release(&reader->record_pool);
	while (ret > 0 && !reader->unread.size) {
		message_release(&reader->message);
		ret = call_hear(reader->link, reader->most ?: LINK_FRAME_LIMIT, stop_at_part,
				reader, &reader->message, &reader->refused, err);
		reader->unread = bytes_slice(&reader->message.data);
	}
	if (ret > 0) {
		reader->record = allocate(&reader->record_pool, type);
		if (reader->record)
			ret = codec_take(&reader->unread, type, reader->record,
					 &reader->record_pool, err);
		else
			ret = error_memory(err);
		if (!ret) {
			reader->record_count++;
			return 1;
		}
	} else if (!ret) {
		ret = read_ending(reader, err);
	}
	reply_release(reader);
	return ret;
}

int reply_finish(struct reply_reader *reader, struct error *err)
{
	int ret = reply_next(reader, err);

	reply_release(reader);
	if (ret > 0)
		return error_malformed(err, "it was not asked for");
	if (!ret && reader->absence)
		return error_set(err, ERROR_NOTHING_THERE, "%s", reader->absence);
	return ret;
}

void reply_release(struct reply_reader *reader)
{
	message_release(&reader->message);
	pool_release(&reader->record_pool);
	reader->unread = (struct slice){ 0 };
	reader->record = NULL;
}

int call_operation(struct link *link, const struct operation *operation, const void *request,
		   void *result, struct memory_pool *pool, struct error *err)
{
	struct memory_pool own = { 0 };
	struct reply_reader reader = { .link = link, .operation = operation, .pool = pool ?: &own };
	int ret = call_start(link, operation, request, err);

	if (!ret)
		ret = reply_finish(&reader, err);
	if (!ret && result && operation->result)
		memcpy(result, reader.result, operation->result->size);
	pool_release(&own);
	return ret;
}
