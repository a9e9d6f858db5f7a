// SPDX-License-Identifier: MIT
#include "daemon/hidden_paths.h"

#include <stdlib.h>
#include <string.h>

#include "base/path.h"
#include "base/text.h"

static int compare_paths(const void *a, const void *b)
{
	return strcmp(*(char *const *)a, *(char *const *)b);
}

void hidden_paths_replace(struct hidden_paths *hidden, struct word_list *paths)
{
	if (paths->count)
		qsort(paths->words, paths->count, sizeof(*paths->words), compare_paths);
	pthread_mutex_lock(&hidden->lock);
	word_list_release(&hidden->paths);
	hidden->paths = *paths;
	pthread_mutex_unlock(&hidden->lock);
	*paths = (struct word_list){ 0 };
}

void hidden_paths_release(struct hidden_paths *hidden)
{
	word_list_release(&hidden->paths);
}

bool hidden_paths_cover(struct hidden_paths *hidden, const char *root, const char *path)
{
	const struct word_list *paths = &hidden->paths;
	char above[PATH_MAX], *key = above;
	bool found = false;

	text_copy(above, path);
	pthread_mutex_lock(&hidden->lock);
	while (paths->count && strlen(above) > strlen(root)) {
		found = bsearch(&key, paths->words, paths->count, sizeof(key), compare_paths);
		if (found || !path_to_parent(above))
			break;
	}
	pthread_mutex_unlock(&hidden->lock);
	return found;
}
