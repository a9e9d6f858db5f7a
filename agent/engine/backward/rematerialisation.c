// SPDX-License-Identifier: MIT
/*
 * The best choice is NP-hard. So change one retention at a time, always the one that takes away
 * most strain for its cost. That order does not depend on the limit, so any limit is met that is no
 * lower than one that was.
 */
#include "engine/backward/rematerialisation.h"

#include <stdlib.h>

struct search {
	struct schedule *schedule;
	bool may_spill;
	double strain, cost; /* with the present retentions */
	int move_count;
	/* Of each move, fused layer * RETENTION_COUNT + retention, when it was last weighed. */
	double *worths;
	enum retention *best; /* the retentions that took least memory */
};

static void settle(struct search *search)
{
	schedule_write(search->schedule);
	search->strain = search->schedule->strain;
	search->cost = search->schedule->cost;
}

static void weigh(struct search *search, int move)
{
	struct schedule *schedule = search->schedule;
	struct activation *activation = &schedule->activations[move / RETENTION_COUNT];
	enum retention before = activation->retention, retention = move % RETENTION_COUNT;
	bool is_input = activation == schedule->activations;

	search->worths[move] = 0;
	if (retention == before || (retention == RETENTION_SPILLED && !search->may_spill) ||
	    (retention == RETENTION_RECOMPUTED && is_input))
		return;
	activation->retention = retention;
	schedule_write(schedule);
	activation->retention = before;
	search->worths[move] =
		(search->strain - schedule->strain) / MAX(schedule->cost - search->cost, 1);
}

static int worthiest(const struct search *search)
{
	int best = 0;

	for (int move = 1; move < search->move_count; move++)
		if (search->worths[move] > search->worths[best])
			best = move;
	return best;
}

/*
 * A move's worth mostly falls as others are made, so only the leader is weighed again, until it
 * stays in the lead. Returns -1 if no move is worth anything.
 */
static int find_move(struct search *search)
{
	int move, weighed = -1;

	while (search->worths[move = worthiest(search)] > 0) {
		if (move == weighed)
			return move;
		weigh(search, move);
		weighed = move;
	}
	for (move = 0; move < search->move_count; move++)
		weigh(search, move);
	move = worthiest(search);
	return search->worths[move] > 0 ? move : -1;
}

static void descend(struct search *search, size_t limit)
{
	struct schedule *schedule = search->schedule;
	size_t least = SIZE_MAX;

	for (;;) {
		int move;

		settle(search);
		if (schedule->peak < least && schedule_place(schedule) < least) {
			least = schedule->memory_size;
			for (int i = 0; i < schedule->fused_layers->count; i++)
				search->best[i] = schedule->activations[i].retention;
		}
		move = least > limit ? find_move(search) : -1;
		if (move < 0)
			break;
		schedule->activations[move / RETENTION_COUNT].retention = move % RETENTION_COUNT;
	}
	for (int i = 0; i < schedule->fused_layers->count; i++)
		schedule->activations[i].retention = search->best[i];
	settle(search);
}

/* Later moves may have made room for what an earlier one gave up. */
static void take_back(struct search *search, size_t limit)
{
	struct schedule *schedule = search->schedule;

	for (int i = schedule->fused_layers->count - 1; i >= 0; i--) {
		enum retention before = schedule->activations[i].retention;

		schedule->activations[i].retention = RETENTION_KEPT;
		schedule_write(schedule);
		if (schedule->cost < search->cost && schedule->peak <= limit &&
		    schedule_place(schedule) <= limit)
			search->cost = schedule->cost;
		else
			schedule->activations[i].retention = before;
	}
	settle(search);
}

int retentions_choose(struct schedule *schedule, size_t limit, bool may_spill, struct error *err)
{
	struct search search = { .schedule = schedule,
				 .may_spill = may_spill,
				 .move_count = schedule->fused_layers->count * RETENTION_COUNT };
	int ret = 0;

	search.worths = calloc(search.move_count, sizeof(*search.worths));
	search.best = calloc(schedule->fused_layers->count, sizeof(*search.best));
	if (search.worths && search.best) {
		descend(&search, limit);
		if (search.cost > 0 && schedule_place(schedule) <= limit)
			take_back(&search, limit);
		schedule_place(schedule);
	} else {
		ret = error_memory(err);
	}
	free(search.best);
	free(search.worths);
	return ret;
}
