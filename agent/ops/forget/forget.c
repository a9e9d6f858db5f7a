// SPDX-License-Identifier: MIT
#include "ops/forget/forget.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/text.h"
#include "catalog/maintenance/maintenance.h"
#include "ops/common_types.h"
#include "ops/forget/roots.h"

struct forgetting {
	struct catalog *catalog;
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
	struct forgotten_path erased = { .path = pool_copy_text(forgetting->pool, path),
					 .shared = shared };
	struct photo photo;
	int ret = photo_find(forgetting->catalog, &photo, path, forgetting->err);

	if (ret < 0)
		return ret;
	if (ret)
		erased.digest = photo.content.digest;
	if (!erased.path ||
	    !pool_append(forgetting->pool, forgetting->erased, forgetting->erased_count))
		return error_memory(forgetting->err);
	forgetting->erased[forgetting->erased_count - 1] = erased;
	return 0;
}

static int compare_path(const void *path, const void *erased)
{
	return strcmp(path, ((const struct forgotten_path *)erased)->path);
}

/* The paths below a folder lie together, though not always right after the folder's own. */
static int compare_folder(const void *folder, const void *erased)
{
	const char *path = ((const struct forgotten_path *)erased)->path;
	size_t length = strcmp(folder, "/") ? strlen(folder) : 0;

	return strncmp(folder, path, length) ?: '/' - (uint8_t)path[length];
}

static bool has_erased_within(const struct forgetting *forgetting, const char *root)
{
	size_t count = forgetting->erased_count, size = sizeof(*forgetting->erased);

	return count &&
		(bsearch(root, forgetting->erased, count, size, compare_path) ||
		 bsearch(root, forgetting->erased, count, size, compare_folder));
}

static int erase_photos(struct forgetting *forgetting, struct catalog_context *ctx,
			const struct forget_request *request, struct error *err)
{
	struct forget_visitor visitor = { .tainted = add_tainted,
					  .path = add_erased,
					  .context = forgetting };
	struct forget_result *result = forgetting->result;
	size_t *ends = pool_calloc(forgetting->pool, result->path_count, sizeof(*ends));
	struct forget_roots roots = { 0 };
	int ret;

	if (!ends)
		return error_memory(err);
	for (size_t i = 0; i < result->path_count; i++) {
		size_t first = roots.list.count;

		ret = forget_roots_add(&roots, ctx, request->paths.words[i], err);
		if (ret)
			goto out;
		ends[i] = roots.list.count;
		ret = forget_roots_add_unscanned(&roots, ctx, first, err);
		if (ret)
			goto out;
		result->matched[i] = roots.list.count > ends[i];
		result->has_unscanned |= result->matched[i];
		ends[i] = roots.list.count;
	}
	ret = catalog_forget(ctx->catalog, roots.list.words, roots.list.count, request->dry_run,
			     &visitor, err);
	/* Each path has at least one root. */
	for (size_t root = 0, i = 0; root < roots.list.count; root++) {
		i += root == ends[i];
		result->matched[i] |= has_erased_within(forgetting, roots.list.words[root]);
	}
out:
	forget_roots_release(&roots);
	return ret;
}

/* The log names no path, since it may be one that was forgotten before. */
static void log_outcome(const struct forget_result *result)
{
	size_t unmatched = 0;

	for (size_t i = 0; i < result->head_count; i++)
		log_warning(
			"version %d of the head '%s' learned from photos that are now forgotten",
			result->heads[i].version, result->heads[i].head);
	for (size_t i = 0; i < result->path_count; i++)
		unmatched += !result->matched[i];
	if (unmatched)
		log_warning("an order to forget found no photo here at %s of its %s path%s",
			    text_number(unmatched), text_number(result->path_count),
			    text_plural(result->path_count));
}

static int forget(struct operation_call *call, const void *argument, void *answer,
		  struct error *err)
{
	const struct forget_request *request = argument;
	struct forget_result *result = answer;
	struct forgetting forgetting = {
		.catalog = call->ctx->catalog, .pool = call->pool, .result = result, .err = err
	};
	int ret = 0, sent = 0;

