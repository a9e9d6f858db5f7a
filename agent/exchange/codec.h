/* SPDX-License-Identifier: MIT */
/*
 * Rows, labels and users' text as they travel between hosts, with every byte of a name kept. What
 * arrives is untrusted. Writers leave a want of memory in their struct bytes.
 */
#pragma once

#include "base/bytes.h"
#include "catalog/label_view.h"
#include "exchange/label_list.h"

void codec_put_number(struct bytes *out, int64_t number);
void codec_put_text(struct bytes *out, const char *text); /* which may be NULL */
void codec_put_digest(struct bytes *out, const struct digest *digest);
void codec_put_row(struct bytes *out, const struct row *row);

/* A label to teach, but for its host. Waiting orders store these bytes, so they may not change. */
void codec_put_label_item(struct bytes *out, const struct label_item *label_item);
/* A label that a store exports: the same, and whether its photo is deleted. */
void codec_put_taught(struct bytes *out, const struct label_item *label_item);

/*
 * Reads from the front of @rest, which the strings that it gives lie in. After anything wrong it stays
 * @malformed, and gives harmless values: take all that is expected, and then call codec_check().
 */
struct codec_reader {
	struct slice rest;
	bool malformed;
};

static inline bool codec_more(const struct codec_reader *payload)
{
	return payload->rest.size && !payload->malformed;
}

/* Zero or ERROR_MALFORMED. */
int codec_check(const struct codec_reader *payload, struct error *err);

void codec_take_bytes(struct codec_reader *payload, void *out, size_t size);
int64_t codec_take_number(struct codec_reader *payload, int64_t least, int64_t most);

/* These three give NULL where NULL was put. */
const char *codec_take_text(struct codec_reader *payload);
const char *codec_take_path(struct codec_reader *payload); /* an absolute one */
const char *codec_take_head(struct codec_reader *payload);

/* Its path and label are never NULL; whether the label is fit to be taught is not checked. */
void codec_take_label_item(struct codec_reader *payload, struct label_item *label_item);
void codec_take_taught(struct codec_reader *payload, struct label_item *label_item);

/* Starts zeroed, and may be used again. Its owner frees @labels. */
struct codec_row {
	struct row row;
	struct photo photo;
	struct row_label *labels;
};

/* This one checks by itself. */
int codec_take_row(struct codec_reader *payload, struct codec_row *taken, struct error *err);
