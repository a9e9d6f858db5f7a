// SPDX-License-Identifier: MIT
#include "engine/backward/backprop.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "base/huge_pages.h"
#include "base/text.h"
#include "engine/backward/rematerialisation.h"

struct backprop {
	struct backprop_settings settings;
	struct fused_layers fused_layers;
	struct schedule schedule;
	struct fused_memory needs; /* of all fused layers */
	struct workspace workspace;

	float *memory; /* prepared weights, scratch, and then the activations */
	float *activations;
	int file; /* or -1 */
	bool has_weights;
	int counts[]; /* the examples in each slot */
};

/*
 * The caller's arguments. Going backward, @in and @out are the gradients that come in and go out.
 */
struct pass {
	int slot;
	size_t count;
	const float *in;
	float *out, *gradients;
};

static size_t statistics_size(const struct fused_layer *fused)
{
	return fused->norm ? fused_aligned(fused->shape.channels) : 0;
}

static size_t other_size(const struct backprop *backprop)
{
	const struct fused_memory *needs = &backprop->needs;

	return needs->prepared + needs->shared +
		MAX(backprop->settings.pool->threads, 1) * needs->own;
}

static size_t total_bytes(const struct backprop *backprop)
{
	return (other_size(backprop) + backprop->schedule.memory_size) * sizeof(float);
}

/* Fuse the layers and schedule them, without loading weights. The result may be over the budget. */
static int plan_memory(struct backprop **result, const struct graph *graph,
		       const struct backprop_settings *settings, struct error *err)
{
	size_t limit = (settings->memory ?: SIZE_MAX) / sizeof(float);
	struct backprop *backprop;
	int ret;

	*result = NULL;
	if (settings->batch < 1 || settings->slots < 1)
		return error_set(err, -EINVAL, "training needs at least one example and one slot");
	backprop = calloc(1, sizeof(*backprop) + settings->slots * sizeof(*backprop->counts));
	if (!backprop)
		return error_memory(err);
	*result = backprop;
	backprop->settings = *settings;
	backprop->file = -1;
	ret = fused_layers_make(&backprop->fused_layers, graph, settings->range,
				settings->input_gradient, err);
	if (!ret)
		ret = schedule_init(&backprop->schedule, &backprop->fused_layers, settings->batch,
				    settings->slots, err);
	if (ret)
		return ret;
	for (int i = 1; i < backprop->fused_layers.count; i++) {
		const struct fused_layer *fused = &backprop->fused_layers.all[i];
		struct fused_memory needs = fused->kind->needs(fused, settings->batch),
				    *total = &backprop->needs;

		total->prepared += fused_aligned(needs.prepared) + 2 * statistics_size(fused);
		total->shared = MAX(total->shared, fused_aligned(needs.shared));
		total->own = MAX(total->own, fused_aligned(needs.own));
	}
	return retentions_choose(&backprop->schedule, limit - MIN(limit, other_size(backprop)),
				 settings->folder, err);
}

size_t backprop_least_memory(const struct graph *graph, const struct backprop_settings *settings)
{
	struct backprop_settings tightest = *settings;
	struct backprop *backprop;
	struct error ignored;
	size_t bytes;

	tightest.memory = 1;
	bytes = plan_memory(&backprop, graph, &tightest, &ignored) ? 0 : total_bytes(backprop);
	backprop_destroy(backprop);
	return bytes;
}

static int allocate(struct backprop *backprop, struct error *err)
{
	float *next = pages_map(total_bytes(backprop));
	int ret = 0;

	if (!next)
		return error_set(err, -ENOMEM, "out of memory: training takes %s MiB",
				 text_number(DIV_ROUND_UP(total_bytes(backprop), MIB)));
	backprop->memory = next;
	backprop->activations = next + other_size(backprop);
	for (int i = 1; !ret && i < backprop->fused_layers.count; i++) {
		struct fused_layer *fused = &backprop->fused_layers.all[i];

		fused->mean = next;
		fused->inverse_deviation = fused->mean + statistics_size(fused);
		fused->prepared = fused->inverse_deviation + statistics_size(fused);
		next = fused->prepared +
			fused_aligned(fused->kind->needs(fused, backprop->settings.batch).prepared);
		if (fused->norm)
			ret = fused_load_statistics(fused, err);
	}
	backprop->workspace = (struct workspace){ .pool = backprop->settings.pool,
						  .shared = next,
						  .own = next + backprop->needs.shared,
						  .own_size = backprop->needs.own };
	return ret;
}

