/* SPDX-License-Identifier: MIT */
/*
 * The heads of a backbone and their classes, without their weights. Each name has versions, of
 * which one serves. Until relabelling ends, some photos still have the labels of another.
 */
#pragma once

#include "base/photo.h"
#include "catalog/backbones.h"

#define BASE_HEAD "base"
#define DEFAULT_HEAD "custom"
#define HEAD_NAME_SIZE 64

/* A photo gets only those tags that score this much. */
#define TAG_CUTOFF 0.5f

/* Catalogs store these numbers. */
enum tag_scoring {
	NOT_TAGS,
	TAGS_BY_FEATURES, /* with a linear layer */
	TAGS_BY_REGIONS, /* as head/words.h scores a name */
};

struct stored_head {
	int64_t id;
	char name[HEAD_NAME_SIZE];
	int version;
	size_t kept; /* labels a photo, at most LABELS_KEPT */
	bool independent; /* each class has its own sigmoid */
	enum tag_scoring tags;
	bool serving;
	struct class_name *classes;
	size_t class_count;
};

static inline bool head_is_base(const struct stored_head *head)
{
	return !strcmp(head->name, BASE_HEAD);
}

/* The base head of an image-text model has versions and weights, as a trained head does. */
static inline bool head_is_vocabulary(const struct stored_head *head)
{
	return head_is_base(head) && head->version;
}

/* That of any other model is its own last layer, whose labels are computed with the features. */
static inline bool head_is_classifier(const struct stored_head *head)
{
	return head_is_base(head) && !head->version;
}

/* Fails unless a user may teach a head of this name. */
int head_check_name(const char *name, struct error *err);

/* The position of the class of that name, in any letter case, or -1. */
int64_t head_find_class(const struct stored_head *head, const char *name);

/*
 * The versions that serve or still have labels: the base first, then by name, the serving one
 * first. On failure too, call heads_free().
 */
int heads_list(struct catalog *catalog, int64_t backbone, struct stored_head **heads, size_t *count,
	       struct error *err);
void heads_free(struct stored_head *heads, size_t count);

/* A @version of 0 is the serving one. Returns 1 or 0. Either way, release @head. */
int head_find(struct catalog *catalog, struct stored_head *head, int64_t backbone, const char *name,
	      int version, struct error *err);
void stored_head_release(struct stored_head *head);

/* A number that changes whenever a version of any head begins to serve. */
int heads_generation(struct catalog *catalog, int64_t *generation, struct error *err);

/* The rest need a write transaction. */

/* Add a version or update its class names, and fill in its id. */
int head_store(struct catalog *catalog, int64_t backbone, struct stored_head *head,
	       struct error *err);

/* Record which activation its stored scores come from. Every row has changed. */
int head_set_independent(struct catalog *catalog, const struct stored_head *head, bool independent,
			 struct error *err);

/* Make this the version of its name that serves. */
int head_publish(struct catalog *catalog, const struct stored_head *head, struct error *err);

/* Drop the versions of its vocabulary that no longer serve, with any labels that they have. */
int heads_drop_old_vocabularies(struct catalog *catalog, int64_t backbone, struct error *err);

/* Its labels have changed for many photos, so those who follow the catalog get every row again. */
int heads_touch_all(struct catalog *catalog, struct error *err);
