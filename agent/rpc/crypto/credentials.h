/* SPDX-License-Identifier: MIT */
/*
 * What makes a host one of a cluster: the folder that "ndpipe cluster add" wrote for it. Once
 * loaded it is read-only, and any threads may share it.
 */
#pragma once

#include <jansson.h>
#include <openssl/types.h>

#include "base/bytes.h"
#include "base/path.h"
#include "base/role.h"

#define NODE_NAME_SIZE 64
#define SERIAL_SIZE 33

#define CREDENTIALS_FORMAT 1
#define NATS_SERVER_LIMIT 3
#define LEASE_SECONDS_LIMIT 3600

/* The files of the folder. Each has a dot in its name, which no host has. */
#define SETTINGS_FILE "cluster.json"
#define AUTHORITY_FILE "authority.pem"
#define NATS_CERTIFICATE_FILE "nats.pem"
#define CERTIFICATE_FILE "host.pem"
#define KEY_FILE "host.key"

const char *role_name(enum role role);

/* Returns 0 for any other text, or NULL. */
enum role role_from_name(const char *name);

/* Names become folders, and tokens of NATS subjects. */
bool node_name_valid(const char *name);
int node_name_check(const char *name, struct error *err);

/* What a certificate says of its holder. */
struct identity {
	char name[NODE_NAME_SIZE];
	enum role role;
	char serial[SERIAL_SIZE]; /* in hexadecimal */
};

struct credentials {
	char folder[PATH_MAX];
	struct identity self;

	/*
	 * How long a host may be silent before it counts as gone: on a link, or in the key-value
	 * store.
	 */
	double lease_seconds;

	const char *servers[NATS_SERVER_LIMIT]; /* HOST:PORT, within @settings */
	size_t server_count;
	json_t *settings;

	char *authority_pem, *nats_pem, *certificate_pem, *key_pem;
	SSL_CTX *tls; /* holds our certificate and key, and trusts the authority alone */
};

int credentials_load(struct credentials **credentials, const char *folder, struct error *err);
void credentials_free(struct credentials *credentials);
