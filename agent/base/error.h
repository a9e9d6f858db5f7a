/* SPDX-License-Identifier: MIT */
/*
 * Errors. A function that can fail returns zero or a negative errno, and leaves a sentence
 * for the user in the caller's struct error: the file, the cause and any remedy.
 */
#pragma once

#include <errno.h>

#include "base/macros.h"

struct error {
	char message[1024];
};

void error_format(struct error *err, const char *format, ...) PRINTF_LIKE(2);

/* As error_format(), followed by ": " and the description of the negative errno @code. */
void error_format_code(struct error *err, int code, const char *format, ...) PRINTF_LIKE(3);

/* Put "context: " in front of the message that @err already holds. */
void error_prefix(struct error *err, const char *format, ...) PRINTF_LIKE(2);

static inline int negative_errno(void)
{
	int code = -errno;

	return code < 0 ? code : -EIO;
}

/* Each of these describes an error and evaluates to its code, for use after "return". */
#define error_set(err, code, ...) (error_format(err, __VA_ARGS__), (code))
#define error_wrap(err, code, ...) (error_prefix(err, __VA_ARGS__), (code))
#define error_memory(err) error_set(err, -ENOMEM, "out of memory")
#define error_code(err, code, ...)                          \
	({                                                  \
		int code_ = (code);                         \
		error_format_code(err, code_, __VA_ARGS__); \
		code_;                                      \
	})
#define error_errno(err, ...) error_code(err, negative_errno(), __VA_ARGS__)
