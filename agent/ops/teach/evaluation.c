// SPDX-License-Identifier: MIT
#include "ops/teach/evaluation.h"

#include <stdlib.h>

#include "base/text.h"
#include "search/words.h"

/* Average precision needs every score at once. */
#define SCORE_COUNT_LIMIT ((uint64_t)1 << 30)

static int add_photo(struct evaluation *evaluation, const char *host,
		     const struct scored_photo *given, struct error *err)
{
	struct memory_pool *pool = &evaluation->pool;
	struct evaluated_photo photo = { 0 };
	const struct scoring_head *head;
	size_t after = evaluation->head_count;
	bool sound;

	evaluation->score_count += given->score_count;
	if (evaluation->score_count > SCORE_COUNT_LIMIT)
		return error_set(err, -E2BIG,
				 "photos times classes is over the limit of %s: evaluate fewer "
				 "photos at a time",
				 text_number(SCORE_COUNT_LIMIT));
	struct_copy(eval_operation.record, &photo.scored, given, pool);
	if (given->head && pool_append(pool, evaluation->heads, evaluation->head_count))
		evaluation->heads[after++] =
			(struct evaluated_head){ .host = host, .head = photo.scored.head };
	if (pool->failed)
		return error_memory(err);

	while (after && evaluation->heads[after - 1].host != host)
		after--;
	if (!after)
		return error_malformed(err, "its first photo comes with no head");
	photo.head = after - 1;
	head = evaluation->heads[photo.head].head;
	sound = given->score_count == head->scored_count;
	for (size_t i = 0; i < given->ranked_count; i++)
		sound &= given->ranked[i].index < head->class_count;
	if (!sound)
		return error_malformed(err, "a photo's scores are not those of its head");
	if (!pool_append(pool, evaluation->photos, evaluation->count))
		return error_memory(err);
	evaluation->photos[evaluation->count - 1] = photo;
	return 0;
}

int evaluation_add(struct evaluation *evaluation, const char *host,
		   const struct scored_photo *photo, struct error *err)
{
	int ret;

	pthread_mutex_lock(&evaluation->lock);
	ret = add_photo(evaluation, host, photo, err);
	pthread_mutex_unlock(&evaluation->lock);
	return ret;
}

static int compare_names(const void *a, const void *b)
{
	return text_compare_words(*(char *const *)a, *(char *const *)b);
}

static int compare_spellings(const void *a, const void *b)
{
	return compare_names(a, b) ?: strcmp(*(char *const *)a, *(char *const *)b);
}

static int list_names(struct evaluation *evaluation, struct error *err)
{
	struct word_list *names = &evaluation->names;
	size_t count = 0;
	char **all;

	for (size_t i = 0; i < evaluation->count; i++)
		count += evaluation->photos[i].scored.labels.count;
	all = pool_calloc(&evaluation->pool, count, sizeof(*all));
	if (!all)
		return error_memory(err);
	count = 0;
	for (size_t i = 0; i < evaluation->count; i++)
		for (size_t k = 0; k < evaluation->photos[i].scored.labels.count; k++)
			all[count++] = evaluation->photos[i].scored.labels.words[k];
	qsort(all, count, sizeof(*all), compare_spellings);
	names->words = all;
	for (size_t i = 0; i < count; i++)
		if (!i || compare_names(&all[i], &all[names->count - 1]))
			all[names->count++] = all[i];
	return 0;
}

static int match_photo(struct evaluation *evaluation, struct evaluated_photo *photo,
		       struct error *err)
{
	const struct word_list *names = &evaluation->names, *labels = &photo->scored.labels;

	photo->names = pool_calloc(&evaluation->pool, labels->count, sizeof(*photo->names));
	if (!photo->names)
		return error_memory(err);
	for (size_t i = 0; i < labels->count; i++) {
		char **found = bsearch(&labels->words[i], names->words, names->count,
				       sizeof(*found), compare_names);

		photo->names[i] = found - names->words;
	}
	return 0;
}

static int match_head(struct evaluation *evaluation, struct evaluated_head *evaluated,
		      struct error *err)
{
	const struct scoring_head *head = evaluated->head;
	const struct word_list *names = &evaluation->names;
	size_t count = 0;

	evaluated->starts = pool_calloc(&evaluation->pool, names->count + 1, sizeof(size_t));
	if (!evaluated->starts)
		return error_memory(err);
	for (size_t name = 0; name < names->count; name++) {
		for (size_t i = 0; i < head->scored_count; i++) {
			if (!words_name_class(names->words[name], &head->classes[head->scored[i]]))
				continue;
			if (!pool_append(&evaluation->pool, evaluated->columns, count))
				return error_memory(err);
			evaluated->columns[count - 1] = i;
		}
		evaluated->starts[name + 1] = count;
	}
	return 0;
}

static int compare_photos(const void *first, const void *second, void *context)
{
	const struct evaluated_head *heads = context;
	const struct evaluated_photo *a = first, *b = second;
	int order = strcmp(a->scored.path, b->scored.path);

	if (order || !heads[a->head].host)
		return order;
	return strcmp(heads[a->head].host, heads[b->head].host);
}

int evaluation_finish(struct evaluation *evaluation, struct error *err)
{
	int ret = list_names(evaluation, err);

	if (evaluation->count)
		qsort_r(evaluation->photos, evaluation->count, sizeof(*evaluation->photos),
			compare_photos, evaluation->heads);
	for (size_t i = 0; !ret && i < evaluation->count; i++)
		ret = match_photo(evaluation, &evaluation->photos[i], err);
	for (size_t i = 0; !ret && i < evaluation->head_count; i++)
		ret = match_head(evaluation, &evaluation->heads[i], err);
	return ret;
}

void evaluation_release(struct evaluation *evaluation)
{
	pool_release(&evaluation->pool);
	pthread_mutex_destroy(&evaluation->lock);
}

struct name_outcome evaluation_outcome(const struct evaluation *evaluation,
				       const struct evaluated_photo *photo, size_t name)
{
	const struct evaluated_head *evaluated = &evaluation->heads[photo->head];
	const struct scored_photo *scored = &photo->scored;
	size_t predictions = evaluated->head->independent ? scored->given : 1;
	struct name_outcome outcome = { 0 };

	for (size_t i = 0; i < scored->labels.count; i++)
		outcome.expected |= photo->names[i] == name;
	for (size_t at = evaluated->starts[name]; at < evaluated->starts[name + 1]; at++) {
		size_t column = evaluated->columns[at];

		outcome.known = true;
		outcome.score = MAX(outcome.score, scored->scores[column]);
		for (size_t i = 0; i < predictions; i++)
			outcome.predicted |=
				scored->ranked[i].index == evaluated->head->scored[column];
	}
	return outcome;
}
