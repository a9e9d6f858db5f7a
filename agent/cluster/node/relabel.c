// SPDX-License-Identifier: MIT
/*
 * Relabelling a store: every photo gets features from the backbone that is in use, and labels from
 * the versions that serve. As a baseline, the tuner can compute the features, from photos that the
 * store sends it.
 */
#include <stdlib.h>
#include <string.h>

#include "base/queue.h"
#include "base/text.h"
#include "cluster/node/internal.h"
#include "exchange/records.h"
#include "head/delta.h"
#include "image/picture.h"
#include "infer/inference_queue.h"
#include "ingest/trained_heads.h"

/* Each has a link of its own. */
#define PHOTOS_IN_FLIGHT 8

int serve_compute(struct call *call, struct error *err)
{
	size_t count = context_backbone(call->ctx)->feature_count;
	struct inference_request inference_request = { bytes_slice(&call->request->data),
						       malloc(count * sizeof(half)) };
	struct link_state *link_state = call_link_state(call);
	const struct photo_facts *facts = &inference_request.facts;
	int ret = inference_request.features ?
		check_backbone(call->ctx, call->request->fields, err) :
		error_memory(err);

	if (!ret && !link_state->inference_queue)
		ret = node_borrow_inference_queue(call->node, &link_state->inference_queue, err);
	if (!ret && inference_queue_label(link_state->inference_queue, &inference_request))
		ret = error_set(err, inference_request.status, "%s", inference_request.err.message);
	ret = ret ?: halves_pack(&call->result.data, inference_request.features, count, err);
	free(inference_request.features);
	if (ret)
		return ret;
	return call_return(call,
			   json_pack("{si si so so}", "width", facts->width, "height",
				     facts->height, "taken", records_string(facts->taken),
				     "warning", records_string(facts->warning)),
			   err);
}

struct shipper {
	struct remote_encoder remote_encoder;
	const struct backbone *backbone;
	struct link *links[PHOTOS_IN_FLIGHT];
	struct queue *idle; /* links */
};

static int read_computed(const struct message *answer, struct photo_facts *facts, half *features,
			 size_t count, struct error *err)
{
	*facts = (struct photo_facts){ (int)fields_number(answer->fields, "width"),
				       (int)fields_number(answer->fields, "height") };
	text_copy(facts->taken, fields_text(answer->fields, "taken"));
	text_copy(facts->warning, fields_text(answer->fields, "warning"));
	return halves_unpack((struct slice[]){ bytes_slice(&answer->data) }, features, count, err);
}

static int ship_photo(struct remote_encoder *remote_encoder, struct photo_facts *facts,
		      half *features, const uint8_t *data, size_t size, struct error *err)
{
	struct shipper *shipper = container_of(remote_encoder, struct shipper, remote_encoder);
	const struct backbone *backbone = shipper->backbone;
	struct link *link = queue_pop(shipper->idle);
	char hex[DIGEST_HEX_SIZE];
	json_t *request =
		json_pack("{ss so ss}", "kind", "compute", "model", records_string(backbone->model),
			  "backbone", digest_to_hex(&backbone->key, hex));
	struct message answer;
	int ret = call_make(link, request, (struct slice){ data, size }, &answer, err) ?:
		read_computed(&answer, facts, features, backbone->feature_count, err);

	message_release(&answer);
	if (ret && ret != ERROR_UNDECODABLE)
		ret = error_wrap(err, -EREMOTEIO, "%s", link_peer(link)->name);
	queue_push(shipper->idle, link);
	return ret;
}

static int shipper_open(struct shipper *shipper, struct call *call, struct error *err)
{
	json_t *registry = registry_value(&call->node->registry);
	int ret = registry_leader(registry) ?
		0 :
		error_set(err, -EHOSTDOWN, "no tuner has led the cluster yet");

	shipper->idle = queue_create(PHOTOS_IN_FLIGHT);
	if (!ret && !shipper->idle)
		ret = error_memory(err);
	for (struct link **link = shipper->links; !ret && link < shipper->links + PHOTOS_IN_FLIGHT;
	     link++) {
		ret = cluster_dial(call->cluster, registry_leader(registry), ROLE_TUNER, link, err);
		if (ret)
			error_prefix(err, "%s", registry_leader(registry));
		else
			queue_push(shipper->idle, *link);
	}
	json_decref(registry);
	return ret;
}

static int pass_over(void *context, const struct row *row, struct error *err)
{
	return 0;
}

/* Returns the bytes that crossed the network. */
static int64_t label_libraries(struct call *call, bool central, struct error *err)
{
	struct catalog_context *ctx = call->ctx;
	struct shipper shipper = { { ship_photo, PHOTOS_IN_FLIGHT }, context_backbone(ctx) };
	int ret = central ? shipper_open(&shipper, call, err) : 0;
	int64_t bytes = 0;

	ctx->remote_encoder = central ? &shipper.remote_encoder : NULL;
	ret = ret ?: ctx->label(ctx, ctx->libraries, pass_over, NULL, err);
	ctx->remote_encoder = NULL;
	for (size_t i = 0; i < PHOTOS_IN_FLIGHT && shipper.links[i]; i++) {
		bytes += (int64_t)link_bytes(shipper.links[i]);
		link_close(shipper.links[i]);
	}
	queue_destroy(shipper.idle);
	return ret ?: bytes;
}

static int relabel_heads(struct call *call, struct relabelling *relabelling, struct error *err)
{
	const char *only = json_string_value(json_object_get(call->request->fields, "head"));
	const struct backbone *backbone = context_backbone(call->ctx);
	struct stored_head *heads;
	bool found = !only;
	size_t count;
	int ret = heads_list(call->ctx->catalog, backbone->id, &heads, &count, err);

	for (const struct stored_head *head = heads; !ret && head < heads + count; head++) {
		if (!head->serving || (only && strcmp(only, head->name) != 0))
			continue;
		found = true;
		if (!head_is_base(head))
			ret = relabel(call->ctx, backbone, head->name, relabelling, err);
	}
	heads_free(heads, count);
	return ret || found ? ret :
			      error_set(err, -ENOENT, "it has no trained head named '%.80s'", only);
}

int serve_relabel(struct call *call, struct error *err)
{
	bool central = json_is_true(json_object_get(call->request->fields, "central"));
	struct relabelling relabelling = { call->node->host->pool };
	int64_t bytes;
	int ret;

	ret = registry_follow(&call->node->registry, call->ctx->catalog, err);
	ret = ret ?: follower_follow_heads(call->node, call->ctx, err);
	ret = ret ?: relabel_heads(call, &relabelling, err);
	bytes = ret ?: label_libraries(call, central, err);
	call->ctx->counts.skipped += relabelling.damaged + relabelling.unreadable;
	if (bytes < 0)
		return (int)bytes;
	return call_return_counts(call, err) ?:
		call_return(call, json_pack("{sI}", "network_bytes", (json_int_t)bytes), err);
}
