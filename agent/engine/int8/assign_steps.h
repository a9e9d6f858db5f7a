/* SPDX-License-Identifier: MIT */
/* Decides which steps of a plan run in int8, and which values between them stay quantised. */
#pragma once

#include "engine/int8/calibration.h"
#include "engine/plan/plan.h"

/* Whether it is a filter that the 8-bit kernels can do. */
bool int8_suits(const struct step *step);

/* Set each step's @int8, which points into @calibration. With @floats, no value stays quantised. */
int int8_assign_steps(struct plan *plan, const struct int8_calibration *calibration, bool floats,
		      struct error *err);
