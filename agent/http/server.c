// SPDX-License-Identifier: MIT
#include "http/server.h"

#include <math.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "http/connections.h"
#include "http/request_pool.h"
#include "http/routes.h"
#include "http/request_stats.h"

#define CONNECTION_LIMIT 1024
#define IDLE_SECONDS 30
#define TLS_PRIORITIES "NORMAL:-VERS-TLS1.0:-VERS-TLS1.1"

/* A tuner has threads for so many stores' thumbnails, so all but one of those may stall at once. */
#define THUMBNAIL_STORES 6

/* Of all the bodies that are arriving or waiting, which are on disk. */
#define SPOOL_LIMIT (16 * BODY_LIMIT)

/*
 * Closing a connection that is still sending resets it, and many clients then miss the reply. So a
 * body that is refused is read and dropped, up to so many bytes.
 */
#define DRAIN_LIMIT (2 * BODY_LIMIT)
#define ANONYMOUS_DRAIN_LIMIT (16 * MIB)

struct server {
	struct server_state server_state;
	struct MHD_Daemon *daemon;
	struct thread thread;
	atomic_bool stopping;
	struct outbox outbox;

	/* Only the server's thread uses these. */
	struct connections connections;
	struct pool pools[POOL_COUNT];
	size_t spooled;
};

static void drop_body(struct server *server, struct request *request)
{
	body_release(&request->body);
	server->spooled -= request->held;
	request->held = 0;
}

static int check_size(struct request *request, size_t size, struct error *err)
{
	size_t limit = request->route->body_limit;

	if (size <= limit)
		return 0;
	if (!limit)
		return refuse(request, MHD_HTTP_CONTENT_TOO_LARGE, err, "this route takes no body");
	return refuse(request, MHD_HTTP_CONTENT_TOO_LARGE, err,
		      "the body is over the limit of %zu %s", limit / (limit < MIB ? KIB : MIB),
		      limit < MIB ? "KiB" : "MiB");
}

static int check_room(struct server *server, struct request *request, size_t size,
		      struct error *err)
{
	enum pool_kind kind = request->route->pool;
	bool is_about_photos =
		kind != POOL_UPLOADS && (kind != POOL_STATUS || request->route->operation);

	if (kind == POOL_NONE)
		return 0;
	if (!server->server_state.ready || server->stopping)
		return refuse(request, MHD_HTTP_SERVICE_UNAVAILABLE, err, "the agent is %s",
			      server->stopping ? "stopping" : "starting");
	if (is_about_photos && server_withholds_photos(&server->server_state))
		return refuse(request, MHD_HTTP_SERVICE_UNAVAILABLE, err,
			      "the agent shows no photo until NATS has said which were forgotten");
	if (pool_has_room(&server->pools[kind], request, size))
		return 0;
	if (kind == POOL_TRAINING)
		return refuse(request, MHD_HTTP_CONFLICT, err, "a training is running already");
	return refuse(request, MHD_HTTP_TOO_MANY_REQUESTS, err,
		      "the agent is busy: try again shortly");
}

static size_t drain_limit(const struct request *request)
{
	return request->scopes ? DRAIN_LIMIT : ANONYMOUS_DRAIN_LIMIT;
}

static enum MHD_Result send_reply(struct request *request)
{
	request_stats_count(request->server_state->stats, request->route, request->reply.status,
			    clock_seconds() - request->start);
	return reply_send(request);
}

static enum MHD_Result take_headers(struct server *server, struct request *request,
				    const char *method, const char *path)
{
	size_t size = strtoull(request_header(request, "Content-Length") ?: "0", NULL, 10);
	struct error err;
	int ret = routes_screen(request, method, path, &err);

	if (request->scopes)
		connections_mark_authenticated(&server->connections, request->connection, false);
	if (!ret && !request->reply.status)
		ret = check_size(request, size, &err);
	if (!ret && !request->reply.status)
		ret = check_room(server, request, size, &err);
	if (ret)
		reply_error(request, ret, &err);

	/* Some clients wait for a refusal before they send what it says is too large. */
	if (request->reply.status == MHD_HTTP_CONTENT_TOO_LARGE ||
	    (request->reply.status &&
	     (size > drain_limit(request) || request_header(request, "Expect"))))
		return send_reply(request);
	return MHD_YES;
}

