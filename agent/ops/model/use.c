// SPDX-License-Identifier: MIT
#include "ops/model/use.h"

#include "base/log.h"
#include "ingest/photo_sample.h"

static int mention_old_heads(struct catalog *catalog, int64_t old, int64_t new, struct error *err)
{
	struct stored_head *heads;
	size_t count;
	int ret = heads_list(catalog, old, &heads, &count, err);

	for (size_t i = 0; ret >= 0 && i < count; i++) {
		struct stored_head successor = { 0 };

		if (!heads[i].serving || head_is_base(&heads[i]))
			continue;
		ret = head_find(catalog, &successor, new, heads[i].name, 0, err);
		stored_head_release(&successor);
		if (!ret)
			log_note(
				"the head '%s' belongs to the old features: 'ndpipe label' with no "
				"path, or the agent, trains it again",
				heads[i].name);
	}
	heads_free(heads, count);
	return MIN(ret, 0);
}

static int use_in_command(struct catalog *catalog, struct labeller *labeller, struct error *err)
{
	struct backbone old;
	int ret, had = backbone_find_default(catalog, &old, err);

	if (had < 0)
		return had;
	ret = labeller_register(labeller, catalog, true, err);
	if (!ret && had)
		ret = mention_old_heads(catalog, old.id, labeller->backbone.id, err);
	if (ret)
		return ret;
	log_note("the default is now %s (fit %s%s%s); each photo keeps its old labels until "
		 "'ndpipe label' or the agent gives it new ones",
		 labeller->backbone.model, fit_name(labeller->model->config.preprocess.fit),
		 labeller->backbone.int8 ? ", int8" : "",
		 labeller_reads_copies(labeller) ? ", from compact copies" : "");
	return 0;
}

/* Have the agent take up the catalog's default, and say whether that has come to be @wanted. */
static int follow_default(struct node_host *host, const struct labeller *wanted, struct error *err)
{
	const struct labeller *used;
	struct catalog_context *ctx;
	int ret = host->follow_model(host, err);

	if (ret < 0)
		return ret;
	ret = host->open_context(host, &ctx, err);
	if (ret)
		return ret;
	used = ctx->labeller;
	if (digest_equal(&used->backbone.key, &wanted->backbone.key))
		log_note("the model is now %s (fit %s%s)", used->backbone.model,
			 fit_name(wanted->model->config.preprocess.fit),
			 used->backbone.int8 ? ", int8" : "");
	else
		log_warning("the agent was started with its own --model, --fit or --precision, and "
			    "keeps %s (fit %s, %s) until it is started without",
			    used->backbone.model, fit_name(used->model->config.preprocess.fit),
			    labeller_precision(used));
	host->close_context(ctx);
	return 0;
}

/* A download that broke off is -EIO. */
static bool may_pass(int code)
{
	return code == -EIO || code == -ENOSPC || code == -EBUSY || code == -ENOMEM ||
		code == -EMFILE;
}

static int use(struct operation_call *call, const void *argument, void *result, struct error *err)
{
	const struct model_use_request *request = argument;
	struct catalog *catalog = call->ctx->catalog;
	struct model_choice choice = request->choice;
	struct labeller *labeller = NULL;
	int ret;

	if (!call->host->follow_model)
		return use_in_command(catalog, call->ctx->labeller, err);
	choice.pool = call->host->pool;
	ret = labeller_open(&labeller, catalog, &choice, err);
	if (!ret && request->key && !digest_equal(&labeller->backbone.key, request->key))
		ret = error_set(err, -ESTALE, "the tuner has another by now");
	if (!ret)
		ret = labeller_register(labeller, catalog, true, err);
	if (!ret)
		ret = follow_default(call->host, labeller, err);
	else if (!may_pass(ret))
		ret = ERROR_UNUSABLE_MODEL;
	labeller_close(labeller);
	return ret;
}

static int copy_calibration(struct calibration_result *result, const struct labeller *labeller,
			    struct memory_pool *pool, struct error *err)
{
	const struct bytes *packed = &labeller->loaded.packed_calibration;

	result->packed.data = pool_copy(pool, packed->data, packed->size);
	result->packed.size = packed->size;
	return pool->failed ? error_memory(err) : 0;
}

static int calibrate(struct operation_call *call, const void *argument, void *result,
		     struct error *err)
{
	const struct model_use_request *request = argument;
	struct sample_source source = sample_source_make(call->ctx, call->host->pool);
	struct labeller *labeller = NULL;
	int ret;

	ret = labeller_open(&labeller, call->ctx->catalog, &request->choice, err);
	if (ret)
		goto out;
	ret = labeller_calibrate(labeller, &source, 1, err);
	if (ret)
		goto out;
	ret = copy_calibration(result, labeller, call->pool, err);
out:
	labeller_close(labeller);
	return ret;
}

static int give_calibration(struct operation_call *call, const void *request, void *result,
			    struct error *err)
{
	return copy_calibration(result, call->ctx->labeller, call->pool, err);
}

static const struct struct_field request_fields[] = {
	FIELD_TEXT(struct model_use_request, choice.model, .optional = true),
	FIELD_INT(struct model_use_request, choice.fit, FIT_DEFAULT, FIT_SQUASH),
	FIELD_INT(struct model_use_request, choice.int8, INT8_AS_USUAL, INT8_ANEW),
	FIELD_BYTES(struct model_use_request, choice.calibration),
};
static const struct struct_type request_type =
	STRUCT_TYPE(struct model_use_request, request_fields);

static const struct struct_field result_fields[] = { FIELD_BYTES(struct calibration_result,
								 packed) };
static const struct struct_type result_type = STRUCT_TYPE(struct calibration_result, result_fields);

const struct operation model_use_operation = {
	.name = "use",
	.callers = ROLES_IN_CHARGE,
	.answerers = ROLE_BOTH,
	.changes = true,
	.request = &request_type,
	.run = use,
};
OPERATION_REGISTER(model_use_operation);

const struct operation calibrate_operation = {
	.name = "calibrate",
	.callers = ROLES_IN_CHARGE,
	.answerers = ROLE_STORE,
	.request = &request_type,
	.result = &result_type,
	.run = calibrate,
};
OPERATION_REGISTER(calibrate_operation);

const struct operation calibration_operation = {
	.name = "calibration",
	.callers = ROLE_ADMIN | ROLE_BOTH,
	.answerers = ROLE_BOTH,
	.result = &result_type,
	.run = give_calibration,
};
OPERATION_REGISTER(calibration_operation);
