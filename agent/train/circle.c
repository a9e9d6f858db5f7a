// SPDX-License-Identifier: MIT
#include "train/circle.h"

#include <pthread.h>
#include <string.h>

#include "base/crew.h"

#define FIELDS_SIZE (64 * KIB)
#define MOST_HEARD_AT_ONCE 256
#define MEMORY_FOR_ANSWERS (512 * MIB)

struct hearing {
	struct circle *circle;
	const struct question *question;
	size_t first;
	pthread_mutex_t lock; /* held by the takers */
};

struct ear {
	struct hearing *hearing;
	size_t share;
	bool own_fault;
};

static int pass(struct ear *ear, circle_taker *take, struct parcel *parcel, struct error *err)
{
	int ret;

	pthread_mutex_lock(&ear->hearing->lock);
	ret = take(ear->hearing->question->context, ear->share, parcel, err);
	pthread_mutex_unlock(&ear->hearing->lock);
	ear->own_fault = ret && ret != ERROR_MALFORMED;
	return ret;
}

static int pass_early(void *context, struct parcel *parcel, struct error *err)
{
	struct ear *ear = context;
	circle_taker *take = ear->hearing->question->take_early;

	if (!strcmp(parcel_kind(parcel), "working"))
		return 0;
	return take ? pass(ear, take, parcel, err) : error_malformed(err, "it was not asked for");
}

static int hear_share(void *context, size_t index, int thread, struct error *err)
{
	struct hearing *hearing = context;
	const struct question *question = hearing->question;
	struct ear ear = { hearing, hearing->first + index };
	struct circle *circle = hearing->circle;
	struct parcel answer = { 0 };
	int ret = circle->hear(circle, ear.share, question->most + FIELDS_SIZE, pass_early, &ear,
			       &answer, err);

	if (!ret && question->take)
		ret = pass(&ear, question->take, &answer, err);
	parcel_release(&answer);
	if (ret)
		circle->blame(circle, ear.own_fault ? circle->count : ear.share, ret, err);
	return ret;
}

static int ask(struct circle *circle, size_t first, size_t count, struct question *question,
	       struct error *err)
{
	struct hearing hearing = { circle, question, first, PTHREAD_MUTEX_INITIALIZER };
	struct crew crew = { 1 };
	int ret = question->fields ? 0 : error_memory(err);

	for (size_t share = first; !ret && share < first + count; share++) {
		ret = circle->tell(circle, share, question->fields, question->data, err);
		if (ret)
			circle->blame(circle, share, ret, err);
	}

	/* A stream's parcels are seldom near their limit. */
	if (question->in_any_order)
		crew.threads = question->take_early ?
			MOST_HEARD_AT_ONCE :
			(int)MIN(1 + MEMORY_FOR_ANSWERS / (question->most + 1), MOST_HEARD_AT_ONCE);
	ret = ret ?: crew_run(&crew, count, hear_share, &hearing, err);
	json_decref(question->fields);
	return ret;
}

int circle_ask(struct circle *circle, struct question *question, struct error *err)
{
	return ask(circle, 0, circle->count, question, err);
}

int circle_ask_one(struct circle *circle, size_t share, struct question *question,
		   struct error *err)
{
	return ask(circle, share, 1, question, err);
}

static int tell_lone(struct circle *circle, size_t share, const json_t *fields, struct slice data,
		     struct error *err)
{
	container_of(circle, struct lone_circle, circle)->question =
		(struct parcel){ (json_t *)fields, { (uint8_t *)data.data, data.size } };
	return 0;
}

static int hear_lone(struct circle *circle, size_t share, size_t most, circle_listener *listen,
		     void *context, struct parcel *answer, struct error *err)
{
	struct lone_circle *lone = container_of(circle, struct lone_circle, circle);

	lone->listen = listen;
	lone->context = context;
	answer->fields = json_object();
	return answer->fields ? share_answer(&lone->share, &lone->question, answer, err) :
				error_memory(err);
}

static void blame_nobody(struct circle *circle, size_t share, int status, const struct error *err)
{
}

static int send_lone(struct share *share, json_t *fields, struct slice data, struct error *err)
{
	struct lone_circle *lone = container_of(share, struct lone_circle, share);
	struct parcel parcel = { fields };
	int ret;

	bytes_add(&parcel.data, data.data, data.size);
	ret = fields && !parcel.data.failed ? lone->listen(lone->context, &parcel, err) :
					      error_memory(err);
	parcel_release(&parcel);
	return ret;
}

struct circle *circle_of_one(struct lone_circle *lone)
{
	lone->share.send = send_lone;
	lone->circle = (struct circle){ 1, tell_lone, hear_lone, blame_nobody, &lone->share };
	return &lone->circle;
}
