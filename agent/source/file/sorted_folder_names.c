// SPDX-License-Identifier: MIT
#include "source/file/sorted_folder_names.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/array.h"
#include "base/file.h"

#define RUN_NAMES 32768

/* An entry is a byte for the type, and then the name with its NUL. */
#define LONGEST_ENTRY (1 + sizeof(((struct dirent *)0)->d_name))

/* A sorted stretch of the temporary file. */
struct run {
	off_t at, end; /* what has not been read yet */
	size_t used, filled;
	char buffer[4 * KIB];
};

struct listing {
	char **entries; /* the last run, which stays in memory */
	size_t count, next;
	int spill; /* the temporary file, or -1 */
	off_t spill_size;
	struct run *runs;
	size_t run_count;
};

static int compare_entries(const void *a, const void *b)
{
	return strcmp(*(char *const *)a + 1, *(char *const *)b + 1);
}

static size_t entry_size(const char *entry)
{
	return strlen(entry + 1) + 2;
}

static void free_entries(struct listing *listing)
{
	while (listing->count)
		free(listing->entries[--listing->count]);
}

/* If this fails, the names just stay in memory. */
static void spill_run(struct listing *listing)
{
	char *packed = malloc(listing->count * LONGEST_ENTRY), *end = packed;
	struct run *run = NULL;

	if (listing->spill < 0)
		listing->spill =
			open(getenv("TMPDIR") ?: "/tmp", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
	qsort(listing->entries, listing->count, sizeof(char *), compare_entries);
	for (size_t i = 0; packed && i < listing->count; i++)
		end = mempcpy(end, listing->entries[i], entry_size(listing->entries[i]));
	if (packed && !file_write_at(listing->spill, packed, end - packed, listing->spill_size))
		run = array_append(listing->runs, listing->run_count);
	if (run) {
		run->at = listing->spill_size;
		listing->spill_size += end - packed;
		run->end = listing->spill_size;
		free_entries(listing);
	}
	free(packed);
}

static int add_entry(struct listing *listing, const struct dirent *found)
{
	size_t size = strlen(found->d_name) + 2;
	char **entry;

	if (size > LONGEST_ENTRY)
		return -ENAMETOOLONG;
	if (listing->count == RUN_NAMES)
		spill_run(listing);
	entry = array_append(listing->entries, listing->count);
	if (entry)
		*entry = malloc(size);
	if (!entry || !*entry)
		return -ENOMEM;
	**entry = (char)found->d_type;
	memcpy(*entry + 1, found->d_name, size - 1);
	return 0;
}

static int read_folder(struct listing *listing, const char *path)
{
	DIR *folder = opendir(path);
	int ret = 0;

	if (!folder)
		return negative_errno();
	while (!ret) {
		const struct dirent *found;

		errno = 0;
		found = readdir(folder);
		if (!found) {
			ret = -errno;
			break;
		}
		if (strcmp(found->d_name, ".") != 0 && strcmp(found->d_name, "..") != 0)
			ret = add_entry(listing, found);
	}
	closedir(folder);
	if (!ret && listing->count)
		qsort(listing->entries, listing->count, sizeof(char *), compare_entries);
	return ret;
}

int listing_open(struct listing **listing, const char *path)
{
	int ret;

	*listing = calloc(1, sizeof(**listing));
	if (!*listing)
		return -ENOMEM;
	(*listing)->spill = -1;
	ret = read_folder(*listing, path);
	if (ret) {
		listing_close(*listing);
		*listing = NULL;
	}
	return ret;
}

void listing_close(struct listing *listing)
{
	if (!listing)
		return;
	if (listing->spill >= 0)
		close(listing->spill);
	free_entries(listing);
	free(listing->entries);
	free(listing->runs);
	free(listing);
}

/* Make sure that the buffer holds the run's next entry whole. */
static int refill(struct run *run, int fd)
{
	size_t left = run->filled - run->used;
	size_t more = MIN(sizeof(run->buffer) - left, (size_t)(run->end - run->at));

	if (left >= LONGEST_ENTRY || !more)
		return 0;
	memmove(run->buffer, run->buffer + run->used, left);
	run->used = 0;
	run->filled = left + more;
	run->at += (off_t)more;
	return file_read_at(fd, run->buffer + left, more, run->at - (off_t)more);
}

int listing_next(struct listing *listing, const char **name, unsigned char *type)
{
	const char *least = listing->next < listing->count ? listing->entries[listing->next] : NULL;
	struct run *source = NULL;

	for (size_t i = 0; i < listing->run_count; i++) {
		struct run *run = &listing->runs[i];
		int ret = refill(run, listing->spill);

		if (ret)
			return ret;
		if (run->used < run->filled &&
		    (!least || strcmp(run->buffer + run->used + 1, least + 1) < 0)) {
			least = run->buffer + run->used;
			source = run;
		}
	}
	if (!least)
		return 0;
	if (source)
		source->used += entry_size(least);
	else
		listing->next++;
	*type = least[0];
	*name = least + 1;
	return 1;
}
