/* SPDX-License-Identifier: MIT */
/* A catalog, and the means to bring photos into it. For one thread. */
#pragma once

#include "ingest/pipeline.h"

typedef int row_report(void *context, const struct row *row, struct error *err);

struct catalog_context {
	struct catalog *catalog;
	struct source *source;
	const struct word_list *libraries; /* all that @source can reach, or NULL for anything */
	struct decode_settings limits;
	size_t file_size_limit;
	struct labeller *labeller; /* registered; a command may load it only in @label */
	struct remote_encoder *remote_encoder; /* for an agent's @label, or NULL */
	const struct revival *revives; /* for @label; NULL except in label and teach */
	struct label_counts counts; /* of the last call of @label */

	/* Run the pipeline on @roots, which are absolute. No transaction may be open. */
	int (*label)(struct catalog_context *ctx, const struct word_list *roots, row_report *report,
		     void *context, struct error *err);
};
