// SPDX-License-Identifier: MIT
#include "ops/model/vocabulary.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/text.h"
#include "head/vocabulary.h"
#include "ingest/trained_heads.h"
#include "ingest/vocabulary_head.h"

static int show(struct operation_call *call, const void *request, void *answer, struct error *err)
{
	struct vocabulary_text *result = answer;
	char *text;
	int ret = vocabulary_load(call->ctx->catalog, &text, err);

	if (ret)
		return ret;
	result->text = pool_adopt(call->pool, text);
	return result->text ? 0 : error_memory(err);
}

static int extend(const char **text, struct operation_call *call, struct error *err)
{
	struct vocabulary_text present;
	char *joined = NULL;
	size_t length;
	int ret = show(call, NULL, &present, err);

	if (ret)
		return ret;
	length = strlen(present.text);
	if (asprintf(&joined, "%s%s%s", present.text,
		     length && present.text[length - 1] != '\n' ? "\n" : "", *text) < 0)
		return error_memory(err);
	*text = pool_adopt(call->pool, joined);
	return *text ? 0 : error_memory(err);
}

/* Nothing is stored until the new vocabulary's vectors are known. */
static int change(struct operation_call *call, const void *argument, void *result,
		  struct error *err)
{
	const struct vocabulary_request *request = argument;
	struct relabelling relabelling = { .pool = call->host->pool };
	struct labeller *labeller = call->ctx->labeller;
	struct catalog *catalog = call->ctx->catalog;
	struct vocabulary_head head = { 0 };
	const char *text = request->text;
	struct backbone backbone = { 0 };
	int ret;

	if (!model_has_text(labeller->model))
		return error_set(err, -ENOTSUP,
				 "%s cannot read text, so it has no vocabulary: run 'ndpipe model "
				 "use " DEFAULT_MODEL "' first",
				 labeller->backbone.model);
	ret = request->extends ? extend(&text, call, err) : 0;
	if (!ret)
		ret = vocabulary_head_prepare(&head, labeller, catalog,
					      *text ? text : vocabulary_built_in(), err);
	if (ret)
		goto out;
	ret = catalog_begin_write(catalog, err);
	if (!ret)
		ret = vocabulary_save(catalog, text, err);
	if (!ret)
		ret = backbone_find(catalog, &backbone, &labeller->backbone.key, err);
	if (ret > 0)
		ret = vocabulary_head_publish(&head, catalog, &backbone, err);
	ret = catalog_end(catalog, ret, err);
	if (ret)
		goto out;
	if (backbone.id)
		ret = vocabulary_relabel(catalog, &backbone, &relabelling, err);
	if (ret)
		error_prefix(err, "some photos keep older labels until 'ndpipe relabel' is run");
	else if (head.stored.class_count)
		log_note("the vocabulary has %s label%s; relabelled %s photo%s",
			 text_number(head.stored.class_count), text_plural(head.stored.class_count),
			 text_number(relabelling.relabelled), text_plural(relabelling.relabelled));
	else
		log_note("that is the vocabulary already");
	call->ctx->counts.photos = call->ctx->counts.reused = relabelling.relabelled;
out:
	vocabulary_head_release(&head);
	return ret;
}

static const struct struct_field request_fields[] = {
	FIELD_TEXT(struct vocabulary_request, text, .most = VOCABULARY_SIZE_LIMIT),
	FIELD_BOOL(struct vocabulary_request, extends),
};
static const struct struct_type request_type =
	STRUCT_TYPE(struct vocabulary_request, request_fields);

static const struct struct_field text_fields[] = {
	FIELD_TEXT(struct vocabulary_text, text, .most = VOCABULARY_SIZE_LIMIT),
};
static const struct struct_type text_type = STRUCT_TYPE(struct vocabulary_text, text_fields);

const struct operation vocabulary_show_operation = {
	.name = "vocabulary show",
	.callers = ROLES_IN_CHARGE,
	.answerers = ROLE_BOTH,
	.result = &text_type,
	.run = show,
};
OPERATION_REGISTER(vocabulary_show_operation);

const struct operation vocabulary_change_operation = {
	.name = "vocabulary change",
	.callers = ROLES_IN_CHARGE,
	.answerers = ROLE_BOTH,
	.changes = true,
	.request = &request_type,
	.run = change,
};
OPERATION_REGISTER(vocabulary_change_operation);
