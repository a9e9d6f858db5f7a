/* SPDX-License-Identifier: MIT */
/* The figures of a finished evaluation, as "eval" prints them. NULL is for want of memory. */
#pragma once

#include "ops/teach/evaluation.h"

/* The summary's fields, from "photos" on. Documentation/evaluation.md defines them. */
json_t *eval_report_summary(const struct evaluation *evaluation);

/* The fields of a photo's row that follow its path. */
json_t *eval_report_photo(const struct evaluation *evaluation, const struct evaluated_photo *photo);
