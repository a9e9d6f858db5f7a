/* SPDX-License-Identifier: MIT */
/* A stage's gradients as they travel: each matrix compressed by itself, with error feedback. */
#pragma once

#include "train/compress.h"
#include "train/deep/stage.h"

struct courier;

/* @stage must outlive it. On failure too, destroy. */
int courier_create(struct courier **courier, struct stage *stage, enum compression compression,
		   uint64_t seed, struct error *err);
/* Takes NULL. */
void courier_destroy(struct courier *courier);

struct compress_format courier_format(const struct sheet *sheet, enum compression compression);

/* The bytes of every message. */
size_t courier_size(const struct courier *courier);

/* Append the stage's gradients to @out, and zero them. */
int courier_send(struct courier *courier, struct bytes *out, struct error *err);

/* Add a message from the front of @in to the stage's gradients. It trusts nothing. */
int courier_add(struct courier *courier, struct slice *in, struct error *err);
