// SPDX-License-Identifier: MIT
/* Starting and stopping a node, and handing each call to its service. */
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "cluster/roles.h"
#include "cluster/round.h"
#include "cluster/update.h"
#include "label/desk.h"

/* Of a request from a store, which has no cause to send more than a photo. */
#define STORE_REQUEST_LIMIT (1024 * MIB)

struct node_host *node_host(const struct cluster_node *node)
{
	return node->host;
}

struct cluster *node_cluster(const struct cluster_node *node)
{
	return node->cluster;
}

void node_complain(const struct cluster_node *node, int status, const struct error *err,
		   struct error *earlier)
{
	if (status < 0 && !node_stopped(node) && strcmp(err->message, earlier->message) != 0)
		log_warning("%s", err->message);
	*earlier = status < 0 ? *err : (struct error){ "" };
}

int node_borrow_desk(struct cluster_node *node, struct desk **desk, struct error *err)
{
	struct node_host *host = node->host;
	int ret = 0;

	pthread_mutex_lock(&node->lock);
	if (!node->desk_site)
		ret = host->open_site(host, &node->desk_site, err);
	if (!ret && !node->desk)
		ret = desk_open(&node->desk, node->desk_site->labeller, &host->limits,
				host->crew.threads, err);
	node->desk_users += !ret;
	*desk = node->desk;
	pthread_mutex_unlock(&node->lock);
	return ret;
}

void node_return_desk(struct cluster_node *node, struct desk *desk)
{
	pthread_mutex_lock(&node->lock);
	node->desk_users -= !!desk;
	if (!node->desk_users && node->desk_site) {
		desk_close(node->desk);
		node->host->close_site(node->desk_site);
		node->desk = NULL;
		node->desk_site = NULL;
	}
	pthread_mutex_unlock(&node->lock);
}

static const struct service_entry *find_service(const struct session *session, const char *kind)
{
	static const struct service_entry question = { "", serve_share, ROLE_TUNER, ROLE_STORE };
	static const struct service_entry *const tables[] = { training_services, head_services,
							      store_services };

	for (size_t i = 0; i < ARRAY_SIZE(tables); i++)
		for (const struct service_entry *entry = tables[i]; entry->kind; entry++)
			if (!strcmp(entry->kind, kind))
				return entry;
	return session->share.site ? &question : NULL;
}

static int check_call(const struct call *call, const struct service_entry *entry, struct error *err)
{
	const struct identity *caller = link_peer(call->link);
	const char *kind = parcel_kind(call->request);

	if (cluster_revoked(call->cluster, caller))
		return error_set(err, -EKEYREVOKED, "%s has been removed from the cluster",
				 caller->name);
	if (!entry)
		return error_set(err, -EOPNOTSUPP,
				 "this version of NDPipe does not know the call '%.40s'", kind);
	if (!(caller->role & entry->callers))
		return error_set(err, -EACCES, "%s has the role %s, which may not call '%.40s'",
				 caller->name, role_name(caller->role), kind);
	if (!(call->node->role & entry->answerers))
		return error_set(err, -EOPNOTSUPP, "it runs as a %s, which does not answer '%.40s'",
				 role_name(call->node->role), kind);
	return 0;
}

/*
 * A catalog may have been restored, so it shows no photo until it has been checked against the
 * mirror.
 */
static int catch_up_for(struct call *call, const struct service_entry *entry, struct error *err)
{
	struct cluster_node *node = call->node;
	int ret;

	if (entry->changes)
		return follower_obey(node, order_queue_of(entry->kind), true, err);
	if (entry->answerers != ROLE_STORE || node->mirror.applied)
		return 0;
	ret = follower_obey(node, QUEUE_PHOTOS, false, err);
	return node->mirror.applied ? 0 : ret;
}

/* On a site of its own, since the call's may have the model that it has just replaced. */
static void announce_change(struct cluster_node *node)
{
	struct error ignored;
	struct site *site;

	if (node->host->open_site(node->host, &site, &ignored))
		return;
	if (!herald_update_report(node, site, &ignored))
		herald_announce(node, &ignored);
	node->host->close_site(site);
}

/* A share keeps the site, and so the model, that it was opened with. */
static int dispatch(struct call *call, struct error *err)
{
	const struct service_entry *entry =
		find_service(call_session(call), parcel_kind(call->request));
	struct node_host *host = call->node->host;
	int ret = check_call(call, entry, err);

	if (!ret)
		ret = catch_up_for(call, entry, err);
	if (!ret && call->site && entry->changes && !call_session(call)->share.site) {
		host->close_site(call->site);
		call->site = NULL;
	}
	if (!ret && !call->site)
		ret = host->open_site(host, &call->site, err);
	ret = ret ?: entry->serve(call, err);

	if (ret == -EACCES || ret == -EKEYREVOKED || ret == ERROR_MALFORMED) {
		log_divert(NULL, NULL);
		log_warning("refused %s: %s", link_peer(call->link)->name, err->message);
	}
	if (!ret && entry->changes && !call_session(call)->share.site)
		announce_change(call->node);
	return ret;
}

