// SPDX-License-Identifier: MIT
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "link/pump.h"

/*
 * Callers that have yet to show a certificate. Further ones wait in the kernel, but the oldest
 * loses its place after a part of a lease, so that idle connections cannot lock the members out.
 */
#define STRANGER_LIMIT 64
#define STRANGER_GRACE 0.1

#define WARNINGS_PER_LEASE 20
#define RETRY_SECONDS 0.05
#define RDMA_CHECK_SECONDS 0.5

struct caller {
	struct caller *next;
	struct switchboard *switchboard;
	struct link *link;
	struct endpoint from;
	struct thread thread;
	double came_at;
	bool stranger, done;
};

struct switchboard {
	const struct credentials *credentials;
	struct endpoint endpoint;
	link_handler *handle;
	void *context;
	struct thread thread;
	struct waiter waiter;
	atomic_bool closing;

	/* Its thread's own. */
	int tcp, rdma; /* or -1 */
	int rdma_failure;
	struct caller *callers; /* the newest first */

	pthread_mutex_t lock; /* guards what follows, and each caller's flags */
	double warnings_since;
	int warnings;
};

static void turn_away(struct caller *caller, const struct error *err)
{
	struct switchboard *switchboard = caller->switchboard;
	const char *name = link_peer(caller->link)->name;
	int count;

	pthread_mutex_lock(&switchboard->lock);
	if (clock_seconds() >
	    switchboard->warnings_since + switchboard->credentials->lease_seconds) {
		switchboard->warnings_since = clock_seconds();
		switchboard->warnings = 0;
	}
	count = ++switchboard->warnings;
	pthread_mutex_unlock(&switchboard->lock);
	if (count <= WARNINGS_PER_LEASE)
		log_warning("refused %s at %s: %s%s", *name ? name : "a caller",
			    endpoint_text(&caller->from), err->message,
			    count == WARNINGS_PER_LEASE ? "; more refusals go unsaid for now" : "");
}

static void set_flag(struct switchboard *switchboard, bool *flag, bool value)
{
	pthread_mutex_lock(&switchboard->lock);
	*flag = value;
	pthread_mutex_unlock(&switchboard->lock);
	waiter_wake(&switchboard->waiter);
}

static void *serve(void *argument)
{
	struct caller *caller = argument;
	struct switchboard *switchboard = caller->switchboard;
	struct error err;
	int ret = link_start(caller->link, NULL, &err);

	if (ret == -ECANCELED)
		error_format(&err, "too many callers are slow to show a certificate");
	if (!ret) {
		set_flag(switchboard, &caller->stranger, false);
		switchboard->handle(switchboard->context, caller->link);
		link_finish(caller->link);
	} else if (!switchboard->closing) {
		turn_away(caller, &err);
	}
	wire_disconnect(&caller->link->wire);
	set_flag(switchboard, &caller->done, true);
	return NULL;
}

static void free_caller(struct caller *caller)
{
	thread_join(&caller->thread);
	link_close(caller->link);
	free(caller);
}

static int take_call(struct switchboard *switchboard, const struct socket_operations *sockets,
		     int listener, struct error *err)
{
	struct caller *caller = calloc(1, sizeof(*caller));
	int ret = caller ? link_create(&caller->link, switchboard->credentials, err) : -ENOMEM;

	if (ret) {
		free(caller);
		return ret;
	}
	caller->switchboard = switchboard;
	caller->came_at = clock_seconds();
	caller->stranger = true;
	caller->link->wire.sockets = sockets;
	caller->link->wire.fd = sockets->accept(listener, (struct sockaddr *)&caller->from.address,
						&(socklen_t){ sizeof(caller->from.address) });
	ret = caller->link->wire.fd < 0 ? negative_errno() : 0;
	ret = ret ?: thread_start(&caller->thread, "caller", serve, caller, err);
	if (ret) {
		free_caller(caller);
		return ret;
	}
	caller->next = switchboard->callers;
	switchboard->callers = caller;
	return 0;
}

/* Free the callers that are done. Returns whether there is room for another. */
static bool make_room(struct switchboard *switchboard)
{
	double grace = STRANGER_GRACE * switchboard->credentials->lease_seconds;
	struct caller *oldest = NULL;
	int strangers = 0;

	pthread_mutex_lock(&switchboard->lock);
	for (struct caller *caller, **at = &switchboard->callers; (caller = *at);) {
		if (caller->done) {
			*at = caller->next;
			free_caller(caller);
			continue;
		}
		strangers += caller->stranger;
		if (caller->stranger)
			oldest = caller;
		at = &caller->next;
	}
	if (oldest && strangers >= STRANGER_LIMIT && clock_seconds() > oldest->came_at + grace)
		link_abort(oldest->link);
	pthread_mutex_unlock(&switchboard->lock);
	return strangers < STRANGER_LIMIT;
}

