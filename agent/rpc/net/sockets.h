/* SPDX-License-Identifier: MIT */
/* Non-blocking stream sockets, of the kernel's TCP or of librdmacm, behind one table. */
#pragma once

#include <poll.h>

#include "rpc/net/endpoint.h"

/* These behave as the system calls do. Only @poll knows when one of these sockets is ready. */
struct socket_operations {
	enum transport transport;
	const char *title;
	int (*open)(int family);
	int (*accept)(int fd, struct sockaddr *address, socklen_t *size);
	int (*bind)(int fd, const struct sockaddr *address, socklen_t size);
	int (*listen)(int fd, int backlog);
	int (*connect)(int fd, const struct sockaddr *address, socklen_t size);
	int (*get_option)(int fd, int level, int name, void *value, socklen_t *size);
	int (*set_option)(int fd, int level, int name, const void *value, socklen_t size);
	ssize_t (*send)(int fd, const void *data, size_t size, int flags);
	ssize_t (*receive)(int fd, void *data, size_t size, int flags);
	int (*poll)(struct pollfd *fds, nfds_t count, int timeout);
	int (*close)(int fd);
};

extern const struct socket_operations tcp_sockets, rdma_sockets;

/* Zero if this process can reach an RDMA device just now. */
int sockets_check_rdma(struct error *err);

/* Returns the descriptor. */
int sockets_listen(const struct socket_operations *sockets, const struct endpoint *endpoint,
		   struct error *err);

/*
 * Lets one thread wait for sockets, for a deadline, and for any other thread to wake it. The
 * deadline is a timerfd, because in librdmacm 44 a timed rpoll() after one that expired spins for
 * ever.
 */
struct waiter {
	int wake, timer;
	double armed_for;
};

#define WAITER_SOCKET_LIMIT 2

/* After a failure too, call waiter_release(). */
int waiter_init(struct waiter *waiter, struct error *err);
void waiter_release(struct waiter *waiter);
void waiter_wake(struct waiter *waiter);

/* It may return early. @deadline is by clock_seconds(). Entries without events are left out. */
void waiter_wait(struct waiter *waiter, const struct socket_operations *sockets, struct pollfd *fds,
		 size_t count, double deadline);