static size_t disk_bytes(const struct backprop *backprop)
{
	return backprop->settings.slots * backprop->schedule.disk_size * sizeof(float);
}

/* Its room is claimed now, so that a full disk shows before any work is done. */
static int open_file(struct backprop *backprop, struct error *err)
{
	const char *folder = backprop->settings.folder;
	int ret;

	if (!disk_bytes(backprop))
		return 0;
	backprop->file = open(folder, O_TMPFILE | O_RDWR | O_EXCL | O_CLOEXEC, 0600);
	ret = backprop->file < 0 ? negative_errno() :
				   -posix_fallocate(backprop->file, 0, (off_t)disk_bytes(backprop));
	if (ret)
		return error_code(err, ret, "%s: cannot hold %s MiB of activations", folder,
				  text_number(DIV_ROUND_UP(disk_bytes(backprop), MIB)));
	return 0;
}

int backprop_create(struct backprop **backprop, const struct graph *graph,
		    const struct backprop_settings *settings, struct error *err)
{
	int ret = plan_memory(backprop, graph, settings, err);

	if (ret)
		goto fail;
	if (settings->memory && total_bytes(*backprop) > settings->memory) {
		ret = error_set(err, ERROR_OVER_BUDGET,
				"training these blocks on %d example%s at a time takes at least "
				"%s MiB, and the budget is %s MiB",
				settings->batch, text_plural(settings->batch),
				text_number(DIV_ROUND_UP(total_bytes(*backprop), MIB)),
				text_number(settings->memory / MIB));
		goto fail;
	}
	ret = open_file(*backprop, err);
	if (ret)
		goto fail;
	ret = allocate(*backprop, err);
	if (ret)
		goto fail;
	return 0;
fail:
	backprop_destroy(*backprop);
	*backprop = NULL;
	return ret;
}

void backprop_destroy(struct backprop *backprop)
{
	if (!backprop)
		return;
	if (backprop->file >= 0)
		close(backprop->file);
	pages_unmap(backprop->memory, total_bytes(backprop));
	schedule_release(&backprop->schedule);
	fused_layers_release(&backprop->fused_layers);
	free(backprop);
}

struct backprop_budget backprop_budget(const struct backprop *backprop)
{
	const struct schedule *schedule = &backprop->schedule;
	int counts[RETENTION_COUNT] = { 0 };

	for (int i = 0; i < backprop->fused_layers.count; i++)
		counts[schedule->activations[i].retention] += schedule->activations[i].needed;
	return (struct backprop_budget){
		.kept = counts[RETENTION_KEPT],
		.recomputed = counts[RETENTION_RECOMPUTED],
		.spilled = counts[RETENTION_SPILLED],
		.activation_bytes = schedule->memory_size * sizeof(float),
		.other_bytes = other_size(backprop) * sizeof(float),
		.disk_bytes = disk_bytes(backprop),
	};
}

int backprop_set_weights(struct backprop *backprop, const float *weights, struct error *err)
{
	int ret = 0;

	for (int i = 0; i < backprop->settings.slots; i++)
		backprop->counts[i] = 0;
	for (int i = 1; !ret && i < backprop->fused_layers.count; i++) {
		struct fused_layer *fused = &backprop->fused_layers.all[i];

		fused->weights = weights + fused->first_weight;
		if (fused->kind->prepare)
			ret = fused->kind->prepare(
				&(struct layer_call){ .fused = fused,
						      .workspace = &backprop->workspace,
						      .count = 1 },
				err);
	}
	backprop->has_weights = !ret;
	return ret;
}

static float *locate(const struct backprop *backprop, int slot, int buffer)
{
	const struct schedule *schedule = &backprop->schedule;
	size_t offset = schedule->buffers[buffer].offset;
	size_t before = offset < schedule->slot_size ? (size_t)slot : schedule->slots - 1;

	return buffer ? backprop->activations + before * schedule->slot_size + offset : NULL;
}

