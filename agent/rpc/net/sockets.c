// SPDX-License-Identifier: MIT
#include "rpc/net/sockets.h"

#include <fcntl.h>
#include <glob.h>
#include <math.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <rdma/rsocket.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "base/thread.h"

#define RDMA_MANAGER "/dev/infiniband/rdma_cm"
#define RDMA_CLOSE_SECONDS 1
#define TASKLET_MICROSECONDS 100000

static int without_delay(int fd)
{
	if (fd >= 0)
		setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
	return fd;
}

static int tcp_open(int family)
{
	return without_delay(socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

static int tcp_accept(int fd, struct sockaddr *address, socklen_t *size)
{
	return without_delay(accept4(fd, address, size, SOCK_NONBLOCK | SOCK_CLOEXEC));
}

/* glibc declares these two with unions of pointers. */
static int tcp_bind(int fd, const struct sockaddr *address, socklen_t size)
{
	return bind(fd, address, size);
}

static int tcp_connect(int fd, const struct sockaddr *address, socklen_t size)
{
	return connect(fd, address, size);
}

const struct socket_operations tcp_sockets = {
	.transport = TRANSPORT_TCP,
	.title = "TCP",
	.open = tcp_open,
	.accept = tcp_accept,
	.bind = tcp_bind,
	.listen = listen,
	.connect = tcp_connect,
	.get_option = getsockopt,
	.set_option = setsockopt,
	.send = send,
	.receive = recv,
	.poll = poll,
	.close = close,
};

static int without_blocking(int fd)
{
	if (fd >= 0)
		rfcntl(fd, F_SETFL, O_NONBLOCK);
	return fd;
}

static int rsocket_open(int family)
{
	return without_blocking(rsocket(family, SOCK_STREAM, 0));
}

static int rsocket_accept(int fd, struct sockaddr *address, socklen_t *size)
{
	return without_blocking(raccept(fd, address, size));
}

/*
 * Linux 6.1's soft-RoCE reports completions from a tasklet, which crashes if their queue has been
 * destroyed meanwhile. Shutting down flushes some, so give it time before rclose() frees the queue.
 */
static void *close_and_wait(void *argument)
{
	int fd = (int)(intptr_t)argument;

	if (!access("/sys/module/rdma_rxe", F_OK)) {
		rshutdown(fd, SHUT_RDWR);
		usleep(TASKLET_MICROSECONDS);
	}
	rclose(fd);
	return NULL;
}

/* rclose() waits until every send has completed, and after a cut that may never be. */
static int rsocket_close(int fd)
{
	void *argument = (void *)(intptr_t)fd; /* NOLINT(performance-no-int-to-ptr) */
	struct timespec deadline;
	struct thread closer;

	if (thread_start(&closer, "rclose", close_and_wait, argument, &(struct error){ 0 }))
		return rclose(fd);
	clock_gettime(CLOCK_REALTIME, &deadline);
	deadline.tv_sec += RDMA_CLOSE_SECONDS;
	if (pthread_timedjoin_np(closer.id, NULL, &deadline))
		pthread_detach(closer.id);
	return 0;
}

const struct socket_operations rdma_sockets = {
	.transport = TRANSPORT_RDMA,
	.title = "RDMA",
	.open = rsocket_open,
	.accept = rsocket_accept,
	.bind = rbind,
	.listen = rlisten,
	.connect = rconnect,
	.get_option = rgetsockopt,
	.set_option = rsetsockopt,
	.send = rsend,
	.receive = rrecv,
	.poll = rpoll,
	.close = rsocket_close,
};

int sockets_check_rdma(struct error *err)
{
	glob_t devices;

	if (glob("/sys/class/infiniband/*", GLOB_NOSORT, NULL, &devices))
		return error_set(err, -ENODEV, "this host has no RDMA device");
	globfree(&devices);
	if (!access(RDMA_MANAGER, R_OK | W_OK))
		return 0;
	if (errno == ENOENT)
		return error_set(err, -ENODEV,
				 RDMA_MANAGER " is missing: load the module rdma_ucm");
	return error_errno(err, RDMA_MANAGER);
}

int sockets_listen(const struct socket_operations *sockets, const struct endpoint *endpoint,
		   struct error *err)
{
	int ret, fd = sockets->open(endpoint->address.ss_family);

	if (fd >= 0 &&
	    !sockets->set_option(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)) &&
	    !sockets->bind(fd, (const struct sockaddr *)&endpoint->address,
			   endpoint_size(endpoint)) &&
	    !sockets->listen(fd, SOMAXCONN))
		return fd;
	ret = error_errno(err, "cannot listen at %s over %s", endpoint_text(endpoint),
			  sockets->title);
	if (fd >= 0)
		sockets->close(fd);
	return ret;
}

int waiter_init(struct waiter *waiter, struct error *err)
{
	waiter->armed_for = INFINITY;
	waiter->wake = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
	waiter->timer = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
	return waiter->wake < 0 || waiter->timer < 0 ? error_errno(err, "cannot make a timer") : 0;
}

void waiter_release(struct waiter *waiter)
{
	if (waiter->wake >= 0)
		close(waiter->wake);
	if (waiter->timer >= 0)
		close(waiter->timer);
}

void waiter_wake(struct waiter *waiter)
{
	eventfd_write(waiter->wake, 1);
}

/* A timer that is set too early stays so: waking once for nothing is cheaper than moving it. */
static void arm(struct waiter *waiter, double deadline)
{
	struct itimerspec when = { 0 };

	if (deadline >= waiter->armed_for)
		return;
	when.it_value.tv_sec = (time_t)deadline;
	when.it_value.tv_nsec = (long)((deadline - floor(deadline)) * 999999998) + 1;
	timerfd_settime(waiter->timer, TFD_TIMER_ABSTIME, &when, NULL);
	waiter->armed_for = deadline;
}

void waiter_wait(struct waiter *waiter, const struct socket_operations *sockets, struct pollfd *fds,
		 size_t count, double deadline)
{
	struct pollfd all[2 + WAITER_SOCKET_LIMIT] = {
		{ .fd = waiter->wake, .events = POLLIN },
		{ .fd = waiter->timer, .events = POLLIN },
	};
	size_t used = 2;
	eventfd_t times;

	for (size_t i = 0; i < count; i++)
		if (fds[i].events)
			all[used++] = (struct pollfd){ .fd = fds[i].fd, .events = fds[i].events };
	arm(waiter, deadline);
	sockets->poll(all, used, -1);
	if (all[0].revents)
		eventfd_read(waiter->wake, &times);
	if (all[1].revents && !eventfd_read(waiter->timer, &times))
		waiter->armed_for = INFINITY;
	while (count--)
		fds[count].revents = (short)(fds[count].events ? all[--used].revents : 0);
}
