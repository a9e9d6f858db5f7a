/* SPDX-License-Identifier: MIT */
/* What --since takes and --stats gives: a number for a catalog, and "NAME:N,NAME:N" or "0" for a cluster. */
#pragma once

#include "across.h"

/* Both fail with EXIT_USAGE. A cluster's parts go into the object @cursor. */
int cursor_parse_number(int64_t *number, const char *text, struct error *err);
int cursor_parse(json_t *cursor, const char *text, struct error *err);

/* Put the next one in --stats. A store that is missing, or was not asked, keeps its part. */
int cursor_advance(struct peer_group *peer_group, json_t *cursor, struct error *err);
