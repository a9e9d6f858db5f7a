/* SPDX-License-Identifier: MIT */
/*
 * The leading tuner's links to the other members, for one job. The manual and the log call that a
 * round. For agent/cluster/ alone.
 */
#pragma once

#include "cluster/node/head_calls.h"
#include "cluster/node/internal.h"
#include "train/plan/planner.h"

struct participant {
	char name[NODE_NAME_SIZE];
	enum role role;
	struct link *link; /* NULL unless it takes part */
	struct open_result opened; /* by a store */
	struct memory_pool pool; /* holds its results */

	int status; /* why it does not take part, or 0 */
	struct error problem;
	int failures;
	bool refused; /* its last answer was a failure of its own */

	int64_t work; /* that it last announced; these two are under the session's lock */
	double worked_at; /* when that was first seen */

	enum transport transport;
	uint64_t bytes, update_bytes, relabelled;
};

struct remote_session {
	struct training_session session; /* of the shards */
	struct cluster_node *node;
	struct catalog_context *ctx;
	struct participant *participants; /* every store, and every other tuner */
	size_t count;
	struct participant **shards; /* the stores that take part */

	pthread_mutex_t lock; /* guards the setting of links, and the rest */
	bool broken, interrupted;
	struct participant *culprit; /* that broke it, unless the tuner did */
	struct error cause;
	int status;
};

/* On failure too, release. */
int remote_session_init(struct remote_session *remote, struct cluster_node *node,
			struct catalog_context *ctx, struct error *err);
void remote_session_release(struct remote_session *remote);

/*
 * Connect afresh to every member that has not been shut out. With a @head, open each store's
 * share of it, and fail if there is none.
 */
int remote_session_connect(struct remote_session *remote, const char *head, size_t memory,
			   struct error *err);

/* Abort every link. A @culprit of NULL is the tuner itself. Only the first failure is recorded. */
void remote_session_blame(struct remote_session *remote, struct participant *culprit, int status,
			  const struct error *err);

/*
 * After a failure: if a store was to blame, say so and return true, since the others can start
 * again.
 */
bool remote_session_drop_culprit(struct remote_session *remote);

/* Wait at most @seconds for a dropped store to be reachable again. */
void remote_session_await(struct remote_session *remote, const struct participant *store,
			  double seconds);

/* End the session that the node's tuner is running, if any. Any thread may call it. */
void remote_session_interrupt(struct cluster_node *node);

/*
 * Give up on the members that keep that session waiting while they do no work. For any other
 * thread.
 */
void remote_session_drop_stalled(struct cluster_node *node);

/* Run @visit for each participant, all at once. One that fails is dropped. */
typedef int participant_visitor(struct remote_session *remote, struct participant *participant,
				void *context, struct error *err);
int remote_session_visit(struct remote_session *remote, participant_visitor *visit, void *context,
			 struct error *err);

/* For a visitor. @result is NULL if the operation has none. */
int participant_call(struct participant *participant, const struct operation *operation,
		     const void *request, void *result, struct error *err);

/* Add the stores, those that are missing, and the bytes to @result. Returns zero or -1. */
int remote_session_describe(struct remote_session *remote, json_t *result);

/* The connected stores and the tuner, for the planner. */
struct plan_hosts remote_session_hosts(struct remote_session *remote);

/* auto_train.c: why a head should be trained, going by its @head_states, by store; or NULL. */
const char *schedule_reason(struct cluster_node *node, const struct backbone *backbone,
			    const char *head, json_t *head_states);

/* The first head by name, after @after, that is due by what the stores announce. */
bool schedule_find(struct cluster_node *node, const struct backbone *backbone,
		   const struct member *members, size_t count, const char *after,
		   char head[HEAD_NAME_SIZE]);

/* publish.c: the jobs. @job is its ID, or NULL for a training that nobody asked for. */
typedef int job_function(struct remote_session *remote, const char *job, const json_t *request,
			 struct error *err);
job_function job_train, job_roll_back;
