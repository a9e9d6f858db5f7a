/* SPDX-License-Identifier: MIT */
/*
 * The version registry says who leads the cluster, which versions of each head exist, and which of
 * them serves. It is one value in the key-value store, signed by the leader and changed only by
 * compare-and-swap, so a deposed tuner cannot publish. Each agent keeps the newest that it has
 * seen, and a leader puts that back if the key-value store loses it. Documentation/cluster.md gives
 * its fields. Any threads may share one.
 */
#pragma once

#include "catalog/backbones.h"
#include "cluster/cluster.h"

/* Another tuner has taken over. */
#define ERROR_DEPOSED (-EOWNERDEAD)

struct version_registry {
	struct cluster *cluster;
	pthread_mutex_t changing; /* held across a change */
	pthread_mutex_t lock; /* guards the rest; the values themselves never change */
	json_t *value, *sealed; /* NULL before any has been seen */
};

/* Start from the one that @catalog keeps. On failure too, release. */
int registry_open(struct version_registry *registry, struct cluster *cluster,
		  struct catalog *catalog, struct error *err);
void registry_release(struct version_registry *registry);

/* Returns whether @catalog keeps one, and so is a member's. */
int registry_is_kept(struct catalog *catalog, struct error *err);

/* New references, or NULL. */
json_t *registry_value(struct version_registry *registry);
json_t *registry_sealed(struct version_registry *registry);

/* By epoch and serial number, as qsort() would. NULL is the oldest. */
int registry_compare(const json_t *a, const json_t *b);

/* Keep @sealed, or the key-value store's, if it is newer. */
int registry_adopt(struct version_registry *registry, struct catalog *catalog, const json_t *sealed,
		   struct error *err);
int registry_follow(struct version_registry *registry, struct catalog *catalog, struct error *err);

/* It changes a copy, and may be called again. Returns zero or -1, as jansson does. */
typedef int registry_edit(json_t *value, void *context);

/* For the holder of the lease: begin a new epoch, which *@epoch gets. */
int registry_take_over(struct version_registry *registry, struct catalog *catalog, int64_t *epoch,
		       struct error *err);

/* As the leader of @epoch. With no @edit, it only puts the registry back if that is needed. */
int registry_change(struct version_registry *registry, struct catalog *catalog, int64_t epoch,
		    registry_edit *edit, void *context, struct error *err);

/* Reading a value, which may be NULL. Those that find nothing give NULL or 0. */
const char *registry_leader(const json_t *value);
json_t *registry_heads(const json_t *value, const struct backbone *backbone);
json_t *registry_version(const json_t *head, int version);

/* Of an entry that registry_version() gave. One that names no stores may have learned from any. */
bool registry_version_learned_from(const json_t *version, const char *store);
bool registry_version_missed(const json_t *version, const char *store);

int registry_last_number(const json_t *value, const char *head);
bool registry_has_done(const json_t *value, const char *job);

/* For edits. */
int registry_set_model(json_t *value, const struct backbone *backbone, const struct digest *origin);
int registry_set_last_number(json_t *value, const char *head, int number);
int registry_add_version(json_t *value, const struct backbone *backbone, const char *head,
			 int version, const struct digest *digest);

/* Arrays of names: the stores that a version learned from, and those that were missing. */
int registry_set_stores(json_t *value, const struct backbone *backbone, const char *head,
			int version, json_t *learned, json_t *missing);
int registry_set_serving(json_t *value, const struct backbone *backbone, const char *head,
			 int version);
int registry_set_done(json_t *value, const char *job);
