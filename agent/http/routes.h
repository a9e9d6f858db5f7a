/* SPDX-License-Identifier: MIT */
/* The table of routes, which page/openapi.yaml describes. For agent/http/ alone. */
#pragma once

#include "http/request.h"
#include "http/auth/tokens.h"

/* Each kind of work has its own threads and queue, so that none holds up another. */
enum pool_kind {
	POOL_NONE, /* it is done on the server's thread, and never waits */
	POOL_UPLOADS,
	POOL_THUMBNAILS,
	POOL_QUERIES,
	POOL_TEACHING,
	POOL_STATUS,
	POOL_TRAINING,
	POOL_BATCHES,
	POOL_COUNT
};

/* For a route that needs no token. It is a bit of its own, so that no route is open by omission. */
#define SCOPE_PUBLIC (1U << SCOPE_COUNT)
#define SCOPE_ANY (SCOPE_PUBLIC - 1)

struct route {
	const char *method, *path; /* '#' stands for a photo's id */
	const char *name; /* in the metrics */
	unsigned int scopes; /* a token needs one of these */
	route_function *run;
	enum pool_kind pool;
	unsigned int parameters;
	bool is_page; /* other sites may link to it, and its refusal is the form to sign in */
	size_t body_limit;
	const char *operation; /* its name, for route_operation() */
};

extern const struct route routes[];
extern const size_t route_count;

/* Find a request's route, and check all but its body. An error is to become its reply. */
int routes_screen(struct request *request, const char *method, const char *path, struct error *err);

/* Run its route on this thread, which leaves it with a reply and without its body. */
void routes_answer(struct request *request);

/* Run an operation that takes a struct view_request, and reply with the fields of its result. */
route_function route_operation;

route_function route_label, route_vision;
route_function route_search, route_suggest, route_photo, route_thumbnail, route_copy;
route_function route_model, route_tensors, route_examples, route_batch;
route_function route_teach, route_train, route_versions, route_status;
route_function route_teach_history, route_teach_undo, route_model_remove;
route_function route_labels_rename, route_labels_merge, route_labels_remove;
route_function route_metrics, route_health;
route_function route_page, route_script, route_style, route_openapi;
route_function route_sign_in_form, route_sign_in, route_sign_out;
