// SPDX-License-Identifier: MIT
/* The services that choose a model, and the following of the leader's int8 calibration. */
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "cluster/node/internal.h"
#include "cluster/services/services.h"
#include "cluster/head_update.h"
#include "ingest/photo_sample.h"

/* The rest of the request is a calibration, or nothing. */
static int open_model(struct labeller **labeller, struct call *call, struct error *err)
{
	struct codec_reader payload = call_payload(call);
	struct model_choice choice = { codec_take_text(&payload) };

	choice.fit = codec_take_number(&payload, FIT_DEFAULT, FIT_SQUASH);
	choice.int8 = codec_take_number(&payload, INT8_AS_USUAL, INT8_ANEW);
	choice.calibration = payload.rest;
	return codec_check(&payload, err) ?:
					    labeller_open(labeller, call->ctx->catalog, &choice, err);
}

static int adopt_model(struct labeller **labeller, struct call *call, struct error *err)
{
	int ret = open_model(labeller, call, err) ?:
		labeller_register(*labeller, call->ctx->catalog, true, err);

	switch (ret) {
	case 0:
	case -EIO: /* a download that broke off is one of these */
	case -ENOSPC:
	case -EBUSY:
	case -ENOMEM:
	case -EMFILE:
		return ret;
	default:
		return ERROR_UNUSABLE_MODEL;
	}
}

static int follow_model(struct node_host *host, const struct labeller *wanted, struct error *err)
{
	const struct backbone *used;
	struct catalog_context *ctx;
	int ret = host->follow_model(host, err);

	ret = MIN(ret, 0) ?: host->open_context(host, &ctx, err);
	if (ret)
		return ret;
	used = &ctx->labeller->backbone;
	if (digest_equal(&used->key, &wanted->backbone.key))
		log_note("the model is now %s (fit %s%s)", used->model,
			 fit_name(wanted->model->config.preprocess.fit),
			 used->int8 ? ", int8" : "");
	else
		log_warning("the agent was started with its own --model, --fit or --precision, and "
			    "keeps %s (fit %s, %s) until it is started without",
			    used->model, fit_name(ctx->labeller->model->config.preprocess.fit),
			    labeller_precision(ctx->labeller));
	host->close_context(ctx);
	return 0;
}

int serve_use(struct call *call, struct error *err)
{
	struct labeller *labeller = NULL;
	int ret = adopt_model(&labeller, call, err) ?:
		follow_model(node_host(call->node), labeller, err);

	labeller_close(labeller);
	return ret;
}

/*
 * What "use" should carry, were it sent this request: the calibration that is here, or a new one,
 * or none.
 */
int serve_calibrate(struct call *call, struct error *err)
{
	const struct node_host *host = node_host(call->node);
	const struct catalog_context *ctx = call->ctx;
	struct sample_source source = sample_source_make(ctx, host->pool);
	struct labeller *labeller = NULL;
	int ret = open_model(&labeller, call, err) ?: labeller_calibrate(labeller, &source, 1, err);

	if (!ret)
		bytes_add(&call->result.data, labeller->loaded.packed_calibration.data,
			  labeller->loaded.packed_calibration.size);
	labeller_close(labeller);
	return ret;
}

int serve_calibration(struct call *call, struct error *err)
{
	const struct bytes *packed = &call->ctx->labeller->loaded.packed_calibration;

	bytes_add(&call->result.data, packed->data, packed->size);
	return 0;
}

static int fetch_calibration(struct cluster_node *node, const char *leader, struct message *answer,
			     struct error *err)
{
	struct link *link = NULL;
	int ret = cluster_dial(node->cluster, leader, ROLE_TUNER, &link, err);

	ret = ret ?:
		link_send(link, json_pack("{ss}", "kind", "calibration"), (struct slice){ 0 }, err);
	ret = ret ?: call_hear(link, UPDATE_LIMIT, NULL, NULL, answer, NULL, err);
	link_close(link);
	return ret;
}

static int adopt_calibration(struct cluster_node *node, struct catalog_context *ctx,
			     const json_t *registry, const struct digest *key, struct error *err)
{
	const struct backbone *own = context_backbone(ctx);
	struct model_choice choice = { own->model, own->fit, true };
	struct labeller *labeller = NULL;
	struct message answer = { 0 };
	int ret = fetch_calibration(node, registry_leader(registry), &answer, err);

	choice.calibration = bytes_slice(&answer.data);
	ret = ret ?: labeller_open(&labeller, ctx->catalog, &choice, err);
	if (!ret && !digest_equal(&labeller->backbone.key, key))
		ret = error_set(err, -ESTALE, "the tuner has another by now");
	ret = ret ?: labeller_register(labeller, ctx->catalog, true, err);
	ret = ret ?: follow_model(node->host, labeller, err);
	labeller_close(labeller);
	message_release(&answer);
	return ret ? error_wrap(err, ret, "cannot take up the cluster's int8 calibration yet") : 0;
}

int follow_calibration(struct cluster_node *node, struct catalog_context *ctx,
		       struct digest *followed, struct error *err)
{
	json_t *registry = registry_value(&node->registry);
	struct digest key, origin;
	int ret = 0;

	if (digest_from_hex(&key, fields_text(registry, "backbone")) &&
	    !digest_equal(&key, followed)) {
		if (digest_from_hex(&origin, fields_text(registry, "origin")) &&
		    digest_equal(&origin, &ctx->labeller->model->key) &&
		    !digest_equal(&key, &context_backbone(ctx)->key) &&
		    strcmp(registry_leader(registry), node_name(node)) != 0)
			ret = adopt_calibration(node, ctx, registry, &key, err);
		if (!ret)
			*followed = key;
	}
	json_decref(registry);
	return ret;
}
