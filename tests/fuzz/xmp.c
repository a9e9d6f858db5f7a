// SPDX-License-Identifier: MIT
/*
 * Any bytes as a sidecar: once our labels are in it, it still reads, it has all of the user's own
 * keywords, the labels do not come back, and writing them again changes nothing.
 */
#include "tests/fuzz/fuzz.h"

#include "base/file.h"
#include "exchange/sidecar_file.h"
#include "exchange/sidecars.h"
#include "exchange/xmp.h"

#define LABEL "a/b|c"

static int count_written(void *count, const char *photo, const char *sidecar,
			 const struct word_list *labels)
{
	++*(int *)count;
	return 0;
}

static int pass_on(void *context, int status)
{
	return status;
}

static bool teaches_label(const struct keywords *keywords)
{
	for (size_t i = 0; i < keywords->count; i++)
		if (keyword_is_teachable(keywords, &keywords->items[i]) &&
		    !strcmp(keyword_name(&keywords->items[i]), LABEL))
			return true;
	return false;
}

static void compare(const struct keywords *before, const char *text, size_t size)
{
	struct error err;
	struct xmp after;

	require(!xmp_parse_text(
		&after, (struct slice){ .data = (const uint8_t *)text, .size = size }, &err));
	require(teaches_label(before) || !teaches_label(&after.keywords));
	for (const struct keyword *keyword = before->items;
	     keyword && keyword < before->items + before->count; keyword++)
		if (keyword->owner != KEYWORD_OURS && !keyword->source)
			require(keywords_find(&after.keywords, keyword->field, keyword->path));
	xmp_release(&after);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char folder[PATH_MAX], photo_path[PATH_MAX], path[PATH_MAX], *text;
	struct sidecar_photo photo = { .path = photo_path,
				       .labels = { .words = (char *[]){ LABEL }, .count = 1 } };
	int ret, written = 0;
	struct sidecar_options options = { .written = count_written,
					   .failed = pass_on,
					   .context = &written };
	struct error err;
	struct xmp before;
	size_t new_size;

	if (xmp_parse_text(&before, (struct slice){ .data = data, .size = size }, &err))
		goto out;
	scratch_folder(folder);
	scratch_write(photo_path, folder, "a.jpg", "", 0);
	scratch_write(path, folder, "a.jpg.xmp", data, size);
	ret = sidecars_write(&photo, 1, &options, &err);
	require(!file_load(path, SIDECAR_SIZE_LIMIT, &text, &new_size, &err));
	if (!written)
		require(new_size == size && !memcmp(text, data, size));
	compare(&before.keywords, text, new_size);
	written = 0;
	require(ret || (!sidecars_write(&photo, 1, &options, &err) && !written));
	free(text);
	scratch_remove(folder);
out:
	xmp_release(&before);
	return 0;
}
