// SPDX-License-Identifier: MIT
#include "source/file/patterns.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/array.h"
#include "base/log.h"
#include "base/path.h"
#include "base/text.h"
#include "source/file/listing.h"
#include "source/file/spellings.h"

/* The search for matches goes breadth first, and this far at most, since the agent waits for it. */
#define FOLDERS_SEARCHED 5000
#define NAMES_SEARCHED 500000

#define LIST_SEPARATORS ":,;|"

/* One pattern in each of its spellings, the first of which is as it was typed. */
struct pattern {
	struct word_list spellings;
	bool matched;
	char *near_miss; /* the first path that it nearly matches, or NULL */
};

struct exclusion {
	struct pattern whole;
	struct pattern *items; /* if it can be read as a list */
	size_t item_count;
	bool punctuated; /* its items are apart by more than spaces */
};

struct resolver {
	struct word_list roots; /* those that are folders, or are missing */
	struct exclusion *exclusions;
	size_t count, unmatched;
	bool cut_short; /* by the limits of the search */
	bool unreadable; /* some folder */
	struct error *err;
};

/* The colons of a URL and of a class such as [[:digit:]] separate nothing. */
static const char *list_separators(const char *text)
{
	return strstr(text, "://") || strstr(text, "[:") ? &LIST_SEPARATORS[1] : LIST_SEPARATORS;
}

/* The first of @separators that no backslash protects, or the end. */
static char *find_separator(char *text, const char *separators)
{
	for (; *text && !strchr(separators, *text); text++)
		if (*text == '\\' && text[1])
			text++;
	return text;
}

/* Each item of @list goes between @before and @after. */
static int add_items(const struct resolver *resolver, struct exclusion *exclusion,
		     const char *before, char *list, const char *after)
{
	const char *separators = exclusion->punctuated ? list_separators(list) : " \t";
	char text[3 * PATH_MAX];
	int ret = 0;

	for (char *end; !ret && *list; list = end) {
		struct pattern *item;

		end = find_separator(list, separators);
		if (*end)
			*end++ = '\0';
		list = spelling_unquote(list, true);
		if (!*list)
			continue;
		item = array_append(exclusion->items, exclusion->item_count);
		if (!item)
			return error_memory(resolver->err);
		snprintf(text, sizeof(text), "%s%s%s", before, list, after);
		ret = spellings_add(&item->spellings, text, &resolver->roots, resolver->err);
	}
	return ret;
}

/* As in "a, b", "a b", "(a|b)", ["a", "b"] and "*.{a,b}". */
static int split_list(const struct resolver *resolver, struct exclusion *exclusion,
		      const char *typed)
{
	char copy[PATH_MAX], *text, *open, *close;

	text_copy(copy, typed);
	text = spelling_unquote(copy, false);
	exclusion->punctuated = *find_separator(text, list_separators(text));
	if (!exclusion->punctuated && !*find_separator(text, " \t"))
		return 0;

	open = strchr(text, '{');
	close = strrchr(text, '}');
	if ((*text == '[' && text[strlen(text) - 1] == ']') ||
	    (*text == '(' && text[strlen(text) - 1] == ')')) {
		open = text;
		close = text + strlen(text) - 1;
	}
	if (!open || !close || close < open)
		return add_items(resolver, exclusion, "", text, "");
	*open = *close = '\0';
	return add_items(resolver, exclusion, text, open + 1, close + 1);
}

static bool matches(const struct pattern *pattern, const char *path)
{
	for (size_t i = 0; i < pattern->spellings.count; i++)
		if (filter_matches(pattern->spellings.words[i], path))
			return true;
	return false;
}

static bool is_excluded(const struct resolver *resolver, const char *path)
{
	for (size_t i = 0; i < resolver->count; i++) {
		const struct exclusion *exclusion = &resolver->exclusions[i];

		if (matches(&exclusion->whole, path))
			return true;
		for (size_t k = 0; exclusion->punctuated && k < exclusion->item_count; k++)
			if (matches(&exclusion->items[k], path))
				return true;
	}
	return false;
}

/* What another exclusion leaves out is no near miss, as with "temp" beside "tmp". */
static int try_pattern(const struct resolver *resolver, struct pattern *pattern, const char *path)
{
	pattern->matched = pattern->matched || matches(pattern, path);
	if (pattern->matched || pattern->near_miss)
		return 0;
	for (size_t i = 0; i < pattern->spellings.count; i++) {
		if (!filter_nearly_matches(pattern->spellings.words[i], path) ||
		    is_excluded(resolver, path))
			continue;
		pattern->near_miss = strdup(path);
		return pattern->near_miss ? 0 : error_memory(resolver->err);
	}
	return 0;
}

