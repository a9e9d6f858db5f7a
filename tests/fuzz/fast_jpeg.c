// SPDX-License-Identifier: MIT
/* Whatever our JPEG decoder takes, libjpeg-turbo takes too, and makes the same pixels of. */
#include "tests/fuzz/fuzz.h"

#include "tests/support/jpeg_comparison.h"

/* @choices are the last bytes of the input, which the seeds have after their end marker. */
static void narrow(struct fast_jpeg_request *request, const uint8_t *choices)
{
	request->left = choices[0] % request->right;
	request->right -= choices[1] % (request->right - request->left);
	request->top = choices[2] % request->bottom;
	request->bottom -= choices[3] % (request->bottom - request->top);
	request->to_the_end = choices[4] % 2;
}

static void compare(const uint8_t *data, size_t size, bool whole)
{
	struct jpeg_comparison both;

	if (jpeg_comparison_open(&both, data, size, 1000000)) {
		if (!whole)
			narrow(&both.request, data + size - 5);
		if (fast_jpeg_decode(&both.jpeg, &both.request)) {
			require(jpeg_comparison_run_libjpeg(&both));
			require(!jpeg_comparison_difference(&both));
			/* Damage goes unseen only in bits that are not read. */
			require(!both.damaged || !whole || both.jpeg.progressive_mode);
			require(!both.ran_out || !both.jpeg.progressive_mode);
		}
	}
	jpeg_comparison_close(&both);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	compare(data, size, true);
	compare(data, size, false);
	return 0;
}
