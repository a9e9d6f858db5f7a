/* SPDX-License-Identifier: MIT */
/* Which kind a head gets from its first teaching. The sender decides, since it has every label. */
#pragma once

#include "ops/teach/teach.h"

/*
 * Fill in the defaults of @options, in @pool. With @is_table, the labels are a CSV's: a head's kind
 * is the one that its rows name, or else classes if it has two labels or more and each of its
 * photos has just one.
 */
int default_kinds_choose(struct teach_options *options, const struct label_source *labels,
			 bool is_table, struct memory_pool *pool, struct error *err);
