// SPDX-License-Identifier: MIT
#include "http/routes.h"

#define API "/api/v1"
#define LISTING (QUERY_HEAD | QUERY_TOP | QUERY_PAGE)

/* The routes for training elsewhere. A batch of the files themselves needs the second. */
#define DATASET (SCOPE_VIEW | SCOPE_ORIGINALS)

/* clang-format off */
const struct route routes[] = {
	{ "POST", API "/label", "label", SCOPE_LABEL, route_label, POOL_UPLOADS,
	  QUERY_HEAD | QUERY_TOP, .body_limit = BODY_LIMIT },
	{ "POST", API "/vision/labels", "vision", SCOPE_LABEL, route_vision, POOL_UPLOADS,
	  QUERY_HEAD | QUERY_TOP, .body_limit = BODY_LIMIT },
	{ "GET", API "/search", "search", SCOPE_VIEW, route_search, POOL_QUERIES,
	  LISTING | QUERY_SEARCH | QUERY_HOST },
	{ "GET", API "/suggest", "suggest", SCOPE_VIEW, route_suggest, POOL_QUERIES,
	  LISTING | QUERY_WRONG },
	{ "GET", API "/labels", "labels", SCOPE_VIEW, route_operation, POOL_STATUS,
	  .operation = "labels list" },
	{ "GET", API "/photos/#", "photo", SCOPE_VIEW, route_photo, POOL_QUERIES,
	  QUERY_HOST | QUERY_TOP },
	{ "GET", API "/photos/#/thumbnail", "thumbnail", SCOPE_VIEW, route_thumbnail,
	  POOL_THUMBNAILS, QUERY_HOST | QUERY_THUMBNAIL | QUERY_DIGEST },
	{ "GET", API "/photos/#/copy", "copy", SCOPE_VIEW, route_copy, POOL_THUMBNAILS,
	  QUERY_HOST | QUERY_DIGEST },
	{ "GET", API "/model", "model", DATASET, route_model, POOL_STATUS },
	{ "GET", API "/model/tensors", "tensors", DATASET, route_tensors, POOL_BATCHES, QUERY_KEY },
	{ "GET", API "/examples", "examples", DATASET, route_examples, POOL_QUERIES,
	  QUERY_HEAD | QUERY_CURSOR },
	{ "GET", API "/batch", "batch", DATASET, route_batch, POOL_BATCHES,
	  QUERY_BATCH | QUERY_KEY },
	{ "POST", API "/teach", "teach", SCOPE_TEACH, route_teach, POOL_TEACHING,
	  .body_limit = 4 * MIB },
	{ "GET", API "/teach/history", "teach_history", SCOPE_TEACH, route_teach_history,
	  POOL_QUERIES, QUERY_HEAD | QUERY_PAGE },
	{ "POST", API "/teach/undo", "teach_undo", SCOPE_TEACH, route_teach_undo, POOL_TEACHING,
	  .body_limit = 4 * KIB },
	{ "POST", API "/labels/rename", "labels_rename", SCOPE_TEACH, route_labels_rename,
	  POOL_TEACHING, .body_limit = 16 * KIB },
	{ "POST", API "/labels/merge", "labels_merge", SCOPE_TEACH, route_labels_merge,
	  POOL_TEACHING, .body_limit = MIB },
	{ "POST", API "/labels/remove", "labels_remove", SCOPE_TEACH, route_labels_remove,
	  POOL_TEACHING, .body_limit = MIB },
	{ "POST", API "/model/remove", "model_remove", SCOPE_ADMIN, route_model_remove,
	  POOL_TRAINING, .body_limit = 4 * KIB },
	{ "POST", API "/train", "train", SCOPE_TEACH, route_train, POOL_TRAINING,
	  .body_limit = 4 * KIB },
	{ "GET", API "/versions", "versions", SCOPE_VIEW, route_versions, POOL_STATUS, QUERY_HEAD },
	{ "GET", API "/status", "status", SCOPE_VIEW, route_status, POOL_STATUS },
	{ "GET", API "/openapi.yaml", "openapi", SCOPE_ANY, route_openapi },
	{ "GET", "/metrics", "metrics", SCOPE_METRICS, route_metrics, POOL_STATUS, QUERY_ANY },
	{ "GET", "/healthz", "health", SCOPE_PUBLIC, route_health, POOL_NONE, QUERY_ANY },

	{ "GET", "/", "page", SCOPE_VIEW, route_page, POOL_NONE, QUERY_ANY, .is_page = true },
	{ "GET", "/review.js", "script", SCOPE_VIEW, route_script },
	{ "GET", "/review.css", "style", SCOPE_VIEW, route_style },
	{ "GET", "/sign-in", "sign_in_form", SCOPE_PUBLIC, route_sign_in_form, POOL_NONE,
	  QUERY_ANY, .is_page = true },
	{ "POST", "/sign-in", "sign_in", SCOPE_PUBLIC, route_sign_in, .body_limit = 4 * KIB },
	{ "POST", "/sign-out", "sign_out", SCOPE_ANY, route_sign_out },
};
/* clang-format on */

