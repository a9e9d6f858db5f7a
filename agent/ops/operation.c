// SPDX-License-Identifier: MIT
#include "ops/operation.h"

#include "ops/common_types.h"

/* The linker defines these around what OPERATION_REGISTER() has put in the section. */
extern const struct operation *const __start_operations[] __attribute__((weak));
extern const struct operation *const __stop_operations[] __attribute__((weak));

const struct operation *operation_at(size_t index)
{
	size_t size = (uintptr_t)__stop_operations - (uintptr_t)__start_operations;

	return index < size / sizeof(void *) ? __start_operations[index] : NULL;
}

const struct operation *operation_find(const char *name)
{
	const struct operation *operation;

	for (size_t i = 0; (operation = operation_at(i)); i++)
		if (!strcmp(operation->name, name))
			break;
	return operation;
}

int operation_run(const struct operation *operation, struct operation_call *call,
		  const void *request, void *result, struct error *err)
{
	const struct view_request *view = request;

	if (operation->is_cached && call->host->query_cache && view->quick && !view->head &&
	    digest_is_zero(&view->backbone))
		return query_cache_run(operation, call, view, result, err);
	return operation->run(call, request, result, err);
}

int operation_merge(const struct operation *operation, void *total, const struct merge_input *input,
		    struct error *err)
{
	memset(total, 0, operation->result->size);
	if (operation->merge)
		return operation->merge(total, input, err);
	if (input->count)
		memcpy(total, input->results[0], operation->result->size);
	for (size_t i = 1; i < input->count; i++)
		struct_add_counts(operation->result, total, input->results[i]);
	return 0;
}

int order_by_place(const void *request, struct ranked_record a, struct ranked_record b)
{
	return ORDER(a.place, b.place);
}

static const struct struct_field view_request_fields[] = {
	FIELD_HEAD(struct view_request, head, .optional = true),
	FIELD_DIGEST(struct view_request, backbone),
	FIELD_BOOL(struct view_request, quick),
};
const struct struct_type view_request_type = STRUCT_TYPE(struct view_request, view_request_fields);

int operation_open_view(struct operation_call *call, struct view *view,
			const struct view_request *request, struct error *err)
{
	const struct digest *key = digest_is_zero(&request->backbone) ? NULL : &request->backbone;
	int ret;

	*view = (struct view){ 0 };
	ret = catalog_begin_read(call->ctx->catalog, err);
	if (ret)
		return ret;
	ret = view_open(view, call->ctx->catalog, key, request->head, err);
	if (ret != -ENOENT || !view->layer_count)
		return ret;
	if (!call->is_remote)
		return ERROR_NOTHING_THERE;
	call->absence = *err;
	return 0;
}

int operation_close_view(struct operation_call *call, struct view *view, int status,
			 struct error *err)
{
	view_close(view);
	return catalog_end(call->ctx->catalog, status, err);
}
