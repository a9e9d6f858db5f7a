/* SPDX-License-Identifier: MIT */
/*
 * The serial numbers of the certificates that were removed. Only the holder of the cluster's own
 * folder signs the list, and it only grows, so the longest is the newest. Any threads may share
 * one.
 */
#pragma once

#include "cluster/nats/kv_store.h"

/* The name in the certificate of the cluster's own folder. */
#define AUTHORITY_NAME "authority"

struct revocations;

/* NULL for want of memory. */
struct revocations *revocations_create(const struct credentials *credentials, struct kv_store *kv);
void revocations_free(struct revocations *revocations);

/*
 * Read the list from NATS, if a notification has come or a lease has passed since the last time. A
 * tuner or an admin that knows a longer list writes that back.
 */
int revocations_refresh(struct revocations *revocations, struct error *err);

bool revocations_have(struct revocations *revocations, const char *serial);