	result->path_count = request->paths.count;
	result->matched = pool_calloc(call->pool, result->path_count, 1);
	if (!result->matched)
		return error_memory(err);
	if (catalog_exists(call->ctx->catalog))
		ret = erase_photos(&forgetting, call->ctx, request, err);

	/* A failure may come after the commit, and a second run would not list those paths. */
	for (size_t i = 0; !sent && !(ret && call->is_remote) && i < forgetting.erased_count; i++)
		sent = call->emit(call, &forgetting.erased[i], err);
	if (ret && !request->dry_run)
		error_prefix(err, "not everything is erased yet%s",
			     call->is_remote ? "" : ", so run this again");
	if (ret)
		return ret;
	if (request->is_deferred)
		log_outcome(result);
	return sent;
}

static int merge(void *answer, const struct merge_input *input, struct error *err)
{
	const struct forget_request *request = input->request;
	struct forget_result *total = answer;
	struct forgetting forgetting = { .pool = input->pool, .result = total, .err = err };
	int ret = 0;

	total->path_count = request->paths.count;
	total->matched = pool_calloc(input->pool, total->path_count, 1);
	if (!total->matched)
		return error_memory(err);
	for (size_t i = 0; i < input->count; i++) {
		const struct forget_result *part = input->results[i];

		total->has_unscanned |= part->has_unscanned;
		for (size_t k = 0; k < MIN(part->path_count, total->path_count); k++)
			total->matched[k] |= part->matched[k];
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
	FIELD_DIGEST(struct forgotten_path, digest),
};
static const struct struct_type record_type = STRUCT_TYPE(struct forgotten_path, record_fields);

static const struct struct_field tainted_fields[] = {
	FIELD_HEAD(struct tainted_version, head),
	FIELD_INT(struct tainted_version, version, 0, INT_MAX),
};
static const struct struct_type tainted_type = STRUCT_TYPE(struct tainted_version, tainted_fields);

static const struct struct_field result_fields[] = {
	FIELD_LIST(struct forget_result, heads, head_count, &tainted_type),
	FIELD_ARRAY(struct forget_result, matched, path_count),
	FIELD_BOOL(struct forget_result, has_unscanned),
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

static int is_outside(void *context, const struct photo *photo)
{
	const struct word_list *roots = context;

	for (size_t i = 0; i < roots->count; i++)
		if (path_within(photo->path, roots->words[i]))
			return false;
	return true;
}

static int find_kept(struct operation_call *call, const void *argument, void *answer,
		     struct error *err)
{
	const struct find_kept_request *request = argument;
	struct catalog *catalog = call->ctx->catalog;
	struct find_kept_result *result = answer;
	struct forget_roots roots = { 0 };
	int ret = 0;

	result->count = request->count;
	result->kept = pool_calloc(call->pool, result->count, 1);
	if (!result->kept)
		return error_memory(err);
	for (size_t i = 0; !ret && i < request->forgotten.count; i++)
		ret = forget_roots_add(&roots, call->ctx, request->forgotten.words[i], err);
	for (size_t i = 0; ret >= 0 && i < request->count; i++) {
		struct content content;

		ret = content_find(catalog, &content, &request->photos[i], err);
		if (ret > 0)
			ret = photos_visit_sources(catalog, content.id, INT64_MAX, is_outside,
						   &roots.list, err);
		result->kept[i] = ret > 0;
	}
	forget_roots_release(&roots);
	return MIN(ret, 0);
}

static const struct struct_field kept_request_fields[] = {
	FIELD_WORDS(struct find_kept_request, forgotten, .is_path = true),
	FIELD_ARRAY(struct find_kept_request, photos, count),
};
static const struct struct_type kept_request_type =
	STRUCT_TYPE(struct find_kept_request, kept_request_fields);

static const struct struct_field kept_result_fields[] = {
	FIELD_ARRAY(struct find_kept_result, kept, count),
};
static const struct struct_type kept_result_type =
	STRUCT_TYPE(struct find_kept_result, kept_result_fields);

const struct operation find_kept_operation = {
	.name = "find kept",
	.callers = ROLES_IN_CHARGE,
	.answerers = ROLE_STORE,
	.request = &kept_request_type,
	.result = &kept_result_type,
	.run = find_kept,
};
OPERATION_REGISTER(find_kept_operation);
