/* SPDX-License-Identifier: MIT */
/*
 * The actions of a forward and a backward pass, given the retention of each activation, and the
 * buffers that they use. Sizes and offsets count floats, for a whole batch.
 */
#pragma once

#include "engine/backward/fused_layer.h"

/* Between the passes. Once it is back in memory, it stays until its last use. */
enum retention {
	RETENTION_KEPT,
	RETENTION_RECOMPUTED,
	RETENTION_SPILLED,
	RETENTION_COUNT
};

enum action_kind {
	ACTION_TAKE, /* copy the caller's input, or output gradient, to @out */
	ACTION_GIVE, /* copy @out to the caller's output, or input gradient */
	ACTION_FORWARD,
	ACTION_BACKWARD,
	ACTION_STORE, /* @out to disk */
	ACTION_LOAD,
};

/* As struct call, but with the indices of buffers, of which 0 means none. */
struct action {
	enum action_kind kind;
	int fused;
	int in[NODE_INPUTS], out, gradient, in_gradients[NODE_INPUTS];
	bool adds[NODE_INPUTS];
};

struct buffer {
	size_t size, offset;
	int first, last; /* the actions that use it */
};

/* By fused layer. */
struct activation {
	enum retention retention;
	bool needed; /* by the backward pass itself */
	size_t disk_offset;
	int buffer, gradient; /* where they are, while the schedule is written */
	bool missing;
};

struct schedule {
	const struct fused_layers *fused_layers;
	size_t batch, slots;
	struct activation *activations;

	struct action *actions;
	int action_count, turn; /* the backward pass starts with action @turn */
	struct buffer *buffers;
	int buffer_count;

	double cost; /* of all but what any schedule does, in arithmetic operations */
	size_t kept_size, disk_size; /* in one slot */
	size_t peak; /* of what is in use at once, in all slots */
	/* Falls if less is in use at any fused layer, and the more the nearer the peak. */
	double strain;

	/* Each slot has its own offsets below @slot_size, and they share the rest. */
	size_t slot_size, memory_size;

	size_t *changes; /* scratch, by action */
	struct buffer **order; /* and twice by buffer */
};

/* It starts by keeping all that is needed. Release it after a failure too. */
int schedule_init(struct schedule *schedule, const struct fused_layers *fused_layers, size_t batch,
		  size_t slots, struct error *err);
void schedule_release(struct schedule *schedule);

/* After a change of retentions. */
void schedule_write(struct schedule *schedule);

/* Give each buffer its offset. Returns @memory_size, which is at least @peak. */
size_t schedule_place(struct schedule *schedule);

static inline bool schedule_keeps(const struct schedule *schedule, const struct buffer *buffer)
{
	return buffer->first < schedule->turn && buffer->last >= schedule->turn;
}
