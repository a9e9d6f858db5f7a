// SPDX-License-Identifier: MIT
#include "ops/teach/label_source.h"

#include "ops/common_types.h"
#include "ops/teach/folder_labels.h"

static const struct struct_field item_fields[] = {
	FIELD_PATH(struct label_item, path),
	FIELD_TEXT(struct label_item, label),
	FIELD_TEXT(struct label_item, group, .optional = true),
	FIELD_HEAD(struct label_item, head, .optional = true),
	FIELD_BOOL(struct label_item, negative),
	FIELD_BOOL(struct label_item, flagged),
	FIELD_BOOL(struct label_item, pinned),
	FIELD_DIGEST(struct label_item, digest),
	FIELD_INT(struct label_item, line, 0, INT64_MAX),
};
static const struct struct_type item_type = STRUCT_TYPE(struct label_item, item_fields);

static const struct struct_field source_fields[] = {
	FIELD_INT(struct label_source, origin, LABELS_LISTED, LABELS_IN_SIDECARS),
	FIELD_PATH(struct label_source, folder, .optional = true),
	FIELD_TEXT(struct label_source, list.source, .optional = true),
	FIELD_LIST(struct label_source, list.items, list.count, &item_type),
};

static int check_source(const void *value, struct error *err)
{
	const struct label_source *source = value;

	if (source->origin >= LABELS_IN_FOLDERS && !source->folder)
		return error_set(err, -EINVAL, "its labels have no folder");
	return 0;
}

const struct struct_type label_source_type =
	STRUCT_TYPE(struct label_source, source_fields, .check = check_source);

int label_source_gather(struct catalog_context *ctx, const struct label_source *source,
			enum label_purpose purpose, struct label_list *list, struct error *err)
{
	static const struct revival all = { .only = NULL };
	int ret = 0;

	*list = (struct label_list){ .source = source->list.source ?: "" };
	for (size_t i = 0; i < source->list.count; i++) {
		ret = label_list_add(list, &source->list.items[i], err);
		if (ret)
			return ret;
	}

	ctx->revives = purpose == LABELS_TO_TEACH ? &all : NULL;
	if (source->origin == LABELS_IN_FOLDERS)
		ret = gather_folders(ctx, list, source->folder, source->filter, err);
	else if (source->origin == LABELS_IN_SIDECARS)
		ret = gather_sidecars(ctx, list, source->folder, err);
	else if (source->origin == LABELS_LISTED && purpose != LABELS_TO_REMOVE)
		ret = gather_listed(ctx, list, err);
	ctx->revives = NULL;

	if (source->is_deferred && ctx->counts.unreachable && (!ret || ret == ERROR_NOTHING_THERE))
		return error_set(err, -EAGAIN, "some of its photos cannot be reached");
	return ret;
}

static const struct struct_field request_fields[] = {
	FIELD_STRUCT(struct locate_request, labels, &label_source_type),
	FIELD_INT(struct locate_request, purpose, LABELS_TO_TEACH, LABELS_TO_EVALUATE),
};
static const struct struct_type request_type = STRUCT_TYPE(struct locate_request, request_fields);

static const struct struct_field record_fields[] = {
	FIELD_INT(struct located_photo, index, 0, INT32_MAX),
	FIELD_INT(struct located_photo, finding, FOUND_UNUSABLE, FOUND_DIGEST),
	FIELD_DIGEST(struct located_photo, digest),
};
static const struct struct_type record_type = STRUCT_TYPE(struct located_photo, record_fields);

static int locate(struct operation_call *call, const void *argument, void *result,
		  struct error *err)
{
	const struct locate_request *request = argument;
	const struct label_list *asked = &request->labels.list;
	struct label_list list;
	int ret = label_source_gather(call->ctx, &request->labels, request->purpose, &list, err);

	label_list_release(&list);
	for (size_t i = 0; ret >= 0 && i < asked->count; i++) {
		struct located_photo record = { .index = i };
		struct photo photo;

		ret = gather_find(call->ctx, &asked->items[i], request->purpose == LABELS_TO_REMOVE,
				  &photo, err);
		if (ret <= FOUND_NOTHING)
			continue;
		record.finding = ret;
		record.digest = photo.content.digest;
		ret = call->emit(call, &record, err);
	}
	return ret;
}

const struct operation locate_operation = {
	.name = "locate",
	.callers = ROLES_IN_CHARGE,
	.answerers = ROLE_STORE,
	.changes = true,
	.request = &request_type,
	.record = &record_type,
	.run = locate,
};
OPERATION_REGISTER(locate_operation);
