// SPDX-License-Identifier: MIT
#include "http/request.h"

#include <stdarg.h>
#include <stdlib.h>

#include "base/log.h"
#include "exchange/records.h"
#include "ops/photo.h"

/* The page runs its own script and nothing else, and no other page may frame it. */
#define POLICY                                                                            \
	"default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; "       \
	"img-src 'self' data:; connect-src 'self'; form-action 'self'; base-uri 'none'; " \
	"frame-ancestors 'none'"

int reply_bytes(struct request *request, const char *type, const void *data, size_t size,
		struct error *err)
{
	struct reply *reply = &request->reply;

	bytes_release(&reply->body);
	bytes_add(&reply->body, data, size);
	reply->status = reply->status ?: MHD_HTTP_OK;
	reply->type = type;
	if (!reply->body.failed)
		return 0;
	reply->status = MHD_HTTP_SERVICE_UNAVAILABLE;
	reply->type = NULL;
	return error_memory(err);
}

int reply_json(struct request *request, json_t *value, struct error *err)
{
	char *text = NULL;
	size_t size = 0;
	FILE *out = value ? open_memstream(&text, &size) : NULL;
	bool failed = !out || records_write_json(out, value);
	int ret;

	failed |= out && fclose(out);
	ret = failed ? error_memory(err) :
		       reply_bytes(request, "application/json", text, size, err);
	free(text);
	json_decref(value);
	return ret;
}

json_t *object_join(json_t *object, json_t *more)
{
	if (!json_object_update_new(object, more))
		return object;
	json_decref(object);
	return NULL;
}

void reply_header(struct request *request, const char *name, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(request->reply.header_value, sizeof(request->reply.header_value), format,
		  arguments);
	va_end(arguments);
	request->reply.header = name;
}

static unsigned int status_of(int code)
{
	switch (code) {
	case ERROR_NO_SUCH_PHOTO:
		return MHD_HTTP_NOT_FOUND;
	case ERROR_UNDECODABLE:
	case ERROR_TOO_MANY_PIXELS:
		return MHD_HTTP_UNPROCESSABLE_CONTENT;
	case ERROR_NO_KV:
	case -EHOSTDOWN:
	case -ETIMEDOUT:
	case -EBUSY:
	case -ECANCELED:
	case -ENOMEM:
	case -ENOSPC:
	case -EMFILE:
		return MHD_HTTP_SERVICE_UNAVAILABLE;
	default:
		return MHD_HTTP_INTERNAL_SERVER_ERROR;
	}
}

void reply_error(struct request *request, int code, const struct error *err)
{
	struct reply *reply = &request->reply;

	if (reply->status < MHD_HTTP_BAD_REQUEST)
		reply->status = status_of(code);
	if (reply->status == MHD_HTTP_INTERNAL_SERVER_ERROR)
		log_error("a request has failed: %s", err->message);
	reply->caching = NULL;
	reply_json(request,
		   json_pack("{ss* si so}", "id", request->id, "code", reply->status, "error",
			     records_string(err->message)),
		   &(struct error){ 0 });
}

enum MHD_Result reply_send(struct request *request)
{
	const struct reply *reply = &request->reply;
	bool busy = reply->status == MHD_HTTP_TOO_MANY_REQUESTS ||
		reply->status == MHD_HTTP_SERVICE_UNAVAILABLE;
	const char *const headers[][2] = {
		{ "Content-Type", reply->type },
		{ "Cache-Control", reply->caching ?: "no-store" },
		/* So that what a browser has kept is not shown once it has signed out. */
		{ "Vary", reply->caching ? "Authorization, Cookie" : NULL },
		{ "Content-Security-Policy", POLICY },
		{ "Cross-Origin-Resource-Policy", "same-origin" },
		{ "Referrer-Policy", "same-origin" },
		{ "X-Content-Type-Options", "nosniff" },
		{ "WWW-Authenticate", reply->status == MHD_HTTP_UNAUTHORIZED ? "Bearer" : NULL },
		{ "Retry-After", busy ? "1" : NULL },
		{ "Location", reply->status == MHD_HTTP_SEE_OTHER ? "./" : NULL },
		{ reply->header, reply->header ? reply->header_value : NULL },
	};
	struct MHD_Response *response = MHD_create_response_from_buffer(
		reply->body.size, reply->body.data, MHD_RESPMEM_MUST_COPY);
	bool sound = response;

	for (size_t i = 0; sound && i < ARRAY_SIZE(headers); i++)
		sound = !headers[i][1] ||
			MHD_add_response_header(response, headers[i][0], headers[i][1]);
	sound = sound && MHD_queue_response(request->connection, reply->status, response);
	if (response)
		MHD_destroy_response(response);
	bytes_release(&request->reply.body);
	return sound ? MHD_YES : MHD_NO;
}

const char *request_header(const struct request *request, const char *name)
{
	return MHD_lookup_connection_value(request->connection, MHD_HEADER_KIND, name);
}

const char *request_cookie(const struct request *request)
{
	return MHD_lookup_connection_value(request->connection, MHD_COOKIE_KIND,
					   request->server_state->cookie_name);
}

int request_object(struct request *request, json_t **object, struct error *err)
{
	struct slice data;
	int ret = body_read(&request->body, &data, err);

	if (ret)
		return ret;
	ret = body_parse_object(object, data, err);
	if (*object && !pool_adopt_json(&request->memory, *object))
		return error_memory(err);
	return blame_client(request, ret);
}

int request_open_catalog(struct request *request, struct error *err)
{
	struct node_host *host = request->server_state->agent->host;

	return host->open_context(host, &request->ctx, err);
}
