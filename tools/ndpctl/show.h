/* SPDX-License-Identifier: MIT */
/* What the module holds, for people or as JSON. */
#pragma once

#include "module/control.h"

int show_status(struct control *control, bool json, struct error *err);

/* Returns only on an error. */
int show_changes(struct control *control, bool json, struct error *err);
