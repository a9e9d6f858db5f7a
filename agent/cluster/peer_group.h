/* SPDX-License-Identifier: MIT */
/*
 * The members of a cluster that one command or request asks, all at once, and which of them it has
 * to do without.
 */
#pragma once

#include "cluster/services/services.h"

enum host_state {
	HOST_SOUND,
	HOST_AWAY, /* or unreachable */
	HOST_REFUSED, /* it said no, or talked nonsense */
};

struct host {
	struct peer_group *peer_group;
	const struct member *member;
	enum host_state state;
	int code; /* of its failure */
	struct error reason; /* if it is not sound, or is @absent */
	bool absent; /* it has nothing to say */
	bool spared; /* the result is whole without it */
	bool ordered; /* something was left for it */
	const char *transport; /* once it has been reached */

	const void *request; /* if it is set, peer_group_call() sends this host that one */
	const void *result; /* of its last call; NULL if that failed or had none */
	struct label_counts counts; /* of all its calls */
	struct memory_pool pool; /* holds its results until the group is released */
	struct reply_reader reader;

	/* Of the present call. */
	struct link *link;
	struct message message; /* a part, or once the link is closed, the result */
	struct message held; /* at home: the result, while the records are read */
	struct codec_reader payload; /* what is left of that */
	struct codec_row row;
	bool has_row;
	uint64_t rows; /* that it has sent */
};

/* Starts zeroed, but for @context. */
struct peer_group {
	void *context; /* its owner's */
	struct cluster *cluster;
	struct node_host *home; /* in place of a cluster: the one host is this very agent */
	struct member *members; /* also those that were not named */
	size_t member_count;
	struct host *hosts; /* by name */
	size_t count;
	struct memory_pool pool; /* holds the merged results */
};

static inline struct host *peer_group_end(const struct peer_group *peer_group)
{
	return peer_group->count ? peer_group->hosts + peer_group->count : peer_group->hosts;
}

#define peer_group_for_each(each, peer_group)                                                 \
	for (struct host * (each) = (peer_group)->hosts; (each) < peer_group_end(peer_group); \
	     (each)++)

/*
 * Those with any of @roles, or the @named ones among them. On failure too, call
 * peer_group_release().
 */
int peer_group_select(struct peer_group *peer_group, struct cluster *cluster, enum role roles,
		      const struct word_list *named, struct error *err);

/* The same with this agent alone, whose services then run on the caller's thread. */
int peer_group_of_self(struct peer_group *peer_group, struct node_host *home, const char *name,
		       struct error *err);

void peer_group_release(struct peer_group *peer_group);

/* Even if it was not named. */
bool peer_group_has_member(const struct peer_group *peer_group, const char *name);

/* A failure leaves the host missing, and the others go on. */
typedef int peer_task(struct host *host, void *context, struct error *err);

/* On a thread for each host that is sound and not spared. */
void peer_group_run(struct peer_group *peer_group, peer_task *run, void *context);

/* @record lasts for the call. An error ends the operation; ERROR_MALFORMED is the host's fault. */
typedef int record_visitor(void *context, struct host *host, const void *record, struct error *err);

/* An operation, and what to do with its answer. */
struct peer_request {
	const struct operation *operation;
	const void *request;
	record_visitor *visit; /* NULL drops the records */
	void *context;
	void *result; /* or NULL. What it points to lasts until the group is released. */
};

/*
 * Run an operation on each host that is sound and not spared, visit the records in the operation's
 * order, and merge the results. A host that fails is left missing, and the others go on. If the one
 * host is this process, its error is returned. So is ERROR_NOTHING_THERE if every host is absent.
 */
int peer_group_call(struct peer_group *peer_group, const struct peer_request *call,
		    struct error *err);

/*
 * The same for one host, whose failure is returned too. A remote one may be left @absent, with no
 * result. Tasks of peer_group_run() may call this.
 */
int host_call(struct host *host, const struct peer_request *call, struct error *err);

/* The name for a row's "host", or NULL if the group is only this process. */
static inline const char *host_shown_name(const struct host *host)
{
	return host->peer_group->home ? NULL : host->member->name;
}

/* The sum over the hosts. */
struct label_counts peer_group_counts(const struct peer_group *peer_group);

/* What follows is for the calls that are no operations. */

/*
 * Send all of them @request, which may be incomplete for want of memory. With @finish, also wait
 * for their results.
 */
int peer_group_ask(struct peer_group *peer_group, const struct message *request, bool finish,
		   struct error *err);

/* Have @take read each record, host after host. Its errors are the host's if ERROR_MALFORMED. */
int peer_group_drain(struct peer_group *peer_group, peer_task *take, void *context,
		     struct error *err);

/*
 * The same for records that start with a row, which is in the host's @row: the least by @order
 * first.
 */
typedef int row_order(const struct row *a, const struct row *b);
row_order peer_group_best_first, peer_group_in_turn;
int peer_group_merge(struct peer_group *peer_group, row_order *order, peer_task *take,
		     void *context, struct error *err);

/* Fails with ERROR_NOTHING_THERE if every host is absent. */
int peer_group_check_present(const struct peer_group *peer_group, struct error *err);

/* Whether any host is still sound. */
bool peer_group_answered(const struct peer_group *peer_group);

/* Over the results of the sound ones. */
uint64_t peer_group_sum(const struct peer_group *peer_group, const char *key);

/* Start a call. This takes over @fields. */
int host_ask(struct host *host, json_t *fields, struct slice data, struct error *err);

/* Returns 1 with a record at the front of the host's payload, or 0 once the result is there. */
int host_next(struct host *host, struct error *err);

/* Wait for the result of a call that has no records. */
int host_finish(struct host *host, struct error *err);

/* End any call at once. */
void host_hang_up(struct host *host);
void host_fail(struct host *host, int code, const struct error *err);

/* A field of a sound host's result, or NULL. */
json_t *host_result(const struct host *host, const char *key);

/* Put the marks of what the host has forgotten in the key-value store. It ignores @context. */
peer_task host_save_mirror;

/* Leave a deferred request for the host. */
int host_defer(struct host *host, const struct operation *operation, const void *request,
	       struct error *err);
