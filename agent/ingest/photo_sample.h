/* SPDX-License-Identifier: MIT */
/* Some of a user's photos as a model's inputs, spread over the library and the same each time. */
#pragma once

#include "base/thread_pool.h"
#include "catalog/catalog.h"
#include "image/picture.h"
#include "source/access.h"
#include "source/walk.h"

struct sample_source {
	struct access *access;
	struct word_list roots; /* absolute paths, or none */
	struct catalog *catalog; /* its photos count too */
	struct filter filter;
	size_t file_size_limit;
	struct decode_settings limits;
	struct thread_pool pool;
};

/*
 * Up to @wanted, each of other bytes; those that do not decode are passed over. The caller frees *@inputs,
 * and releases their @paths unless that is NULL.
 */
int samples_load(float **inputs, struct word_list *paths, size_t *count, size_t wanted,
		 const struct sample_source *source, const struct preprocess *preprocess,
		 struct error *err);
