// SPDX-License-Identifier: MIT
#include "base/json_fields.h"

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
