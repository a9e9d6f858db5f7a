/* SPDX-License-Identifier: MIT */
/* The inside of a node, and what its parts ask of each other. For agent/cluster/ alone. */
#pragma once

#include "base/thread.h"
#include "cluster/ledger.h"
#include "cluster/mirror.h"
#include "cluster/orders.h"
#include "cluster/services.h"
#include "train/share.h"

struct cluster_node {
	struct node_host *host;
	struct cluster *cluster;
	_Atomic enum role role;
	enum role allowed; /* by its certificate and its settings; the module may narrow it */
	struct endpoint endpoint;
	struct switchboard *switchboard;
	struct ledger ledger;
	struct thread herald, follower, tuner;
	atomic_bool stopping, has_lease;
	_Atomic int64_t epoch; /* while it leads, else 0 */

	pthread_mutex_t obeying[QUEUE_COUNT]; /* held while orders are applied */
	struct mirror mirror;

	pthread_mutex_t
		following; /* held while the catalog follows the ledger; guards these three */
	int64_t generation; /* of the heads, when all photos last had their labels */
	json_t *fetched; /* the ledger whose versions a tuner last tried to get */
	uint64_t relabelled; /* since a leader last asked */

	pthread_mutex_t announcing; /* held from the making of a report until it is kept */

	pthread_mutex_t lock; /* guards the rest */
	json_t *report;
	struct error obstacles[QUEUE_COUNT]; /* why a queue's oldest order waits, or empty */
	struct round *round; /* that the tuner's thread is running, or NULL */
	struct desk *desk;
	struct site *desk_site;
	int desk_users;
};

/* What lasts from one call to the next on a link. */
struct session {
	struct call call;
	struct share share; /* open if it has a site */
	struct desk *desk; /* or NULL */
};

static inline struct session *call_session(struct call *call)
{
	return container_of(call, struct session, call);
}

static inline const char *node_name(const struct cluster_node *node)
{
	return node->cluster->credentials->self.name;
}

static inline double node_lease(const struct cluster_node *node)
{
	return node->cluster->credentials->lease_seconds;
}

static inline bool node_stopped(const struct cluster_node *node)
{
	return node->stopping || *node->host->stop;
}

static inline const struct backbone *site_backbone(const struct site *site)
{
	return &site->labeller->backbone;
}

/* Log @err unless that was the last to be logged through @earlier. A @status of 0 clears it. */
void node_complain(const struct cluster_node *node, int status, const struct error *err,
		   struct error *earlier);

/* One desk serves all who send photos, for as long as any does. */
int node_borrow_desk(struct cluster_node *node, struct desk **desk, struct error *err);
void node_return_desk(struct cluster_node *node, struct desk *desk);

/* herald.c: the node's presence, and its lease. */
void *herald_run(void *node);
int herald_update_report(struct cluster_node *node, struct site *site, struct error *err);
int herald_announce(struct cluster_node *node, struct error *err);

/* Take the lease or renew it. Returns whether this node has it. */
int herald_hold_lease(struct cluster_node *node, struct error *err);

/* How each head's taught labels stand here, by name. No transaction may be open. */
int herald_describe_courses(json_t **courses, struct site *site, struct error *err);

/* follower.c: catching up. */
void *follower_run(void *node);

/* As orders_obey(). Before the photos' queue, a store's mirror is brought up to date. */
int follower_obey(struct cluster_node *node, enum order_queue queue, bool followed,
		  struct error *err);

/* Fetch the versions that the ledger names, let them serve, and relabel. */
int follower_follow_heads(struct cluster_node *node, struct site *site, struct error *err);

/* taint.c: telling every member which versions learned from photos that a store has forgotten. */

/* Add "tainted", the numbers of the newest such versions here, to the @course of @head. */
int taint_describe(json_t *course, struct site *site, const char *head, struct error *err);

/* For the leader: mark in the ledger those that @members announce. */
int taint_gather(struct cluster_node *node, struct site *site, const struct member *members,
		 size_t count, struct error *err);

/* Mark in the catalog those that the @ledger has marked. */
int taint_follow(struct site *site, const json_t *ledger, struct error *err);

/* tuner.c: jobs, and training unasked. */
void *tuner_run(void *node);

/* The calls of a training, and those about heads. */
extern const struct service_entry training_services[], head_services[];
service serve_share, serve_relabel, serve_compute, serve_facts;

/* Fails with the reason unless this site's backbone is the one that @fields name. */
int check_backbone(const struct site *site, const json_t *fields, struct error *err);

/*
 * A member with the leader's model takes up its int8 calibration, once for each backbone that the ledger
 * names. @followed is the last of those.
 */
int follow_calibration(struct cluster_node *node, struct site *site, struct digest *followed,
		       struct error *err);
