// SPDX-License-Identifier: MIT
/*
 * The best choice is NP-hard. So change one fate at a time, always the one that takes away most
 * strain for its cost. That order does not depend on the limit, so any limit is met that is no
 * lower than one that was.
 */
#include "engine/backward/fates.h"

#include <stdlib.h>

struct search {
	struct schedule *schedule;
	bool may_spill;
	double strain, cost; /* with the present fates */
	int move_count;
	double *worths; /* of each move, stage * FATE_COUNT + fate, when it was last weighed */
	enum fate *best; /* the fates that took least memory */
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
	struct activation *activation = &schedule->activations[move / FATE_COUNT];
	enum fate before = activation->fate, fate = move % FATE_COUNT;
	bool is_input = activation == schedule->activations;

	search->worths[move] = 0;
	if (fate == before || (fate == FATE_SPILLED && !search->may_spill) ||
	    (fate == FATE_RECOMPUTED && is_input))
		return;
	activation->fate = fate;
	schedule_write(schedule);
	activation->fate = before;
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
			for (int i = 0; i < schedule->stages->count; i++)
				search->best[i] = schedule->activations[i].fate;
		}
		move = least > limit ? find_move(search) : -1;
		if (move < 0)
			break;
		schedule->activations[move / FATE_COUNT].fate = move % FATE_COUNT;
	}
	for (int i = 0; i < schedule->stages->count; i++)
		schedule->activations[i].fate = search->best[i];
	settle(search);
}

/* Later moves may have made room for what an earlier one gave up. */
static void take_back(struct search *search, size_t limit)
{
	struct schedule *schedule = search->schedule;

	for (int i = schedule->stages->count - 1; i >= 0; i--) {
		enum fate before = schedule->activations[i].fate;

		schedule->activations[i].fate = FATE_KEPT;
		schedule_write(schedule);
		if (schedule->cost < search->cost && schedule->peak <= limit &&
		    schedule_place(schedule) <= limit)
			search->cost = schedule->cost;
		else
			schedule->activations[i].fate = before;
	}
	settle(search);
}

int fates_choose(struct schedule *schedule, size_t limit, bool may_spill, struct error *err)
{
	struct search search = { schedule, may_spill,
				 .move_count = schedule->stages->count * FATE_COUNT };
	int ret = 0;

	search.worths = calloc(search.move_count, sizeof(*search.worths));
	search.best = calloc(schedule->stages->count, sizeof(*search.best));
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
