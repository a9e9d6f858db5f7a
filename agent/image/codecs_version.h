/* SPDX-License-Identifier: MIT */
/* Telling when the decoders have changed, since a photo that failed may then decode. */
#pragma once

#include "base/macros.h"

/* A positive hash of every decoder's version. It starts a helper, and so takes a moment. */
int64_t codecs_version(void);