static enum MHD_Result take_body(struct server *server, struct request *request, const char *data,
				 size_t size)
{
	struct error err;
	int ret;

	request->received += size;
	if (request->reply.status)
		return request->received <= drain_limit(request) ? MHD_YES : MHD_NO;

	ret = check_size(request, request->received, &err);
	if (!ret && server->spooled + size > SPOOL_LIMIT && request->route->pool == POOL_UPLOADS)
		ret = refuse(request, MHD_HTTP_SERVICE_UNAVAILABLE, &err,
			     "the agent holds too many uploads: try again shortly");
	if (!ret)
		ret = body_add(&request->body, server->server_state.agent->state, data, size, &err);
	request->held += size;
	server->spooled += size;
	if (ret) {
		reply_error(request, ret, &err);
		drop_body(server, request);
	}
	return MHD_YES;
}

/* The pool may still be writing the request's own reply, so this sends a separate one. */
static enum MHD_Result send_overdue(const struct server *server, const struct request *request)
{
	struct request substitute = { .server_state = request->server_state,
				      .route = request->route,
				      .connection = request->connection,
				      .query.host = request->query.host,
				      .start = request->start };

	pool_reply_overdue(&server->pools[request->route->pool], &substitute);
	return send_reply(&substitute);
}

static enum MHD_Result take_end(struct server *server, struct request *request)
{
	struct error err;
	int ret;

	if (request->overdue)
		return send_overdue(server, request);
	if (request->reply.status)
		return send_reply(request);

	/* The client's own slowness is no part of the time that a request takes. */
	request->start = clock_seconds();
	ret = check_room(server, request, request->received, &err);
	if (!ret && request->route->pool != POOL_NONE) {
		connections_mark_authenticated(&server->connections, request->connection, true);
		MHD_suspend_connection(request->connection);
		pool_take(&server->pools[request->route->pool], request);
		return MHD_YES;
	}
	if (ret)
		reply_error(request, ret, &err);
	else
		routes_answer(request);
	drop_body(server, request);
	return send_reply(request);
}

/*
 * This is called for the headers, for each piece of the body, at its end, and again once a pool has
 * answered.
 */
static enum MHD_Result on_request(void *context, struct MHD_Connection *connection,
				  const char *path, const char *method, const char *version,
				  const char *data, size_t *size, void **slot)
{
	struct request *request = *slot;
	struct server *server = context;
	size_t taken = *size;

	*size = 0;
	if (request)
		return taken ? take_body(server, request, data, taken) : take_end(server, request);

	*slot = request = malloc(sizeof(*request));
	if (!request)
		return MHD_NO;
	*request = (struct request){ .server_state = &server->server_state,
				     .connection = connection,
				     .start = clock_seconds() };
	return take_headers(server, request, method, path);
}

static void free_request(struct server *server, struct request *request)
{
	drop_body(server, request);
	bytes_release(&request->reply.body);
	word_list_release(&request->strings);
	free(request);
}

static void on_completion(void *server, struct MHD_Connection *connection, void **slot,
			  enum MHD_RequestTerminationCode cause)
{
	struct request *request = *slot;

	if (!request)
		return;
	*slot = NULL;
	request->connection = NULL;
	if (!request->in_pool)
		free_request(server, request);
}

static void resume(struct request *request)
{
	struct server *server = container_of(request->server_state, struct server, server_state);

	connections_mark_authenticated(&server->connections, request->connection, false);
	MHD_resume_connection(request->connection);
}

static void empty_outbox(struct server *server)
{
	struct request *request;

	eventfd_read(server->outbox.event_fd, &(eventfd_t){ 0 });
	while ((request = queue_pop_until(server->outbox.requests, 0))) {
		pool_give_back(&server->pools[request->route->pool], request);
		drop_body(server, request);
		if (!request->overdue)
			resume(request);
		else if (!request->connection)
			free_request(server, request);
	}
}

