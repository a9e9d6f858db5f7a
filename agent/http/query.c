// SPDX-License-Identifier: MIT
#include "http/query.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "catalog/heads.h"
#include "image/thumbnail.h"
#include "rpc/crypto/credentials.h"

struct known_parameter {
	unsigned int group;
	const char *name;
	int (*parse)(void *field, const struct known_parameter *parameter, const char *text,
		     struct error *err);
	size_t field; /* an offset */
	int64_t least, most; /* of a number, or of a text's bytes */
};

/* Returns where it ends, or NULL. */
static const char *scan_number(int64_t *number, const char *text)
{
	char *end;

	errno = 0;
	*number = strtoll(text, &end, 10);
	return isdigit((unsigned char)*text) && !errno ? end : NULL;
}

static int parse_number(void *field, const struct known_parameter *parameter, const char *text,
			struct error *err)
{
	int64_t *number = field;
	const char *end = scan_number(number, text);

	if (end && !*end && *number >= parameter->least && *number <= parameter->most)
		return 0;
	return error_set(err, -EINVAL, "'%s' takes a whole number from %" PRId64 " to %" PRId64,
			 parameter->name, parameter->least, parameter->most);
}

static int parse_score(void *field, const struct known_parameter *parameter, const char *text,
		       struct error *err)
{
	char *end;

	*(double *)field = strtod(text, &end);
	if (*text && !*end && fabs(*(double *)field) <= 1)
		return 0;
	return error_set(err, -EINVAL, "'%s' takes a number from -1 to 1", parameter->name);
}

static int parse_text(void *field, const struct known_parameter *parameter, const char *text,
		      struct error *err)
{
	*(const char **)field = text;
	if (*text && (int64_t)strlen(text) <= parameter->most)
		return 0;
	return error_set(err, -EINVAL, "'%s' takes 1 to %" PRId64 " bytes", parameter->name,
			 parameter->most);
}

static int parse_head(void *field, const struct known_parameter *parameter, const char *text,
		      struct error *err)
{
	*(const char **)field = text;
	return strcmp(text, BASE_HEAD) ? head_check_name(text, err) : 0;
}

static int parse_digest(void *field, const struct known_parameter *parameter, const char *text,
			struct error *err)
{
	if (digest_from_hex(field, text))
		return 0;
	return error_set(err, -EINVAL, "'%s' takes 64 hexadecimal digits", parameter->name);
}

size_t query_list_ids(int64_t ids[BATCH_PHOTO_LIMIT], const char *text)
{
	for (size_t count = 0; count < BATCH_PHOTO_LIMIT; text++) {
		text = scan_number(&ids[count++], text);
		if (!text || *text != ',')
			return text && !*text ? count : 0;
	}
	return 0;
}

static int parse_ids(void *field, const struct known_parameter *parameter, const char *text,
		     struct error *err)
{
	*(const char **)field = text;
	if (query_list_ids((int64_t[BATCH_PHOTO_LIMIT]){ 0 }, text))
		return 0;
	return error_set(err, -EINVAL, "'%s' takes 1 to %d whole numbers, with commas between them",
			 parameter->name, BATCH_PHOTO_LIMIT);
}

static int parse_form(void *field, const struct known_parameter *parameter, const char *text,
		      struct error *err)
{
	static const char *const names[] = { "originals", "pixels", "activations" };

	for (enum batch_form form = 0; form < ARRAY_SIZE(names); form++) {
		*(enum batch_form *)field = form;
		if (!strcmp(text, names[form]))
			return 0;
	}
	return error_set(err, -EINVAL, "'%s' takes originals, pixels or activations",
			 parameter->name);
}

#define AT(member) offsetof(struct query, member)

/* clang-format off */
static const struct known_parameter parameters[] = {
	{ QUERY_HEAD,	   "head",	parse_head,   AT(head) },
	{ QUERY_TOP,	   "top",	parse_number, AT(top), 1, LABELS_KEPT },
	{ QUERY_PAGE | QUERY_CURSOR, "limit", parse_number, AT(limit), 1, 1000 },
	{ QUERY_PAGE,	   "offset",	parse_number, AT(offset), 0, ROW_LIMIT - 1 },
	{ QUERY_SEARCH,	   "label",	parse_text,   AT(label), 1, LABEL_LENGTH_LIMIT },
	{ QUERY_SEARCH,	   "like",	parse_number, AT(id), 1, INT64_MAX },
	{ QUERY_SEARCH,	   "min_score",	parse_score,  AT(min_score) },
	{ QUERY_SEARCH,	   "approximate", parse_number, AT(approximate), 0, 1 },
	{ QUERY_SEARCH,	   "labels_only", parse_number, AT(labels_only), 0, 1 },
	{ QUERY_WRONG,	   "wrong",	parse_number, AT(wrong), 0, 1 },
	{ QUERY_HOST,	   "host",	parse_text,   AT(host), 1, NODE_NAME_SIZE - 1 },
	{ QUERY_THUMBNAIL, "size",	parse_number, AT(size), THUMBNAIL_LEAST, THUMBNAIL_MOST },
	{ QUERY_DIGEST,	   "sha256",	parse_digest, AT(sha256) },
	{ QUERY_CURSOR,	   "cursor",	parse_number, AT(cursor), 0, INT64_MAX },
	{ QUERY_KEY,	   "key",	parse_digest, AT(key) },
	{ QUERY_BATCH,	   "ids",	parse_ids,    AT(ids) },
	{ QUERY_BATCH,	   "form",	parse_form,   AT(form) },
	{ QUERY_BATCH,	   "after",	parse_text,   AT(after), 1, 64 },
	{ QUERY_BATCH,	   "afresh",	parse_number, AT(afresh), 0, 1 },
};
/* clang-format on */

void query_init(struct query *query)
{
	*query = (struct query){ .top = 5, .limit = 50, .size = 384, .min_score = NAN };
}

int query_set(struct query *query, unsigned int groups, const char *name, const char *value,
	      size_t size, struct error *err)
{
	if ((groups & QUERY_ANY) || (!*name && !size))
		return 0;
	for (size_t i = 0; i < ARRAY_SIZE(parameters); i++) {
		const struct known_parameter *parameter = &parameters[i];

		if (!(parameter->group & groups) || strcmp(parameter->name, name) != 0)
			continue;
		if (query->given & 1U << i)
			return error_set(err, -EINVAL, "'%s' is given twice", name);
		if (value && strlen(value) != size)
			return error_set(err, -EINVAL, "'%s' has a NUL in it", name);
		query->given |= 1U << i;
		return parameter->parse((char *)query + parameter->field, parameter, value ?: "",
					err);
	}
	return error_set(err, -EINVAL, "this route has no parameter '%.80s'", name);
}

bool query_match_path(struct query *query, const char *pattern, const char *path)
{
	size_t start = strcspn(pattern, "#");
	const char *rest;
	int64_t id;

	if (!pattern[start] || strncmp(pattern, path, start) != 0)
		return !pattern[start] && !strcmp(pattern, path);
	rest = scan_number(&id, path + start);
	if (!rest || !id || strcmp(rest, pattern + start + 1) != 0)
		return false;
	query->id = id;
	return true;
}
