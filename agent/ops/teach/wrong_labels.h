/* SPDX-License-Identifier: MIT */
/*
 * "wrong labels": a head's taught labels, the likeliest mistakes first. Its records are struct
 * wrong_label. cluster/teaching/find_wrong_labels.h makes the model, and calls it.
 */
#pragma once

#include "ops/teach/label_sums.h"

struct wrong_labels_request {
	struct examples_request examples;
	int64_t limit; /* of each store's rows, so the caller cuts the merged ones; 0 for all */
	size_t top;
	struct label_model model;
};

struct wrong_label {
	struct row row; /* its match is the chance that the label is wrong */
	const char *label;
	bool negative;
	struct label_verdict verdict;
};

struct wrong_labels_result {
	bool more; /* the limit cut a store's rows short */
	uint64_t judged;
	uint64_t unjudged; /* for want of features, or of a mean to compare them with */
	uint64_t screened; /* left out, to bound the work, since they fit better than the rest */
};

extern const struct operation wrong_labels_operation;

/* The photo's row and the label's fields; NULL for want of memory. @host may be NULL. */
json_t *wrong_label_describe(const struct wrong_label *wrong, const char *host);
