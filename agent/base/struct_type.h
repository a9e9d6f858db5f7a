/* SPDX-License-Identifier: MIT */
/*
 * A table that describes the fields of a C struct, so that rpc/codec.h can send it to another
 * process and check what arrives. Members that the table leaves out arrive as zero.
 *
 *	static const struct struct_field hit_fields[] = {
 *		FIELD_PATH(struct hit, path),
 *		FIELD_TEXT(struct hit, label, .optional = true, .most = LABEL_LENGTH_LIMIT),
 *		FIELD_FLOAT(struct hit, score, 0, 1),
 *	};
 *	const struct struct_type hit_type = STRUCT_TYPE(struct hit, hit_fields);
 */
#pragma once

#include "base/bytes.h"
#include "base/digest.h"
#include "base/error.h"
#include "base/memory_pool.h"
#include "base/word_list.h"

/* A peer has broken the protocol, which trying again will not mend. */
#define ERROR_MALFORMED (-EPROTO)
#define error_malformed(err, what) error_set(err, ERROR_MALFORMED, "a malformed message: %s", what)

/* The largest count. Those of a thousand hosts can be added, and a double holds each exactly. */
#define FIELD_COUNT_LIMIT ((int64_t)1 << 53)

enum field_kind {
	FIELD_KIND_INTEGER,
	FIELD_KIND_BOOL,
	FIELD_KIND_FLOAT,
	FIELD_KIND_TEXT,
	FIELD_KIND_WORDS,
	FIELD_KIND_RAW,
	FIELD_KIND_BYTES,
	FIELD_KIND_ARRAY,
	FIELD_KIND_FLOATS,
	FIELD_KIND_HALVES,
	FIELD_KIND_STRUCT,
	FIELD_KIND_POINTER,
	FIELD_KIND_LIST,
	FIELD_KIND_JSON,
};

struct struct_field {
	const char *name;
	enum field_kind kind;
	size_t offset, size; /* of the member */
	size_t count_offset, item_size; /* of an array or a list, whose count is a size_t */
	bool is_signed, is_char_array, is_path;
	int64_t least;
	double lowest, highest; /* of a float */
	const struct struct_type *type;

	/* The macros below take these as further arguments. */
	bool optional; /* a text, a pointer or a document may be NULL */
	int64_t most; /* an integer's value; else bytes, items or words, where 0 is no limit */
	int (*check)(const char *text, struct error *err); /* of a text, or of each word */
};

struct struct_type {
	const char *name;
	size_t size;
	const struct struct_field *fields;
	size_t field_count;

	/* For what must hold between fields, once each is known to be in range; or NULL. */
	int (*check)(const void *value, struct error *err);
};

/* clang-format off */
#define STRUCT_TYPE(owner, table, ...) \
	{ .name = #owner, .size = sizeof(owner), .fields = (table), \
	  .field_count = ARRAY_SIZE(table), __VA_ARGS__ }

#define MEMBER_OF(owner, member) (((owner *)0)->member)
#define MEMBER_HAS_TYPE(owner, member, wanted) \
	__builtin_types_compatible_p(__typeof__(MEMBER_OF(owner, member)), wanted)

/* The offset of a member. It does not compile unless the member has the type. */
#define MEMBER_OFFSET(owner, member, wanted) \
	(offsetof(owner, member) + \
	 0 * sizeof(char[MEMBER_HAS_TYPE(owner, member, wanted) ? 1 : -1]))

#define FIELD_OF_KIND(field_kind, owner, member, wanted, ...) \
	{ .name = #member, .kind = FIELD_KIND_##field_kind, \
	  .offset = MEMBER_OFFSET(owner, member, wanted), \
	  .size = sizeof(__typeof__(MEMBER_OF(owner, member))), __VA_ARGS__ }
#define FIELD_OF_ANY_TYPE(field_kind, owner, member, ...) \
	FIELD_OF_KIND(field_kind, owner, member, __typeof__(MEMBER_OF(owner, member)), __VA_ARGS__)
#define FIELD_WITH_COUNT(field_kind, owner, member, count, ...) \
	FIELD_OF_ANY_TYPE(field_kind, owner, member, \
			  .count_offset = MEMBER_OFFSET(owner, count, size_t), \
			  .item_size = sizeof(__typeof__(*MEMBER_OF(owner, member))), __VA_ARGS__)

/* An integer or an enum of any width, from @from to @to. */
#define FIELD_INT(owner, member, from, to) \
	FIELD_OF_ANY_TYPE(INTEGER, owner, member, .least = (from), .most = (to), \
			  .is_signed = (__typeof__(MEMBER_OF(owner, member)))-1 < 1)