static int transfer(const struct backprop *backprop, int slot, const struct action *action,
		    float *values, size_t count, struct error *err)
{
	const struct schedule *schedule = &backprop->schedule;
	size_t at = slot * schedule->disk_size + schedule->activations[action->fused].disk_offset;
	off_t offset = (off_t)(at * sizeof(*values));
	bool stores = action->kind == ACTION_STORE;
	int ret = stores ? file_write_at(backprop->file, values, count * sizeof(*values), offset) :
			   file_read_at(backprop->file, values, count * sizeof(*values), offset);

	if (ret)
		return error_code(err, ret, "%s: cannot %s activations", backprop->settings.folder,
				  stores ? "write" : "read");
	return 0;
}

static int run_action(const struct backprop *backprop, const struct pass *pass,
		      const struct action *action, struct error *err)
{
	const struct fused_layer *fused = &backprop->fused_layers.all[action->fused];
	size_t size = pass->count * shape_size(fused->shape);
	struct layer_call call = { .fused = fused,
				   .workspace = &backprop->workspace,
				   .count = pass->count };

	call.out = locate(backprop, pass->slot, action->out);
	call.gradient = locate(backprop, pass->slot, action->gradient);
	for (int i = 0; i < NODE_INPUTS; i++) {
		call.in[i] = locate(backprop, pass->slot, action->in[i]);
		call.in_gradients[i] = locate(backprop, pass->slot, action->in_gradients[i]);
		call.adds[i] = action->adds[i];
	}
	if (pass->gradients)
		call.weight_gradients = pass->gradients + fused->first_weight;

	switch (action->kind) {
	case ACTION_COPY_IN:
		return call_copy(&call, call.out, pass->in, size, err);
	case ACTION_COPY_OUT:
		return pass->out ? call_copy(&call, pass->out, call.out, size, err) : 0;
	case ACTION_FORWARD:
		return fused->kind->forward(&call, err);
	case ACTION_BACKWARD:
		return fused->kind->backward(&call, err);
	case ACTION_STORE:
	case ACTION_LOAD:
		break;
	}
	return transfer(backprop, pass->slot, action, call.out, size, err);
}

static int run_actions(const struct backprop *backprop, const struct pass *pass, int first, int end,
		       struct error *err)
{
	int ret = 0;

	for (int i = first; !ret && i < end; i++)
		ret = run_action(backprop, pass, &backprop->schedule.actions[i], err);
	return ret;
}

int backprop_forward(struct backprop *backprop, int slot, float *out, const float *in, int count,
		     struct error *err)
{
	const struct backprop_settings *settings = &backprop->settings;
	int ret;

	if (slot < 0 || slot >= settings->slots)
		return error_set(err, -EINVAL, "there is no slot %d", slot);
	if (count < 1 || count > settings->batch)
		return error_set(err, -EINVAL, "a pass takes 1 to %d examples, not %d",
				 settings->batch, count);
	if (!backprop->has_weights)
		return error_set(err, -EINVAL, "the weights have not been set");
	ret = run_actions(backprop,
			  &(struct pass){ .slot = slot, .count = count, .in = in, .out = out }, 0,
			  backprop->schedule.first_backward, err);
	backprop->counts[slot] = ret ? 0 : count;
	return ret;
}

int backprop_backward(struct backprop *backprop, int slot, float *gradients, float *in_gradient,
		      const float *out_gradient, struct error *err)
{
	struct pass pass = {
		.slot = slot, .in = out_gradient, .out = in_gradient, .gradients = gradients
	};

	if (slot < 0 || slot >= backprop->settings.slots || !backprop->counts[slot])
		return error_set(err, -EINVAL, "slot %d holds no forward pass", slot);
	if (in_gradient && !backprop->settings.input_gradient)
		return error_set(err, -EINVAL, "the input's gradient was not planned for");
	pass.count = backprop->counts[slot];
	backprop->counts[slot] = 0;
	return run_actions(backprop, &pass, backprop->schedule.first_backward,
			   backprop->schedule.action_count, err);
}
