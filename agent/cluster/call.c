// SPDX-License-Identifier: MIT
#include "cluster/call.h"

#include <string.h>

#include "ops/common_types.h"
#include "rpc/codec.h"

#define MESSAGE_PART "part" /* whole records, or none as a sign of life */
#define MESSAGE_REMARK "remark"
#define MESSAGE_DONE "done"
#define MESSAGE_FAILED "failed"

#define PART_SIZE (64 * KIB)

/* A remark, or a failure. */
struct notice {
	int code; /* a remark's level, or a positive errno */
	const char *text;
};

static const struct struct_field notice_fields[] = {
	FIELD_INT(struct notice, code, 0, INT32_MAX),
	FIELD_TEXT(struct notice, text),
};
static const struct struct_type notice_type = STRUCT_TYPE(struct notice, notice_fields);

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

static int send_message(struct link *link, const char *kind, const struct struct_type *type,
			const void *value, struct error *err)
{
	struct bytes data = { 0 };
	int ret;

	codec_encode(&data, type, value);
	ret = data.failed ? error_memory(err) : link_send(link, kind, bytes_slice(&data), err);
	bytes_release(&data);
	return ret;
}

void call_send_remark(void *link, enum log_level level, const char *message)
{
	struct notice remark = { .code = level, .text = message };

	send_message(link, MESSAGE_REMARK, &notice_type, &remark, &(struct error){ 0 });
}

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

int call_run(struct call *call, service_function *run, struct slice encoded, struct error *err)
{
	const struct operation *operation = call->operation;
	struct operation_call *here = &call->here;
	struct label_counts *counts = &here->ctx->counts;
	struct memory_pool pool = { 0 };
	void *request = allocate(&pool, operation->request);
	void *result = allocate(&pool, operation->result);
	struct ending ending = { .has_result = operation->result };
	int ret = pool.failed ? error_memory(err) : 0;

	here->pool = &pool;
	here->is_remote = true;
	here->emit = emit_record;
	*counts = (struct label_counts){ 0 };
	if (!ret)
		ret = codec_decode(encoded, operation->request, request, &pool, err);
	if (!ret && run)
		ret = run(here, request, result, err);
	else if (!ret)
		ret = operation_run(operation, here, request, result, err);
	if (ret == ERROR_NOTHING_THERE) {
		here->absence = *err;
		ending.has_result = false;
		ret = 0;
	}
	if (!ret && (call->part.size || call->part.failed))
		ret = call_flush(call, err);
	if (!ret) {
		if (memcmp(counts, &(struct label_counts){ 0 }, sizeof(*counts)) != 0)
			ending.counts = counts;
		ending.absence = *here->absence.message ? here->absence.message : NULL;
		codec_encode(&call->answer, &ending_type, &ending);
		if (ending.has_result)
			codec_encode(&call->answer, operation->result, result);
	}
	bytes_release(&call->part);
	pool_release(&pool);
	return call->answer.failed ? error_memory(err) : ret;
}

int call_end(struct call *call, int status, struct error *err)
{
	struct notice failure = { .code = status < 0 ? -status : EIO, .text = err->message };
	int ret;

	if (status)
		ret = send_message(call->link, MESSAGE_FAILED, &notice_type, &failure, err);
	else
		ret = link_send(call->link, MESSAGE_DONE, bytes_slice(&call->answer), err);
	bytes_release(&call->answer);
	return ret;
}

int call_start(struct link *link, const struct operation *operation, const void *request,
	       struct error *err)
{
	return send_message(link, operation->name, operation->request, request, err);
}

/* Log any remarks, and return 1 with a part or 0 with the last message. */
static int receive_message(struct reply_reader *reader, struct error *err)
{
	size_t most = reader->most ?: LINK_FRAME_LIMIT;
	struct message *message = &reader->message;

	for (;;) {
		struct notice notice;
		int ret;

		bytes_release(&message->data);
		ret = link_receive(reader->link, message, MAX(most, MIB), err);
		if (ret || !strcmp(message->kind, MESSAGE_DONE))
			return ret;
		if (!strcmp(message->kind, MESSAGE_PART) && reader->operation->record)
			return 1;
		reader->refused = !strcmp(message->kind, MESSAGE_FAILED);
		if (!reader->refused && strcmp(message->kind, MESSAGE_REMARK) != 0)
			return error_malformed(err, "it was not asked for");
		ret = codec_decode(bytes_slice(&message->data), &notice_type, &notice,
				   &reader->record_pool, err);
		if (ret)
			return ret;
		if (reader->refused)
			return error_set(err, notice.code ? -notice.code : -EIO, "%s", notice.text);
		log_message(notice.code ? LOG_LEVEL_WARNING : LOG_LEVEL_NOTE, "%s: %s",
			    link_peer(reader->link)->name, notice.text);
	}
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
		ret = receive_message(reader, err);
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

void reply_release(struct reply_reader *reader)
{
	bytes_release(&reader->message.data);
	pool_release(&reader->record_pool);
	reader->unread = (struct slice){ 0 };
	reader->record = NULL;
}

int call_operation(struct reply_reader *reader, const void *request, void *result,
		   struct error *err)
{
	int ret = call_start(reader->link, reader->operation, request, err);

	if (!ret)
		ret = reply_next(reader, err);
	reply_release(reader);
	if (ret > 0)
		return error_malformed(err, "it was not asked for");
	if (!ret && reader->absence)
		return error_set(err, ERROR_NOTHING_THERE, "%s", reader->absence);
	if (!ret && result)
		memcpy(result, reader->result, reader->operation->result->size);
	return ret;
}
