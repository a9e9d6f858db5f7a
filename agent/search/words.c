// SPDX-License-Identifier: MIT
#include "search/words.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

#define MOST_SENSES 64
#define MOST_ANCESTORS 64
#define LONGEST_SYNONYM 1025

/* A meaning counts beside the commonest one unless it is over this many times rarer. */
#define RARITY 4

/* A synset and all that it is a kind of, nearest first. */
struct ancestors {
	uint32_t synsets[MOST_ANCESTORS];
	size_t count;
};

static bool ancestors_have(const struct ancestors *ancestors, uint32_t synset)
{
	for (size_t i = 0; i < ancestors->count; i++)
		if (ancestors->synsets[i] == synset)
			return true;
	return false;
}

static void find_ancestors(struct ancestors *ancestors, const struct wordnet *wordnet,
			   uint32_t number)
{
	struct synset synset;

	ancestors->synsets[0] = number;
	ancestors->count = number != 0;
	for (size_t next = 0; next < ancestors->count; next++) {
		wordnet_synset(wordnet, ancestors->synsets[next], &synset);
		for (size_t i = 0; i < synset.parent_count; i++)
			if (ancestors->count < MOST_ANCESTORS &&
			    !ancestors_have(ancestors, synset.parents[i]))
				ancestors->synsets[ancestors->count++] = synset.parents[i];
	}
}

/* Most of a class's ancestors, such as "placental" or "instrumentality", are no use to anybody. */
static const struct category {
	uint32_t synset;
	const char *name;
} categories[] = {
	{ 15388, "animal" },
	{ 2084071, "dog" },
	{ 2121620, "cat" },
	{ 1503061, "bird" },
	{ 2512053, "fish" },
	{ 1661091, "reptile" },
	{ 1726692, "snake" },
	{ 1674464, "lizard" },
	{ 1662784, "turtle" },
	{ 1627424, "amphibian" },
	{ 2159955, "insect" },
	{ 2164464, "beetle" },
	{ 2274259, "butterfly" },
	{ 1772222, "spider" },
	{ 2484322, "monkey" },
	{ 2470325, "ape" },
	{ 2131653, "bear" },
	{ 2114100, "wolf" },
	{ 2118333, "fox" },
	{ 2374451, "horse" },
	{ 2324045, "rabbit" },
	{ 2329401, "rodent" },
	{ 17222, "plant" },
	{ 11669921, "flower" },
	{ 12992868, "mushroom" },
	{ 7555863, "food" },
	{ 21265, "food" },
	{ 7705931, "fruit" },
	{ 7707451, "vegetable" },
	{ 7881800, "beverage" },
	{ 4524313, "vehicle" },
	{ 2958343, "car" },
	{ 4490091, "truck" },
	{ 2834778, "bicycle" },
	{ 4468005, "train" },
	{ 4530566, "boat" },
	{ 2686568, "aircraft" },
	{ 2913152, "building" },
	{ 4202417, "shop" },
	{ 3405725, "furniture" },
	{ 3051540, "clothing" },
	{ 3800933, "musical instrument" },
	{ 4285146, "sports equipment" },
	{ 3082979, "computer" },
	{ 2729837, "appliance" },
	{ 4451818, "tool" },
	{ 3964744, "toy" },
	{ 9287968, "landscape" },
	{ 9359803, "mountain" },
	{ 7846, "people" },
};

static const char *find_category(uint32_t synset)
{
	for (size_t i = 0; i < ARRAY_SIZE(categories); i++)
		if (categories[i].synset == synset)
			return categories[i].name;
	return NULL;
}

int words_list_categories(struct word_list *names, const struct wordnet *wordnet, uint32_t synset,
			  struct error *err)
{
	struct ancestors ancestors;
	int ret = 0;

	find_ancestors(&ancestors, wordnet, synset);
	for (size_t up = 1; !ret && up < ancestors.count; up++) {
		const char *name = find_category(ancestors.synsets[up]);

		if (name && !word_list_has(names, name))
			ret = word_list_add_copy(names, name, err);
	}
	return ret;
}

/* Take the next name off a list with commas, or off a list of ancestors. */
static bool next_synonym(const char **list, char synonym[LONGEST_SYNONYM])
{
	const char *separator;
	size_t length;

	*list += strspn(*list, "," ANCESTOR_SEPARATOR);
	separator = strstr(*list, ANCESTOR_SEPARATOR);
	length = strcspn(*list, ",");
	if (separator)
		length = MIN(length, (size_t)(separator - *list));
	text_copy_sized(synonym, MIN(length + 1, LONGEST_SYNONYM), *list);
	*list += length;
	return length;
}

int words_list_ancestors(struct word_list *names, const char *ancestors, struct error *err)
{
	char name[LONGEST_SYNONYM];
	int ret = 0;

	while (!ret && ancestors && next_synonym(&ancestors, name)) {
		ret = word_list_add_copy(names, name, err);
		ancestors = strstr(ancestors, ANCESTOR_SEPARATOR);
	}
	return ret;
}

static bool is_listed(const char *word, const char *list)
{
	char synonym[LONGEST_SYNONYM];

	while (list && next_synonym(&list, synonym))
		if (text_same_words(synonym, word))
			return true;
	return false;
}

bool words_name_class(const char *word, const struct class_name *class)
{
	if (class->synset && *word == 'n' && strlen(word) == strlen("n02123045") &&
	    strtoul(word + 1, NULL, 10) == class->synset)
		return true;
	return is_listed(word, class->synonyms) || text_same_words(class->synonyms, word);
}

