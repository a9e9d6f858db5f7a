/* SPDX-License-Identifier: MIT */
/*
 * An operation is one thing that a user can ask for: its request, how it runs on one catalog, and
 * how the answers of several merge. Commands and routes hand it to cluster/peer_group.h, which runs
 * it in this process or on every store. ops/labels_list.c is a whole example.
 */
#pragma once

#include "base/memory_pool.h"
#include "base/role.h"
#include "base/struct_type.h"
#include "ops/node_host.h"

/* The folder or head is not at this host. In a cluster that is no failure unless all say so. */
#define ERROR_NOTHING_THERE (-ENOMEDIUM)

/* One run of an operation on one catalog, on one thread. */
struct operation_call {
	struct node_host *host;
	struct catalog_context *ctx; /* its counts start at zero, and go to the caller */
	struct memory_pool *pool; /* for whatever the result points to */
	bool is_remote; /* the caller is another host, which may be asking others too */

	/* Hand a record to the caller. It need only last for this call. */
	int (*emit)(struct operation_call *call, const void *record, struct error *err);

	/* Set by operation_open_view(): why this store's answer does not count. Else empty. */
	struct error absence;
};

/* The results of the hosts that have answered, in order of their names. There may be none. */
struct merge_input {
	const void *request;
	const void *const *results;
	size_t count;
	struct memory_pool *pool;
};

/* A host's next record, and how many it has sent before. */
struct ranked_record {
	const void *record;
	uint64_t place;
};

struct operation {
	const char *name;
	enum role callers; /* any of these may ask */
	enum role answerers;
	bool changes; /* the catalog, so a store first applies the requests that it has missed */
	/* Its request is a struct view_request, and a quick one may get an old result. */
	bool is_cached;

	/*
	 * A command may have the running agent do it: see daemon/agent_socket.h. It must have a
	 * request, a result and no records, change nothing, and open no file that the request
	 * names.
	 */
	bool for_commands;

	/* Each is NULL if there is none. */
	const struct struct_type *request, *record, *result;

	/* @result starts zeroed. No transaction is open before or after. */
	int (*run)(struct operation_call *call, const void *request, void *result,
		   struct error *err);

	/* Fill the zeroed @total. NULL takes the first result, and adds the others' counts. */
	int (*merge)(void *total, const struct merge_input *input, struct error *err);

	/* Negative if @a comes before @b. NULL gives each host's records in turn, all of them. */
	int (*order)(const void *request, struct ranked_record a, struct ranked_record b);
};

/*
 * Enter an operation in the table that operation_find() searches. The linker makes that table, from
 * every file in agent/ops/.
 */
#define OPERATION_REGISTER(variable)                          \
	static const struct operation *const variable##_entry \
		__attribute__((used, section("operations"))) = &(variable)

/* NULL if there is none. */
const struct operation *operation_find(const char *name);

/* For going through all of them. NULL past the last. */
const struct operation *operation_at(size_t index);

/* Run it on this catalog, or take its result from the agent's cache. */
int operation_run(const struct operation *operation, struct operation_call *call,
		  const void *request, void *result, struct error *err);

int operation_merge(const struct operation *operation, void *total, const struct merge_input *input,
		    struct error *err);

/* An order: the first record of each host, then the second of each, and so on. */
int order_by_place(const void *request, struct ranked_record a, struct ranked_record b);

/* Which part of a catalog to read. It is the whole request of the simplest operations. */
struct view_request {
	const char *head; /* or NULL for all */
	struct digest backbone; /* its key, or zero for the default and those before it */
	bool quick; /* an agent may give a result that it has kept, which can lag */
};

extern const struct struct_type view_request_type;

/*
 * Start a snapshot, and open the view in it. For a remote caller, a head that was taught only on
 * other stores is an absence and no failure. On failure too, call operation_close_view().
 */
int operation_open_view(struct operation_call *call, struct view *view,
			const struct view_request *request, struct error *err);

/* Returns @status or the new error. */
int operation_close_view(struct operation_call *call, struct view *view, int status,
			 struct error *err);
