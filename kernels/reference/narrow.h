/* SPDX-License-Identifier: MIT */
/* 8-bit filters as their definition reads. They also serve processors that have no faster ones. */
#pragma once

#include "kernels/narrow.h"

extern const struct narrow_kernels reference_narrow;
