/* SPDX-License-Identifier: MIT */
/* Small macros that every layer uses. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define DIV_ROUND_UP(n, d) (((n) + (d)-1) / (d))
#define ROUND_UP(n, d) (DIV_ROUND_UP(n, d) * (d))
#define KIB ((size_t)1024)
#define MIB (1024 * KIB)

/* These evaluate their arguments twice. */
#ifndef MIN
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#endif

/* For qsort(). */
#define ORDER(a, b) (((a) > (b)) - ((a) < (b)))

#define container_of(pointer, type, member) \
	((__typeof__(type) *)((char *)(pointer) - __builtin_offsetof(type, member)))

#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
