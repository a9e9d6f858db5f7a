// SPDX-License-Identifier: MIT
#include "cluster/attendance.h"

#include <stdatomic.h>
#include <sys/random.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/parcel.h"
#include "base/thread.h"
#include "cluster/revocations.h"
#include "link/sockets.h"

#define RENEWALS_PER_LEASE 3

/* When something was last written, and how often the board had been rung by then. */
struct renewal {
	_Atomic uint64_t heard;
	_Atomic double at;
};

struct attendance {
	struct renewal fleeting, lasting;
	atomic_int role; /* as announced, or 0 */
	uint32_t instance; /* tells this agent from another with the same credentials */
	atomic_bool has_twin;
	struct thread thread; /* a guest's */
	atomic_bool closing;
};

/* @share is of a lease. */
static bool is_due(struct cluster *cluster, struct renewal *renewal, double share)
{
	return board_wait(cluster->board, &(uint64_t){ renewal->heard }, 0) || !renewal->at ||
		clock_seconds() >= renewal->at + share * cluster->credentials->lease_seconds;
}

/* It takes over @value. */
static int renew(struct cluster *cluster, enum shelf shelf, const char *kind, json_t *value,
		 struct error *err)
{
	struct attendance *attendance = cluster->attendance;
	struct renewal *renewal =
		shelf == SHELF_LASTING ? &attendance->lasting : &attendance->fleeting;
	const char *key = host_key(kind, cluster->credentials->self.name);
	double now = clock_seconds();
	uint64_t heard = 0;
	int ret;

	board_wait(cluster->board, &heard, 0);
	ret = board_put(cluster->board, shelf, key, value, err);
	json_decref(value);
	if (!ret) {
		renewal->heard = heard;
		renewal->at = now;
	}
	return ret;
}

static int check_standing(struct cluster *cluster, struct error *err)
{
	const struct identity *self = &cluster->credentials->self;
	int ret = revocations_refresh(cluster->revocations, err);

	if (cluster_revoked(cluster, self))
		return error_set(err, -EKEYREVOKED, "%s was removed from the cluster", self->name);
	return ret;
}

static int visit(struct cluster *cluster, struct error *err)
{
	const char *serial = cluster->credentials->self.serial;

	return check_standing(cluster, err) ?:
		renew(cluster, SHELF_FLEETING, GUEST_KEY, json_pack("{ss}", "serial", serial), err);
}

int attendance_ensure(struct cluster *cluster, struct error *err)
{
	return is_due(cluster, &cluster->attendance->fleeting, 0.5) ? visit(cluster, err) : 0;
}

static void *keep_visiting(void *argument)
{
	struct cluster *cluster = argument;
	double pause = cluster->credentials->lease_seconds / RENEWALS_PER_LEASE;
	uint64_t heard = cluster->attendance->fleeting.heard;
	struct error err;

	while (!cluster->attendance->closing) {
		board_wait(cluster->board, &heard, pause);
		if (!cluster->attendance->closing)
			visit(cluster, &err);
	}
	return NULL;
}

int attendance_open(struct cluster *cluster, bool guest, struct error *err)
{
	cluster->attendance = calloc(1, sizeof(*cluster->attendance));
	if (!cluster->attendance)
		return error_memory(err);
	if (!guest)
		return getrandom(&cluster->attendance->instance, sizeof(uint32_t), 0) < 0 ?
			error_set(err, -EIO, "the kernel gives no random numbers") :
			0;
	return visit(cluster, err) ?:
		thread_start(&cluster->attendance->thread, "guest", keep_visiting, cluster, err);
}

/* A guest's key is left to lapse, since other commands may be relying on it. */
void attendance_close(struct cluster *cluster)
{
	struct attendance *attendance = cluster->attendance;
	struct error err;

	if (!attendance)
		return;
	attendance->closing = true;
	board_stir(cluster->board);
	thread_join(&attendance->thread);
	if (attendance->role)
		board_erase(cluster->board, SHELF_FLEETING,
			    host_key(PRESENT_KEY, cluster->credentials->self.name), &err);
	free(attendance);
}

/* Saying that there is no RDMA here spares callers the wait for an answer over it. */
static int choose_endpoint(struct cluster *cluster, const struct endpoint *listening,
			   struct endpoint *announced, struct error *err)
{
	int ret = 0;

	*announced = *listening;
	if (endpoint_is_wildcard(listening))
		ret = board_local_address(cluster->board, announced, err);
	endpoint_set_port(announced, endpoint_port(listening));
	announced->transport = listening->transport;
	if (announced->transport == TRANSPORT_AUTO && sockets_check_rdma(&(struct error){ 0 }))
		announced->transport = TRANSPORT_TCP;
	return ret;
}

/* After our own first announcement, anything else under our name comes from a live agent. */
static void look_for_twin(struct cluster *cluster)
{
	struct attendance *attendance = cluster->attendance;
	const char *name = cluster->credentials->self.name;
	struct error ignored;
	json_t *entry;

	if (board_get(cluster->board, SHELF_FLEETING, host_key(PRESENT_KEY, name), &entry, NULL,
		      &ignored) > 0 &&
	    fields_number(entry, "instance") != attendance->instance &&
	    !atomic_exchange(&attendance->has_twin, true))
		log_warning(
			"another agent, at %.60s, also runs as %s, and calls reach only one of the two: give each host its own credentials with 'ndpipe cluster add'",
			fields_text(entry, "address"), name);
	json_decref(entry);
}

int cluster_announce(struct cluster *cluster, enum role role, const struct endpoint *endpoint,
		     const json_t *report, struct error *err)
{
	const char *serial = cluster->credentials->self.serial;
	struct attendance *attendance = cluster->attendance;
	struct endpoint announced;
	int ret;

	ret = check_standing(cluster, err) ?: choose_endpoint(cluster, endpoint, &announced, err);
	if (!ret && (attendance->role != (int)role || is_due(cluster, &attendance->lasting, 1))) {
		if (attendance->fleeting.at)
			look_for_twin(cluster);
		ret = renew(cluster, SHELF_LASTING, MEMBER_KEY,
			    json_pack("{ss ss}", "serial", serial, "role", role_name(role)), err);
	}
	if (ret)
		return ret;
	attendance->role = role;
	return renew(cluster, SHELF_FLEETING, PRESENT_KEY,
		     json_pack("{ss ss sI ss ss sO*}", "serial", serial, "role", role_name(role),
			       "instance", (json_int_t)attendance->instance, "address",
			       endpoint_text(&announced), "transport",
			       transport_name(announced.transport), "report", report),
		     err);
}
