/* SPDX-License-Identifier: MIT */
/*
 * An example as bytes, without its features. A checkpoint's digest of its examples covers these
 * bytes, so the form must not change.
 */
#pragma once

#include "base/struct_type.h"
#include "train/data/examples.h"

/* Append it to @out, whose failure shows any want of memory. */
void example_pack(struct bytes *out, const struct examples *examples,
		  const struct example *example);

/* Take one off the front of @in, which is not trusted, and append it to @examples. */
int example_unpack(struct examples *examples, struct slice *in, struct error *err);
