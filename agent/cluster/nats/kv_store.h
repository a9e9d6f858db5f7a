/* SPDX-License-Identifier: MIT */
/*
 * The key-value store: the JSON values that a cluster keeps in NATS JetStream, by key. Any member
 * can tamper with it, so whatever commands something is signed. Any threads may share one.
 */
#pragma once

#include <jansson.h>

#include "base/word_list.h"
#include "rpc/crypto/credentials.h"
#include "rpc/net/endpoint.h"

/* NATS cannot be reached just now. A change that fails so may have been made all the same. */
#define ERROR_NO_KV (-ENOTCONN)

/* Of one value, as JSON. */
#define KV_VALUE_LIMIT (2 * MIB)

enum bucket {
	BUCKET_EXPIRING, /* a value is gone once it has not been written for the lease's time */
	BUCKET_DURABLE,
};

struct kv_store;

/*
 * It fails without NATS, unless that @may_be_down. It reconnects for ever, and makes the buckets.
 * After a failure too, call kv_close().
 */
int kv_open(struct kv_store **kv, const struct credentials *credentials, bool may_be_down,
	    struct error *err);
void kv_close(struct kv_store *kv);

/*
 * Returns 1, or 0 with a NULL *@value and a *@revision of 0. @revision may be NULL. What is not
 * JSON reads as null. A key is words of A-Z, a-z, 0-9, '_' and '-', with dots between.
 */
int kv_get(struct kv_store *kv, enum bucket bucket, const char *key, json_t **value,
	   uint64_t *revision, struct error *err);

/* A @value of NULL counts as a want of memory, here and in kv_swap(). */
int kv_put(struct kv_store *kv, enum bucket bucket, const char *key, const json_t *value,
	   struct error *err);

/*
 * Compare and swap: write only if the key is at *@revision, where 0 means that it has no value, and
 * then update *@revision. Otherwise this fails with -ESTALE.
 */
int kv_swap(struct kv_store *kv, enum bucket bucket, const char *key, const json_t *value,
	    uint64_t *revision, struct error *err);

/* Leaves nothing of the value. A key that does not exist is no error. */
int kv_erase(struct kv_store *kv, enum bucket bucket, const char *key, struct error *err);

/* The keys that start with @prefix and a dot, sorted. On failure too, call word_list_release(). */
int kv_list(struct kv_store *kv, enum bucket bucket, const char *prefix, struct word_list *keys,
	    struct error *err);

/* Tell every host to look at the key-value store now. It is a hint, and may be lost. */
void kv_notify(struct kv_store *kv);

/*
 * Wait for at most @seconds, until there has been a notification or a new connection since this
 * last updated *@seen, which starts as 0. Returns whether there has.
 */
bool kv_wait(struct kv_store *kv, uint64_t *seen, double seconds);

/* End the waits of this process alone, as a notification would. */
void kv_wake(struct kv_store *kv);

/* The address that this host reaches NATS from, with port 0. */
int kv_local_address(struct kv_store *kv, struct endpoint *endpoint, struct error *err);
