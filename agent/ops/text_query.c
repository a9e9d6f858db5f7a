// SPDX-License-Identifier: MIT
#include "ops/text_query.h"

#include <math.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "base/text.h"
#include "ingest/pinned_hub_commits.h"
#include "ingest/trained_heads.h"
#include "ingest/vocabulary_head.h"
#include "search/words.h"

static const struct struct_field query_fields[] = {
	FIELD_DIGEST(struct text_query, model),
	FIELD_FLOATS(struct text_query, values, count),
	FIELD_FLOAT(struct text_query, wordiness, 0, 1),
};
const struct struct_type text_query_type = STRUCT_TYPE(struct text_query, query_fields);

static const struct struct_field request_fields[] = {
	FIELD_STRUCT(struct text_request, view, &view_request_type),
	FIELD_TEXT(struct text_request, text, .most = LABEL_LENGTH_LIMIT),
	FIELD_BOOL(struct text_request, encode),
};
static const struct struct_type request_type = STRUCT_TYPE(struct text_request, request_fields);

static const struct struct_field result_fields[] = {
	FIELD_BOOL(struct text_result, is_wanted),
	FIELD_STRUCT(struct text_result, query, &text_query_type),
	FIELD_TEXT(struct text_result, refusal, .optional = true),
};
static const struct struct_type result_type = STRUCT_TYPE(struct text_result, result_fields);

/* What the catalog has for a text. */
struct known {
	struct backbone backbone;
	struct word_scale *scale; /* NULL if the text is not wanted */
	float *values; /* as in struct text_query, if the vocabulary has the text; or NULL */
};

/* Whoever has trained a head on "Rex" means that dog, and not what the model makes of the word. */
static bool is_trained_label(const struct view *view, const char *text)
{
	for (const struct view_layer *layer = view->layers;
	     layer < view->layers + view->layer_count; layer++)
		for (const struct stored_head *head = layer->heads;
		     head < layer->heads + layer->head_count; head++)
			for (size_t i = 0; !head_is_base(head) && i < head->class_count; i++)
				if (words_name_class(text, &head->classes[i]))
					return true;
	return false;
}

static int look_up(struct known *known, const struct view *view, const char *text,
		   struct memory_pool *pool, struct error *err)
{
	const struct stored_head *stored =
		view->layer_count ? layer_vocabulary(view->layers) : NULL;
	struct head head = { 0 };
	int64_t class;
	size_t width;
	int ret;

	if (!stored || is_trained_label(view, text))
		return 0;
	known->backbone = view->layers->backbone;
	width = known->backbone.feature_count;
	ret = vocabulary_load_scale(&known->scale, view->catalog, stored->id, width, err);
	class = head_find_class(stored, text);
	if (ret || class < 0)
		return ret;
	head.feature_count = width;
	head.class_count = stored->class_count;
	ret = trained_load_weights(&head, view->catalog, stored->id, PART_WEIGHTS, err);
	if (!ret)
		known->values = pool_calloc(pool, width + 1, sizeof(float));
	if (known->values) {
		memcpy(known->values, head.weights + class * width, width * sizeof(float));
		known->values[width] = head.bias[class];
	}
	head_release(&head);
	return ret;
}

static int encode(struct text_query *query, struct encoder *encoder, const struct known *known,
		  const char *text, struct memory_pool *pool, struct error *err)
{
	struct encoder_runner runner = { .encoder = encoder };
	size_t width = known->backbone.feature_count;
	float *values = pool_calloc(pool, width + 1, sizeof(float));
	int ids[TEXT_LENGTH_LIMIT], ret;

	if (!values)
		return error_memory(err);
	ret = encoder_tokenize(encoder, ids, text, err);
	if (ret < 0)
		return ret;
	query->wordiness = word_wordiness(ret);
	ret = encoder_load_tokens(&runner, ids, err);
	if (!ret)
		ret = encoder_compute(&runner, NULL, err);
	if (!ret) {
		memcpy(values, runner.output, width * sizeof(float));
		values[width] = word_calibrate(values, width, known->scale, query->wordiness);
		query->values = values;
	}
	encoder_runner_release(&runner);
	return ret;
}

/* An agent keeps the text tower of its model once it has been used. Any other is loaded for now. */
static int encode_with_model(struct text_query *query, struct operation_call *call,
			     const struct known *known, const char *text,
			     download_progress *progress, struct error *err)
{
	struct labeller *labeller = call->ctx->labeller;
	struct encoder encoder;
	struct model *model;
	int ret;

	if (labeller && digest_equal(&labeller->model->weights_digest, &known->scale->weights))
		return encode(query, &labeller->loaded.encoders[ENCODER_TEXT], known, text,
			      call->pool, err);
	ret = pin_open_unchanged(&model, call->ctx->catalog, &known->backbone,
				 &known->scale->weights, progress, err);
	if (!model)
		return error_wrap(err, ret, "words that are not labels need the catalog's model");
	encoder = text_encoder(model);
	if (!ret)
		ret = encode(query, &encoder, known, text, call->pool, err);
	encoder_release(&encoder);
	model_close(model);
	return ret;
}

static int run(struct operation_call *call, const void *argument, void *answer, struct error *err)
{
	const struct text_request *request = argument;
	/* Some systems send accents apart from their letters. Invalid text is refused later. */
	char *composed = (char *)utf8proc_NFC((const utf8proc_uint8_t *)request->text);
	const char *text = composed ? text_trim(composed) : request->text;
	struct text_result *result = answer;
	struct known known = { 0 };
	struct view view;
	int ret = operation_open_view(call, &view, &request->view, err);

	if (!ret)
		ret = look_up(&known, &view, text, call->pool, err);
	ret = operation_close_view(call, &view, ret, err);
	if (ret || !known.scale)
		goto out;
	result->is_wanted = true;
	result->query =
		(struct text_query){ .model = known.scale->weights, .values = known.values };
	if (!known.values && request->encode)
		ret = encode_with_model(&result->query, call, &known, text, request->progress, err);
	if (result->query.values)
		result->query.count = known.backbone.feature_count + 1;
	if (ret == ERROR_BAD_TEXT) {
		result->refusal = pool_copy_text(call->pool, err->message);
		ret = 0;
	}
out:
	free(known.scale);
	free(composed);
	return !ret && call->pool->failed ? error_memory(err) : ret;
}

/* Of the stores that want the text, the model that most have reads it. */
static int merge(void *total, const struct merge_input *input, struct error *err)
{
	struct text_result *result = total;
	size_t most = 0;

	for (size_t i = 0; i < input->count; i++) {
		const struct text_result *part = input->results[i];
		size_t alike = 0;

		for (size_t k = 0; part->is_wanted && k < input->count; k++)
			alike += text_result_is_for(input->results[k], &part->query.model);
		if (alike > most)
			*result = *part;
		most = MAX(most, alike);
	}
	return 0;
}

const struct operation text_operation = {
	.name = "text",
	.callers = ROLES_IN_CHARGE,
	.answerers = ROLE_STORE,
	.for_commands = true,
	.request = &request_type,
	.result = &result_type,
	.run = run,
	.merge = merge,
};
OPERATION_REGISTER(text_operation);
