// SPDX-License-Identifier: MIT
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "rpc/link/io_thread.h"

/*
 * Callers that have yet to show a certificate. Further ones wait in the kernel, but the oldest
 * loses its place after a part of a lease, so that idle connections cannot lock the members out.
 */
#define HANDSHAKE_LIMIT 64
#define HANDSHAKE_GRACE 0.1

#define WARNINGS_PER_LEASE 20
#define RETRY_SECONDS 0.05
#define RDMA_CHECK_SECONDS 0.5

struct caller {
	struct caller *next;
	struct acceptor *acceptor;
	struct link *link;
	struct endpoint from;
	struct thread thread;
	double came_at;
	bool in_handshake, done;
};

struct acceptor {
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

static void log_refusal(struct caller *caller, const struct error *err)
{
	struct acceptor *acceptor = caller->acceptor;
	const char *name = link_peer(caller->link)->name;
	int count;

	pthread_mutex_lock(&acceptor->lock);
	if (clock_seconds() > acceptor->warnings_since + acceptor->credentials->lease_seconds) {
		acceptor->warnings_since = clock_seconds();
		acceptor->warnings = 0;
	}
	count = ++acceptor->warnings;
	pthread_mutex_unlock(&acceptor->lock);
	if (count <= WARNINGS_PER_LEASE)
		log_warning("refused %s at %s: %s%s", *name ? name : "a caller",
			    endpoint_text(&caller->from), err->message,
			    count == WARNINGS_PER_LEASE ? "; more refusals go unsaid for now" : "");
}

static void set_flag(struct acceptor *acceptor, bool *flag, bool value)
{
	pthread_mutex_lock(&acceptor->lock);
	*flag = value;
	pthread_mutex_unlock(&acceptor->lock);
	waiter_wake(&acceptor->waiter);
}

static void *serve(void *argument)
{
	struct caller *caller = argument;
	struct acceptor *acceptor = caller->acceptor;
	struct error err;
	int ret = link_start(caller->link, NULL, &err);

	if (ret == -ECANCELED)
		error_format(&err, "too many callers are slow to show a certificate");
	if (!ret) {
		set_flag(acceptor, &caller->in_handshake, false);
		acceptor->handle(acceptor->context, caller->link);
		link_finish(caller->link);
	} else if (!acceptor->closing) {
		log_refusal(caller, &err);
	}
	tls_stream_disconnect(&caller->link->stream);
	set_flag(acceptor, &caller->done, true);
	return NULL;
}

static void free_caller(struct caller *caller)
{
	thread_join(&caller->thread);
	link_close(caller->link);
	free(caller);
}

static int take_call(struct acceptor *acceptor, const struct socket_operations *sockets,
		     int listener, struct error *err)
{
	struct caller *caller = calloc(1, sizeof(*caller));
	int ret = caller ? link_create(&caller->link, acceptor->credentials, err) : -ENOMEM;

	if (ret) {
		free(caller);
		return ret;
	}
	caller->acceptor = acceptor;
	caller->came_at = clock_seconds();
	caller->in_handshake = true;
	caller->link->stream.sockets = sockets;
	caller->link->stream.fd =
		sockets->accept(listener, (struct sockaddr *)&caller->from.address,
				&(socklen_t){ sizeof(caller->from.address) });
	if (caller->link->stream.fd < 0)
		ret = negative_errno();
	else
		ret = thread_start(&caller->thread, "caller", serve, caller, err);
	if (ret) {
		free_caller(caller);
		return ret;
	}
	caller->next = acceptor->callers;
	acceptor->callers = caller;
	return 0;
}

/* Free the callers that are done. Returns whether there is room for another. */
static bool make_room(struct acceptor *acceptor)
{
	double grace = HANDSHAKE_GRACE * acceptor->credentials->lease_seconds;
	struct caller *oldest = NULL;
	int handshakes = 0;

	pthread_mutex_lock(&acceptor->lock);
	for (struct caller *caller, **at = &acceptor->callers; (caller = *at);) {
		if (caller->done) {
			*at = caller->next;
			free_caller(caller);
			continue;
		}
		handshakes += caller->in_handshake;
		if (caller->in_handshake)
			oldest = caller;
		at = &caller->next;
	}
	if (oldest && handshakes >= HANDSHAKE_LIMIT && clock_seconds() > oldest->came_at + grace)
		link_abort(oldest->link);
	pthread_mutex_unlock(&acceptor->lock);
	return handshakes < HANDSHAKE_LIMIT;
}

/* Devices, and their addresses, come and go while we run. */
static void follow_rdma(struct acceptor *acceptor)
{
	struct error err;

	if (acceptor->endpoint.transport == TRANSPORT_TCP)
		return;
	if (sockets_check_rdma(&err)) {
		if (acceptor->rdma >= 0)
			rdma_sockets.close(acceptor->rdma);
		acceptor->rdma = -1;
	} else if (acceptor->rdma < 0) {
		acceptor->rdma = sockets_listen(&rdma_sockets, &acceptor->endpoint, &err);
		if (acceptor->rdma >= 0)
			log_note("taking calls over RDMA too");
		else if (acceptor->rdma != acceptor->rdma_failure)
			log_note("%s", err.message);
		acceptor->rdma_failure = acceptor->rdma;
	}
}

static void *listen_for_calls(void *argument)
{
	struct acceptor *acceptor = argument;
	double check_at = clock_seconds() + RDMA_CHECK_SECONDS;
	bool failed = false; /* for want of descriptors, say: the call stays, so pause */
	struct error err;

	while (!acceptor->closing) {
		bool open = make_room(acceptor) && !failed, rdma = acceptor->rdma >= 0;
		struct pollfd calls[] = {
			{ .fd = acceptor->tcp, .events = open ? POLLIN : 0 },
			{ .fd = acceptor->rdma, .events = open && rdma ? POLLIN : 0 },
		};

		waiter_wait(&acceptor->waiter, rdma ? &rdma_sockets : &tcp_sockets, calls,
			    ARRAY_SIZE(calls), open ? check_at : clock_seconds() + RETRY_SECONDS);
		failed = calls[0].revents && take_call(acceptor, &tcp_sockets, calls[0].fd, &err);
		if (calls[1].revents && take_call(acceptor, &rdma_sockets, calls[1].fd, &err))
			failed = true;
		if (clock_seconds() >= check_at) {
			follow_rdma(acceptor);
			check_at = clock_seconds() + RDMA_CHECK_SECONDS;
		}
	}
	return NULL;
}

int acceptor_open(struct acceptor **acceptor, const struct credentials *credentials,
		  struct endpoint *endpoint, link_handler *handle, void *context, struct error *err)
{
	struct acceptor *new = malloc(sizeof(*new));
	int ret;

