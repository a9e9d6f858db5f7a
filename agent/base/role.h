/* SPDX-License-Identifier: MIT */
/* What a host may do in a cluster. A certificate has one of these bits, or ROLE_BOTH. */
#pragma once

enum role {
	ROLE_STORE = 1 << 0,
	ROLE_TUNER = 1 << 1,
	ROLE_BOTH = ROLE_STORE | ROLE_TUNER,
	ROLE_ADMIN = 1 << 2,
};

/* Those who may read and change what the stores hold. */
#define ROLES_IN_CHARGE (ROLE_ADMIN | ROLE_TUNER)
#define ROLES_ALL (ROLE_ADMIN | ROLE_BOTH)
