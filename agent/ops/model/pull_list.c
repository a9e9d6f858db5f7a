// SPDX-License-Identifier: MIT
#include "ops/model/pull_list.h"

#include <stdlib.h>

#include "catalog/backbones.h"
#include "ingest/pinned_hub_commits.h"

static int add_entry(struct model_entries *result, struct memory_pool *pool,
		     struct model_entry entry, struct error *err)
{
	struct model_entry *added = pool_append(pool, result->entries, result->count);

	entry.model = pool_copy_text(pool, entry.model);
	entry.folder = pool_copy_text(pool, entry.folder);
	entry.commit = pool_copy_text(pool, entry.commit);
	if (!added || pool->failed)
		return error_memory(err);
	*added = entry;
	return 0;
}

static int pull_model(struct model_entries *result, struct memory_pool *pool, const char *given,
		      download_progress *progress, struct error *err)
{
	char name[PATH_MAX], folder[PATH_MAX];
	struct model_entry entry;
	struct model *model;
	int ret;

	ret = model_resolve_name(name, given, err);
	if (ret)
		return ret;
	if (*name != '/') {
		ret = hub_pull(folder, name, NULL, progress, err);
		/* Offline, a model that is here and sound is as pulled as it can be. */
		if (ret && (ret != -ENETDOWN || hub_find(folder, name, &(struct error){ 0 })))
			return error_wrap(err, ret, "cannot get the model %s", name);
	}
	ret = model_open_commit(&model, name, *name == '/' ? NULL : path_name(folder), FIT_DEFAULT,
				NULL, err);
	if (ret)
		return ret;
	entry = (struct model_entry){ .model = model->name,
				      .folder = model->folder,
				      .commit = *model->commit ? model->commit : NULL };
	ret = add_entry(result, pool, entry, err);
	model_close(model);
	return ret;
}

static int pull(struct operation_call *call, const void *argument, void *answer, struct error *err)
{
	const struct model_pull_request *request = argument;
	const struct labeller *in_use = call->ctx->labeller;
	struct backbone usual = { .model = DEFAULT_MODEL };
	struct catalog *catalog = call->ctx->catalog;
	struct model_entries *result = answer;
	int ret = 0;

	if (!request->names.count && !in_use)
		ret = backbone_find_default(catalog, &usual, err);
	if (ret >= 0 && !request->names.count)
		ret = pull_model(result, call->pool, in_use ? in_use->backbone.model : usual.model,
				 request->progress, err);
	for (size_t i = 0; !ret && i < request->names.count; i++)
		ret = pull_model(result, call->pool, request->names.words[i], request->progress,
				 err);
	if (ret || !catalog_exists(catalog))
		return ret;

	for (size_t i = 0; i < result->count; i++) {
		const struct model_entry *entry = &result->entries[i];

		if (!entry->commit)
			continue;
		ret = catalog_begin_write(catalog, err);
		if (!ret)
			ret = pin_store(catalog, entry->model, entry->commit, err);
		ret = catalog_end(catalog, ret, err);
		if (ret)
			return error_wrap(err, ret,
					  "%s is downloaded, but the catalog keeps its commit",
					  entry->model);
	}
	return 0;
}

struct listing {
	struct model_entries *result;
	struct memory_pool *pool;
	struct backbone *backbones;
	size_t backbone_count;
	struct error *err;
};

static int add_cached(void *context, const char *name, const char *folder)
{
	struct listing *listing = context;
	struct model_entry entry = {
		.model = name,
		.fit = fit_name(FIT_DEFAULT),
		.is_default = !listing->backbone_count && !strcmp(name, DEFAULT_MODEL),
	};

	for (size_t i = 0; i < listing->backbone_count; i++)
		if (!strcmp(listing->backbones[i].model, name))
			return 0;
	return add_entry(listing->result, listing->pool, entry, listing->err);
}

static int list(struct operation_call *call, const void *request, void *result, struct error *err)
{
	struct listing listing = { .result = result, .pool = call->pool, .err = err };
	struct catalog *catalog = call->ctx->catalog;
	int ret = backbones_list(catalog, &listing.backbones, &listing.backbone_count, err);

	for (size_t i = 0; !ret && i < listing.backbone_count; i++) {
		const struct backbone *backbone = &listing.backbones[i];
		struct model_entry entry = { .model = backbone->model,
					     .fit = fit_name(backbone->fit),
					     .is_default = !i,
					     .int8 = backbone->int8,
					     .copies = backbone->copies.design.side };
		int64_t stale;

		if (backbone_is_cache(backbone))
			break;
		ret = backbone_coverage(catalog, backbone->id, &entry.photos, &stale, err);
		if (!ret)
			ret = add_entry(result, call->pool, entry, err);
	}
	if (!ret)
		ret = hub_each(add_cached, &listing, err);
	free(listing.backbones);
	return ret;
}

static const struct struct_field pull_fields[] = { FIELD_WORDS(struct model_pull_request, names) };
static const struct struct_type pull_type = STRUCT_TYPE(struct model_pull_request, pull_fields);

static const struct struct_field entry_fields[] = {
	FIELD_TEXT(struct model_entry, model),
	FIELD_TEXT(struct model_entry, folder, .optional = true),
	FIELD_TEXT(struct model_entry, commit, .optional = true),
	FIELD_TEXT(struct model_entry, fit, .optional = true),
	FIELD_BOOL(struct model_entry, is_default),
	FIELD_BOOL(struct model_entry, int8),
	FIELD_BOOL(struct model_entry, copies),
	FIELD_COUNT(struct model_entry, photos),
};
static const struct struct_type entry_type = STRUCT_TYPE(struct model_entry, entry_fields);

static const struct struct_field result_fields[] = {
	FIELD_LIST(struct model_entries, entries, count, &entry_type),
};
static const struct struct_type result_type = STRUCT_TYPE(struct model_entries, result_fields);

const struct operation model_pull_operation = {
	.name = "model pull",
	.callers = ROLES_IN_CHARGE,
	.answerers = ROLE_BOTH,
	.request = &pull_type,
	.result = &result_type,
	.run = pull,
};
OPERATION_REGISTER(model_pull_operation);

const struct operation model_list_operation = {
	.name = "model list",
	.callers = ROLES_IN_CHARGE,
	.answerers = ROLE_BOTH,
	.result = &result_type,
	.run = list,
};
OPERATION_REGISTER(model_list_operation);
