/* SPDX-License-Identifier: MIT */
/*
 * What --since takes and --stats gives: a number for a catalog, and "NAME:N,NAME:N" or "0" for a
 * cluster.
 */
#pragma once

#include "hosts.h"

/*
 * Put the parts of any --since in the object @cursor, by the names of their stores. That of this
 * machine's catalog has the name "". It fails with EXIT_USAGE.
 */
int cursor_parse(json_t *cursor, const struct options *options, struct error *err);

/* Put the next one in --stats. A store that is missing, or was not asked, keeps its part. */
int cursor_advance(struct peer_group *peer_group, json_t *cursor, struct error *err);
