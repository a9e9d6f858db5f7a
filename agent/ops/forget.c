// SPDX-License-Identifier: MIT
#include "ops/forget.h"

#include "base/log.h"
#include "catalog/maintenance/maintenance.h"
#include "ops/common_types.h"

struct forgetting {
	struct memory_pool *pool;
	struct forget_result *result;
	struct forgotten_path *erased; /* in order of path */
	size_t erased_count;
	struct error *err;
};

static int add_tainted(void *context, const char *head, int version)
{
	struct forgetting *forgetting = context;
	struct forget_result *result = forgetting->result;
	struct tainted_version *added;

	for (size_t i = 0; i < result->head_count; i++)
		if (result->heads[i].version == version && !strcmp(result->heads[i].head, head))
			return 0;
	added = pool_append(forgetting->pool, result->heads, result->head_count);
	if (added)
		*added = (struct tainted_version){ .head = pool_copy_text(forgetting->pool, head),
						   .version = version };
	return forgetting->pool->failed ? error_memory(forgetting->err) : 0;
}

static int add_erased(void *context, const char *path, bool shared)
{
	struct forgetting *forgetting = context;
	struct forgotten_path *added =
		pool_append(forgetting->pool, forgetting->erased, forgetting->erased_count);

	if (added)
		*added = (struct forgotten_path){ .path = pool_copy_text(forgetting->pool, path),
						  .shared = shared };
	return forgetting->pool->failed ? error_memory(forgetting->err) : 0;
}

static int forget(struct operation_call *call, const void *argument, void *answer,
		  struct error *err)
{
	const struct forget_request *request = argument;
	struct forget_result *result = answer;
	struct forgetting forgetting = { .pool = call->pool, .result = result, .err = err };
	struct forget_visitor visitor = { .tainted = add_tainted,
					  .path = add_erased,
					  .context = &forgetting };
	int sent = 0;
	int ret = catalog_forget(call->ctx->catalog, request->paths.words, request->paths.count,
				 request->dry_run, &visitor, err);

	if (call->pool->failed)
		return error_memory(err);
	/* A failure may come after the commit, and a second run would not list those paths. */
	for (size_t i = 0; !sent && !(ret && call->is_remote) && i < forgetting.erased_count; i++)
		sent = call->emit(call, &forgetting.erased[i], err);
	if (ret)
		return error_wrap(err, ret, "not everything is erased yet%s",
				  call->is_remote ? "" : ", so run this again");
	for (size_t i = 0; request->is_deferred && i < result->head_count; i++)
		log_warning(
			"version %d of the head '%s' learned from photos that are now forgotten",
			result->heads[i].version, result->heads[i].head);
	return sent;
}

static int merge(void *total, const struct merge_input *input, struct error *err)
{
	struct forgetting forgetting = { .pool = input->pool, .result = total, .err = err };
	int ret = 0;

	for (size_t i = 0; i < input->count; i++) {
		const struct forget_result *part = input->results[i];

		for (size_t k = 0; !ret && k < part->head_count; k++)
			ret = add_tainted(&forgetting, part->heads[k].head, part->heads[k].version);
	}
	return ret;
}

static const struct struct_field request_fields[] = {
	FIELD_WORDS(struct forget_request, paths, .is_path = true),
	FIELD_BOOL(struct forget_request, dry_run),
};
static const struct struct_type request_type = STRUCT_TYPE(struct forget_request, request_fields);

static const struct struct_field record_fields[] = {
	FIELD_PATH(struct forgotten_path, path),
	FIELD_BOOL(struct forgotten_path, shared),
};
static const struct struct_type record_type = STRUCT_TYPE(struct forgotten_path, record_fields);

static const struct struct_field tainted_fields[] = {
	FIELD_HEAD(struct tainted_version, head),
	FIELD_INT(struct tainted_version, version, 0, INT_MAX),
};
static const struct struct_type tainted_type = STRUCT_TYPE(struct tainted_version, tainted_fields);

static const struct struct_field result_fields[] = {
	FIELD_LIST(struct forget_result, heads, head_count, &tainted_type),
};
static const struct struct_type result_type = STRUCT_TYPE(struct forget_result, result_fields);

const struct operation forget_operation = {
	.name = "forget",
	.callers = ROLES_IN_CHARGE,
	.answerers = ROLE_STORE,
	.changes = true,
	.request = &request_type,
	.record = &record_type,
	.result = &result_type,
	.run = forget,
	.merge = merge,
};
OPERATION_REGISTER(forget_operation);
