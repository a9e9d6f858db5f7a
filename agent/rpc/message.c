// SPDX-License-Identifier: MIT
#include "rpc/message.h"

#include <string.h>

#include "rpc/codec.h"

#define MESSAGE_REMARK "remark"
#define MESSAGE_FAILED "failed"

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

int message_send(struct link *link, const char *kind, const struct struct_type *type,
		 const void *value, struct error *err)
{
	struct bytes data = { 0 };
	int ret;

	codec_encode(&data, type, value);
	ret = data.failed ? error_memory(err) : link_send(link, kind, bytes_slice(&data), err);
	bytes_release(&data);
	return ret;
}

int message_send_failure(struct link *link, int code, struct error *err)
{
	struct notice failure = { .code = code < 0 ? -code : EIO, .text = err->message };

	return message_send(link, MESSAGE_FAILED, &notice_type, &failure, err);
}

void message_send_remark(void *context, enum log_level level, const char *message)
{
	struct notice remark = { .code = level, .text = message };
	struct error ignored;

	message_send(context, MESSAGE_REMARK, &notice_type, &remark, &ignored);
}

int message_receive_answer(struct link *link, struct message *message, size_t most, bool *refused,
			   struct error *err)
{
	for (;; bytes_release(&message->data)) {
		struct memory_pool unused = { 0 };
		struct notice notice;
		int ret = link_receive(link, message, MAX(most, MIB), err);

		if (ret || !strcmp(message->kind, MESSAGE_DONE))
			return ret;
		if (!strcmp(message->kind, MESSAGE_PART))
			return 1;
		*refused = !strcmp(message->kind, MESSAGE_FAILED);
		if (!*refused && strcmp(message->kind, MESSAGE_REMARK) != 0)
			return error_malformed(err, "it was not asked for");
		ret = codec_decode(bytes_slice(&message->data), &notice_type, &notice, &unused,
				   err);
		if (ret)
			return ret;
		if (*refused)
			return error_set(err, notice.code ? -notice.code : -EIO, "%s", notice.text);
		log_message(notice.code ? LOG_LEVEL_WARNING : LOG_LEVEL_NOTE, "%s: %s",
			    link_peer(link)->name, notice.text);
	}
}
