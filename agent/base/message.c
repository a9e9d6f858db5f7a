// SPDX-License-Identifier: MIT
#include "base/message.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "arrays are sent as they lie in memory");

void message_release(struct message *message)
{
	json_decref(message->fields);
	message->fields = NULL;
	bytes_release(&message->data);
}

int message_add(struct message *message, json_t *fields, struct error *err)
{
	return json_object_update_new(message->fields, fields) || message->data.failed ?
		error_memory(err) :
		0;
}

const char *message_kind(const struct message *message)
{
	return fields_text(message->fields, "kind");
}

int fields_unpack(const json_t *fields, struct error *err, const char *format, ...)
{
	json_error_t problem;
	va_list arguments;
	int failed;

	va_start(arguments, format);
	failed = json_vunpack_ex((json_t *)fields, &problem, 0, format, arguments);
	va_end(arguments);
	return failed ? error_malformed(err, problem.text) : 0;
}
