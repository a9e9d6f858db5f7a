// SPDX-License-Identifier: MIT
#include "train/session.h"

#include <pthread.h>
#include <string.h>

#include "base/thread_pool.h"

#define FIELDS_SIZE (64 * KIB)
#define MOST_HEARD_AT_ONCE 256
#define MEMORY_FOR_ANSWERS (512 * MIB)

struct hearing {
	struct training_session *session;
	const struct question *question;
	size_t first;
	pthread_mutex_t lock; /* held by the takers */
};

struct ear {
	struct hearing *hearing;
	size_t shard;
	bool own_fault;
};

static int pass(struct ear *ear, session_taker *take, struct message *message, struct error *err)
{
	int ret;

	pthread_mutex_lock(&ear->hearing->lock);
	ret = take(ear->hearing->question->context, ear->shard, message, err);
	pthread_mutex_unlock(&ear->hearing->lock);
	ear->own_fault = ret && ret != ERROR_MALFORMED;
	return ret;
}

static int pass_early(void *context, struct message *message, struct error *err)
{
	struct ear *ear = context;
	session_taker *take = ear->hearing->question->take_early;

	if (!strcmp(message_kind(message), "working"))
		return 0;
	return take ? pass(ear, take, message, err) : error_malformed(err, "it was not asked for");
}

static int hear_shard(void *context, size_t index, int thread, struct error *err)
{
	struct hearing *hearing = context;
	const struct question *question = hearing->question;
	struct ear ear = { hearing, hearing->first + index };
	struct training_session *session = hearing->session;
	struct message answer = { 0 };
	int ret = session->hear(session, ear.shard, question->most + FIELDS_SIZE, pass_early, &ear,
				&answer, err);

	if (!ret && question->take)
		ret = pass(&ear, question->take, &answer, err);
	message_release(&answer);
	if (ret)
		session->blame(session, ear.own_fault ? session->count : ear.shard, ret, err);
	return ret;
}

static int ask(struct training_session *session, size_t first, size_t count,
	       struct question *question, struct error *err)
{
	struct hearing hearing = { session, question, first, PTHREAD_MUTEX_INITIALIZER };
	struct thread_pool pool = { 1 };
	int ret = question->fields ? 0 : error_memory(err);

	for (size_t shard = first; !ret && shard < first + count; shard++) {
		ret = session->tell(session, shard, question->fields, question->data, err);
		if (ret)
			session->blame(session, shard, ret, err);
	}

	/* A stream's messages are seldom near their limit. */
	if (question->in_any_order)
		pool.threads = question->take_early ?
			MOST_HEARD_AT_ONCE :
			(int)MIN(1 + MEMORY_FOR_ANSWERS / (question->most + 1), MOST_HEARD_AT_ONCE);
	ret = ret ?: thread_pool_run(&pool, count, hear_shard, &hearing, err);
	json_decref(question->fields);
	return ret;
}

int session_ask(struct training_session *session, struct question *question, struct error *err)
{
	return ask(session, 0, session->count, question, err);
}

int session_ask_one(struct training_session *session, size_t shard, struct question *question,
		    struct error *err)
{
	return ask(session, shard, 1, question, err);
}

static int tell_lone(struct training_session *session, size_t shard, const json_t *fields,
		     struct slice data, struct error *err)
{
	container_of(session, struct local_session, session)->question =
		(struct message){ (json_t *)fields, { (uint8_t *)data.data, data.size } };
	return 0;
}

static int hear_lone(struct training_session *session, size_t shard, size_t most,
		     session_listener *listen, void *context, struct message *answer,
		     struct error *err)
{
	struct local_session *lone = container_of(session, struct local_session, session);

	lone->listen = listen;
	lone->context = context;
	answer->fields = json_object();
	return answer->fields ? shard_answer(&lone->shard, &lone->question, answer, err) :
				error_memory(err);
}

static void blame_nobody(struct training_session *session, size_t shard, int status,
			 const struct error *err)
{
}

static int send_lone(struct shard *shard, json_t *fields, struct slice data, struct error *err)
{
	struct local_session *lone = container_of(shard, struct local_session, shard);
	struct message message = { fields };
	int ret;

	bytes_add(&message.data, data.data, data.size);
	ret = fields && !message.data.failed ? lone->listen(lone->context, &message, err) :
					       error_memory(err);
	message_release(&message);
	return ret;
}

struct training_session *session_of_one(struct local_session *lone)
{
	lone->shard.send = send_lone;
	lone->session =
		(struct training_session){ 1, tell_lone, hear_lone, blame_nobody, &lone->shard };
	return &lone->session;
}