static int try_exclusions(struct resolver *resolver, const char *path)
{
	int ret = 0;

	for (size_t i = 0; !ret && i < resolver->count; i++) {
		struct exclusion *exclusion = &resolver->exclusions[i];

		if (exclusion->whole.matched)
			continue;
		ret = try_pattern(resolver, &exclusion->whole, path);
		resolver->unmatched -= exclusion->whole.matched;
		for (size_t k = 0; !ret && k < exclusion->item_count; k++)
			ret = try_pattern(resolver, &exclusion->items[k], path);
	}
	return ret;
}

static bool is_folder(const char *path, unsigned char type)
{
	struct stat info;

	if (type != DT_UNKNOWN && type != DT_LNK)
		return type == DT_DIR;
	return !stat(path, &info) && S_ISDIR(info.st_mode);
}

/* Try each name in @folder, and add its folders to @queue. */
static int search_folder(struct resolver *resolver, const struct filter *filter, const char *folder,
			 struct word_list *queue, size_t *names)
{
	struct listing *listing;
	char path[PATH_MAX];
	struct error ignored;
	unsigned char type;
	const char *name;
	int ret = 0;

	if (listing_open(&listing, folder)) {
		resolver->unreadable = true;
		return 0;
	}
	while (!ret && resolver->unmatched && listing_next(listing, &name, &type) > 0) {
		++*names;
		if (path_format(path, &ignored, "%s/%s", folder[1] ? folder : "", name))
			continue;
		ret = try_exclusions(resolver, path);
		if (!ret && is_folder(path, type) && !filter_excludes(filter, path, true))
			ret = word_list_add_copy(queue, path, resolver->err);
	}
	listing_close(listing);
	return ret;
}

/* It enters excluded folders too, since one exclusion may lie within another. */
static int search_roots(struct resolver *resolver, const struct word_list *included)
{
	struct filter filter = { .included = *included, .by_name_only = true };
	struct word_list queue = { 0 };
	size_t names = 0;
	int ret = 0;

	for (size_t i = 0; !ret && i < resolver->roots.count; i++)
		ret = word_list_add_copy(&queue, resolver->roots.words[i], resolver->err);
	for (size_t i = 0; !ret && resolver->unmatched && i < queue.count; i++) {
		resolver->cut_short = i == FOLDERS_SEARCHED || names >= NAMES_SEARCHED;
		if (resolver->cut_short)
			break;
		ret = search_folder(resolver, &filter, queue.words[i], &queue, &names);
	}
	word_list_release(&queue);
	return ret;
}

/* Refuse a pattern that matches nothing, and is likely to be a mistake. */
static int refuse_mistake(const struct pattern *pattern, struct error *err)
{
	int ret = pattern->matched ? 0 : spelling_check(pattern->spellings.words[0], err);

	if (ret || pattern->matched || !pattern->near_miss)
		return ret;
	return error_set(
		err, -EINVAL,
		"found no match for the exclusion '%s', but %s is spelled almost the same: correct "
		"it, or to insist put one of its letters in brackets, as in 'tm[p]'",
		pattern->spellings.words[0], pattern->near_miss);
}

/* Spaces also stand within one pattern, and "Copy of *.jpg" must not leave out every JPEG file. */
static bool looks_like_list(const struct exclusion *exclusion)
{
	size_t wild = 0;
	bool named = false;

	for (size_t i = 0; i < exclusion->item_count; i++) {
		if (strpbrk(exclusion->items[i].spellings.words[0], FILTER_WILDCARDS))
			wild++;
		else
			named |= exclusion->items[i].matched;
	}
	if (exclusion->punctuated)
		return true;
	return exclusion->item_count && (!wild || wild == exclusion->item_count || named);
}

/*
 * Returns 1 if @exclusion is to be taken as a list, or 0. "Paris, 2019" may be one folder's name,
 * and must then not leave out the whole of 2019.
 */
static int judge(const struct resolver *resolver, const struct exclusion *exclusion)
{
	const char *typed = exclusion->whole.spellings.words[0];
	bool is_list = looks_like_list(exclusion);
	size_t matched = 0;
	int ret;

	if (exclusion->whole.matched)
		return 0;
	ret = refuse_mistake(&exclusion->whole, resolver->err);
	for (size_t i = 0; !ret && is_list && i < exclusion->item_count; i++) {
		matched += exclusion->items[i].matched;
		ret = refuse_mistake(&exclusion->items[i], resolver->err);
	}
	if (ret)
		return ret;
	if ((resolver->cut_short && (exclusion->punctuated || matched)) ||
	    (matched && matched < exclusion->item_count))
		return error_set(resolver->err, -EINVAL,
				 "cannot tell whether the exclusion '%s' is a list or one name: "
				 "give each pattern an exclusion of its own, or put \\ before each "
				 "comma, semicolon, bar or space of a name",
				 typed);
	if (is_list)
		log_warning("taking the exclusion '%s' as a list of %zu", typed,
			    exclusion->item_count);
	if (!resolver->cut_short && !resolver->unreadable && !matched)
		log_warning("the exclusion '%s' matches no file or folder", typed);
	return is_list;
}

