/* SPDX-License-Identifier: MIT */
/*
 * What a tag's scores say: how far to trust its name, and where to cut. No photo of the library is
 * known to lack the tag, so these rest on where the examples fall among the library's scores.
 */
#pragma once

#include "train/tags/tag_shard.h"

/* From 0 to 1, by the @scores that the name alone gives. */
double name_trust(const struct tag_scores *scores);

/* The score from which a photo gets the tag. The library has at least one other photo. */
double tag_cutoff(const struct tag_scores *scores);
