/* SPDX-License-Identifier: MIT */
/*
 * A hash of a file's compressed picture data, without its metadata. It stays the same when dates,
 * keywords or the orientation are edited, and depends on no decoder, model or processor.
 */
#pragma once

#include "base/bytes.h"

/*
 * Never 0. A file in which no picture data is found is hashed whole. Catalogs store these, so the
 * value for a given file must not change.
 */
int64_t image_fingerprint(struct slice file);
