/* SPDX-License-Identifier: MIT */
/* Trained heads with their weights, at work on stored features. */
#pragma once

#include "base/crew.h"
#include "catalog/predictions.h"
#include "catalog/versions.h"
#include "head/head.h"
#include "kernels/shapes.h"

struct trained_head {
	struct stored_head stored;
	struct head head;
};

/* A @version of 0 is the serving one. Returns 1, or 0 if there is none. Either way, release it. */
int trained_load(struct trained_head *trained, struct catalog *catalog,
		 const struct backbone *backbone, const char *name, int version, struct error *err);
void trained_release(struct trained_head *trained);

/* Fill in @head's weights and bias from PART_WEIGHTS or PART_TRIAL. Its sizes are set already. */
int trained_load_weights(struct head *head, struct catalog *catalog, int64_t id, enum part part,
			 struct error *err);

int trained_predict(const struct trained_head *trained, const half *features,
		    struct prediction *prediction, struct error *err);

/* The heads that serve for one backbone. It starts zeroed. */
struct roster {
	struct trained_head *heads;
	size_t count;
	int64_t generation;
};

/* Within a transaction: load them again if any has changed. */
int roster_refresh(struct roster *roster, struct catalog *catalog, const struct backbone *backbone,
		   struct error *err);
void roster_release(struct roster *roster);

/* Within a write transaction: store each head's labels for a content. */
int roster_label(const struct roster *roster, struct catalog *catalog, int64_t content,
		 const half *features, struct error *err);

struct relabelling {
	struct crew crew;
	void (*progress)(void *context, uint64_t done,
			 uint64_t total); /* or NULL; gets the crew's context */
	uint64_t relabelled, damaged; /* results, which add up over calls */
};

/*
 * Give the serving version's labels to every photo that lacks them, committing as it goes. It reads
 * no photo. If another version begins to serve meanwhile, it starts again with that.
 */
int relabel(struct catalog *catalog, const struct backbone *backbone, const char *name,
	    struct relabelling *relabelling, struct error *err);
