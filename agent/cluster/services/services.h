/* SPDX-License-Identifier: MIT */
/*
 * What an agent does for the everyday commands. A request has its numbers and flags as fields, and
 * users' text as payload. A long answer comes as messages of the kind "part", each with whole
 * records.
 *
 * Any result may have "counts" from labelling, and "absent": why the store has nothing to say.
 */
#pragma once

#include "cluster/node/node.h"
#include "exchange/codec.h"
#include "ops/photo.h"

extern const struct service_entry store_services[];

/* One of those, for the agent itself. The parts go to @records. Either way, release @result. */
int services_answer_here(struct node_host *host, const struct message *request,
			 struct bytes *records, struct message *result, struct error *err);

/* Add the "counts" of a result, if it has any. */
void counts_add(struct label_counts *counts, const json_t *result);

/* A field that counts something, or 0 if it is nothing of the kind. No sum of these overflows. */
uint64_t fields_count(const json_t *fields, const char *key);

/* The rest is for the services themselves. */

static inline struct codec_reader call_payload(const struct call *call)
{
	return (struct codec_reader){ bytes_slice(&call->request->data) };
}

/* Add @fields, which this takes over, to the result. */
static inline int call_return(struct call *call, json_t *fields, struct error *err)
{
	return message_add(&call->result, fields, err);
}

/* Return the counts of the context's labelling. */
int call_return_counts(struct call *call, struct error *err);

/* Succeed, with the message in @err as the reason for having nothing to say. */
int call_return_absent(struct call *call, struct error *err);

/* Records on their way to the caller. */
struct parts {
	struct call *call;
	struct bytes records;
};

/* Call after each record. */
int parts_advance(struct parts *parts, struct error *err);

/* Send the rest if @status is zero, and release it. Returns @status or the new error. */
int parts_end(struct parts *parts, int status, struct error *err);
