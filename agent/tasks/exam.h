/* SPDX-License-Identifier: MIT */
/* Measuring a head against lessons, which it is not taught. */
#pragma once

#include "tasks/gather.h"
#include "tasks/marks.h"

struct exam;

/* Load the serving version of @head, so that a missing one fails before any photo is computed. */
int exam_open(struct exam **exam, struct site *site, const char *head, struct error *err);

/* @exam may be NULL. */
void exam_close(struct exam *exam);

/* Whether an exam of @head asks about this lesson. */
bool exam_covers(const char *head, const struct lesson *lesson);

/* Once, after @lessons are gathered. On failure too, release @marks. */
int exam_sit(struct exam *exam, struct lessons *lessons, struct marks *marks, struct error *err);
