/* SPDX-License-Identifier: MIT */
/*
 * libFuzzer's entry point. A target crashes, or fails a require(), on any input that it mishandles.
 */
#pragma once

#include <stdlib.h>
#include <string.h>

#include "tests/support/scratch.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
