// SPDX-License-Identifier: MIT
#include "ops/photo_features.h"

static const struct struct_field request_fields[] = {
	FIELD_DIGEST(struct features_request, key),
	FIELD_TEXT(struct features_request, name),
	FIELD_BYTES(struct features_request, photo),
	FIELD_INT(struct features_request, limits.pixel_limit, 1, INT64_MAX),
	FIELD_INT(struct features_request, limits.seconds_limit, 1, DECODE_SECONDS_LIMIT),
};
static const struct struct_type request_type = STRUCT_TYPE(struct features_request, request_fields);

static const struct struct_field result_fields[] = {
	FIELD_HALVES(struct features_result, features, feature_count),
};
static const struct struct_type result_type = STRUCT_TYPE(struct features_result, result_fields);

/* On the CPU even where there is a GPU, so that an agent gives the same bits as a command. */
int features_compute(struct features_result *result, struct labeller *labeller,
		     const struct features_request *request, struct memory_pool *pool,
		     struct error *err)
{
	struct encoder_runner runner = { .encoder = &labeller->loaded.encoders[ENCODER_IMAGE],
					 .limits = &request->limits };
	size_t count = labeller->backbone.feature_count;
	half *features = pool_calloc(pool, count, sizeof(*features));
	struct photo_facts facts;
	int ret;

	if (!features)
		return error_memory(err);
	if (!digest_equal(&labeller->backbone.key, &request->key))
		return error_set(err, -ESTALE,
				 "%s has changed since the catalog's features were computed: label "
				 "the photos again",
				 labeller->backbone.model);
	*result = (struct features_result){ .features = features, .feature_count = count };
	ret = encoder_load_photo(&runner, &facts, (struct decodable){ .bytes = request->photo },
				 err);
	if (ret)
		error_prefix(err, "%s", request->name);
	else
		ret = encoder_compute(&runner, features, err);
	encoder_runner_release(&runner);
	return ret;
}

/* A command's limits cannot raise those of the agent. */
static int run(struct operation_call *call, const void *argument, void *result, struct error *err)
{
	struct features_request request = *(const struct features_request *)argument;

	request.limits.pixel_limit = MIN(request.limits.pixel_limit, call->ctx->limits.pixel_limit);
	return features_compute(result, call->ctx->labeller, &request, call->pool, err);
}

/* It decodes any bytes that it is sent, and no member needs it, so no role may call it. */
const struct operation features_operation = {
	.name = "features",
	.for_commands = true,
	.request = &request_type,
	.result = &result_type,
	.run = run,
};
OPERATION_REGISTER(features_operation);
