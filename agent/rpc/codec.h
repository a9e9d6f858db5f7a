/* SPDX-License-Identifier: MIT */
/*
 * Any struct that base/struct_type.h describes, as bytes. The fields come in the table's order,
 * each after a 16-bit tag that is made from its name and kind, and a tag of zero ends them.
 * Integers and lengths take seven bits to a byte. All else lies as it does in memory.
 */
#pragma once

#include "base/memory_pool.h"
#include "base/struct_type.h"

/* Append @value. A want of memory shows in @out. A @type of NULL is a struct with no fields. */
void codec_encode(struct bytes *out, const struct struct_type *type, const void *value);

/*
 * Take one value off the front of @in, which is not trusted. It fails with ERROR_MALFORMED if a
 * field is missing, extra, of another kind or out of range. @value is zeroed first. Its texts and
 * byte runs then point into @in; its arrays, lists and documents are in @pool, on failure too.
 */
int codec_take(struct slice *in, const struct struct_type *type, void *value,
	       struct memory_pool *pool, struct error *err);

/* The same, where nothing may follow the value. */
int codec_decode(struct slice in, const struct struct_type *type, void *value,
		 struct memory_pool *pool, struct error *err);

/* Check a value that came in some other form, as if it had been decoded. */
int codec_check(const struct struct_type *type, const void *value, struct error *err);
