/* SPDX-License-Identifier: MIT */
/* Giving up privileges. */
#pragma once

#include <sys/types.h>

#include "base/error.h"

/*
 * Lose every capability, and the means to gain any. Root also becomes @user, unless it cannot,
 * as in a user namespace. Capabilities belong to threads, so call this before starting any.
 */
int privileges_drop(uid_t user, gid_t group, struct error *err);

/*
 * For root: call @function in a thread that has only the access of @user and @group, and return its
 * result. Other threads stay as they are.
 */
int privileges_run_as(uid_t user, gid_t group, int (*function)(void *context, struct error *err),
		      void *context, struct error *err);