#define FIELD_COUNT(owner, member) FIELD_INT(owner, member, 0, FIELD_COUNT_LIMIT)
#define FIELD_BOOL(owner, member) FIELD_OF_KIND(BOOL, owner, member, bool)

/* A float or a double. It is finite, even if the range is -INFINITY to INFINITY. */
#define FIELD_FLOAT(owner, member, from, to) \
	FIELD_OF_ANY_TYPE(FLOAT, owner, member, .lowest = (from), .highest = (to))

/* A pointer to a string of any bytes, or an array of char that holds one. */
#define FIELD_TEXT(owner, member, ...) \
	FIELD_OF_ANY_TYPE(TEXT, owner, member, \
			  .is_char_array = MEMBER_HAS_TYPE(owner, member, char[]), __VA_ARGS__)
/* The same, for an absolute path that is shorter than PATH_MAX. */
#define FIELD_PATH(owner, member, ...) FIELD_TEXT(owner, member, .is_path = true, __VA_ARGS__)
/* A struct word_list that borrows its strings. For absolute paths, add ".is_path = true". */
#define FIELD_WORDS(owner, member, ...) \
	FIELD_OF_KIND(WORDS, owner, member, struct word_list, __VA_ARGS__)

/* A member for which any bits are valid, such as a 64-bit hash. */
#define FIELD_RAW(owner, member) FIELD_OF_ANY_TYPE(RAW, owner, member)
#define FIELD_DIGEST(owner, member) FIELD_OF_KIND(RAW, owner, member, struct digest)
/* A struct slice. It arrives with no alignment. */
#define FIELD_BYTES(owner, member, ...) \
	FIELD_OF_KIND(BYTES, owner, member, struct slice, __VA_ARGS__)

/* A pointer to @count items for which any bits are valid; to finite floats; to finite halves. */
#define FIELD_ARRAY(owner, member, count, ...) \
	FIELD_WITH_COUNT(ARRAY, owner, member, count, __VA_ARGS__)
#define FIELD_FLOATS(owner, member, count, ...) \
	FIELD_WITH_COUNT(FLOATS, owner, member, count, __VA_ARGS__)
#define FIELD_HALVES(owner, member, count, ...) \
	FIELD_WITH_COUNT(HALVES, owner, member, count, __VA_ARGS__)

/* A struct within this one; a pointer to one; a pointer to @count of them. */
#define FIELD_STRUCT(owner, member, of) FIELD_OF_ANY_TYPE(STRUCT, owner, member, .type = (of))
#define FIELD_POINTER(owner, member, of, ...) \
	FIELD_OF_ANY_TYPE(POINTER, owner, member, .type = (of), __VA_ARGS__)
#define FIELD_LIST(owner, member, count, of, ...) \
	FIELD_WITH_COUNT(LIST, owner, member, count, .type = (of), __VA_ARGS__)

/* A json_t pointer, for a document that is stored or printed as it is. */
#define FIELD_JSON(owner, member, ...) \
	FIELD_OF_KIND(JSON, owner, member, struct json_t *, __VA_ARGS__)
/* clang-format on */

/* The address of a field's member in @value, and of its count. */
static inline void *field_member(const struct struct_field *field, const void *value)
{
	return (char *)value + field->offset;
}

static inline size_t *field_count(const struct struct_field *field, const void *value)
{
	return (size_t *)((char *)value + field->count_offset);
}

int64_t field_get_integer(const struct struct_field *field, const void *value);
void field_set_integer(const struct struct_field *field, void *value, int64_t number);
double field_get_float(const struct struct_field *field, const void *value);

/* What a pointer member points to. For an array of char, that is the array itself. */
void *field_get_pointer(const struct struct_field *field, const void *value);
void field_set_pointer(const struct struct_field *field, void *value, const void *pointer);

static inline bool field_is_plain_array(const struct struct_field *field)
{
	return field->kind == FIELD_KIND_ARRAY || field->kind == FIELD_KIND_FLOATS ||
		field->kind == FIELD_KIND_HALVES;
}

static inline void *field_item(const struct struct_field *field, const void *value, size_t index)
{
	return (char *)field_get_pointer(field, value) + index * field->item_size;
}

/* Copy @from and all that its fields point to. A want of memory shows in @pool. */
void struct_copy(const struct struct_type *type, void *to, const void *from,
		 struct memory_pool *pool);

/* Add each count in @part to the same in @total, in nested structs too. Other fields stay. */
void struct_add_counts(const struct struct_type *type, void *total, const void *part);
