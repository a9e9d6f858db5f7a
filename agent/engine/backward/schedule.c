// SPDX-License-Identifier: MIT
#include "engine/backward/schedule.h"

#include <stdlib.h>
#include <string.h>

/* Operations in the time that a float takes to or from disk: 100 billion against 1 GB a second. */
#define DISK_COST 400

static struct action *add_action(struct schedule *schedule, enum action_kind kind, int fused)
{
	struct action *action = &schedule->actions[schedule->action_count++];

	*action = (struct action){ .kind = kind, .fused = fused };
	return action;
}

static size_t size_of(const struct schedule *schedule, int fused)
{
	return fused_aligned(schedule->batch *
			     shape_size(schedule->fused_layers->all[fused].shape));
}

/* This and use() record that the latest action needs a buffer. */
static int add_buffer(struct schedule *schedule, int fused)
{
	int now = schedule->action_count - 1;

	schedule->buffers[schedule->buffer_count] =
		(struct buffer){ .size = size_of(schedule, fused), .first = now, .last = now };
	return schedule->buffer_count++;
}

static int use(struct schedule *schedule, int buffer)
{
	schedule->buffers[buffer].last = schedule->action_count - 1;
	return buffer;
}

static void produce(struct schedule *schedule, enum action_kind kind, int index)
{
	const struct fused_layer *fused = &schedule->fused_layers->all[index];
	struct action *action = add_action(schedule, kind, index);

	for (int i = 0; kind == ACTION_FORWARD && i < fused->input_count; i++)
		action->in[i] = use(schedule, schedule->activations[fused->inputs[i]].buffer);
	action->out = add_buffer(schedule, index);
	schedule->activations[index].buffer = action->out;
}

static void act_on(struct schedule *schedule, enum action_kind kind, int fused, int buffer)
{
	struct action *action = add_action(schedule, kind, fused);

	action->out = use(schedule, buffer);
}

static void write_forward(struct schedule *schedule)
{
	int last = schedule->fused_layers->count - 1;

	for (int i = 0; i <= last; i++) {
		struct activation *activation = &schedule->activations[i];

		produce(schedule, i ? ACTION_FORWARD : ACTION_COPY_IN, i);
		if (activation->retention != RETENTION_SPILLED)
			continue;
		act_on(schedule, ACTION_STORE, i, activation->buffer);
		activation->disk_offset = schedule->disk_size;
		schedule->disk_size += size_of(schedule, i);
		schedule->cost += 2.0 * DISK_COST * (double)size_of(schedule, i);
	}
	act_on(schedule, ACTION_COPY_OUT, last, schedule->activations[last].buffer);
	for (int i = 0; i <= last; i++) {
		struct activation *activation = &schedule->activations[i];

		if (activation->retention != RETENTION_KEPT)
			activation->buffer = 0;
		activation->gradient = 0;
	}
}

/* Bring an activation back into memory, and before it whatever that takes. */
static void restore(struct schedule *schedule, int wanted)
{
	struct activation *activations = schedule->activations;
	int earliest = wanted;

	activations[wanted].missing = !activations[wanted].buffer;
	for (int i = wanted; i >= earliest; i--) {
		const struct fused_layer *fused = &schedule->fused_layers->all[i];

		if (!activations[i].missing || activations[i].retention == RETENTION_SPILLED)
			continue;
		for (int k = 0; k < fused->input_count; k++) {
			int input = fused->inputs[k];

			activations[input].missing = !activations[input].buffer;
			earliest = MIN(earliest, input);
		}
		schedule->cost += fused->cost * (double)schedule->batch;
	}
	for (int i = earliest; i <= wanted; i++) {
		if (activations[i].missing)
			produce(schedule,
				activations[i].retention == RETENTION_SPILLED ? ACTION_LOAD :
										ACTION_FORWARD,
				i);
		activations[i].missing = false;
	}
}

static void write_fused_backward(struct schedule *schedule, int index)
{
	const struct fused_layer *fused = &schedule->fused_layers->all[index];
	struct activation *own = &schedule->activations[index];
	struct action *action;

	for (int i = 0; i < fused->input_count; i++)
		if (fused->reads[i])
			restore(schedule, fused->inputs[i]);
	if (fused->reads_output)
		restore(schedule, index);

	action = add_action(schedule, ACTION_BACKWARD, index);
	action->gradient = use(schedule, own->gradient);
	action->out = fused->reads_output ? use(schedule, own->buffer) : 0;
	own->needed |= fused->reads_output;
	for (int i = 0; i < fused->input_count; i++) {
		struct activation *input = &schedule->activations[fused->inputs[i]];

		action->in[i] = fused->reads[i] ? use(schedule, input->buffer) : 0;
		input->needed |= fused->reads[i];
		if (!schedule->fused_layers->all[fused->inputs[i]].has_gradient)
			continue;
		action->adds[i] = input->gradient;
		if (!input->gradient)
			input->gradient = fused->shares_gradient && i == FUSED_RESIDUAL ?
				own->gradient :
				add_buffer(schedule, fused->inputs[i]);
		action->in_gradients[i] = use(schedule, input->gradient);
	}
}

static void write_backward(struct schedule *schedule)
{
	struct activation *activations = schedule->activations;
	int last = schedule->fused_layers->count - 1;
	struct action *take = add_action(schedule, ACTION_COPY_IN, last);

	take->out = add_buffer(schedule, last);
	activations[last].gradient = take->out;
	for (int i = last; i > 0; i--)
		if (activations[i].gradient && schedule->fused_layers->all[i].has_gradient)
			write_fused_backward(schedule, i);
	if (activations[0].gradient)
		act_on(schedule, ACTION_COPY_OUT, 0, activations[0].gradient);
}

