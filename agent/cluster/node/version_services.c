// SPDX-License-Identifier: MIT
/* What a member answers about the versions that it has. */
#include "cluster/node/head_calls.h"
#include "cluster/node/internal.h"
#include "ops/versions.h"

static const struct struct_field registry_fields[] = {
	FIELD_JSON(struct signed_registry, registry, .optional = true),
};
const struct struct_type signed_registry_type =
	STRUCT_TYPE(struct signed_registry, registry_fields);

static int serve_registry(struct operation_call *call, const void *request, void *result,
			  struct error *err)
{
	json_t *sealed = registry_sealed(&call_link_state(call)->node->registry);

	if (sealed && !pool_adopt_json(call->pool, sealed))
		return error_memory(err);
	((struct signed_registry *)result)->registry = sealed;
	return 0;
}

const struct operation registry_operation = {
	.name = "registry",
	.callers = ROLE_TUNER,
	.answerers = ROLE_BOTH,
	.result = &signed_registry_type,
	.run = serve_registry,
};

static const struct struct_field update_fields[] = {
	FIELD_TEXT(struct update_request, head),
	FIELD_INT(struct update_request, version, 0, INT32_MAX),
	FIELD_INT(struct update_request, base, 0, INT32_MAX),
	FIELD_DIGEST(struct update_request, base_digest),
	FIELD_BOOL(struct update_request, with_validation),
};

/* The caller's version is a base only if it is the very one that is here. */
static int pack_version(struct operation_call *call, const void *request, void *result,
			struct error *err)
{
	const struct backbone *backbone = context_backbone(call->ctx);
	struct head_version version = { 0 }, base = { 0 };
	struct catalog *catalog = call->ctx->catalog;
	const struct update_request *in = request;
	struct digest digest;
	int number = in->base;
	int ret = head_version_load(&version, catalog, backbone, in->head, in->version, err);

	if (!ret)
		ret = error_no_version(err, in->head);
	if (ret > 0 && number)
		ret = update_find(catalog, backbone, in->head, &number, &digest, err);
	if (ret > 0 && number && digest_equal(&digest, &in->base_digest))
		ret = head_version_load(&base, catalog, backbone, in->head, number, err);
	if (ret >= 0)
		ret = update_pack(result, call->pool, &version, base.weights ? &base : NULL,
				  in->with_validation, err);
	head_version_release(&base);
	head_version_release(&version);
	return ret;
}

const struct operation update_operation = {
	.name = "update",
	.callers = ROLE_BOTH | ROLE_ADMIN,
	.answerers = ROLE_BOTH,
	.request = &(const struct struct_type)STRUCT_TYPE(struct update_request, update_fields),
	.result = &head_update_type,
	.run = pack_version,
};

/* A tuner that stood by at the time has not seen each version serve, so the registry decides. */
int serve_history(struct operation_call *call, const void *request, void *result, struct error *err)
{
	json_t *registry = registry_value(&call_link_state(call)->node->registry);
	const json_t *heads = registry_heads(registry, context_backbone(call->ctx));
	struct history *history = result;
	int ret = history_operation.run(call, request, result, err);

	for (size_t i = 0; !ret && i < history->count; i++) {
		struct version *version = &history->versions[i];
		const json_t *head = json_object_get(heads, version->head);
		const json_t *entry = registry_version(head, version->number);

		version->serving = fields_number(head, "serving") == version->number;
		version->published |= json_is_true(json_object_get(entry, "published"));
	}
	json_decref(registry);
	return ret;
}
