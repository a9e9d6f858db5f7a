/* SPDX-License-Identifier: MIT */
/* The files of the cluster's own folder, whose path is absolute here. */
#pragma once

#include "base/file.h"
#include "rpc/crypto/certificate.h"

#define AUTHORITY_KEY_FILE "authority.key"
#define NATS_KEY_FILE "nats.key"
#define USERS_FILE "nats-users.conf"

/* Routes between servers use the clients' port plus this, as NATS's 4222 and 6222 do. */
#define ROUTE_PORT_OFFSET 2000

/* As draft_open(), for a file that from the start has no more permissions than @mode. */
int setup_open_draft(struct draft *draft, const char *folder, const char *name, mode_t mode,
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
