// SPDX-License-Identifier: MIT
#include "cluster/call.h"

#include <string.h>

#include "ops/common_types.h"
#include "rpc/codec.h"
#include "rpc/message.h"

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

int call_flush(struct call *call, struct error *err)
{
	struct slice records = bytes_slice(&call->part);

	if (call->part.failed)
		return error_memory(err);
	call->part.size = 0;
	return link_send(call->link, MESSAGE_PART, records, err);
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

int call_run(struct call *call, service_function *run, struct slice encoded, struct bytes *answer,
	     struct error *err)
{
	const struct operation *operation = call->operation;
	struct memory_pool pool = { 0 };
	void *request = allocate(&pool, operation->request);
	void *result = allocate(&pool, operation->result);
	struct ending ending = { .has_result = operation->result };
	int ret = pool.failed ? error_memory(err) : 0;

	call->here = (struct operation_call){ .host = call->host,
					      .ctx = call->ctx,
					      .pool = &pool,
					      .is_remote = true,
					      .emit = emit_record };
	call->ctx->counts = (struct label_counts){ 0 };
	if (!ret)
		ret = codec_decode(encoded, operation->request, request, &pool, err);
	if (!ret && run)
		ret = run(call, request, result, err);
	else if (!ret)
		ret = operation_run(operation, &call->here, request, result, err);
	if (ret == ERROR_NOTHING_THERE) {
		call->here.absence = *err;
		ending.has_result = false;
		ret = 0;
	}
	if (!ret && (call->part.size || call->part.failed))
		ret = call_flush(call, err);
	if (!ret) {
		if (memcmp(&call->ctx->counts, &(struct label_counts){ 0 },
			   sizeof(struct label_counts)) != 0)
			ending.counts = &call->ctx->counts;
		ending.absence = *call->here.absence.message ? call->here.absence.message : NULL;
		codec_encode(answer, &ending_type, &ending);
		if (ending.has_result)
			codec_encode(answer, operation->result, result);
	}
	bytes_release(&call->part);
	pool_release(&pool);
	return answer->failed ? error_memory(err) : ret;
}

int call_start(struct link *link, const struct operation *operation, const void *request,
	       struct error *err)
{
	return message_send(link, operation->name, operation->request, request, err);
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
		bytes_release(&reader->message.data);
		ret = message_receive_answer(reader->link, &reader->message,
					     reader->most ?: LINK_FRAME_LIMIT, &reader->refused,
					     err);
		if (ret > 0 && !type)
			ret = error_malformed(err, "it was not asked for");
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
	bytes_release(&reader->message.data);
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
