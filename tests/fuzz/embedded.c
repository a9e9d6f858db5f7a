// SPDX-License-Identifier: MIT
/* Any bytes as a photo: the search for its metadata ends, and fails only at the limit on size. */
#include "tests/fuzz/fuzz.h"

#include "exchange/embedded_metadata.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char folder[PATH_MAX], path[PATH_MAX];
	struct embedded embedded = { 0 };
	struct error err;
	int ret;

	scratch_folder(folder);
	scratch_write(path, folder, "a.jpg", data, size);
	ret = embedded_read(&embedded, path, &err);
	require(!ret || ret == -EFBIG);
	embedded_release(&embedded);
	scratch_remove(folder);
	return 0;
}
