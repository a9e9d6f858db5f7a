// SPDX-License-Identifier: MIT
#include "model/hub/cache.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "model/hub/repository.h"

#define HEX_DIGITS "0123456789abcdef"

bool hub_is_name(const char *name)
{
	return strlen(name) < 200 && !strstr(name, "--") && !strstr(name, "..") &&
		!fnmatch("[[:alnum:]_]*([[:alnum:]_.-])/[[:alnum:]_]*([[:alnum:]_.-])", name,
			 FNM_EXTMATCH);
}

bool hub_is_commit(const char *text)
{
	return *text && !text[strspn(text, HEX_DIGITS)];
}

static int read_main(char commit[DIGEST_HEX_SIZE], const struct repository *repository,
		     struct error *err)
{
	char path[PATH_MAX], *text;
	size_t size;
	int ret = path_format(path, err, "%s/refs/main", repository->folder);

	if (ret)
		return ret;
	ret = file_load(path, KIB, &text, &size, err);
	if (ret)
		return ret;
	text[strspn(text, HEX_DIGITS)] = '\0';
	text_copy_sized(commit, DIGEST_HEX_SIZE, text);
	free(text);
	return 0;
}

static int find_in_cache(char folder[PATH_MAX], const char *cache, const char *name,
			 const char *commit, struct error *err)
{
	char main_commit[DIGEST_HEX_SIZE], missing[NAME_MAX + 1];
	struct repository repository;
	int ret = repository_locate(&repository, cache, name, err);

	if (!ret && !commit)
		ret = read_main(main_commit, &repository, err);
	if (!ret)
		ret = path_format(folder, err, "%s/%s", repository.snapshots,
				  commit ?: main_commit);
	if (ret == -ENOENT || (!ret && access(folder, F_OK)))
		return error_set(err, -ENOENT, "%s is not downloaded yet", name);
	if (!ret && snapshot_find_missing(missing, folder))
		return error_set(err, -ENOENT, "%s is only partly downloaded: it lacks %s", name,
				 missing);
	return ret;
}

int hub_find_commit(char folder[PATH_MAX], const char *name, const char *commit, struct error *err)
{
	struct hub_cache caches[CACHE_LIMIT];
	int ret, count = hub_caches(caches, err);

	if (count < 0)
		return count;
	ret = find_in_cache(folder, caches[0].folder, name, commit, err);
	for (int i = 1; ret && i < count; i++)
		if (!find_in_cache(folder, caches[i].folder, name, commit, &(struct error){ 0 }))
			ret = 0;
	return ret;
}

/* Add what matches @pattern in each cache, or with a @name in that model's snapshots there. */
static int list_caches(struct word_list *found, const char *name, const char *pattern,
		       struct error *err)
{
	struct hub_cache caches[CACHE_LIMIT];
	struct repository repository;
	int count = hub_caches(caches, err), ret = MIN(count, 0);

	for (int i = 0; !ret && i < count; i++) {
		const char *folder = name ? repository.snapshots : caches[i].folder;

		if (name)
			ret = repository_locate(&repository, caches[i].folder, name, err);
		if (!ret && !access(folder, R_OK))
			ret = file_list_folder(found, folder, pattern, err);
	}
	word_list_sort(found);
	return ret;
}

static bool repeats(const struct word_list *sorted, size_t index)
{
	return index && !strcmp(sorted->words[index], sorted->words[index - 1]);
}

int hub_list_commits(struct word_list *commits, const char *name, struct error *err)
{
	struct word_list names = { 0 };
	char folder[PATH_MAX];
	int ret = list_caches(&names, name, "*", err);

	for (size_t i = 0; !ret && i < names.count; i++)
		if (!repeats(&names, i) && hub_is_commit(names.words[i]) &&
		    !hub_find_commit(folder, name, names.words[i], err))
			ret = word_list_add_copy(commits, names.words[i], err);
	word_list_release(&names);
	return ret;
}

int hub_verify(const char *path, const struct digest *known, struct error *err)
{
	char target[PATH_MAX] = "";
	struct digest wanted;
	const char *checksum;
	bool matches;

	if (readlink(path, target, sizeof(target) - 1) < 0 ||
	    fnmatch("../../blobs/+([0-9a-f])", target, FNM_EXTMATCH))
		return 0;
	checksum = path_name(target);
	if (known && digest_from_hex(&wanted, checksum))
		matches = digest_equal(known, &wanted);
	else
		matches = blob_matches(path, checksum);
	if (matches)
		return 0;
	return error_set(err, -EBADMSG,
			 "the file is damaged: it does not match its checksum ('ndpipe model pull' "
			 "fetches it again)");
}

int hub_each(int (*visit)(void *context, const char *name, const char *folder), void *context,
	     struct error *err)
{
	char folder[PATH_MAX], name[NAME_MAX];
	struct word_list found = { 0 };
	int ret = list_caches(&found, NULL, REPOSITORY_PREFIX "*--*", err);

	for (size_t i = 0; !ret && i < found.count; i++) {
		const char *owner = found.words[i] + strlen(REPOSITORY_PREFIX);
		const char *dashes = strstr(owner, "--");

		snprintf(name, sizeof(name), "%.*s/%s", (int)(dashes - owner), owner, dashes + 2);
		if (!repeats(&found, i) && hub_is_name(name) && !hub_find(folder, name, err))
			ret = visit(context, name, folder);
	}
	word_list_release(&found);
	return ret;
}
