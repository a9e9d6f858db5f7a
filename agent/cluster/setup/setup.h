/* SPDX-License-Identifier: MIT */
/*
 * The cluster's own folder: its certificate authority, its list of hosts, and what NATS needs. Each
 * change takes effect when cluster.json is replaced, and may be run again after a crash.
 */
#pragma once

#include "base/word_list.h"
#include "rpc/crypto/credentials.h"

#define DEFAULT_LEASE_SECONDS 10

/* @servers are one or three HOST:PORT. -EINVAL means that they will not do. */
int setup_check_servers(const struct word_list *servers, struct error *err);

int setup_init(const char *folder, const struct word_list *servers, int lease_seconds,
	       struct error *err);
int setup_add(const char *folder, const char *name, enum role role, struct error *err);

/* ERROR_NO_KV means that all is done but for telling the other hosts. */
int setup_remove(const char *folder, const char *name, struct error *err);
