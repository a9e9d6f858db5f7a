/* SPDX-License-Identifier: MIT */
/* The members of a cluster that one command or request asks, all at once, and which of them it has to do without. */
#pragma once

#include "cluster/services.h"

enum host_state {
	HOST_SOUND,
	HOST_AWAY, /* or unreachable */
	HOST_REFUSED, /* it said no, or talked nonsense */
};

struct host {
	struct fleet *fleet;
	const struct member *member;
	enum host_state state;
	int code; /* of its failure */
	struct error reason; /* if it is not sound, or is @absent */
	bool absent; /* it has nothing to say */
	bool spared; /* the result is whole without it */
	bool ordered; /* something was left for it */
	const char *transport; /* once it has been reached */

	/* Of the present call. */
	struct link *link;
	struct parcel parcel; /* a part, or once the link is closed, the result */
	struct parcel held; /* at home: the result, while the records are read */
	struct cargo cargo; /* what is left of that */
	struct cargo_row row;
	bool has_row;
	uint64_t rows; /* that it has sent */
};

/* Starts zeroed, but for @context. */
struct fleet {
	void *context; /* its owner's */
	struct cluster *cluster;
	struct node_host *home; /* in place of a cluster: the one host is this very agent */
	struct member *members; /* also those that were not named */
	size_t member_count;
	struct host *hosts; /* by name */
	size_t count;
};

static inline struct host *fleet_end(const struct fleet *fleet)
{
	return fleet->count ? fleet->hosts + fleet->count : fleet->hosts;
}

#define fleet_for_each(each, fleet) \
	for (struct host * (each) = (fleet)->hosts; (each) < fleet_end(fleet); (each)++)

/* Those with any of @roles, or the @named ones among them. On failure too, call fleet_release(). */
int fleet_muster(struct fleet *fleet, struct cluster *cluster, enum role roles,
		 const struct word_list *named, struct error *err);

/* The same with this agent alone, whose services then run on the caller's thread. */
int fleet_muster_alone(struct fleet *fleet, struct node_host *home, const char *name,
		       struct error *err);

void fleet_release(struct fleet *fleet);

/* Even if it was not named. */
bool fleet_has_member(const struct fleet *fleet, const char *name);

/* A failure leaves the host missing, and the others go on. */
typedef int errand(struct host *host, void *context, struct error *err);

/* On a thread for each host that is sound and not spared. */
void fleet_run(struct fleet *fleet, errand *run, void *context);

/* Send all of them @request, which may be incomplete for want of memory. With @finish, also wait for their results. */
int fleet_ask(struct fleet *fleet, const struct parcel *request, bool finish, struct error *err);

/* Have @take read each record, host after host. Its errors are the host's if ERROR_MALFORMED. */
int fleet_drain(struct fleet *fleet, errand *take, void *context, struct error *err);

/* The same for records that start with a row, which is in the host's @row: the least by @order first. */
typedef int row_order(const struct row *a, const struct row *b);
row_order fleet_best_first, fleet_in_turn;
int fleet_merge(struct fleet *fleet, row_order *order, errand *take, void *context,
		struct error *err);

/* Fails with ERROR_NOTHING_THERE if every host is absent. */
int fleet_check_present(const struct fleet *fleet, struct error *err);

/* Whether any host is still sound. */
bool fleet_answered(const struct fleet *fleet);

/* Over the results of the sound ones. */
uint64_t fleet_sum(const struct fleet *fleet, const char *key);

/* Start a call. This takes over @fields. */
int host_ask(struct host *host, json_t *fields, struct slice data, struct error *err);

/* Returns 1 with a record at the front of the host's cargo, or 0 once the result is there. */
int host_next(struct host *host, struct error *err);

/* Wait for the result of a call that has no records. */
int host_finish(struct host *host, struct error *err);

/* End any call at once. */
void host_hang_up(struct host *host);
void host_fail(struct host *host, int code, const struct error *err);

/* A field of a sound host's result, or NULL. */
json_t *host_result(const struct host *host, const char *key);

/* Put the marks of what the host has forgotten on the board. It ignores @context. */
errand host_save_mirror;

/* Leave @request on the board. It may be incomplete for want of memory. */
int host_order(struct host *host, const struct parcel *request, struct error *err);
