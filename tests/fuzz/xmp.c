// SPDX-License-Identifier: MIT
/* Any bytes as a sidecar: once our labels are in it, it still reads, and they do not come back. */
#include "tests/fuzz/fuzz.h"

#include "base/file.h"
#include "exchange/xmp.h"

#define LABEL "a/b|c"

static int count_keyword(void *count, const char *keyword)
{
	*(size_t *)count += !strcmp(keyword, LABEL);
	return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct word_list labels = { (char *[]){ LABEL }, 1 };
	size_t before = 0, after = 0, new_size;
	char folder[PATH_MAX], path[PATH_MAX], *text;
	struct error err;
	int ret;

	if (xmp_visit_keywords((const char *)data, size, count_keyword, &before, &err))
		return 0;
	scratch_folder(folder);
	scratch_write(path, folder, "a.jpg.xmp", data, size);
	ret = xmp_write_labels(path, &labels, false, &err);
	require(!file_load(path, XMP_SIZE_LIMIT, &text, &new_size, &err));
	if (ret <= 0)
		require(new_size == size && !memcmp(text, data, size));
	require(!xmp_visit_keywords(text, new_size, count_keyword, &after, &err));
	require(after <= before);
	require(ret < 0 || !xmp_write_labels(path, &labels, true, &err));
	free(text);
	scratch_remove(folder);
	return 0;
}
