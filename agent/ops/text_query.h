/* SPDX-License-Identifier: MIT */
/*
 * "text": before a search by words, this asks whether they are to be scored as a text, and for that
 * text's weights. See cluster/text_query.h, which has them computed on one host only.
 */
#pragma once

#include "ops/operation.h"

/* A text as a head of words with one class. It is empty if there is none. */
struct text_query {
	struct digest model; /* of the weights that it is from */
	const float *values; /* the class's weights, and then its bias */
	size_t count;
	float wordiness;
};

extern const struct struct_type text_query_type;

struct text_request {
	struct view_request view;
	const char *text;
	bool encode; /* run the text tower, if the vocabulary does not have the text */
	download_progress *progress; /* not sent; or NULL */
};

struct text_result {
	bool is_wanted; /* the model reads text, and no trained head has such a label */
	struct text_query query;
	const char *refusal; /* why the model cannot read this text; or NULL */
};

static inline bool text_result_is_for(const struct text_result *result, const struct digest *model)
{
	return result->is_wanted && digest_equal(&result->query.model, model);
}

extern const struct operation text_operation;
