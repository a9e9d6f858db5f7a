/* SPDX-License-Identifier: MIT */
/*
 * The operations that change a catalog's default model, and that find an int8 calibration for it.
 */
#pragma once

#include "ops/operation.h"

/* A model cannot be loaded, and waiting will not change that. */
#define ERROR_UNUSABLE_MODEL (-ENOEXEC)

struct model_use_request {
	struct model_choice choice; /* its model, fit, int8 and calibration are sent */
	const struct digest *key; /* not sent: it fails unless it leads to this backbone; or NULL */
};

struct calibration_result {
	struct slice packed; /* empty if it is not int8 */
};

/*
 * An agent opens the chosen model, and follows it at once. A command has opened it already, as its
 * context's labeller, since it also decides on copies and calibrates.
 */
extern const struct operation model_use_operation;

/* Gives the calibration that such a request should carry: the one that is here, or a new one. */
extern const struct operation calibrate_operation;

/* Gives the calibration that the agent runs with. It has no request. */
extern const struct operation calibration_operation;