/* Returns the milliseconds for which the server's thread may sleep, unless it is woken. */
static int advance_pools(struct server *server)
{
	MHD_UNSIGNED_LONG_LONG milliseconds;
	double soonest = INFINITY, wait;

	for (int kind = POOL_NONE + 1; kind < POOL_COUNT; kind++)
		soonest = fmin(soonest, pool_advance(&server->pools[kind], resume));
	wait = fmax(ceil(1000 * (soonest - clock_seconds())), 0);
	if (MHD_get_timeout(server->daemon, &milliseconds))
		wait = fmin(wait, (double)milliseconds);
	return (int)fmin(wait, INT_MAX);
}

static void stop_pools(struct server *server)
{
	for (int kind = 0; kind < POOL_COUNT; kind++)
		pool_stop(&server->pools[kind]);
}

static void *run(void *argument)
{
	struct server *server = argument;
	struct pollfd inputs[] = {
		{ .fd = MHD_get_daemon_info(server->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd,
		  .events = POLLIN },
		{ .fd = server->outbox.event_fd, .events = POLLIN },
	};
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGPIPE);
	pthread_sigmask(SIG_BLOCK, &signals, NULL);

	while (!server->stopping) {
		poll(inputs, ARRAY_SIZE(inputs), advance_pools(server));
		if (inputs[1].revents)
			empty_outbox(server);
		MHD_run(server->daemon);
		server->server_state.connections = server->connections.count;
	}

	/*
	 * The last replies take a turn to be queued, one for their headers and one for their
	 * bodies.
	 */
	stop_pools(server);
	empty_outbox(server);
	for (int turn = 0; turn < 3; turn++)
		MHD_run(server->daemon);
	return NULL;
}

static int start_pools(struct server *server, struct error *err)
{
	const struct http_agent *agent = server->server_state.agent;
	size_t cores = agent->host->pool.threads, uploads = agent->uploads_at_once, room = 0;
	/* clang-format off */
	const struct pool_limits limits[POOL_COUNT] = {
		[POOL_UPLOADS] = { .name = "uploads", .width = uploads,
				   .room = MAX(4 * uploads, 64),
				   .seconds_limit = 300, .awaited = "the decoder or the model" },
		[POOL_THUMBNAILS] = { .name = "thumbnails", .width = MIN(MAX(cores, 4), 8),
				      .room = 128,
				      .stores = agent->in_cluster ? THUMBNAIL_STORES : 0,
				      .seconds_limit = 30,
				      .awaited = "the library or the decoder" },
		[POOL_QUERIES] = { .name = "queries", .width = 4, .room = 64,
				   .seconds_limit = 120, .awaited = "the catalog or a store" },
		[POOL_STATUS] = { .name = "status", .width = 4, .room = 64,
				  .seconds_limit = 120, .awaited = "the catalog or a store" },
		/* Each batch has all the cores. */
		[POOL_BATCHES] = { .name = "batches", .width = 1, .room = 64,
				   .seconds_limit = 600, .awaited = "the library or the model" },
		/* These two store something, so their clients have to hear the outcome. */
		[POOL_TEACHING] = { .name = "teaching", .width = 1, .room = 64 },
		[POOL_TRAINING] = { .name = "training", .width = 1, .room = 1 },
	};
	/* clang-format on */
	int ret = 0;

	for (int kind = POOL_NONE + 1; kind < POOL_COUNT; kind++)
		room += pool_capacity(&limits[kind]);
	server->outbox.requests = queue_create(room);
	if (!server->outbox.requests)
		return error_memory(err);
	for (int kind = POOL_NONE + 1; !ret && kind < POOL_COUNT; kind++)
		ret = pool_start(&server->pools[kind], &limits[kind], &server->outbox, err);
	return ret;
}

