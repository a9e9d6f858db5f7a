/* SPDX-License-Identifier: MIT */
/*
 * A request's body. All but a small one wait in a file with no name, so that clients who are many
 * or slow take no memory. For one thread at a time.
 */
#pragma once

#include <jansson.h>

#include "base/bytes.h"
#include "base/error.h"

#define BODY_LIMIT (128 * MIB)

/* Starts zeroed. */
struct body {
	size_t size;
	struct bytes bytes;
	bool spooled;
	int file;
	void *mapping;
};

/* Any file is made in @folder. */
int body_add(struct body *body, const char *folder, const void *data, size_t size,
	     struct error *err);

/* Once it is whole. *@data lasts until it is released. */
int body_read(struct body *body, struct slice *data, struct error *err);

void body_release(struct body *body);

/* Fails with -EINVAL unless @data is a JSON object of modest structure. */
int body_parse_object(json_t **object, struct slice data, struct error *err);
