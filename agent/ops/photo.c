// SPDX-License-Identifier: MIT
#include "ops/photo.h"

#include <inttypes.h>

#include "catalog/crash_notes.h"
#include "ingest/photo_bytes.h"
#include "ops/common_types.h"

static const struct struct_field photo_id_fields[] = {
	FIELD_INT(struct photo_id, id, 1, INT64_MAX),
	FIELD_DIGEST(struct photo_id, digest),
};
const struct struct_type photo_id_type = STRUCT_TYPE(struct photo_id, photo_id_fields);

int photo_find_shown(struct photo *photo, char path[PATH_MAX], struct catalog *catalog,
		     const struct photo_id *named, struct error *err)
{
	int ret;

	*photo = (struct photo){ 0 };
	ret = photo_find_by_id(catalog, photo, named->id, path, err);
	if (ret < 0)
		return ret;
	if (!ret || photo->deleted)
		return error_set(err, ERROR_NO_SUCH_PHOTO, "there is no photo %" PRId64, named->id);
	if (photo_problem(photo))
		return error_set(err, ERROR_NO_SUCH_PHOTO, "photo %" PRId64 " was skipped: %s",
				 named->id, photo_problem(photo));
	if (!digest_is_zero(&named->digest) &&
	    !digest_equal(&named->digest, &photo->content.digest))
		return error_set(err, ERROR_NO_SUCH_PHOTO, "photo %" PRId64 " has changed",
				 named->id);
	return 0;
}

int photo_emit_row(struct operation_call *call, struct view *view, const struct photo_id *named,
		   size_t top, struct error *err)
{
	char path[PATH_MAX];
	struct photo photo;
	struct row row;
	int ret = photo_find_shown(&photo, path, view->catalog, named, err);

	if (!ret)
		ret = view_row(view, &row, &photo, top, err);
	if (!ret)
		ret = call->emit(call, &row, err);
	return ret;
}

static const struct struct_field photo_request_fields[] = {
	FIELD_STRUCT(struct photo_request, photo, &photo_id_type),
	FIELD_INT(struct photo_request, top, 0, CLASS_LIMIT),
};
static const struct struct_type photo_request_type =
	STRUCT_TYPE(struct photo_request, photo_request_fields);

static int run_photo(struct operation_call *call, const void *argument, void *result,
		     struct error *err)
{
	const struct photo_request *request = argument;
	struct view view;
	int ret = operation_open_view(call, &view, &(struct view_request){ 0 }, err);

	if (!ret)
		ret = photo_emit_row(call, &view, &request->photo, request->top, err);
	return operation_close_view(call, &view, ret, err);
}

const struct operation photo_operation = {
	.name = "photo",
	.callers = ROLES_IN_CHARGE,
	.answerers = ROLE_STORE,
	.request = &photo_request_type,
	.record = &row_type,
	.run = run_photo,
};
OPERATION_REGISTER(photo_operation);

static const struct struct_field thumbnail_request_fields[] = {
	FIELD_STRUCT(struct thumbnail_request, photo, &photo_id_type),
	FIELD_INT(struct thumbnail_request, side, 0, THUMBNAIL_MOST),
};

static int check_side(const void *value, struct error *err)
{
	const struct thumbnail_request *request = value;

	if (request->side && request->side < THUMBNAIL_LEAST)
		return error_set(err, -EINVAL, "a thumbnail is too small");
	return 0;
}

static const struct struct_type thumbnail_request_type =
	STRUCT_TYPE(struct thumbnail_request, thumbnail_request_fields, .check = check_side);

static const struct struct_field thumbnail_result_fields[] = {
	FIELD_BYTES(struct thumbnail_result, jpeg),
};
static const struct struct_type thumbnail_result_type =
	STRUCT_TYPE(struct thumbnail_result, thumbnail_result_fields);

/*
 * Returns 1 if there is a copy that shows all of the photo, with at least @side pixels on the
 * longer side. For a @side of 0, any copy will do.
 */
static int load_copy(struct bytes *copy, struct catalog *catalog, const struct content *content,
		     int64_t side, struct error *err)
{
	int64_t longer = MAX(content->facts.width, content->facts.height);
	int64_t shorter = MIN(content->facts.width, content->facts.height);
	struct stored_design stored;
	int ret = design_find_newest(catalog, &stored, true, err);

	if (ret <= 0)
		return ret;
	if (side &&
	    (longer > COPY_ASPECT_LIMIT * shorter || stored.design.side * longer < side * shorter))
		return 0;
	return copy_load(catalog, &stored, content->id, copy, err);
}

/* The file is opened even if its copy will do, since that is what says whether it may be shown. */
static int load_picture(struct bytes *picture, struct catalog_context *ctx,
			const struct photo *photo, int side, struct error *err)
{
	int ret = photo_check_readable(ctx, photo->path, err);

	if (!ret) {
		ret = load_copy(picture, ctx->catalog, &photo->content, side, err);
		if (ret)
			return MIN(ret, 0);
		if (!side)
			return error_set(err, ERROR_NO_SUCH_PHOTO, "%s has no compact copy",
					 photo->path);
		bytes_release(picture);
		ret = photo_read(picture, ctx, photo->path, NULL, err);
	}
	if (ret == -EXDEV || ret == -ENOENT || ret == -ENOTDIR || ret == -EACCES)
		return ERROR_NO_SUCH_PHOTO;
	return ret;
}

static int run_thumbnail(struct operation_call *call, const void *argument, void *result,
			 struct error *err)
{
	const struct thumbnail_request *request = argument;
	struct slice *jpeg = &((struct thumbnail_result *)result)->jpeg;
	struct bytes picture = { 0 }, thumbnail = { 0 };
	char path[PATH_MAX];
	struct photo photo;
	int ret = photo_find_shown(&photo, path, call->ctx->catalog, &request->photo, err);

	if (!ret)
		ret = load_picture(&picture, call->ctx, &photo, request->side, err);
	if (!ret && request->side) {
		crashes_suspect(&photo.content.digest);
		ret = thumbnail_make(&call->host->query_cache->thumbnailer, &thumbnail,
				     bytes_slice(&picture), request->side, err);
		crashes_suspect(NULL);
		if (ret)
			error_prefix(err, "%s", path);
	}
	if (!ret) {
		*jpeg = bytes_slice(request->side ? &thumbnail : &picture);
		jpeg->data = pool_copy(call->pool, jpeg->data, jpeg->size);
		if (!jpeg->data || thumbnail.failed)
			ret = error_memory(err);
	}
	bytes_release(&thumbnail);
	bytes_release(&picture);
	return ret;
}

const struct operation thumbnail_operation = {
	.name = "thumbnail",
	.callers = ROLES_IN_CHARGE,
	.answerers = ROLE_STORE,
	.request = &thumbnail_request_type,
	.result = &thumbnail_result_type,
	.run = run_thumbnail,
};
OPERATION_REGISTER(thumbnail_operation);
