/* SPDX-License-Identifier: MIT */
/*
 * The hosts that one command or request asks: the members of a cluster, all at once, or this
 * process alone. It is for one thread, but for the tasks of peer_group_run().
 */
#pragma once

#include "cluster/call.h"

enum host_state {
	HOST_SOUND,
	HOST_AWAY, /* or unreachable */
	HOST_REFUSED, /* it refused the request, or its answer was malformed */
};

struct host {
	struct peer_group *peer_group;
	const struct member *member;
	enum host_state state;
	int code; /* of its failure */
	struct error reason; /* if it is not sound, or is @absent */
	bool absent; /* it lacks what was asked for: see ERROR_NOTHING_THERE */
	bool spared; /* it is not asked, and the result is whole without it */
	bool ordered; /* a deferred request was left for it */
	const char *transport; /* once it has been reached */

	const void *request; /* if it is set, peer_group_call() sends this host that one */
	const void *result; /* of its last call; NULL if that failed or had none */
	struct label_counts counts; /* of all its calls */
	struct memory_pool pool; /* holds its results until the group is released */
	struct reply_reader reader; /* of the present call; it has a link only meanwhile */
};

/* Starts zeroed. */
struct peer_group {
	struct cluster *cluster;
	struct node_host *home; /* in place of a cluster: the one host is this process */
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

/* The same with this process alone, whose operations then run on the caller's thread. */
int peer_group_of_self(struct peer_group *peer_group, struct node_host *home, const char *name,
		       struct error *err);

void peer_group_release(struct peer_group *peer_group);

/* Even if it was not named. */
bool peer_group_has_member(const struct peer_group *peer_group, const char *name);

/*
 * A failure leaves the host missing, and the others go on. Its code may be positive, as when a
 * command's context fails for wrong usage.
 */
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

/* Fails with ERROR_NOTHING_THERE if every host is absent. */
int peer_group_check_present(const struct peer_group *peer_group, struct error *err);

/* Whether any host is still sound. */
bool peer_group_answered(const struct peer_group *peer_group);

/* Count the host as missing, for the reason in @err, and end any call to it. */
void host_fail(struct host *host, int code, const struct error *err);

/* Put the marks of what the host has forgotten in the key-value store. It ignores @context. */
peer_task host_save_mirror;

/* Leave a deferred request for the host. */
int host_defer(struct host *host, const struct operation *operation, const void *request,
	       struct error *err);
