// SPDX-License-Identifier: MIT
#include "tests/fuzz/fuzz.h"

#include <fnmatch.h>

#include "image/exif.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct exif exif;

	exif_parse(&exif, data, size);
	require(exif.orientation >= 1 && exif.orientation <= 8);
	require(!*exif.taken ||
		!fnmatch("[1-9][0-9][0-9]?-[01]?-[0-3]?T[0-2]?:[0-5]?:[0-5]?*", exif.taken, 0));
	return 0;
}
