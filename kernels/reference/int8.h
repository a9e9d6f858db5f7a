/* SPDX-License-Identifier: MIT */
/* 8-bit filters as their definition reads. They also serve processors that have no faster ones. */
#pragma once

#include "kernels/int8.h"

extern const struct int8_kernels reference_int8;