static void answer_calls(void *context, struct link *link)
{
	struct cluster_node *node = context;
	struct parcel request = { 0 };
	struct session session = { { node->host, node, node->cluster, NULL, link, &request } };
	const struct identity *caller = link_peer(link);
	size_t most = caller->role == ROLE_STORE ? STORE_REQUEST_LIMIT : UPDATE_LIMIT;
	struct error err;
	int ret = cluster_admit(node->cluster, caller, &err);

	if (ret)
		log_warning("refused %s: %s", caller->name, err.message);
	while (!ret) {
		ret = link_receive(link, &request, most, &err);
		if (ret == ERROR_MALFORMED)
			log_warning("refused %s: %s", caller->name, err.message);
		ret = ret ?: call_answer(&session.call, dispatch, &err);
		parcel_release(&request);
	}

	node_return_desk(node, session.desk);
	if (session.share.site)
		share_release(&session.share);
	if (session.call.site)
		node->host->close_site(session.call.site);
}

static int choose_role(struct cluster_node *node, enum role wanted, struct error *err)
{
	const struct credentials *credentials = node->cluster->credentials;
	enum role allowed = credentials->self.role;

	node->role = wanted ?: allowed;
	if (allowed == ROLE_ADMIN || node->role & ~allowed)
		return error_set(
			err, -EPERM,
			"the credentials in %s are for the role %s: name the folder that 'ndpipe cluster add DIR NAME --role %s' writes, DIR/NAME",
			credentials->folder, role_name(allowed), role_name(wanted ?: ROLE_STORE));
	if (node->role & ROLE_STORE && !node->host->has_library)
		return error_set(err, -EINVAL, "a store needs a library to watch: give --library");
	node->allowed = node->role;
	return 0;
}

/* Members announce their ports, so any will do if the usual one is taken. */
static int listen_for_calls(struct cluster_node *node, const char *address, struct error *err)
{
	const struct credentials *credentials = node->cluster->credentials;
	struct endpoint *endpoint = &node->endpoint;
	int ret = endpoint_parse(endpoint, address ?: "0.0.0.0:0", err);

	if (!ret && !address)
		endpoint_set_port(endpoint, DEFAULT_LINK_PORT);
	ret = ret ?:
		    switchboard_open(&node->switchboard, credentials, endpoint, answer_calls, node,
				     err);
	if (ret == -EADDRINUSE && !address) {
		endpoint_set_port(endpoint, 0);
		ret = switchboard_open(&node->switchboard, credentials, endpoint, answer_calls,
				       node, err);
	}
	if (!ret)
		log_note("%s is a %s, and listens on %s", node_name(node),
			 node->role == ROLE_BOTH ? "store and a tuner" : role_name(node->role),
			 endpoint_text(endpoint));
	return ret;
}

static int start(struct cluster_node *node, const struct node_options *options, struct error *err)
{
	struct site *site = NULL;
	int ret = cluster_open(&node->cluster, &options->cluster, err) ?:
		choose_role(node, options->role, err);

	if (!ret)
		node->cluster->stop = node->host->stop;
	ret = ret ?: node->host->open_site(node->host, &site, err);
	ret = ret ?: ledger_open(&node->ledger, node->cluster, site->catalog, err);
	ret = ret ?: herald_update_report(node, site, err);
	if (site)
		node->host->close_site(site);

	ret = ret ?: listen_for_calls(node, options->listen, err);
	ret = ret ?: thread_start(&node->herald, "herald", herald_run, node, err);
	ret = ret ?: thread_start(&node->follower, "follower", follower_run, node, err);
	if (!ret && node->allowed & ROLE_TUNER)
		ret = thread_start(&node->tuner, "tuner", tuner_run, node, err);
	return ret;
}

int node_start(struct cluster_node **node, struct node_host *host,
	       const struct node_options *options, struct error *err)
{
	int ret;

	*node = malloc(sizeof(**node));
	if (!*node)
		return error_memory(err);
	**node = (struct cluster_node){ host,
					.obeying = { PTHREAD_MUTEX_INITIALIZER,
						     PTHREAD_MUTEX_INITIALIZER },
					.mirror.lock = PTHREAD_MUTEX_INITIALIZER,
					.following = PTHREAD_MUTEX_INITIALIZER,
					.announcing = PTHREAD_MUTEX_INITIALIZER,
					.lock = PTHREAD_MUTEX_INITIALIZER };
	ret = start(*node, options, err);
	if (ret) {
		node_stop(*node);
		*node = NULL;
	}
	return ret;
}

void node_stop(struct cluster_node *node)
{
	if (!node)
		return;
	node->stopping = true;
	round_interrupt(node);
	if (node->cluster)
		board_stir(node->cluster->board);
	switchboard_close(node->switchboard);
	thread_join(&node->tuner);
	thread_join(&node->follower);
	thread_join(&node->herald);

	node_return_desk(node, NULL);
	cluster_close(node->cluster);
	ledger_release(&node->ledger);
	json_decref(node->fetched);
	json_decref(node->report);
	free(node);
}
