// SPDX-License-Identifier: MIT
/* Any bytes as a photo: the search for its metadata ends, and fails only at the limit on size. */
#include "tests/fuzz/fuzz.h"

#include "exchange/embedded_metadata.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char folder[PATH_MAX], path[PATH_MAX];
	struct word_list packets = { 0 }, keywords = { 0 };
	struct error err;
	int ret;

	scratch_folder(folder);
	scratch_write(path, folder, "a.jpg", data, size);
	ret = embedded_read(&packets, &keywords, path, &err);
	require(!ret || ret == -EFBIG);
	word_list_release(&packets);
	word_list_release(&keywords);
	scratch_remove(folder);
	return 0;
}
