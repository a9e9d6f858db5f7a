/* SPDX-License-Identifier: MIT */
/* A number of bytes, as people read it. */
#pragma once

#include <stdio.h>

#include "base/macros.h"

#define BYTES_TEXT_SIZE 16

/* As "102.5 MB". Returns @text. */
static inline char *format_bytes(char text[BYTES_TEXT_SIZE], double bytes)
{
	static const char *const units[] = { "B", "kB", "MB", "GB", "TB" };
	size_t unit = 0;

	for (; bytes >= 1000 && unit < ARRAY_SIZE(units) - 1; unit++)
		bytes /= 1000;
	snprintf(text, BYTES_TEXT_SIZE, "%.*f %s", unit > 0, bytes, units[unit]);
	return text;
}

/* The same, in a buffer that lasts to the end of the enclosing block. */
#define bytes_text(bytes) format_bytes((char[BYTES_TEXT_SIZE]){ 0 }, (double)(bytes))
