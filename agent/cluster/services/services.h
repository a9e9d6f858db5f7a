/* SPDX-License-Identifier: MIT */
/*
 * What an agent does for the everyday commands. A request has its numbers and flags as fields, and
 * users' text as payload. A long answer comes as messages of the kind "part", each with whole
 * records.
 *
 *   kind       payload of the request                  record           result
 *   backbone   path, digest                                           payload: an offer
 *   search     head, label or else key and features  row              matched, more, skipped, hints
 *   review     head, label, ids and digests          row              as for teach; refusals
 *   export     head, key                             row, features    cursor, skipped
 *   taught     head                                  label           cursor
 *   locate     as for teach                          place, finding, digest
 *   teach      head, group, folder, source, labels                   taught, removed, unchanged, refused
 *   evaluation       as for teach                                           marks, refused
 *   forget     paths                                 path, shared     heads
 *   mirror                                           see forgotten_mirror.h
 *   use        model, fit
 *   pull       models                                                 models
 *   models                                                            models
 *
 * A search has the field "order" to list photos with neither label nor features. With the field
 * "quick", a search or a status may come from the query cache. The backbone's example may be the
 * field "id".
 *
 * Any result may have "counts" from labelling, and "absent": why the store has nothing to say.
 */
#pragma once

#include "cluster/node/node.h"
#include "exchange/codec.h"
#include "ops/photo.h"

/* A model cannot be loaded, and waiting will not change that. */
#define ERROR_UNUSABLE_MODEL (-ENOEXEC)

extern const struct service_entry store_services[];

/* One of those, for the agent itself. The parts go to @records. Either way, release @result. */
int services_answer_here(struct node_host *host, const struct message *request,
			 struct bytes *records, struct message *result, struct error *err);

/* Where the labels of a request come from. */
enum label_item_origin {
	LABEL_ITEMS_LISTED,
	/* Listed, and "locate" has just brought their photos into the catalog. */
	LABEL_ITEMS_LOCATED,
	LABEL_ITEMS_IN_FOLDERS,
	LABEL_ITEMS_IN_SIDECARS,
};

/* The backbone that a store would compare photos by, and perhaps one photo's features under it. */
struct offer {
	struct digest key;
	const char *model;
	enum fit fit;
	size_t feature_count;
	int64_t photos; /* that have its features; if none, nothing else is set */
	struct digest photo;
	struct slice calibration; /* of int8, if the features may have to be computed; or nothing */
	struct slice features; /* halves, or nothing */
};

/* It points into the payload. */
int offer_take(struct offer *offer, struct codec_reader *payload, struct error *err);

/* From @count halves. Any that is not finite spoils the payload. */
void features_take(struct codec_reader *payload, float *features, size_t count);

/* Add the "counts" of a result, if it has any. */
void counts_add(struct label_counts *counts, const json_t *result);

/* A field that counts something, or 0 if it is nothing of the kind. No sum of these overflows. */
uint64_t fields_count(const json_t *fields, const char *key);

/* The rest is for the services themselves. */

service serve_backbone, serve_search, serve_export, serve_taught;
service serve_use, serve_calibrate, serve_calibration;
service serve_review;
service serve_locate, serve_teach, serve_evaluation;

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