/* Each may take two descriptors, and half of all are left for the rest of the agent. */
static unsigned int make_room_for_connections(void)
{
	struct rlimit limit = { 0 };

	getrlimit(RLIMIT_NOFILE, &limit);
	limit.rlim_cur = MAX(limit.rlim_cur, MIN(limit.rlim_max, 4 * (rlim_t)CONNECTION_LIMIT));
	setrlimit(RLIMIT_NOFILE, &limit);
	return MIN(MAX(limit.rlim_cur / 4, 16), CONNECTION_LIMIT);
}

static int start_daemon(struct server *server, struct http_listener *listener, struct error *err)
{
	unsigned int connections = make_room_for_connections();
	struct MHD_OptionItem tls[] = {
		{ .option = listener->key ? MHD_OPTION_HTTPS_MEM_KEY : MHD_OPTION_END,
		  .ptr_value = listener->key },
		{ .option = MHD_OPTION_HTTPS_MEM_CERT, .ptr_value = listener->certificate },
		{ .option = MHD_OPTION_HTTPS_PRIORITIES, .ptr_value = TLS_PRIORITIES },
		{ .option = MHD_OPTION_END },
	};

	connections_init(&server->connections, connections - connections / 8);
	/* clang-format off */
	server->daemon = MHD_start_daemon(
		MHD_USE_EPOLL | MHD_ALLOW_SUSPEND_RESUME | (listener->key ? MHD_USE_TLS : 0),
		0, NULL, NULL, on_request, server,
		MHD_OPTION_LISTEN_SOCKET, listener->socket,
		MHD_OPTION_CONNECTION_LIMIT, connections,
		MHD_OPTION_CONNECTION_TIMEOUT, IDLE_SECONDS,
		MHD_OPTION_NOTIFY_CONNECTION, connections_notify, &server->connections,
		MHD_OPTION_NOTIFY_COMPLETED, on_completion, server,
		MHD_OPTION_ARRAY, tls,
		MHD_OPTION_END);
	/* clang-format on */
	listener->socket = -1;
	if (!server->daemon)
		return error_set(err, -EIO, "libmicrohttpd cannot start%s",
				 listener->key ? " with this certificate and key" : "");
	return 0;
}

int server_start(struct server **result, struct http_listener *listener, struct http_agent *agent,
		 struct error *err)
{
	struct server *server = calloc(1, sizeof(*server));
	int ret;

	*result = server;
	if (!server)
		return error_memory(err);
	server->server_state = (struct server_state){
		.agent = agent,
		.http_listener = listener,
		.guard = { .admin = &listener->token, .state = agent->state },
		.stats = request_stats_create(),
	};
	snprintf(server->server_state.cookie_name, sizeof(server->server_state.cookie_name),
		 "ndpipe-%hu", (unsigned short)endpoint_port(&listener->endpoint));
	server->outbox.event_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (server->outbox.event_fd < 0 || !server->server_state.stats)
		return error_errno(err, "cannot start the HTTP server");

	ret = http_listener_find_token(listener, agent->state, err);
	if (ret)
		return ret;
	ret = start_daemon(server, listener, err);
	if (ret)
		return ret;
	ret = start_pools(server, err);
	if (ret)
		return ret;
	ret = thread_start(&server->thread, "http", run, server, err);
	if (!ret)
		log_note("the review page and the API are at %s://%s/",
			 listener->key ? "https" : "http", endpoint_text(&listener->endpoint));
	return ret;
}

void server_admit(struct server *server, struct cluster *cluster)
{
	server->server_state.cluster = cluster;
	server->server_state.ready = true;
}

void server_stop(struct server *server)
{
	if (!server)
		return;
	server->stopping = true;
	eventfd_write(server->outbox.event_fd, 1);
	thread_join(&server->thread);
	stop_pools(server);
	if (server->daemon)
		MHD_stop_daemon(server->daemon);
	queue_destroy(server->outbox.requests);
	close(server->outbox.event_fd);
	free(server->server_state.stats);
	free(server);
}
