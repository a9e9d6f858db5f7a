/* SPDX-License-Identifier: MIT */
/* The files of the cluster's own folder, whose path is absolute here. */
#pragma once

#include <sys/types.h>

#include "base/word_list.h"
#include "rpc/crypto/certificate.h"

#define AUTHORITY_KEY_FILE "authority.key"
#define NATS_KEY_FILE "nats.key"
#define USERS_FILE "nats-users.conf"

/* Routes between servers use the clients' port plus this, as NATS's 4222 and 6222 do. */
#define ROUTE_PORT_OFFSET 2000

/* The file appears whole or not at all. @text may be NULL for want of memory. */
int setup_write(const char *folder, const char *name, const char *text, mode_t mode,
		struct error *err);

/* The servers' certificate, which signs itself, so that no host can pass for a server. */
int nats_make_keypair(struct keypair *pair, const struct word_list *servers, struct error *err);

/* Each server's files are named this, with ".conf", ".pid" and ".store". */
const char *nats_file_stem(size_t index, size_t count);

int nats_write_servers(const char *folder, const struct word_list *servers, struct error *err);

/* @hosts has the "role" and "serial" of each name. */
int nats_write_users(const char *folder, const json_t *hosts, struct error *err);

/* Reload each server that runs from @folder on this machine, and log how to reload the others. */
void nats_reload(const char *folder, size_t count);
