// SPDX-License-Identifier: MIT
/*
 * Only the store that had a photo knows which versions learned from it, but every member holds
 * their weights. So the store announces them, the leader marks them in the registry, and
 * each member marks them in its catalog, where "gc" drops them.
 */
#include <stdlib.h>

#include "catalog/head_versions.h"
#include "cluster/node/internal.h"

/* The version registry lists no more, and "gc" drops any older anyway. */
#define ANNOUNCED_VERSIONS (2UL * VERSIONS_KEPT)

int taint_describe(json_t *head_state, struct catalog_context *ctx, const char *head,
		   struct error *err)
{
	json_t *numbers = json_array();
	struct version *versions;
	size_t count;
	int ret = versions_list(ctx->catalog, context_backbone(ctx)->id, head, &versions, &count,
				err);

	for (size_t i = count - MIN(count, ANNOUNCED_VERSIONS); !ret && i < count; i++)
		if (versions[i].tainted &&
		    json_array_append_new(numbers, json_integer(versions[i].number)))
			ret = error_memory(err);
	free(versions);
	if (json_object_set_new(head_state, "tainted", numbers))
		return error_memory(err);
	return ret;
}

struct gathering {
	const struct catalog_context *ctx;
	const struct member *members;
	size_t count;
	bool changed;
};

static int mark_head(json_t *head, const json_t *numbers, struct gathering *gathering)
{
	for (size_t i = 0; i < json_array_size(numbers); i++) {
		int number = (int)json_integer_value(json_array_get(numbers, i));
		json_t *version = registry_version(head, number);

		if (!version || json_object_get(version, "tainted"))
			continue;
		gathering->changed = true;
		if (json_object_set_new(version, "tainted", json_true()))
			return -1;
	}
	return 0;
}

static int mark_registry(json_t *registry, void *context)
{
	struct gathering *gathering = context;
	json_t *heads = registry_heads(registry, context_backbone(gathering->ctx)), *head_state;
	const char *name;
	int failed = 0;

	for (size_t i = 0; i < gathering->count; i++) {
		const json_t *report = gathering->members[i].report;

		if (check_backbone(gathering->ctx, report, &(struct error){ 0 }))
			continue;
		json_object_foreach(json_object_get(report, "courses"), name, head_state)
			failed |= mark_head(json_object_get(heads, name),
					    json_object_get(head_state, "tainted"), gathering);
	}
	return failed;
}

/* A copy is marked first, since there is seldom anything to change. */
int taint_gather(struct cluster_node *node, struct catalog_context *ctx,
		 const struct member *members, size_t count, struct error *err)
{
	struct gathering gathering = { .ctx = ctx, .members = members, .count = count };
	json_t *registry = registry_value(&node->registry), *copy = json_deep_copy(registry);
	int ret = mark_registry(copy, &gathering) ? error_memory(err) : 0;

	json_decref(copy);
	json_decref(registry);
	if (ret || !gathering.changed)
		return ret;
	ret = registry_change(&node->registry, ctx->catalog, node->epoch, mark_registry, &gathering,
			      err);
	kv_notify(node->cluster->kv);
	return ret;
}

int taint_follow(struct catalog_context *ctx, const json_t *registry, struct error *err)
{
	const json_t *heads = registry_heads(registry, context_backbone(ctx));
	struct catalog *catalog = ctx->catalog;
	struct version *versions;
	size_t count;
	int ret = versions_list(catalog, context_backbone(ctx)->id, NULL, &versions, &count, err);

	for (size_t i = 0; !ret && i < count; i++) {
		const json_t *head = json_object_get(heads, versions[i].head);

		if (versions[i].tainted ||
		    !json_object_get(registry_version(head, versions[i].number), "tainted"))
			continue;
		ret = catalog_begin_write(catalog, err);
		if (!ret)
			ret = version_taint(catalog, versions[i].id, err);
		ret = catalog_end(catalog, ret, err);
	}
	free(versions);
	return ret;
}
