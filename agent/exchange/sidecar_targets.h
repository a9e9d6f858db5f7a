/* SPDX-License-Identifier: MIT */
/* Decides which sidecars of a group get each photo's labels. For exchange/sidecars.c. */
#pragma once

#include "exchange/sidecar_group.h"

/* This adds to the group any sidecars that have to be made. */
int sidecar_choose_targets(struct sidecar_group *group, struct error *err);

/* Whether @sidecar gets the labels of @member. */
bool member_targets(const struct group_member *member, const struct sidecar *sidecar);

/*
 * Whether @sidecar would show this photo's keywords to people who may not read the photo. NULL
 * stands for a new photo.xmp. That, or one of ours, gets the permissions of its most private photo,
 * which is enough unless each of two photos has readers that the other lacks.
 */
bool sidecar_would_expose(const struct sidecar_group *group, const struct group_member *member,
			  const struct sidecar *sidecar);