static int add_all(struct word_list *list, const struct word_list *more, struct error *err)
{
	int ret = 0;

	for (size_t i = 0; !ret && i < more->count; i++)
		ret = spellings_add_one(list, more->words[i], err);
	return ret;
}

static int add_as_meant(const struct resolver *resolver, const struct exclusion *exclusion,
			struct word_list *excluded)
{
	int is_list = judge(resolver, exclusion), ret;

	if (is_list < 0)
		return is_list;
	ret = add_all(excluded, &exclusion->whole.spellings, resolver->err);
	for (size_t i = 0; !ret && is_list && i < exclusion->item_count; i++)
		ret = add_all(excluded, &exclusion->items[i].spellings, resolver->err);
	return ret;
}

/* Make @list a copy of @words in one allocation. */
static int replace_list(struct word_list *list, const struct word_list *words, struct error *err)
{
	size_t size = words->count * sizeof(char *);
	char **block, *text;

	if (!words->count)
		return 0;
	for (size_t i = 0; i < words->count; i++)
		size += strlen(words->words[i]) + 1;
	block = malloc(size);
	if (!block)
		return error_memory(err);
	text = (char *)(block + words->count);
	for (size_t i = 0; i < words->count; i++) {
		block[i] = text;
		text = stpcpy(text, words->words[i]) + 1;
	}
	free(list->words);
	*list = (struct word_list){ .words = block, .count = words->count };
	return 0;
}

static int read_exclusions(struct resolver *resolver, const struct word_list *typed)
{
	int ret = 0;

	for (size_t i = 0; !ret && i < typed->count; i++) {
		struct exclusion *exclusion = array_append(resolver->exclusions, resolver->count);

		if (!exclusion)
			return error_memory(resolver->err);
		ret = spellings_add(&exclusion->whole.spellings, typed->words[i], &resolver->roots,
				    resolver->err);
		if (!ret)
			ret = split_list(resolver, exclusion, typed->words[i]);
	}
	resolver->unmatched = resolver->count;
	return ret;
}

static int resolve(struct resolver *resolver, struct filter *filter)
{
	struct word_list excluded = { 0 }, included = { 0 };
	int ret = read_exclusions(resolver, &filter->excluded);

	for (size_t i = 0; !ret && i < filter->included.count; i++)
		ret = spellings_add(&included, filter->included.words[i], &resolver->roots,
				    resolver->err);
	if (!ret)
		ret = search_roots(resolver, &included);
	for (size_t i = 0; !ret && i < resolver->count; i++)
		ret = add_as_meant(resolver, &resolver->exclusions[i], &excluded);
	if (!ret)
		ret = replace_list(&filter->excluded, &excluded, resolver->err);
	if (!ret)
		ret = replace_list(&filter->included, &included, resolver->err);
	word_list_release(&included);
	word_list_release(&excluded);
	return ret;
}

static void release_pattern(struct pattern *pattern)
{
	word_list_release(&pattern->spellings);
	free(pattern->near_miss);
}

static void release_exclusion(struct exclusion *exclusion)
{
	release_pattern(&exclusion->whole);
	for (size_t i = 0; i < exclusion->item_count; i++)
		release_pattern(&exclusion->items[i]);
	free(exclusion->items);
}

int patterns_resolve(struct filter *filter, const struct word_list *roots, struct error *err)
{
	struct resolver resolver = { .err = err };
	struct stat info;
	int ret = 0;

	if (!filter->excluded.count && !filter->included.count)
		return 0;
	for (size_t i = 0; !ret && i < roots->count; i++)
		if (stat(roots->words[i], &info) || S_ISDIR(info.st_mode))
			ret = word_list_add_copy(&resolver.roots, roots->words[i], err);
	/* A file that is named is never left out. */
	if (!ret && resolver.roots.count)
		ret = resolve(&resolver, filter);

	for (size_t i = 0; i < resolver.count; i++)
		release_exclusion(&resolver.exclusions[i]);
	free(resolver.exclusions);
	word_list_release(&resolver.roots);
	return ret;
}
