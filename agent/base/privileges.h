/* SPDX-License-Identifier: MIT */
/* Giving up privileges for good. */
#pragma once

#include <sys/types.h>

#include "base/error.h"

/*
 * Lose every capability, and the means to gain any. Root also becomes @user, unless it cannot,
 * as in a user namespace. Capabilities belong to threads, so call this before starting any.
 */
int privileges_drop(uid_t user, gid_t group, struct error *err);
