/* SPDX-License-Identifier: MIT */
/* Labels from every serving head for uploaded photos, which are not stored. For any threads. */
#pragma once

#include "catalog/label_view.h"
#include "ingest/context.h"

struct uploads;

/* Its threads take on the caller's priority. @labeller is registered, and must outlive it. */
int uploads_open(struct uploads **uploads, struct labeller *labeller,
		 const struct decode_settings *limits, int threads, struct error *err);

/* @uploads may be NULL. */
void uploads_close(struct uploads *uploads);

struct upload {
	struct slice photo;
	const char *head; /* the only one to ask, or NULL */
	size_t top; /* at most LABELS_KEPT */
	row_report *report; /* gets a row with no path */
	void *context;
};

/* ERROR_UNDECODABLE is the photo's fault, and -ENOENT the head's. No transaction may be open. */
int uploads_label(struct uploads *uploads, struct catalog *catalog, const struct upload *upload,
		  struct error *err);