/* A bit for each of @senses that the class is a kind of. */
static uint64_t senses_above(const struct wordnet *wordnet, const struct class_name *class,
			     const struct sense *senses, size_t count)
{
	struct ancestors ancestors;
	uint64_t above = 0;

	find_ancestors(&ancestors, wordnet, count ? class->synset : 0);
	for (size_t i = 0; i < count; i++)
		above |= (uint64_t)ancestors_have(&ancestors, senses[i].synset) << i;
	return above;
}

/*
 * "Dog" can also mean a sausage, and "car" a railway wagon. Of the meanings that have any class
 * below them, keep the commonest and those nearly as common: "plant" is both flora and factory.
 */
static uint64_t usual_senses(const struct sense *senses, size_t count, uint64_t useful)
{
	unsigned long most_uses = 0;
	uint64_t usual = 0;

	for (size_t i = 0; i < count; i++) {
		if (!(useful >> i & 1))
			continue;
		if (!usual)
			most_uses = senses[i].uses;
		if (!usual || (senses[i].uses && senses[i].uses >= most_uses / RARITY))
			usual |= (uint64_t)1 << i;
	}
	return usual;
}

static size_t match_exactly(const struct wordnet *wordnet, const char *word,
			    const struct class_name *classes, size_t class_count, bool *meant)
{
	struct sense senses[MOST_SENSES];
	size_t sense_count = wordnet_senses(wordnet, word, senses, MOST_SENSES), found = 0;
	uint64_t useful = 0, usual;

	for (size_t i = 0; i < class_count; i++)
		useful |= senses_above(wordnet, &classes[i], senses, sense_count);
	usual = usual_senses(senses, sense_count, useful);
	for (size_t i = 0; i < class_count; i++) {
		meant[i] = words_name_class(word, &classes[i]) ||
			is_listed(word, classes[i].ancestors) ||
			(usual &&
			 (senses_above(wordnet, &classes[i], senses, sense_count) & usual));
		found += meant[i];
	}
	return found;
}

size_t words_match(const struct wordnet *wordnet, const char *word,
		   const struct class_name *classes, size_t class_count, bool *meant)
{
	size_t found = match_exactly(wordnet, word, classes, class_count, meant);
	char singular[WORD_SIZE];

	for (int guess = 0; !found && wordnet_singular(wordnet, word, guess, singular); guess++)
		found = match_exactly(wordnet, singular, classes, class_count, meant);
	return found;
}

static void fold(char folded[WORD_SIZE], const char *word)
{
	text_copy_sized(folded, WORD_SIZE, word);
	for (; *folded; folded++)
		*folded = (char)(*folded == '_' ? ' ' : tolower((unsigned char)*folded));
}

static void offer(struct suggestions *suggestions, const char *word, size_t distance)
{
	struct suggestion new = { .distance = distance };
	size_t at = 0;

	fold(new.word, word);
	for (size_t i = 0; i < suggestions->count; i++) {
		if (!strcmp(suggestions->best[i].word, new.word))
			return;
		at += suggestions->best[i].distance <= distance;
	}
	if (at == SUGGESTION_COUNT)
		return;
	suggestions->count = MIN(suggestions->count + 1, SUGGESTION_COUNT);
	memmove(&suggestions->best[at + 1], &suggestions->best[at],
		(suggestions->count - 1 - at) * sizeof(new));
	suggestions->best[at] = new;
}

/* Distances, in halves of an edit, so that other likenesses can rank between typing errors. */
enum {
	ONE_EDIT = 2,
	PART_OF_NAME = 3
};

static void consider(struct suggestions *suggestions, const char *typed, const char *candidate)
{
	size_t length = strlen(typed), edits;
	char folded[WORD_SIZE];

	fold(folded, candidate);
	edits = text_edit_distance(typed, folded);
	if (edits && edits <= 1 + length / 5)
		offer(suggestions, folded, edits * ONE_EDIT);
	else if (edits && length >= 3 && strstr(folded, typed))
		offer(suggestions, folded, PART_OF_NAME);
}

/* A real word that no class falls under may still be a kind of something that has classes. */
static void suggest_broader(const struct wordnet *wordnet, const char *word,
			    const struct class_name *classes, size_t class_count,
			    struct suggestions *suggestions)
{
	struct ancestors ancestors = { 0 };
	struct synset synset;
	struct sense sense;

	if (wordnet_senses(wordnet, word, &sense, 1))
		find_ancestors(&ancestors, wordnet, sense.synset);
	for (size_t up = 1; up < MIN(ancestors.count, 4); up++) {
		sense.synset = ancestors.synsets[up];
		for (size_t i = 0; i < class_count; i++) {
			if (senses_above(wordnet, &classes[i], &sense, 1) &&
			    wordnet_synset(wordnet, sense.synset, &synset) && synset.word_count) {
				offer(suggestions, synset.words[0], 0);
				return;
			}
		}
	}
}

void words_suggest(const struct wordnet *wordnet, const char *word,
		   const struct class_name *classes, size_t class_count,
		   struct suggestions *suggestions)
{
	char typed[WORD_SIZE], synonym[LONGEST_SYNONYM];
	struct ancestors ancestors;
	struct synset synset;

	fold(typed, word);
	suggest_broader(wordnet, word, classes, class_count, suggestions);
	for (size_t i = 0; i < class_count; i++) {
		find_ancestors(&ancestors, wordnet, classes[i].synset);
		for (size_t up = 1; up < ancestors.count; up++) {
			wordnet_synset(wordnet, ancestors.synsets[up], &synset);
			for (size_t k = 0; k < synset.word_count; k++)
				consider(suggestions, typed, synset.words[k]);
		}
		for (const char *list = classes[i].synonyms; next_synonym(&list, synonym);)
			consider(suggestions, typed, synonym);
	}
}
