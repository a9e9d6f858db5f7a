/* SPDX-License-Identifier: MIT */
/* One request and its reply, as routes see them. For agent/http/ alone. */
#pragma once

#include <microhttpd.h>
#include <sys/queue.h>

#include "cluster/peer_group.h"
#include "http/request_body.h"
#include "http/auth/authenticate.h"
#include "http/query.h"
#include "http/server.h"

/* What all requests share. */
struct server_state {
	struct http_agent *agent;
	const struct http_listener *http_listener;
	struct guard guard;
	struct cluster *cluster; /* or NULL; set before @ready */
	atomic_bool ready, training;
	atomic_uint connections;
	/* It has the port in it, since all of a host's ports share their cookies. */
	char cookie_name[sizeof("ndpipe-65535")];
	struct request_stats *stats;
};

/* A store's catalog may have been restored, and has yet to be checked for forgotten photos. */
static inline bool server_withholds_photos(const struct server_state *state)
{
	return state->cluster && !state->cluster->may_show_photos;
}

struct reply {
	unsigned int status; /* 0 until there is a reply */
	const char *type, *caching; /* or NULL */
	struct bytes body;
	const char *header; /* one more, or NULL */
	char header_value[256];
};

/* The server's thread owns it, except while a pool is running its route. */
struct request {
	struct server_state *server_state;
	const struct route *route; /* NULL if there is none */
	struct MHD_Connection *connection; /* for the server's thread alone; NULL once ended */
	struct query query;
	struct word_list strings; /* that @query borrows, since it may outlast the connection */
	unsigned int scopes; /* that its token grants; 0 without a valid one */
	char token[TOKEN_NAME_LIMIT + 1]; /* the name of a valid one */
	bool multipart;
	struct body body;
	struct reply reply;

	/* For its route, and released by routes_answer() as soon as that has returned. */
	struct memory_pool memory;
	struct peer_group stores; /* see routes/stores.h */
	struct catalog_context *ctx; /* after request_open_catalog() */
	const char *id; /* that the client has given it, and that an error repeats; or NULL */

	/* For the server. */
	double start;
	size_t received, held; /* of the body: all that came, and what counts against the limits */
	TAILQ_ENTRY(request) place; /* in its pool */
	double deadline; /* once it runs there */
	bool in_pool, overdue;
};

/* A route returns zero once it has set the reply, or an error, which becomes the reply. */
typedef int route_function(struct request *request, struct error *err);

/* Say what status the error in @err has. Evaluates to an error. */
#define refuse(request, code, err, ...) \
	((request)->reply.status = (code), error_set(err, -EINVAL, __VA_ARGS__))

/* For the result of a check, whose errors are the client's fault. */
static inline int blame_client(struct request *request, int status)
{
	if (status && status != -ENOMEM)
		request->reply.status = MHD_HTTP_BAD_REQUEST;
	return status;
}

/* This takes over @value, which may be NULL for want of memory. */
int reply_json(struct request *request, json_t *value, struct error *err);

/* Takes over both, and returns @object with the fields of @more; or NULL if either is NULL. */
json_t *object_join(json_t *object, json_t *more);

int reply_bytes(struct request *request, const char *type, const void *data, size_t size,
		struct error *err);

void reply_header(struct request *request, const char *name, const char *format, ...)
	PRINTF_LIKE(3);

/* Make the error @code the reply. */
void reply_error(struct request *request, int code, const struct error *err);

/* Hand the reply to libmicrohttpd. */
enum MHD_Result reply_send(struct request *request);

/* The value of a header, or of our cookie; or NULL. For the server's thread alone. */
const char *request_header(const struct request *request, const char *name);
const char *request_cookie(const struct request *request);

/* The body as a JSON object, which lasts until the route returns. */
int request_object(struct request *request, json_t **object, struct error *err);

/* Set @request->ctx to this agent's own catalog, with the model that is in use. */
int request_open_catalog(struct request *request, struct error *err);
