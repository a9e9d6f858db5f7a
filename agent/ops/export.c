// SPDX-License-Identifier: MIT
#include "ops/export.h"

#include "base/log.h"
#include "base/text.h"
#include "catalog/cursors.h"
#include "catalog/features.h"
#include "catalog/taught_labels.h"
#include "ops/backbone_offer.h"
#include "ops/common_types.h"

static const struct struct_field request_fields[] = {
	FIELD_STRUCT(struct export_request, view, &view_request_type),
	FIELD_INT(struct export_request, top, 0, CLASS_LIMIT),
	FIELD_INT(struct export_request, since, -1, INT64_MAX),
	FIELD_DIGEST(struct export_request, features),
};
static const struct struct_type request_type = STRUCT_TYPE(struct export_request, request_fields);

static const struct struct_field record_fields[] = {
	FIELD_STRUCT(struct export_record, row, &row_type),
	FIELD_HALVES(struct export_record, features, feature_count),
};
static const struct struct_type record_type = STRUCT_TYPE(struct export_record, record_fields);

static const struct struct_field taught_fields[] = {
	FIELD_PATH(struct taught, path),
	FIELD_TEXT(struct taught, label),
	FIELD_TEXT(struct taught, group, .optional = true),
	FIELD_HEAD(struct taught, head),
	FIELD_BOOL(struct taught, negative),
	FIELD_BOOL(struct taught, flagged),
	FIELD_BOOL(struct taught, deleted),
	FIELD_DIGEST(struct taught, digest),
	FIELD_INT(struct taught, kind, HEAD_KIND_UNSET, HEAD_KIND_TAGS),
};
static const struct struct_type taught_type = STRUCT_TYPE(struct taught, taught_fields);

static const struct struct_field result_fields[] = {
	FIELD_INT(struct export_result, cursor, 0, INT64_MAX),
	FIELD_COUNT(struct export_result, skipped),
};
static const struct struct_type result_type = STRUCT_TYPE(struct export_result, result_fields);

struct exporting {
	struct operation_call *call;
	const struct export_request *request;
	struct export_result *result;
	struct view view;
	half *features; /* of the present photo, or NULL */
	size_t feature_count;
	bool damaged; /* some were skipped for that */
	struct error *err;
};

static int emit_row(void *context, const struct photo *photo)
{
	struct exporting *exporting = context;
	struct export_record record = { .features = exporting->features,
					.feature_count = exporting->feature_count };
	int ret = view_row(&exporting->view, &record.row, photo, exporting->request->top,
			   exporting->err);

	if (ret)
		return ret;
	return exporting->call->emit(exporting->call, &record, exporting->err);
}

/* They are copied, since making the row may read other features. */
static int emit_with_features(void *context, const struct photo *photo)
{
	struct exporting *exporting = context;
	const half *stored;
	int ret;

	if (photo_problem(photo))
		return 0;
	ret = features_read(exporting->view.catalog, &exporting->view.layers[0].backbone,
			    photo->content.id, &stored, exporting->err);
	if (ret > 0) {
		memcpy(exporting->features, stored, exporting->feature_count * sizeof(half));
		return emit_row(exporting, photo);
	}
	if (ret && ret != ERROR_DAMAGED_FEATURES)
		return ret;
	exporting->damaged |= ret == ERROR_DAMAGED_FEATURES;
	exporting->result->skipped++;
	return 0;
}

/* Of the view's first backbone only. A store without photos has no quarrel with any key. */
static int export_features(struct exporting *exporting, struct error *err)
{
	const struct backbone *backbone = &exporting->view.layers[0].backbone;
	struct catalog *catalog = exporting->view.catalog;
	struct catalog_counts counts;
	uint64_t skipped;
	int ret;

	if (!digest_equal(&exporting->request->features, &backbone->key)) {
		ret = catalog_count(catalog, &counts, err);
		return ret || !counts.photos ? ret : refuse_other_backbone(backbone, err);
	}
	exporting->feature_count = backbone->feature_count;
	exporting->features =
		pool_calloc(exporting->call->pool, backbone->feature_count, sizeof(half));
	if (!exporting->features)
		return error_memory(err);
	ret = photos_visit_within(catalog, "/", emit_with_features, exporting, err);
	skipped = exporting->result->skipped;
	if (!ret && skipped)
		log_warning(
			"left out %s photo%s without sound features from %s: run %s'ndpipe label'",
			text_number(skipped), text_plural(skipped), backbone->model,
			exporting->damaged ? "'ndpipe check', then " : "");
	return ret;
}

static int emit_taught(void *context, const struct taught *taught)
{
	struct exporting *exporting = context;

	return exporting->call->emit(exporting->call, taught, exporting->err);
}

/* Send the @taught labels, or else the rows, and give the cursor of the same snapshot. */
static int send_records(struct operation_call *call, const struct export_request *request,
			struct export_result *result, bool taught, struct error *err)
{
	struct exporting exporting = {
		.call = call, .request = request, .result = result, .err = err
	};
	struct catalog *catalog = call->ctx->catalog;
	int ret = operation_open_view(call, &exporting.view, &request->view, err);

	if (!ret)
		ret = cursor_check(catalog, request->since, err);
	if (!ret)
		ret = photos_cursor(catalog, &result->cursor, err);
	if (ret)
		goto out;
	if (taught)
		ret = taught_visit(catalog, request->view.head, emit_taught, &exporting, err);
	else if (!digest_is_zero(&request->features))
		ret = exporting.view.layer_count ? export_features(&exporting, err) : 0;
	else if (request->since < 0)
		ret = photos_visit_within(catalog, "/", emit_row, &exporting, err);
	else
		ret = photos_visit_changed(catalog, request->since, emit_row, &exporting, err);
out:
	return operation_close_view(call, &exporting.view, ret, err);
}

static int run_export(struct operation_call *call, const void *request, void *result,
		      struct error *err)
{
	return send_records(call, request, result, false, err);
}

/* Changes have no order across stores. */
static int order_by_path(const void *argument, struct ranked_record a, struct ranked_record b)
{
	const struct export_request *request = argument;
	const struct export_record *first = a.record, *second = b.record;
	const char *first_path = first->row.photo->path ?: "";
	const char *second_path = second->row.photo->path ?: "";

	return request->since < 0 ? strcmp(first_path, second_path) : 0;
}

const struct operation export_operation = {
	.name = "export",
	.callers = ROLES_IN_CHARGE,
	.answerers = ROLE_STORE,
	.request = &request_type,
	.record = &record_type,
	.result = &result_type,
	.run = run_export,
	.order = order_by_path,
};
OPERATION_REGISTER(export_operation);

static int run_taught(struct operation_call *call, const void *request, void *result,
		      struct error *err)
{
	return send_records(call, request, result, true, err);
}

const struct operation taught_operation = {
	.name = "taught",
	.callers = ROLES_IN_CHARGE,
	.answerers = ROLE_STORE,
	.request = &request_type,
	.record = &taught_type,
	.result = &result_type,
	.run = run_taught,
};
OPERATION_REGISTER(taught_operation);
