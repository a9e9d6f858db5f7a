// SPDX-License-Identifier: MIT
/* The files are lines of fields, sorted by the first; a synset's number is its line's offset. */
#include "search/wordnet.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"

#define DEFAULT_FOLDER "/usr/share/wordnet"

struct cursor {
	const char *at, *end;
};

static void map_file(struct wordnet_file *file, const char *name)
{
	char path[PATH_MAX];
	struct error ignored;
	size_t size = 0;
	void *text;
	int fd;

	*file = (struct wordnet_file){ .text = "" };
	if (path_format(path, &ignored, "%s/%s", getenv("WNSEARCHDIR") ?: DEFAULT_FOLDER, name))
		return;
	fd = file_open_regular(path, &size, &ignored);
	if (fd < 0)
		return;
	text = mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0);
	close(fd);
	if (text != MAP_FAILED)
		*file = (struct wordnet_file){ .text = text, .size = size };
}

bool wordnet_open(struct wordnet *wordnet)
{
	map_file(&wordnet->index, "index.noun");
	map_file(&wordnet->data, "data.noun");
	map_file(&wordnet->exceptions, "noun.exc");
	map_file(&wordnet->counts, "cntlist.rev");
	return wordnet->index.size && wordnet->data.size;
}

void wordnet_close(struct wordnet *wordnet)
{
	const struct wordnet_file files[] = { wordnet->index, wordnet->data, wordnet->exceptions,
					      wordnet->counts };

	for (size_t i = 0; i < ARRAY_SIZE(files); i++)
		if (files[i].size)
			munmap((void *)files[i].text, files[i].size);
}

static struct cursor line_at(const struct wordnet_file *file, size_t offset)
{
	const char *end = file->text + file->size, *at = file->text + MIN(offset, file->size);

	return (struct cursor){ .at = at, .end = memchr(at, '\n', end - at) ?: end };
}

static bool next_field(struct cursor *line, char field[WORD_SIZE])
{
	size_t length = 0;

	for (; line->at < line->end && *line->at != ' '; line->at++)
		if (length < WORD_SIZE - 1)
			field[length++] = *line->at;
	field[length] = '\0';
	line->at += line->at < line->end;
	return length;
}

static unsigned long next_number(struct cursor *line, int base)
{
	char field[WORD_SIZE];

	next_field(line, field);
	return strtoul(field, NULL, base);
}

static void skip_fields(struct cursor *line, unsigned long count)
{
	char field[WORD_SIZE];

	while (count-- && next_field(line, field))
		continue;
}

/* The first line whose first field is not before @key. */
static struct cursor seek(const struct wordnet_file *file, const char *key)
{
	size_t low = 0, high = file->size;
	char field[WORD_SIZE];

	while (low < high) {
		const char *newline = memrchr(file->text + low, '\n', (high - low) / 2);
		size_t start = newline ? (size_t)(newline + 1 - file->text) : low;
		struct cursor line = line_at(file, start);

		next_field(&line, field);
		if (strcmp(field, key) < 0)
			low = line.end + 1 - file->text;
		else
			high = start;
	}
	return line_at(file, low);
}

/* Leaves @line after its first field. */
static bool find(const struct wordnet_file *file, const char *key, struct cursor *line)
{
	char field[WORD_SIZE];

	*line = seek(file, key);
	return next_field(line, field) && !strcmp(field, key);
}

static void to_key(char key[WORD_SIZE], const char *word)
{
	text_copy_sized(key, WORD_SIZE, word);
	for (; *key; key++)
		if (*key == ' ')
			*key = '_';
		else if (*key >= 'A' && *key <= 'Z')
			*key += 'a' - 'A';
}

/* Lines such as "dog%1:05:00:: 1 42": a noun's key, the number of its sense, and the count. */
static void count_uses(const struct wordnet_file *file, const char *key, struct sense *senses,
		       size_t count)
{
	char prefix[WORD_SIZE + 3], field[WORD_SIZE];
	struct cursor line;

	snprintf(prefix, sizeof(prefix), "%s%%1:", key);
	for (line = seek(file, prefix);
	     next_field(&line, field) && !strncmp(field, prefix, strlen(prefix));
	     line = line_at(file, line.end + 1 - file->text)) {
		unsigned long sense = next_number(&line, 10);

		if (sense >= 1 && sense <= count)
			senses[sense - 1].uses = next_number(&line, 10);
	}
}

size_t wordnet_senses(const struct wordnet *wordnet, const char *word, struct sense *senses,
		      size_t capacity)
{
	char key[WORD_SIZE];
	struct cursor line;
	size_t count;

	to_key(key, word);
	if (!find(&wordnet->index, key, &line))
		return 0;
	skip_fields(&line, 1); /* the part of speech */
	count = next_number(&line, 10);
	skip_fields(&line, next_number(&line, 10)); /* the kinds of link */
	skip_fields(&line, 2); /* two more counts */
	count = MIN(count, capacity);
	for (size_t i = 0; i < count; i++)
		senses[i] = (struct sense){ .synset = next_number(&line, 10) };
	count_uses(&wordnet->counts, key, senses, count);
	return count;
}

bool wordnet_singular(const struct wordnet *wordnet, const char *word, int guess,
		      char singular[WORD_SIZE])
{
	static const char *const endings[][2] = {
		{ "s", "" }, { "es", "" }, { "ies", "y" }, { "men", "man" }
	};
	char key[WORD_SIZE];
	struct cursor line;
	size_t length;

	to_key(key, word);
	length = strlen(key);
	if (find(&wordnet->exceptions, key, &line) && !guess--)
		return next_field(&line, singular);
	for (size_t i = 0; i < ARRAY_SIZE(endings); i++) {
		size_t cut = strlen(endings[i][0]);

		if (length > cut && !strcmp(key + length - cut, endings[i][0]) && !guess--) {
			key[length - cut] = '\0';
			stpcpy(stpcpy(singular, key), endings[i][1]);
			return true;
		}
	}
	return false;
}

bool wordnet_synset(const struct wordnet *wordnet, uint32_t number, struct synset *synset)
{
	struct cursor line = line_at(&wordnet->data, number);
	char field[WORD_SIZE];

	synset->word_count = 0;
	synset->parent_count = 0;
	if (!number || next_number(&line, 10) != number)
		return false;
	skip_fields(&line, 2); /* the topic and the part of speech */
	for (unsigned long words = next_number(&line, 16); words-- && next_field(&line, field);) {
		if (synset->word_count < SYNSET_LINKS)
			text_copy_sized(synset->words[synset->word_count++], WORD_SIZE, field);
		skip_fields(&line, 1);
	}
	/* A link is its kind, its target and two more fields; "@" and "@i" lead to parents. */
	for (unsigned long links = next_number(&line, 10); links-- && next_field(&line, field);) {
		uint32_t target = next_number(&line, 10);

		if (field[0] == '@' && synset->parent_count < SYNSET_LINKS)
			synset->parents[synset->parent_count++] = target;
		skip_fields(&line, 2);
	}
	return true;
}
