/* SPDX-License-Identifier: MIT */
/*
 * Finding photos by label, by text or by likeness, best first. These need a snapshot of the
 * catalog.
 */
#pragma once

#include "catalog/label_view.h"
#include "head/head.h"
#include "search/likeness_codes.h"
#include "search/words.h"

/* Of a search by label. */
#define DEFAULT_MIN_SCORE 0.1

struct search {
	struct view *view;
	float min_score;
	uint64_t limit; /* rows; 0 for all */
	size_t top; /* labels in each */

	/* A result other than zero ends the search, and is returned. */
	int (*report)(void *context, const struct row *row, struct error *err);
	void *context;
	/* Loads a model's own classifier, laid out as PART_WEIGHTS is, for the caller to free. */
	int (*load_base_weights)(struct catalog *catalog, const struct backbone *backbone,
				 float **weights, struct error *err);
	struct sketches *sketches; /* to shortlist a large catalog by likeness; or NULL */

	/* Of a search by word, if the word is to be scored as a text too. */
	const struct head *text; /* of words, with one class */
	uint64_t text_layers; /* a bit for each layer of the view whose model it is from */
	float min_text_score;
	float min_tag_score; /* below TAG_CUTOFF, every photo is scored from its features */

	/* Results. */
	uint64_t rows;
	bool more; /* the limit cut them short */
	size_t classes_matched;
	struct suggestions suggestions; /* if no class did */
	uint64_t damaged; /* photos that could not be compared */
};

/*
 * A photo's score is the sum of its scores for all the classes that @word means, going by WordNet.
 * If that is not installed, this warns. With a text, it is the higher of that and the text's score.
 */
int search_word(struct search *search, const char *word, struct error *err);

/*
 * The untaught photos that @head would learn most from: those that it is least sure of, and unlike
 * each other. A photo's score is that doubt. The view must have a layer.
 */
int search_worth_teaching(struct search *search, const char *head, struct error *err);

/* With no score: the last to come into the catalog first. */
int search_newest(struct search *search, struct error *err);

/* The backbone in the view that has features for the most photos, or NULL if there is none. */
int search_choose_backbone(const struct view *view, const struct backbone **backbone,
			   struct error *err);

/* A photo's score is the cosine between its features and @features. */
int search_like(struct search *search, const struct backbone *backbone, const float *features,
		struct error *err);
