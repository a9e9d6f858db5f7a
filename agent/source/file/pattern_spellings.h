/* SPDX-License-Identifier: MIT */
/* The ways in which people write one pattern: quoted, as a Windows path or a URL, and so on. */
#pragma once

#include "base/memory_pool.h"

/* Cut off blanks, and quotes if they are a pair or @singly. Returns where the rest starts. */
char *spelling_unquote(char *text, bool singly);

/* Add @text, unless it is empty or there already. The list grows as by pool_append_word(). */
void spellings_add_one(struct word_list *spellings, const char *text, struct memory_pool *pool);

/* Add @typed, and each pattern that it may stand for below @roots. */
void spellings_add(struct word_list *spellings, const char *typed, const struct word_list *roots,
		   struct memory_pool *pool);

/* Fails with -EINVAL if @typed is no shell pattern, but a regular expression or the like. */
int spelling_check(const char *typed, struct error *err);
