// SPDX-License-Identifier: MIT
/*
 * The best choice is NP-hard. So the search is greedy: each move changes the one retention that
 * removes most memory pressure for its cost. The order of moves does not depend on the limit, so if
 * one limit can be met, every higher one can.
 */
#include "engine/backward/rematerialisation.h"

#include <stdlib.h>

struct search {
	struct schedule *schedule;
	bool may_spill;
	double pressure, cost; /* with the present retentions */
	int move_count;
	/*
	 * Pressure removed for its cost, at fused layer * RETENTION_COUNT + retention. May be
	 * stale.
	 */
	double *benefits;
	enum retention *best; /* the retentions that took least memory */
};

static void refresh(struct search *search)
{
	schedule_write(search->schedule);
	search->pressure = search->schedule->pressure;
	search->cost = search->schedule->cost;
}

static void evaluate(struct search *search, int move)
{
	struct schedule *schedule = search->schedule;
	struct activation *activation = &schedule->activations[move / RETENTION_COUNT];
	enum retention before = activation->retention, retention = move % RETENTION_COUNT;
	bool is_input = activation == schedule->activations;

	search->benefits[move] = 0;
	if (retention == before || (retention == RETENTION_SPILLED && !search->may_spill) ||
	    (retention == RETENTION_RECOMPUTED && is_input))
		return;
	activation->retention = retention;
	schedule_write(schedule);
	activation->retention = before;
	search->benefits[move] =
		(search->pressure - schedule->pressure) / MAX(schedule->cost - search->cost, 1);
}

static int best_move(const struct search *search)
{
	int best = 0;

	for (int move = 1; move < search->move_count; move++)
		if (search->benefits[move] > search->benefits[best])
			best = move;
	return best;
}

/*
 * A move's benefit mostly falls as others are made, so only the best is evaluated again, until it
 * stays the best. Returns -1 if no move has any benefit.
 */
static int find_move(struct search *search)
{
	int move, evaluated = -1;

	while (search->benefits[move = best_move(search)] > 0) {
		if (move == evaluated)
			return move;
		evaluate(search, move);
		evaluated = move;
	}
	for (move = 0; move < search->move_count; move++)
		evaluate(search, move);
	move = best_move(search);
	return search->benefits[move] > 0 ? move : -1;
}

static void descend(struct search *search, size_t limit)
{
	struct schedule *schedule = search->schedule;
	size_t least = SIZE_MAX;

	for (;;) {
		int move;

		refresh(search);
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
	refresh(search);
}

/* Later moves may have made room for what an earlier one gave up. */
static void undo_needless_moves(struct search *search, size_t limit)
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
	refresh(search);
}

int retentions_choose(struct schedule *schedule, size_t limit, bool may_spill, struct error *err)
{
	struct search search = { .schedule = schedule,
				 .may_spill = may_spill,
				 .move_count = schedule->fused_layers->count * RETENTION_COUNT };
	int ret = 0;

	search.benefits = calloc(search.move_count, sizeof(*search.benefits));
	search.best = calloc(schedule->fused_layers->count, sizeof(*search.best));
	if (search.benefits && search.best) {
		descend(&search, limit);
		if (search.cost > 0 && schedule_place(schedule) <= limit)
			undo_needless_moves(&search, limit);
		schedule_place(schedule);
	} else {
		ret = error_memory(err);
	}
	free(search.best);
	free(search.benefits);
	return ret;
}
