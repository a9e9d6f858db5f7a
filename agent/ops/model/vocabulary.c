// SPDX-License-Identifier: MIT
#include "ops/model/vocabulary.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/text.h"
#include "catalog/properties.h"
#include "head/vocabulary.h"
#include "ingest/trained_heads.h"
#include "ingest/vocabulary_head.h"

/* The last serial number that the catalog has had from its cluster, as an int64_t. */
#define SERIAL_PROPERTY "vocabulary serial"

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

const char *vocabulary_join(const char *present, const char *lines, struct memory_pool *pool)
{
	size_t length = strlen(present);
	char *joined;

	if (asprintf(&joined, "%s%s%s", present, length && present[length - 1] != '\n' ? "\n" : "",
		     lines) < 0)
		return NULL;
	return pool_adopt(pool, joined);
}

/* Returns -EALREADY if the request is not to be applied. */
static int check_serial(struct catalog *catalog, const struct vocabulary_request *request,
			struct error *err)
{
	struct bytes stored = { 0 };
	int64_t had = 0;
	int ret =
		request->only_if_newer ? property_load(catalog, SERIAL_PROPERTY, &stored, err) : 0;

	if (ret > 0 && stored.size == sizeof(had))
		memcpy(&had, stored.data, sizeof(had));
	bytes_release(&stored);
	if (ret > 0 && had >= request->serial)
		return error_set(err, -EALREADY, "the catalog has had a later vocabulary");
	return MIN(ret, 0);
}

/* It is checked again, since a later change may have come while the vectors were computed. */
static int save_serial(struct catalog *catalog, const struct vocabulary_request *request,
		       struct error *err)
{
	struct slice value = { .data = (const uint8_t *)&request->serial,
			       .size = sizeof(request->serial) };
	int ret = check_serial(catalog, request, err);

	if (ret || !request->serial)
		return ret;
	return property_store(catalog, SERIAL_PROPERTY, value, err);
}

/* -ERESTART means that the catalog's vocabulary is no longer @before. */
static int store(struct operation_call *call, const struct vocabulary_request *request,
		 struct vocabulary_head *head, const char *text, const char *before,
		 struct backbone *backbone, struct error *err)
{
	struct catalog *catalog = call->ctx->catalog;
	struct vocabulary_text present;
	int ret = catalog_begin_write(catalog, err);

	if (!ret)
		ret = save_serial(catalog, request, err);
	if (!ret)
		ret = show(call, NULL, &present, err);
	if (!ret)
		ret = strcmp(present.text, before) ? -ERESTART :
						     vocabulary_save(catalog, text, err);
	if (!ret)
		ret = backbone_find(catalog, backbone, &call->ctx->labeller->backbone.key, err);
	if (ret > 0)
		ret = vocabulary_head_publish(head, catalog, backbone, err);
	return catalog_end(catalog, ret, err);
}

/*
 * Nothing is stored until the new vocabulary's vectors are known. Returns its number of labels, or
 * 0 if it served already. The id of @backbone stays 0 if the catalog does not have the model yet.
 */
static int replace(struct operation_call *call, const struct vocabulary_request *request,
		   struct backbone *backbone, struct error *err)
{
	struct vocabulary_head head = { 0 };
	const char *text = request->text;
	struct vocabulary_text before;
	int ret = check_serial(call->ctx->catalog, request, err);

	if (!ret)
		ret = show(call, NULL, &before, err);
	if (ret)
		return ret;
	if (request->extends)
		text = vocabulary_join(before.text, text, call->pool);
	if (!text)
		return error_memory(err);
	ret = vocabulary_head_prepare(&head, call->ctx->labeller, call->ctx->catalog,
				      *text ? text : vocabulary_built_in(), err);
	if (!ret)
		ret = store(call, request, &head, text, before.text, backbone, err);
	if (!ret)
		ret = (int)head.stored.class_count;
	vocabulary_head_release(&head);
	return ret;
}

static int change(struct operation_call *call, const void *argument, void *result,
		  struct error *err)
{
	const struct vocabulary_request *request = argument;
	struct relabelling relabelling = { .pool = call->host->pool,
					   .progress = request->progress };
	const struct labeller *labeller = call->ctx->labeller;
	struct backbone backbone = { 0 };
	int labels, ret = 0;

	if (!model_has_text(labeller->model))
		return error_set(err, -ENOTSUP,
				 "%s cannot read text, so it has no vocabulary: run 'ndpipe model "
				 "use " DEFAULT_MODEL "' first",
				 labeller->backbone.model);
	do
		labels = replace(call, request, &backbone, err);
	while (labels == -ERESTART);
	if (labels < 0)
		return labels == -EALREADY ? 0 : labels;

	if (request->progress)
		relabelling.pool.context = request->progress_context;
	if (backbone.id)
		ret = vocabulary_relabel(call->ctx->catalog, &backbone, &relabelling, err);
	call->ctx->counts.photos = call->ctx->counts.reused = relabelling.relabelled;
	if (ret)
		return error_wrap(err, ret,
				  "some photos keep older labels until 'ndpipe relabel' is run");
	if (labels)
		log_note("the vocabulary has %s label%s; relabelled %s photo%s",
			 text_number(labels), text_plural(labels),
			 text_number(relabelling.relabelled), text_plural(relabelling.relabelled));
	else
		log_note("that is the vocabulary already");
	if (relabelling.damaged)
		log_warning("left out %s with damaged features: run 'ndpipe check'",
			    text_number(relabelling.damaged));
	return 0;
}

static const struct struct_field request_fields[] = {
	FIELD_TEXT(struct vocabulary_request, text, .most = VOCABULARY_SIZE_LIMIT),
	FIELD_BOOL(struct vocabulary_request, extends),
	FIELD_INT(struct vocabulary_request, serial, 0, INT64_MAX),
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