static void measure(struct schedule *schedule)
{
	size_t *changes = schedule->changes, used, highest = 0;

	schedule->kept_size = 0;
	memset(changes, 0, (schedule->action_count + 1) * sizeof(*changes));
	for (int i = 1; i < schedule->buffer_count; i++) {
		const struct buffer *buffer = &schedule->buffers[i];

		changes[buffer->first] += buffer->size;
		changes[buffer->last + 1] -= buffer->size;
		if (schedule_keeps(schedule, buffer))
			schedule->kept_size += buffer->size;
	}
	used = (schedule->slots - 1) * schedule->kept_size;
	schedule->peak = 0;
	schedule->pressure = 0;
	for (int i = 0; i < schedule->action_count; i++) {
		enum action_kind kind = schedule->actions[i].kind;

		used += changes[i];
		highest = MAX(highest, used);
		schedule->peak = MAX(schedule->peak, used);
		/* One term for each action that every schedule has. */
		if (kind == (i < schedule->first_backward ? ACTION_FORWARD : ACTION_BACKWARD)) {
			double square = (double)highest * (double)highest;

			schedule->pressure += square * square * square;
			highest = 0;
		}
	}
}

void schedule_write(struct schedule *schedule)
{
	schedule->action_count = 0;
	schedule->buffer_count = 1;
	schedule->cost = 0;
	schedule->disk_size = 0;
	write_forward(schedule);
	schedule->first_backward = schedule->action_count;
	write_backward(schedule);
	measure(schedule);
}

int schedule_init(struct schedule *schedule, const struct fused_layers *fused_layers, size_t batch,
		  size_t slots, struct error *err)
{
	/*
	 * A fused layer is computed, stored, restored and differentiated; it has three buffers at
	 * most.
	 */
	size_t actions = 4 * (size_t)fused_layers->count + 4,
	       buffers = 3 * (size_t)fused_layers->count + 1;

	*schedule =
		(struct schedule){ .fused_layers = fused_layers, .batch = batch, .slots = slots };
	schedule->activations = calloc(fused_layers->count, sizeof(*schedule->activations));
	schedule->actions = calloc(actions, sizeof(*schedule->actions));
	schedule->changes = calloc(actions, sizeof(*schedule->changes));
	schedule->buffers = calloc(buffers, sizeof(*schedule->buffers));
	schedule->order = calloc(2 * buffers, sizeof(struct buffer *));
	if (!schedule->activations || !schedule->actions || !schedule->changes ||
	    !schedule->buffers || !schedule->order)
		return error_memory(err);
	schedule_write(schedule);
	for (int i = 1; i < fused_layers->count; i++)
		if (!schedule->activations[i].needed)
			schedule->activations[i].retention = RETENTION_RECOMPUTED;
	return 0;
}

void schedule_release(struct schedule *schedule)
{
	free(schedule->activations);
	free(schedule->actions);
	free(schedule->changes);
	free(schedule->buffers);
	free(schedule->order);
	*schedule = (struct schedule){ 0 };
}

static int largest_first(const void *a, const void *b)
{
	const struct buffer *x = *(struct buffer *const *)a, *y = *(struct buffer *const *)b;

	return x->size != y->size ? ORDER(y->size, x->size) : ORDER(x, y);
}

/* The lowest offset that is free for all of @buffer's life. @placed are in order of offset. */
static size_t find_gap(const struct schedule *schedule, const struct buffer *buffer,
		       struct buffer *const *placed, int count)
{
	size_t offset = 0;

	for (int i = 0;; i++) {
		if (offset < schedule->slot_size && offset + buffer->size > schedule->slot_size)
			offset = schedule->slot_size;
		if (i == count || offset + buffer->size <= placed[i]->offset)
			return offset;
		if (placed[i]->first <= buffer->last && buffer->first <= placed[i]->last)
			offset = MAX(offset, placed[i]->offset + placed[i]->size);
	}
}

/* Kept buffers are stacked, since they are freed in reverse order. The rest fill the gaps. */
size_t schedule_place(struct schedule *schedule)
{
	struct buffer **placed = schedule->order, **waiting = placed + schedule->buffer_count;
	int placed_count = 0, waiting_count = 0;
	size_t end = 0;

	for (int i = 1; i < schedule->buffer_count; i++) {
		struct buffer *buffer = &schedule->buffers[i];

		if (schedule_keeps(schedule, buffer)) {
			buffer->offset = end;
			end += buffer->size;
			placed[placed_count++] = buffer;
		} else {
			waiting[waiting_count++] = buffer;
		}
	}
	schedule->slot_size = schedule->slots > 1 ? end : 0;
	qsort(waiting, waiting_count, sizeof(struct buffer *), largest_first);
	for (int i = 0; i < waiting_count; i++) {
		struct buffer *buffer = waiting[i];
		int at;

		buffer->offset = find_gap(schedule, buffer, placed, placed_count);
		end = MAX(end, buffer->offset + buffer->size);
		for (at = placed_count++; at && placed[at - 1]->offset > buffer->offset; at--)
			placed[at] = placed[at - 1];
		placed[at] = buffer;
	}
	schedule->memory_size = end + (schedule->slots - 1) * schedule->slot_size;
	return schedule->memory_size;
}