const size_t route_count = ARRAY_SIZE(routes);

/* @allowed gets the methods that the path has. */
static void find_route(struct request *request, const char *method, const char *path, char *allowed)
{
	char *end = allowed;

	if (!strcmp(method, "HEAD"))
		method = "GET";
	for (const struct route *route = routes; route < routes + route_count; route++) {
		if (!query_match_path(&request->query, route->path, path))
			continue;
		end = stpcpy(stpcpy(end, end > allowed ? ", " : ""),
			     strcmp(route->method, "GET") ? route->method : "GET, HEAD");
		if (!strcmp(route->method, method))
			request->route = route;
	}
}

static int check_scopes(struct request *request, unsigned int needed, struct error *err)
{
	char scopes[SCOPES_TEXT_SIZE];

	if (scopes_allow(request->scopes, needed))
		return 0;
	/* The first is the one that grants least. */
	return refuse(request, MHD_HTTP_FORBIDDEN, err,
		      "this needs a token with the scope '%s': see 'ndpipe token add'",
		      scopes_format(scopes, needed & -needed));
}

static int check_authorisation(struct request *request, struct error *err)
{
	unsigned int needed = request->route ? request->route->scopes : SCOPE_ANY;
	bool is_page = request->route && request->route->is_page;
	struct auth_headers auth_headers = {
		.authorization = request_header(request, "Authorization"),
		.session = request_cookie(request),
		.host = request_header(request, "Host"),
		.origin = request_header(request, "Origin"),
		.fetch_site = request_header(request, "Sec-Fetch-Site"),
		.fetch_destination = request_header(request, "Sec-Fetch-Dest"),
	};
	int granted;

	if (guard_is_foreign(&auth_headers, is_page))
		return refuse(request, MHD_HTTP_FORBIDDEN, err,
			      "requests from other sites are refused");
	granted = guard_request_scopes(&request->server_state->guard, &auth_headers, request->token,
				       err);
	request->scopes = MAX(granted, 0);
	if (needed == SCOPE_PUBLIC)
		return 0;
	if (granted < 0)
		return granted;
	if (granted)
		return check_scopes(request, needed, err);
	request->reply.status = MHD_HTTP_UNAUTHORIZED;
	if (is_page)
		return route_sign_in_form(request, err);
	return error_set(
		err, -EACCES,
		"the agent's token is wrong or missing: give it as 'Authorization: Bearer TOKEN'");
}

struct reading {
	struct request *request;
	struct error *err;
	int status;
};

static enum MHD_Result read_parameter(void *context, enum MHD_ValueKind kind, const char *name,
				      size_t name_size, const char *value, size_t size)
{
	struct reading *reading = context;
	struct request *request = reading->request;
	struct word_list *strings = &request->strings;

	reading->status = word_list_add_copy(strings, value ?: "", reading->err);
	if (!reading->status)
		reading->status = query_set(&request->query, request->route->parameters, name,
					    strings->words[strings->count - 1], size, reading->err);
	return reading->status ? MHD_NO : MHD_YES;
}

int routes_screen(struct request *request, const char *method, const char *path, struct error *err)
{
	struct reading reading = { .request = request, .err = err };
	char allowed[32] = "";
	int ret;

	query_init(&request->query);
	find_route(request, method, path, allowed);
	ret = check_authorisation(request, err);
	if (ret || request->reply.status)
		return ret;
	if (!*allowed)
		return refuse(request, MHD_HTTP_NOT_FOUND, err,
			      "there is no such route: see " API "/openapi.yaml");
	if (!request->route) {
		reply_header(request, "Allow", "%s", allowed);
		return refuse(request, MHD_HTTP_METHOD_NOT_ALLOWED, err, "this route takes only %s",
			      allowed);
	}

	request->multipart = !strncasecmp(request_header(request, "Content-Type") ?: "",
					  "multipart/", strlen("multipart/"));
	MHD_get_connection_values_n(request->connection, MHD_GET_ARGUMENT_KIND, read_parameter,
				    &reading);
	if (reading.status)
		return blame_client(request, reading.status);
	if ((request->route->parameters & QUERY_BATCH) && request->query.form == BATCH_ORIGINALS)
		return check_scopes(request, SCOPE_ORIGINALS, err);
	return 0;
}

void routes_answer(struct request *request)
{
	struct error err;
	int ret = request->route->run(request, &err);

	if (ret)
		reply_error(request, ret, &err);
	if (request->ctx)
		request->server_state->agent->host->close_context(request->ctx);
	peer_group_release(&request->stores);
	pool_release(&request->memory);
	body_release(&request->body);
}
