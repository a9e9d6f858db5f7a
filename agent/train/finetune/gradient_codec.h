/* SPDX-License-Identifier: MIT */
/* A stage's gradients as they travel: each matrix compressed by itself, with error feedback. */
#pragma once

#include "train/compression/compress.h"
#include "train/finetune/stage.h"

struct gradient_codec;

/* @stage must outlive it. On failure too, destroy. */
int gradient_codec_create(struct gradient_codec **codec, struct stage *stage,
			  enum compression compression, uint64_t seed, struct error *err);
/* Takes NULL. */
void gradient_codec_destroy(struct gradient_codec *codec);

/* The bytes of every message. */
size_t gradient_codec_size(const struct gradient_codec *codec);

/* Append the stage's gradients to @out, and zero them. */
int gradient_codec_send(struct gradient_codec *codec, struct bytes *out, struct error *err);

/* Add a message, which is not trusted, to the stage's gradients. */
int gradient_codec_add(struct gradient_codec *codec, struct slice message, struct error *err);