/* Devices, and their addresses, come and go while we run. */
static void follow_rdma(struct switchboard *switchboard)
{
	struct error err;

	if (switchboard->endpoint.transport == TRANSPORT_TCP)
		return;
	if (sockets_check_rdma(&err)) {
		if (switchboard->rdma >= 0)
			rdma_sockets.close(switchboard->rdma);
		switchboard->rdma = -1;
	} else if (switchboard->rdma < 0) {
		switchboard->rdma = sockets_listen(&rdma_sockets, &switchboard->endpoint, &err);
		if (switchboard->rdma >= 0)
			log_note("taking calls over RDMA too");
		else if (switchboard->rdma != switchboard->rdma_failure)
			log_note("%s", err.message);
		switchboard->rdma_failure = switchboard->rdma;
	}
}

static void *listen_for_calls(void *argument)
{
	struct switchboard *switchboard = argument;
	double check_at = clock_seconds() + RDMA_CHECK_SECONDS;
	bool failed = false; /* for want of descriptors, say: the call stays, so pause */
	struct error err;

	while (!switchboard->closing) {
		bool open = make_room(switchboard) && !failed, rdma = switchboard->rdma >= 0;
		struct pollfd calls[] = { { switchboard->tcp, open ? POLLIN : 0 },
					  { switchboard->rdma, open && rdma ? POLLIN : 0 } };

		waiter_wait(&switchboard->waiter, rdma ? &rdma_sockets : &tcp_sockets, calls,
			    ARRAY_SIZE(calls), open ? check_at : clock_seconds() + RETRY_SECONDS);
		failed =
			calls[0].revents && take_call(switchboard, &tcp_sockets, calls[0].fd, &err);
		if (calls[1].revents && take_call(switchboard, &rdma_sockets, calls[1].fd, &err))
			failed = true;
		if (clock_seconds() >= check_at) {
			follow_rdma(switchboard);
			check_at = clock_seconds() + RDMA_CHECK_SECONDS;
		}
	}
	return NULL;
}

static int start(struct switchboard *switchboard, struct endpoint *endpoint, struct error *err)
{
	switchboard->tcp = sockets_listen(&tcp_sockets, endpoint, err);
	if (switchboard->tcp < 0)
		return switchboard->tcp;
	if (getsockname(switchboard->tcp, (struct sockaddr *)&endpoint->address,
			&(socklen_t){ sizeof(endpoint->address) }))
		return error_errno(err, "cannot tell which port was chosen");
	switchboard->endpoint = *endpoint;
	follow_rdma(switchboard);
	return thread_start(&switchboard->thread, "switchboard", listen_for_calls, switchboard,
			    err);
}

int switchboard_open(struct switchboard **switchboard, const struct credentials *credentials,
		     struct endpoint *endpoint, link_handler *handle, void *context,
		     struct error *err)
{
	struct switchboard *new = malloc(sizeof(*new));
	int ret;

	*switchboard = new;
	if (!new)
		return error_memory(err);
	*new = (struct switchboard){ credentials, .handle = handle, .context = context, .tcp = -1,
				     .rdma = -1 };
	pthread_mutex_init(&new->lock, NULL);
	ret = waiter_init(&new->waiter, err) ?: start(new, endpoint, err);
	if (ret) {
		switchboard_close(new);
		*switchboard = NULL;
	}
	return ret;
}

void switchboard_close(struct switchboard *switchboard)
{
	if (!switchboard)
		return;
	switchboard->closing = true;
	waiter_wake(&switchboard->waiter);
	thread_join(&switchboard->thread);
	if (switchboard->tcp >= 0)
		close(switchboard->tcp);
	if (switchboard->rdma >= 0)
		rdma_sockets.close(switchboard->rdma);

	for (struct caller *caller = switchboard->callers; caller; caller = caller->next)
		link_abort(caller->link);
	for (struct caller *caller; (caller = switchboard->callers); free_caller(caller))
		switchboard->callers = caller->next;
	waiter_release(&switchboard->waiter);
	pthread_mutex_destroy(&switchboard->lock);
	free(switchboard);
}
