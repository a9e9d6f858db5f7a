// SPDX-License-Identifier: MIT
#include "ops/head_export.h"

#include <string.h>

#include "exchange/weights.h"
#include "infer/tuned_suffix.h"
#include "ingest/trained_heads.h"
#include "model/safetensors/file.h"

struct listing {
	struct named_tensor *tensors;
	size_t count;
	struct memory_pool pool; /* holds them and their names */
};

/* This takes over @name. */
static void list(struct listing *listing, json_t *name, struct named_tensor tensor)
{
	tensor.name = json_string_value(pool_adopt_json(&listing->pool, name));
	if (pool_append(&listing->pool, listing->tensors, listing->count))
		listing->tensors[listing->count - 1] = tensor;
}

/*
 * One that was computed on loading, or whose name is the head's or no text, is named for its place.
 */
static json_t *name_tensor(const struct tensor *tensor, const struct split *split, size_t place)
{
	bool usable = tensor->rank && tensor->name && strcmp(tensor->name, "weight") != 0 &&
		strcmp(tensor->name, "bias") != 0 && strcmp(tensor->name, "__metadata__") != 0;
	json_t *name = usable ? json_string(tensor->name) : NULL;

	return name ?: json_sprintf("%s+%zu", split_name(split), place);
}

static struct named_tensor with_values(const struct tensor *tensor, const float *values)
{
	struct named_tensor named = { .rank = MAX(tensor->rank, 1),
				      .dims = { tensor->count },
				      .values = values };

	for (int i = 0; i < tensor->rank; i++)
		named.dims[i] = tensor->dims[i];
	return named;
}

/*
 * If @part is the first that is trained of a tensor in the model's file, list the rows before it.
 * An attention pooling's query is never trained, and shares a tensor with its keys and values.
 */
static int list_fixed_rows(struct listing *listing, const struct safetensors *file,
			   const struct tensor *part, struct error *err)
{
	const struct safetensors_entry *entry;
	struct tensor rows;
	size_t row_size;
	float *values;
	int ret;

	entry = file && part->name && !part->values ? safetensors_find(file, part->name) : NULL;
	if (!entry || entry->tensor.offset == part->offset)
		return 0;
	for (size_t i = 0; i < listing->count; i++)
		if (listing->pool.failed || !strcmp(listing->tensors[i].name, part->name))
			return 0;
	row_size = part->count / part->dims[0] * tensor_type_size(part->type);
	rows = tensor_rows(&entry->tensor, 0,
			   (int)((part->offset - entry->tensor.offset) / row_size));
	ret = tensor_load(&rows, &values, err);
	if (ret)
		return ret;
	list(listing, json_string(rows.name),
	     with_values(&rows, pool_adopt(&listing->pool, values)));
	return 0;
}

static int list_blocks(struct listing *listing, const struct tuned_suffix *suffix,
		       struct error *err)
{
	const struct split *split = &suffix->split;
	const struct model *model = split->model;
	const float *values = suffix->weights;
	const struct tensor *tensor;
	int cursor = 0;

	for (size_t place = 0;
	     (tensor = graph_next_parameter(&model->graph, split_suffix(split), &cursor));
	     place++) {
		int ret = list_fixed_rows(listing, model->weights, tensor, err);

		if (ret)
			return ret;
		list(listing, name_tensor(tensor, split, place), with_values(tensor, values));
		values += tensor->count;
	}
	return 0;
}

static void list_bottleneck(struct listing *listing, const struct coding *coding)
{
	size_t channels = coding->shape.channels;
	const float *values = coding->values;

	for (int band = 0; band < coding_band_count(coding->shape); band++) {
		size_t rank = coding->ranks[band];

		list(listing, json_sprintf("bottleneck.%d.mean", band),
		     (struct named_tensor){ .rank = 1, .dims = { channels }, .values = values });
		values += channels;
		for (int i = 0; i < 2; i++, values += rank * channels)
			list(listing,
			     json_sprintf("bottleneck.%d.%s", band, i ? "decoder" : "encoder"),
			     (struct named_tensor){
				     .rank = 2, .dims = { rank, channels }, .values = values });
	}
}

int head_version_export(struct bytes *out, const struct head_version *version,
			const char *model_name, const struct model *model, struct error *err)
{
	struct head head = { .feature_count = version->feature_count,
			     .class_count = version->stored.class_count,
			     .weights = version->weights,
			     .bias = version->weights + head_version_size(version),
			     .independent = version->stored.independent };
	struct weights weights = { .head = &head, .stored = &version->stored, .model = model_name };
	struct tuned_suffix suffix = { 0 };
	struct listing listing = { 0 };
	int ret;

	if (version->stored.tags == TAGS_BY_REGIONS)
		return error_set(err, -ENOTSUP,
				 "the tags of '%s' score regions too, so they are no linear layer: "
				 "'ndpipe teach --kind classes' and 'ndpipe train' give one",
				 version->stored.name);
	if (!version->suffix.size)
		return weights_pack(out, &weights, err);
	ret = suffix_unpack(&suffix, model, bytes_slice(&version->suffix), err);
	if (ret)
		goto out;
	ret = list_blocks(&listing, &suffix, err);
	if (ret)
		goto out;
	if (suffix.split.coding.kind == CODING_BOTTLENECK)
		list_bottleneck(&listing, &suffix.split.coding);
	weights.split = split_name(&suffix.split);
	weights.activations = coding_name(suffix.split.coding.kind);
	weights.tensors = listing.tensors;
	weights.tensor_count = listing.count;
	ret = listing.pool.failed ? error_memory(err) : weights_pack(out, &weights, err);
out:
	pool_release(&listing.pool);
	suffix_release(&suffix);
	return ret;
}

static int export_version(struct operation_call *call, const void *request, void *result,
			  struct error *err)
{
	const struct version_request *in = request;
	const struct backbone *backbone = version_backbone(in, call->ctx);
	const struct labeller *labeller = call->ctx->labeller;
	const char *head = in->head ?: DEFAULT_HEAD;
	struct head_version version = { 0 };
	struct bytes file = { 0 };
	int ret = head_version_load(&version, call->ctx->catalog, backbone, head, in->version, err);

	if (!ret)
		ret = error_no_version(err, head);
	else if (ret > 0 && version.suffix.size && !labeller)
		ret = error_set(err, ERROR_NEEDS_MODEL, "a deep version needs its model");
	else if (ret > 0)
		ret = head_version_export(&file, &version, backbone->model,
					  labeller ? labeller->model : NULL, err);
	head_version_release(&version);
	((struct packed *)result)->bytes = bytes_slice(&file);
	if (file.data && !pool_adopt(call->pool, file.data))
		return error_memory(err);
	return ret;
}

const struct operation head_export_operation = {
	.name = "model export",
	.callers = ROLE_BOTH | ROLE_ADMIN,
	.answerers = ROLE_TUNER,
	.request = &version_request_type,
	.result = &packed_type,
	.run = export_version,
};
OPERATION_REGISTER(head_export_operation);