	*acceptor = new;
	if (!new)
		return error_memory(err);
	*new = (struct acceptor){ .credentials = credentials,
				  .handle = handle,
				  .context = context,
				  .tcp = -1,
				  .rdma = -1 };
	pthread_mutex_init(&new->lock, NULL);
	ret = waiter_init(&new->waiter, err);
	if (ret)
		goto fail;
	ret = new->tcp = sockets_listen(&tcp_sockets, endpoint, err);
	if (ret < 0)
		goto fail;
	if (getsockname(new->tcp, (struct sockaddr *)&endpoint->address,
			&(socklen_t){ sizeof(endpoint->address) })) {
		ret = error_errno(err, "cannot tell which port was chosen");
		goto fail;
	}
	new->endpoint = *endpoint;
	follow_rdma(new);
	ret = thread_start(&new->thread, "acceptor", listen_for_calls, new, err);
	if (!ret)
		return 0;
fail:
	acceptor_close(new);
	*acceptor = NULL;
	return ret;
}

void acceptor_close(struct acceptor *acceptor)
{
	if (!acceptor)
		return;
	acceptor->closing = true;
	waiter_wake(&acceptor->waiter);
	thread_join(&acceptor->thread);
	if (acceptor->tcp >= 0)
		close(acceptor->tcp);
	if (acceptor->rdma >= 0)
		rdma_sockets.close(acceptor->rdma);

	for (struct caller *caller = acceptor->callers; caller; caller = caller->next)
		link_abort(caller->link);
	for (struct caller *caller; (caller = acceptor->callers); free_caller(caller))
		acceptor->callers = caller->next;
	waiter_release(&acceptor->waiter);
	pthread_mutex_destroy(&acceptor->lock);
	free(acceptor);
}
