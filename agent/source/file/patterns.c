// SPDX-License-Identifier: MIT
#include "source/file/patterns.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/log.h"
#include "base/path.h"
#include "base/text.h"
#include "source/file/sorted_folder_names.h"
#include "source/file/pattern_spellings.h"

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
	struct memory_pool *pool; /* holds all of this, and is checked before anything is judged */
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
static void add_items(const struct resolver *resolver, struct exclusion *exclusion,
		      const char *before, char *list, const char *after)
{
	const char *separators = exclusion->punctuated ? list_separators(list) : " \t";
	char text[3 * PATH_MAX];

	for (char *end; *list; list = end) {
		struct pattern *item;

		end = find_separator(list, separators);
		if (*end)
			*end++ = '\0';
		list = spelling_unquote(list, true);
		if (!*list)
			continue;
		item = pool_append(resolver->pool, exclusion->items, exclusion->item_count);
		if (!item)
			return;
		snprintf(text, sizeof(text), "%s%s%s", before, list, after);
		spellings_add(&item->spellings, text, &resolver->roots, resolver->pool);
	}
}

/* As in "a, b", "a b", "(a|b)", ["a", "b"] and "*.{a,b}". */
static void split_list(const struct resolver *resolver, struct exclusion *exclusion,
		       const char *typed)
{
	char copy[PATH_MAX], *text, *open, *close;

	text_copy(copy, typed);
	text = spelling_unquote(copy, false);
	exclusion->punctuated = *find_separator(text, list_separators(text));
	if (!exclusion->punctuated && !*find_separator(text, " \t"))
		return;

	open = strchr(text, '{');
	close = strrchr(text, '}');
	if ((*text == '[' && text[strlen(text) - 1] == ']') ||
	    (*text == '(' && text[strlen(text) - 1] == ')')) {
		open = text;
		close = text + strlen(text) - 1;
	}
	if (open && close && open < close) {
		*open = *close = '\0';
		add_items(resolver, exclusion, text, open + 1, close + 1);
	} else {
		add_items(resolver, exclusion, "", text, "");
	}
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
static void try_pattern(const struct resolver *resolver, struct pattern *pattern, const char *path)
{
	pattern->matched = pattern->matched || matches(pattern, path);
	if (pattern->matched)
		return;
	for (size_t i = 0; !pattern->near_miss && i < pattern->spellings.count; i++)
		if (filter_nearly_matches(pattern->spellings.words[i], path) &&
		    !is_excluded(resolver, path))
			pattern->near_miss = pool_copy_text(resolver->pool, path);
}

static void try_exclusions(struct resolver *resolver, const char *path)
{
	for (size_t i = 0; i < resolver->count; i++) {
		struct exclusion *exclusion = &resolver->exclusions[i];

		if (exclusion->whole.matched)
			continue;
		try_pattern(resolver, &exclusion->whole, path);
		resolver->unmatched -= exclusion->whole.matched;
		for (size_t k = 0; k < exclusion->item_count; k++)
			try_pattern(resolver, &exclusion->items[k], path);
	}
}

static bool is_folder(const char *path, unsigned char type)
{
	struct stat info;

	if (type != DT_UNKNOWN && type != DT_LNK)
		return type == DT_DIR;
	return !stat(path, &info) && S_ISDIR(info.st_mode);
}

/* Try each name in @folder, and add its folders to @queue. */
static void search_folder(struct resolver *resolver, const struct filter *filter,
			  const char *folder, struct word_list *queue, size_t *names)
{
	struct listing *listing;
	char path[PATH_MAX];
	struct error ignored;
	unsigned char type;
	const char *name;

	if (listing_open(&listing, folder)) {
		resolver->unreadable = true;
		return;
	}
	while (resolver->unmatched && listing_next(listing, &name, &type) > 0) {
		++*names;
		if (path_format(path, &ignored, "%s/%s", folder[1] ? folder : "", name))
			continue;
		try_exclusions(resolver, path);
		if (is_folder(path, type) && !filter_excludes(filter, path, true))
			pool_append_word(resolver->pool, queue, path);
	}
	listing_close(listing);
}

/* It enters excluded folders too, since one exclusion may lie within another. */
static void search_roots(struct resolver *resolver, const struct word_list *included)
{
	struct filter filter = { .included = *included, .by_name_only = true };
	struct word_list queue = { 0 };
	size_t names = 0;

	for (size_t i = 0; i < resolver->roots.count; i++)
		pool_append_word(resolver->pool, &queue, resolver->roots.words[i]);
	for (size_t i = 0; resolver->unmatched && i < queue.count; i++) {
		resolver->cut_short = i == FOLDERS_SEARCHED || names >= NAMES_SEARCHED;
		if (resolver->cut_short)
			break;
		search_folder(resolver, &filter, queue.words[i], &queue, &names);
	}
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
static int judge(const struct resolver *resolver, const struct exclusion *exclusion,
		 struct error *err)
{
	const char *typed = exclusion->whole.spellings.words[0];
	bool is_list = looks_like_list(exclusion);
	size_t matched = 0;
	int ret;

	if (exclusion->whole.matched)
		return 0;
	ret = refuse_mistake(&exclusion->whole, err);
	for (size_t i = 0; !ret && is_list && i < exclusion->item_count; i++) {
		matched += exclusion->items[i].matched;
		ret = refuse_mistake(&exclusion->items[i], err);
	}
	if (ret)
		return ret;
	if ((resolver->cut_short && (exclusion->punctuated || matched)) ||
	    (matched && matched < exclusion->item_count))
		return error_set(err, -EINVAL,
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

static void add_spellings(struct word_list *list, const struct pattern *pattern,
			  struct memory_pool *pool)
{
	for (size_t i = 0; i < pattern->spellings.count; i++)
		spellings_add_one(list, pattern->spellings.words[i], pool);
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

static void read_exclusions(struct resolver *resolver, const struct word_list *typed)
{
	for (size_t i = 0; i < typed->count; i++) {
		struct exclusion *exclusion =
			pool_append(resolver->pool, resolver->exclusions, resolver->count);

		if (!exclusion)
			return;
		spellings_add(&exclusion->whole.spellings, typed->words[i], &resolver->roots,
			      resolver->pool);
		split_list(resolver, exclusion, typed->words[i]);
	}
	resolver->unmatched = resolver->count;
}

static int resolve(struct resolver *resolver, struct filter *filter, struct error *err)
{
	struct word_list excluded = { 0 }, included = { 0 };
	struct memory_pool *pool = resolver->pool;
	int ret;

	read_exclusions(resolver, &filter->excluded);
	for (size_t i = 0; i < filter->included.count; i++)
		spellings_add(&included, filter->included.words[i], &resolver->roots, pool);
	search_roots(resolver, &included);
	for (size_t i = 0; !pool->failed && i < resolver->count; i++) {
		const struct exclusion *exclusion = &resolver->exclusions[i];
		int is_list = judge(resolver, exclusion, err);

		if (is_list < 0)
			return is_list;
		add_spellings(&excluded, &exclusion->whole, pool);
		for (size_t k = 0; is_list && k < exclusion->item_count; k++)
			add_spellings(&excluded, &exclusion->items[k], pool);
	}
	if (pool->failed)
		return error_memory(err);
	ret = replace_list(&filter->excluded, &excluded, err);
	if (ret)
		return ret;
	return replace_list(&filter->included, &included, err);
}

int patterns_resolve(struct filter *filter, const struct word_list *roots, struct error *err)
{
	struct memory_pool pool = { 0 };
	struct resolver resolver = { .pool = &pool };
	struct stat info;
	int ret = 0;

	if (!filter->excluded.count && !filter->included.count)
		return 0;
	for (size_t i = 0; i < roots->count; i++)
		if (stat(roots->words[i], &info) || S_ISDIR(info.st_mode))
			pool_append_word(&pool, &resolver.roots, roots->words[i]);
	if (pool.failed)
		ret = error_memory(err);
	else if (resolver.roots.count) /* a file that is named is never left out */
		ret = resolve(&resolver, filter, err);
	pool_release(&pool);
	return ret;
}
