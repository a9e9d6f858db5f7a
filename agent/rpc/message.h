/* SPDX-License-Identifier: MIT */
/*
 * The messages of a call on a link. The caller sends a request, whose kind names the call. The
 * answer is any number of parts and remarks, and then one message that is done or failed. Every
 * message's data are structs as rpc/codec.h writes them.
 */
#pragma once

#include "base/log.h"
#include "rpc/link/link.h"

#define MESSAGE_PART "part" /* whole records, or none as a sign of life */
#define MESSAGE_DONE "done"

/* @type may be NULL, for a struct with no fields. */
int message_send(struct link *link, const char *kind, const struct struct_type *type,
		 const void *value, struct error *err);

/* End an answer with the error in @err. Returns an error only if the link has failed. */
int message_send_failure(struct link *link, int code, struct error *err);

/* A listener for log_divert(), whose context is a link. The caller then logs the text. */
log_listener message_send_remark;

/*
 * Log any remarks, and return 1 with a part or 0 with the last message. Otherwise it returns the
 * error that the peer sent, and sets *@refused, or else the link's. Either way, release the data.
 */
int message_receive_answer(struct link *link, struct message *message, size_t most, bool *refused,
			   struct error *err);
