// SPDX-License-Identifier: MIT
/* Taking up the leader's int8 calibration, without which a member's features would be others. */
#include "cluster/node/internal.h"
#include "ops/model/use.h"

static int adopt_calibration(struct cluster_node *node, struct catalog_context *ctx,
			     const char *leader, const struct digest *key, struct error *err)
{
	const struct backbone *own = context_backbone(ctx);
	struct model_use_request request = {
		.choice = { .model = own->model, .fit = own->fit, .exact = true },
		.key = key,
	};
	struct memory_pool pool = { 0 };
	struct operation_call call = { .host = node->host, .ctx = ctx, .pool = &pool };
	struct calibration_result result;
	struct link *link;
	int ret;

	ret = cluster_dial(node->cluster, leader, ROLE_TUNER, &link, err);
	if (ret)
		goto out;
	ret = call_operation(link, &calibration_operation, NULL, &result, &pool, err);
	link_close(link);
	if (ret)
		goto out;
	request.choice.calibration = result.packed;
	ret = model_use_operation.run(&call, &request, NULL, err);
out:
	pool_release(&pool);
	return ret ? error_wrap(err, ret, "cannot take up the cluster's int8 calibration yet") : 0;
}

int follow_calibration(struct cluster_node *node, struct catalog_context *ctx,
		       struct digest *followed, struct error *err)
{
	json_t *registry = registry_value(&node->registry);
	struct digest key, origin;
	int ret = 0;

	if (!digest_from_hex(&key, fields_text(registry, "backbone")) ||
	    digest_equal(&key, followed))
		goto out;
	if (digest_from_hex(&origin, fields_text(registry, "origin")) &&
	    digest_equal(&origin, &ctx->labeller->model->key) &&
	    !digest_equal(&key, &context_backbone(ctx)->key) &&
	    strcmp(registry_leader(registry), node_name(node)) != 0)
		ret = adopt_calibration(node, ctx, registry_leader(registry), &key, err);
	if (!ret)
		*followed = key;
out:
	json_decref(registry);
	return ret;
}
