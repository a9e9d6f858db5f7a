// SPDX-License-Identifier: MIT
#include "cluster/presence.h"

#include <sys/random.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/thread.h"
#include "rpc/net/sockets.h"

#define RENEWALS_PER_LEASE 3

/* When a key was last written, and how many notifications had come by then. */
struct renewal {
	_Atomic uint64_t seen;
	_Atomic double at;
};

struct presence {
	struct renewal expiring, durable;
	atomic_int role; /* as announced, or 0 */
	uint32_t instance; /* tells this agent from another with the same credentials */
	atomic_bool warned_of_duplicate;
	struct thread thread; /* only for a command */
	atomic_bool closing;
};

/* A key is written again after a notification, or once it is older than @share of a lease. */
static bool is_due(struct cluster *cluster, struct renewal *renewal, double share)
{
	return kv_wait(cluster->kv, &(uint64_t){ renewal->seen }, 0) || !renewal->at ||
		clock_seconds() >= renewal->at + share * cluster->credentials->lease_seconds;
}

/* It takes over @value. */
static int renew(struct cluster *cluster, enum bucket bucket, const char *kind, json_t *value,
		 struct error *err)
{
	struct presence *presence = cluster->presence;
	struct renewal *renewal =
		bucket == BUCKET_DURABLE ? &presence->durable : &presence->expiring;
	const char *key = kv_key(kind, cluster->credentials->self.name);
	double now = clock_seconds();
	uint64_t seen = 0;
	int ret;

	kv_wait(cluster->kv, &seen, 0);
	ret = kv_put(cluster->kv, bucket, key, value, err);
	json_decref(value);
	if (!ret) {
		renewal->seen = seen;
		renewal->at = now;
	}
	return ret;
}

static int check_not_revoked(struct cluster *cluster, struct error *err)
{
	const struct identity *self = &cluster->credentials->self;
	int ret = revocations_refresh(cluster, err);

	if (cluster_revoked(cluster, self->serial))
		return error_set(err, -EKEYREVOKED, "%s was removed from the cluster", self->name);
	return ret;
}

static int announce_command(struct cluster *cluster, struct error *err)
{
	const char *serial = cluster->credentials->self.serial;
	int ret;

	ret = check_not_revoked(cluster, err);
	if (ret)
		return ret;
	return renew(cluster, BUCKET_EXPIRING, COMMAND_KEY, json_pack("{ss}", "serial", serial),
		     err);
}

int presence_ensure(struct cluster *cluster, struct error *err)
{
	return is_due(cluster, &cluster->presence->expiring, 0.5) ? announce_command(cluster, err) :
								    0;
}

static void *keep_command_present(void *argument)
{
	struct cluster *cluster = argument;
	double pause = cluster->credentials->lease_seconds / RENEWALS_PER_LEASE;
	uint64_t seen = cluster->presence->expiring.seen;
	struct error err;

	while (!cluster->presence->closing) {
		kv_wait(cluster->kv, &seen, pause);
		if (!cluster->presence->closing)
			announce_command(cluster, &err);
	}
	return NULL;
}

int presence_open(struct cluster *cluster, bool is_command, struct error *err)
{
	int ret;

	cluster->presence = calloc(1, sizeof(*cluster->presence));
	if (!cluster->presence)
		return error_memory(err);
	if (!is_command) {
		if (getrandom(&cluster->presence->instance, sizeof(uint32_t), 0) < 0)
			return error_set(err, -EIO, "the kernel gives no random numbers");
		return 0;
	}
	ret = announce_command(cluster, err);
	if (ret)
		return ret;
	return thread_start(&cluster->presence->thread, "presence", keep_command_present, cluster,
			    err);
}

/* A command's key is left to lapse, since other commands may be relying on it. */
void presence_close(struct cluster *cluster)
{
	struct presence *presence = cluster->presence;
	struct error err;

	if (!presence)
		return;
	presence->closing = true;
	kv_wake(cluster->kv);
	thread_join(&presence->thread);
	if (presence->role)
		kv_erase(cluster->kv, BUCKET_EXPIRING,
			 kv_key(PRESENT_KEY, cluster->credentials->self.name), &err);
	free(presence);
}

/* After our own first announcement, anything else under our name comes from a live agent. */
static void warn_of_duplicate(struct cluster *cluster)
{
	struct presence *presence = cluster->presence;
	const char *name = cluster->credentials->self.name;
	struct error ignored;
	json_t *entry;

	if (kv_get(cluster->kv, BUCKET_EXPIRING, kv_key(PRESENT_KEY, name), &entry, NULL,
		   &ignored) > 0 &&
	    fields_number(entry, "instance") != presence->instance &&
	    !atomic_exchange(&presence->warned_of_duplicate, true))
		log_warning("another agent, at %.60s, also runs as %s, and calls reach only one of "
			    "the two: give each host its own credentials with 'ndpipe cluster add'",
			    fields_text(entry, "address"), name);
	json_decref(entry);
}

int cluster_announce(struct cluster *cluster, enum role role, const struct endpoint *endpoint,
		     const json_t *report, struct error *err)
{
	const char *serial = cluster->credentials->self.serial;
	struct presence *presence = cluster->presence;
	enum transport transport = endpoint->transport;
	struct endpoint announced = *endpoint;
	int ret;

	ret = check_not_revoked(cluster, err);
	if (ret)
		return ret;
	if (endpoint_is_wildcard(endpoint)) {
		ret = kv_local_address(cluster->kv, &announced, err);
		if (ret)
			return ret;
		endpoint_set_port(&announced, endpoint_port(endpoint));
	}
	/* Saying that there is no RDMA here spares callers the wait for an answer over it. */
	if (transport == TRANSPORT_AUTO && sockets_check_rdma(&(struct error){ 0 }))
		transport = TRANSPORT_TCP;

	if (presence->role != (int)role || is_due(cluster, &presence->durable, 1)) {
		if (presence->expiring.at)
			warn_of_duplicate(cluster);
		ret = renew(cluster, BUCKET_DURABLE, MEMBER_KEY,
			    json_pack("{ss ss}", "serial", serial, "role", role_name(role)), err);
		if (ret)
			return ret;
	}
	presence->role = role;
	return renew(cluster, BUCKET_EXPIRING, PRESENT_KEY,
		     json_pack("{ss ss sI ss ss sO*}", "serial", serial, "role", role_name(role),
			       "instance", (json_int_t)presence->instance, "address",
			       endpoint_text(&announced), "transport", transport_name(transport),
			       "report", report),
		     err);
}
