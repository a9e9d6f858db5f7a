/* SPDX-License-Identifier: MIT */
/*
 * What makes a host one of a cluster: the folder that "ndpipe cluster add" wrote for it. Once
 * loaded it is read-only, and any threads may share it.
 */
#pragma once

#include "base/bytes.h"
#include "base/path.h"

#define NODE_NAME_SIZE 64
#define SERIAL_SIZE 33

/* A certificate has one of these bits, or ROLE_BOTH. */
enum role {
	ROLE_STORE = 1 << 0,
	ROLE_TUNER = 1 << 1,
	ROLE_BOTH = ROLE_STORE | ROLE_TUNER,
	ROLE_ADMIN = 1 << 2,
};

const char *role_name(enum role role);

/* What a certificate says of its holder. */
struct identity {
	char name[NODE_NAME_SIZE];
	enum role role;
	char serial[SERIAL_SIZE]; /* in hexadecimal */
};

struct credentials {
	char folder[PATH_MAX];
	struct identity self;

	/* How long a host may be silent before it counts as gone: on a link, or on the board. */
	double lease_seconds;
};

int credentials_load(struct credentials **credentials, const char *folder, struct error *err);
void credentials_free(struct credentials *credentials);
