/* SPDX-License-Identifier: MIT */
/*
 * The actions of a forward and a backward pass, given the retention of each activation, and the
 * buffers that they use. Sizes and offsets count floats, for a whole batch.
 */
#pragma once

#include "engine/backward/fused_layer.h"

/* What happens to an activation between the passes. Once restored, it stays until its last use. */
enum retention {
	RETENTION_KEPT,
	RETENTION_RECOMPUTED,
	RETENTION_SPILLED,
	RETENTION_COUNT
};

enum action_kind {
	ACTION_COPY_IN, /* copy the caller's input, or output gradient, to @out */
	ACTION_COPY_OUT, /* copy @out to the caller's output, or input gradient */
	ACTION_FORWARD,
	ACTION_BACKWARD,
	ACTION_STORE, /* @out to disk */
	ACTION_LOAD,
};

/* As struct layer_call, but with the indices of buffers, of which 0 means none. */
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
	int action_count, first_backward;
	struct buffer *buffers;
	int buffer_count;

	double cost; /* of recomputing and spilling, in arithmetic operations */
	size_t kept_size, disk_size; /* in one slot */
	size_t peak; /* of what is in use at once, in all slots */
	/* A smooth stand-in for @peak, which also falls when a layer near the peak uses less. */
	double pressure;

	/* Each slot has its own offsets below @slot_size, and they share the rest. */
	size_t slot_size, memory_size;

	size_t *changes; /* scratch, by action */
	struct buffer **order; /* scratch, two for each buffer */
};

/* It starts by keeping all that is needed. Release it after a failure too. */
int schedule_init(struct schedule *schedule, const struct fused_layers *fused_layers, size_t batch,
		  size_t slots, struct error *err);
void schedule_release(struct schedule *schedule);

/* Write the actions and buffers afresh, after a change of retentions. */
void schedule_write(struct schedule *schedule);

/* Give each buffer its offset. Returns @memory_size, which is at least @peak. */
size_t schedule_place(struct schedule *schedule);

static inline bool schedule_keeps(const struct schedule *schedule, const struct buffer *buffer)
{
	return buffer->first < schedule->first_backward && buffer->last >= schedule->first_backward;
}
