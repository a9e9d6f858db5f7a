/* SPDX-License-Identifier: MIT */
/* How train and eval show a tally. These give NULL for want of memory. */
#pragma once

#include <jansson.h>

#include "base/photo.h"
#include "train/eval/tally.h"

/* Null for -1. */
json_t *scores_share(double share);

json_t *scores_by_class(const struct tally *tally, const struct class_name *classes);

/* The commonest few. */
json_t *scores_confusions(const struct tally *tally, const struct class_name *classes);
