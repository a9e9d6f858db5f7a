// SPDX-License-Identifier: MIT
/* What a member answers about the heads that it has. */
#include <stdlib.h>

#include "cluster/node/internal.h"
#include "cluster/head_update.h"
#include "exchange/records.h"
#include "train/export.h"

static int serve_registry(struct call *call, struct error *err)
{
	return call_return(
		call, json_pack("{so*}", "ledger", registry_sealed(&call->node->registry)), err);
}

/* Needs a snapshot. The caller's version is a base only if it is the very one that is here. */
static int load_base(struct head_version *base, const struct call *call, const char *head,
		     struct error *err)
{
	const struct backbone *backbone = context_backbone(call->ctx);
	int version = (int)fields_number(call->request->fields, "base"), ret;
	struct digest ours, theirs;

	if (!version ||
	    !digest_from_hex(&theirs, fields_text(call->request->fields, "base_digest")))
		return 0;
	ret = update_find(call->ctx->catalog, backbone, head, &version, &ours, err);
	if (ret > 0 && digest_equal(&ours, &theirs))
		ret = head_version_load(base, call->ctx->catalog, backbone, head, version, err);
	return MIN(ret, 0);
}

/* Needs a snapshot. */
static int load_wanted(struct head_version *head_version, const struct call *call,
		       struct error *err)
{
	const char *head = fields_text(call->request->fields, "head");
	int ret =
		head_version_load(head_version, call->ctx->catalog, context_backbone(call->ctx),
				  head, (int)fields_number(call->request->fields, "version"), err);

	return ret ? MIN(ret, 0) : error_no_version(err, head);
}

static int serve_update(struct call *call, struct error *err)
{
	const json_t *fields = call->request->fields;
	struct catalog *catalog = call->ctx->catalog;
	struct head_version head_version = { 0 }, base = { 0 };
	int ret = catalog_begin_read(catalog, err) ?: load_wanted(&head_version, call, err);

	ret = catalog_end(catalog, ret ?: load_base(&base, call, head_version.stored.name, err),
			  err);
	if (!ret)
		ret = update_pack(&call->result, &head_version, base.weights ? &base : NULL,
				  json_is_true(json_object_get(fields, "trial")), err);
	head_version_release(&base);
	head_version_release(&head_version);
	return ret;
}

static int serve_weights(struct call *call, struct error *err)
{
	const struct labeller *labeller = call->ctx->labeller;
	struct catalog *catalog = call->ctx->catalog;
	struct head_version head_version = { 0 };
	int ret = catalog_begin_read(catalog, err) ?: load_wanted(&head_version, call, err);

	ret = catalog_end(catalog, ret, err) ?:
		head_version_export(&call->result.data, &head_version, labeller->backbone.model,
				    labeller->model, err);
	head_version_release(&head_version);
	return ret;
}

/* A tuner that was a standby at the time has not seen each version serve, so the version registry has the say. */
static json_t *describe_version(const struct version *version, const json_t *heads)
{
	const json_t *head = json_object_get(heads, version->head);
	bool published = version->published ||
		json_is_true(json_object_get(registry_version(head, version->number), "published"));

	return json_pack("{ss si sI sb sb so}", "head", version->head, "version", version->number,
			 "classes", (json_int_t)version->class_count, "serving",
			 fields_number(head, "serving") == version->number, "published", published,
			 "training", update_describe_training(&version->training));
}

static int serve_history(struct call *call, struct error *err)
{
	const char *head = json_string_value(json_object_get(call->request->fields, "head"));
	const struct backbone *backbone = context_backbone(call->ctx);
	json_t *registry = registry_value(&call->node->registry), *list = json_array();
	struct version *versions;
	size_t count;
	int ret = versions_list(call->ctx->catalog, backbone->id, head, &versions, &count, err);

	for (size_t i = 0; !ret && i < count; i++)
		if (json_array_append_new(
			    list,
			    describe_version(&versions[i], registry_heads(registry, backbone))))
			ret = error_memory(err);
	free(versions);
	json_decref(registry);
	return call_return(call, json_pack("{so so}", "versions", list, "model", records_string(backbone->model)), err) ?:
		ret;
}

/* clang-format off */
const struct service_entry head_services[] = {
	{ "ledger",	serve_registry,	ROLE_TUNER,		ROLE_BOTH },
	{ "update",	serve_update,	ROLE_BOTH | ROLE_ADMIN,	ROLE_BOTH },
	{ "weights",	serve_weights,	ROLE_BOTH | ROLE_ADMIN,	ROLE_TUNER },
	{ "history",	serve_history,	ROLE_BOTH | ROLE_ADMIN,	ROLE_TUNER },
	{ 0 },
};
/* clang-format on */
