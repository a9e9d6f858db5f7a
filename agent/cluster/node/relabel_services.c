// SPDX-License-Identifier: MIT
/*
 * What a store adds to the relabel operation: it first fetches the versions that should serve. As a
 * baseline, it can also send its photos to the tuner, which computes their features.
 */
#include "base/queue.h"
#include "cluster/node/head_calls.h"
#include "cluster/node/internal.h"
#include "image/picture.h"
#include "infer/inference_queue.h"
#include "ops/common_types.h"
#include "ops/relabel.h"

/* Each has a link of its own. */
#define PHOTOS_IN_FLIGHT 8

struct compute_request {
	const char *model;
	struct digest backbone;
	struct slice photo;
};

static const struct struct_field request_fields[] = {
	FIELD_TEXT(struct compute_request, model),
	FIELD_DIGEST(struct compute_request, backbone),
	FIELD_BYTES(struct compute_request, photo),
};
static const struct struct_type request_type = STRUCT_TYPE(struct compute_request, request_fields);

struct compute_result {
	struct photo_facts facts;
	half *features;
	size_t count;
	half *regions;
	size_t regions_size;
};

static const struct struct_field result_fields[] = {
	FIELD_STRUCT(struct compute_result, facts, &photo_facts_type),
	FIELD_HALVES(struct compute_result, features, count),
	FIELD_ARRAY(struct compute_result, regions, regions_size),
};
static const struct struct_type result_type = STRUCT_TYPE(struct compute_result, result_fields);

static int serve_compute(struct operation_call *call, const void *argument, void *answer,
			 struct error *err)
{
	const struct compute_request *request = argument;
	struct inference_request inference = { .photo = request->photo };
	struct inference_queue **queue = &call_link_state(call)->inference_queue;
	struct compute_result *result = answer;
	char hex[DIGEST_HEX_SIZE];
	int ret;

	ret = check_backbone_key(call->ctx, request->model, digest_to_hex(&request->backbone, hex),
				 err);
	if (ret)
		return ret;
	if (!*queue) {
		ret = node_borrow_inference_queue(call_link_state(call)->node, queue, err);
		if (ret)
			return ret;
	}
	ret = request_make_room(&inference, &call->ctx->labeller->loaded, err);
	if (ret)
		return ret;
	if (!pool_adopt(call->pool, inference.features))
		return error_memory(err);
	if (inference_queue_label(*queue, &inference))
		return error_set(err, inference.status, "%s", inference.err.message);
	*result = (struct compute_result){ .facts = inference.facts,
					   .features = inference.features,
					   .count = context_backbone(call->ctx)->feature_count,
					   .regions = inference.regions,
					   .regions_size = inference.regions_size };
	return 0;
}

const struct operation compute_operation = {
	.name = "compute",
	.callers = ROLE_STORE,
	.answerers = ROLE_TUNER,
	.request = &request_type,
	.result = &result_type,
	.run = serve_compute,
};

struct tuner_encoder {
	struct remote_encoder encoder;
	const struct backbone *backbone;
	struct link *links[PHOTOS_IN_FLIGHT];
	struct queue *idle; /* links */
};

static int compute_on_tuner(struct remote_encoder *encoder, struct inference_request *inference,
			    struct slice photo, struct error *err)
{
	struct tuner_encoder *tuner = container_of(encoder, struct tuner_encoder, encoder);
	struct compute_request request = { .model = tuner->backbone->model,
					   .backbone = tuner->backbone->key,
					   .photo = photo };
	struct link *link = queue_pop(tuner->idle);
	struct memory_pool pool = { 0 };
	struct reply_reader reader = { .link = link,
				       .operation = &compute_operation,
				       .pool = &pool };
	struct compute_result result;
	int ret = call_operation(&reader, &request, &result, err);

	if (!ret &&
	    (result.count != tuner->backbone->feature_count ||
	     result.regions_size != inference->regions_size))
		ret = error_malformed(err, "it has the wrong number of features");
	if (!ret) {
		inference->facts = result.facts;
		memcpy(inference->features, result.features, result.count * sizeof(half));
		if (result.regions_size)
			memcpy(inference->regions, result.regions,
			       result.regions_size * sizeof(half));
	} else if (ret != ERROR_UNDECODABLE) {
		ret = error_wrap(err, -EREMOTEIO, "%s", link_peer(link)->name);
	}
	pool_release(&pool);
	queue_push(tuner->idle, link);
	return ret;
}

static int dial_tuner(struct tuner_encoder *tuner, struct cluster_node *node, struct error *err)
{
	json_t *registry = registry_value(&node->registry);
	const char *leader = registry_leader(registry);
	int ret = leader ? 0 : error_set(err, -EHOSTDOWN, "no tuner has led the cluster yet");

	for (size_t i = 0; !ret && i < PHOTOS_IN_FLIGHT; i++) {
		ret = cluster_dial(node->cluster, leader, ROLE_TUNER, &tuner->links[i], err);
		if (ret)
			error_prefix(err, "%s", leader);
		else
			queue_push(tuner->idle, tuner->links[i]);
	}
	json_decref(registry);
	return ret;
}

int serve_relabel(struct operation_call *call, const void *argument, void *answer,
		  struct error *err)
{
	struct cluster_node *node = call_link_state(call)->node;
	const struct relabel_request *request = argument;
	struct relabel_result *result = answer;
	struct tuner_encoder tuner = {
		.encoder = { .compute = compute_on_tuner, .threads = PHOTOS_IN_FLIGHT },
		.backbone = context_backbone(call->ctx),
	};
	int ret;

	ret = registry_follow(&node->registry, call->ctx->catalog, err);
	if (ret)
		return ret;
	ret = follower_follow_heads(node, call->ctx, err);
	if (ret)
		return ret;
	if (!request->central)
		return relabel_operation.run(call, request, result, err);

	tuner.idle = queue_create(PHOTOS_IN_FLIGHT);
	if (!tuner.idle)
		return error_memory(err);
	ret = dial_tuner(&tuner, node, err);
	call->ctx->remote_encoder = &tuner.encoder;
	if (!ret)
		ret = relabel_operation.run(call, request, result, err);
	call->ctx->remote_encoder = NULL;
	for (size_t i = 0; i < PHOTOS_IN_FLIGHT && tuner.links[i]; i++) {
		result->network_bytes += link_bytes(tuner.links[i]);
		link_close(tuner.links[i]);
	}
	queue_destroy(tuner.idle);
	return ret;
}
