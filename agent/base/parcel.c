// SPDX-License-Identifier: MIT
#include "base/parcel.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "arrays are sent as they lie in memory");

void parcel_release(struct parcel *parcel)
{
	json_decref(parcel->fields);
	parcel->fields = NULL;
	bytes_release(&parcel->data);
}

int parcel_add(struct parcel *parcel, json_t *fields, struct error *err)
{
	return json_object_update_new(parcel->fields, fields) || parcel->data.failed ?
		error_memory(err) :
		0;
}

const char *parcel_kind(const struct parcel *parcel)
{
	return fields_text(parcel->fields, "kind");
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
