/* SPDX-License-Identifier: MIT */
/* Chooses each activation's scales and zero points from its range on some photos in fp32. */
#pragma once

#include "base/thread_pool.h"
#include "engine/engine.h"
#include "engine/int8/calibration.h"

/* Give a coding to each value of @exact that has a finite range. @inputs are @count photos. */
int int8_observe(struct int8_calibration *calibration, const struct engine *exact,
		 const float *inputs, size_t count, const struct thread_pool *pool,
		 struct error *err);
