/* SPDX-License-Identifier: MIT */
/* The labels that an image-text model gives, as plain text. vocabulary.txt explains the format. */
#pragma once

#include "base/error.h"
#include "base/photo.h"

#define VOCABULARY_SIZE_LIMIT MIB
#define VOCABULARY_ENTRY_LIMIT 10000

const char *vocabulary_built_in(void);

/* Its labels, and not its groups. On failure too, the caller calls class_names_free(). */
int vocabulary_parse(struct class_name **classes, size_t *count, const char *text,
		     struct error *err);
