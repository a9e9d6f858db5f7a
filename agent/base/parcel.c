// SPDX-License-Identifier: MIT
#include "base/parcel.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "arrays are sent as they lie in memory");

void parcel_release(struct parcel *parcel)
{
	json_decref(parcel->fields);
	parcel->fields = NULL;
	bytes_release(&parcel->data);
}

const char *parcel_kind(const struct parcel *parcel)
{
	return json_string_value(json_object_get(parcel->fields, "kind")) ?: "";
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
