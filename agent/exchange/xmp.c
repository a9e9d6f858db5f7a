// SPDX-License-Identifier: MIT
#include "exchange/xmp.h"

#include <exempi/xmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/text.h"

/*
 * Exempi folds a property that has an alias, such as tiff:Artist, into the standard one, and drops
 * it if both are there. So it sees these namespaces under other names, which start with RENAMED.
 */
#define RENAMED "ndpipe-kept-"
#define ADOBE "http://ns.adobe.com/"

static const struct {
	const char *space, *prefix;
} aliased[] = {
	{ .space = RENAMED ADOBE "xap/1.0/", .prefix = RENAMED "xmp" },
	{ .space = RENAMED ADOBE "pdf/1.3/", .prefix = RENAMED "pdf" },
	{ .space = RENAMED ADOBE "photoshop/1.0/", .prefix = RENAMED "photoshop" },
	{ .space = RENAMED ADOBE "tiff/1.0/", .prefix = RENAMED "tiff" },
	{ .space = RENAMED ADOBE "exif/1.0/", .prefix = RENAMED "exif" },
	{ .space = RENAMED ADOBE "png/1.0/", .prefix = RENAMED "png" },
	{ .space = RENAMED ADOBE "xmp/1.0/DynamicMedia/", .prefix = RENAMED "xmpDM" },
};

/*
 * Our own properties, all lists. A copy is "FIELD SOURCE KEYWORD", such as "TagsList sidecar
 * Pets/cat".
 */
#define OWN_SPACE "urn:ndpipe:xmp/1.0/"
#define COPIES "Copies"
#define ORIGINS "Origins"
#define PREFIXES "Prefixes"

static const char *const source_names[] = {
	[SOURCE_SIDECAR] = "sidecar",
	[SOURCE_OUTSIDE] = "outside",
};

/* Adds the keywords in one value of a property. */
typedef int value_parser(struct keywords *list, enum keyword_field field, char *value,
			 struct error *err);

static value_parser add_whole, add_separated, add_categories, add_copy;

#define MICROSOFT "http://ns.microsoft.com/"
#define MEDIA_PRO "http://ns.iview-multimedia.com/mediapro/1.0/"

/* Those that we write come first, in the order of enum keyword_field. */
static const struct property {
	const char *space, *name;
	enum keyword_field field;
	value_parser *parse;
	const char *prefix; /* of the namespace, for those that we write */
} properties[] = {
	{ "http://purl.org/dc/elements/1.1/", "subject", FIELD_SUBJECT, add_whole, "dc" },
	{ ADOBE "lightroom/1.0/", "hierarchicalSubject", FIELD_LIGHTROOM, add_whole, "lr" },
	{ "http://www.digikam.org/ns/1.0/", "TagsList", FIELD_DIGIKAM, add_whole, "digiKam" },
	{ MICROSOFT "photo/1.0/", "LastKeywordXMP", FIELD_OTHER_SLASHES, add_whole },
	{ MICROSOFT "photo/1.0", "LastKeywordXMP", FIELD_OTHER_SLASHES, add_whole },
	{ MEDIA_PRO, "CatalogSets", FIELD_OTHER_BARS, add_whole },
	{ MICROSOFT "expressionmedia/1.0/", "CatalogSets", FIELD_OTHER_BARS, add_whole },
	{ "http://ns.acdsee.com/iptc/1.0/", "categories", FIELD_OTHER_BARS, add_categories },
	{ RENAMED ADOBE "pdf/1.3/", "Keywords", FIELD_OTHER_FLAT, add_separated },
};

static const struct property own_copies = { .space = OWN_SPACE, .name = COPIES, .parse = add_copy };
static const struct property own_origins = {
	.space = OWN_SPACE, .name = ORIGINS, .field = FIELD_OTHER_FLAT, .parse = add_whole
};

static int add_whole(struct keywords *list, enum keyword_field field, char *value,
		     struct error *err)
{
	return keywords_add(list, field, value, SOURCE_NONE, err);
}

static int add_separated(struct keywords *list, enum keyword_field field, char *value,
			 struct error *err)
{
	int ret = 0;

	while (!ret && value)
		ret = add_whole(list, field, strsep(&value, ",;"), err);
	return ret;
}

/* ACDSee's tree: <Category Assigned="0">Pets<Category Assigned="1">cat</Category></Category> */
static int add_categories(struct keywords *list, enum keyword_field field, char *value,
			  struct error *err)
{
	char *path = calloc(1, strlen(value) + 2); /* each level follows a bar */
	int ret = path ? 0 : error_memory(err);

	while (!ret && value) {
		char *name = strsep(&value, "<"), *tag = strsep(&name, ">"),
		     *last = strrchr(path, '|');

		if (!strcmp(tag, "/Category") && last)
			*last = '\0';
		if (!name || strncmp(tag, "Category ", strlen("Category ")) != 0)
			continue;
		name[strcspn(name, "|")] = '\0';
		stpcpy(stpcpy(path + strlen(path), "|"), name);
		if (strstr(tag, "Assigned=\"1\""))
			ret = add_whole(list, field, path + 1, err);
	}
	free(path);
	return ret;
}

/* Some programs write a lone item as plain text instead of a list. */
static int list_values(struct word_list *values, const struct xmp *xmp, const char *space,
		       const char *name, struct error *err)
{
	XmpStringPtr value = xmp_string_new();
	uint32_t kind;
	int ret = 0;

	if (!xmp_namespace_prefix(space, NULL) ||
	    !xmp_get_property(xmp->document, space, name, value, &kind))
		goto out;
	if (!XMP_IS_PROP_ARRAY(kind))
		ret = word_list_add_copy(values, xmp_string_cstr(value), err);
	while (!ret && XMP_IS_PROP_ARRAY(kind) &&
	       xmp_get_array_item(xmp->document, space, name, (int32_t)values->count + 1, value,
				  NULL))
		ret = word_list_add_copy(values, xmp_string_cstr(value), err);
out:
	xmp_string_free(value);
	return ret;
}

static int read_property(struct keywords *list, const struct xmp *xmp,
			 const struct property *property, struct error *err)
{
	struct word_list values = { 0 };
	int ret = list_values(&values, xmp, property->space, property->name, err);

	for (size_t i = 0; !ret && i < values.count; i++)
		ret = property->parse(list, property->field, values.words[i], err);
	word_list_release(&values);
	return ret;
}

/* One that makes no sense is left out, so that its keyword counts as the user's own. */
static int add_copy(struct keywords *copies, enum keyword_field unused, char *record,
		    struct error *err)
{
	const char *name = strsep(&record, " "), *source = strsep(&record, " ");

	for (enum keyword_field field = 0; record && field < FIELDS_WRITTEN; field++)
		for (enum keyword_source i = SOURCE_SIDECAR; i <= SOURCE_OUTSIDE; i++)
			if (!strcmp(name, properties[field].name) &&
			    !strcmp(source, source_names[i]))
				return keywords_add(copies, field, record, i, err);
	return 0;
}

static int read_own_properties(struct xmp *xmp, struct error *err)
{
	int ret = list_values(&xmp->prefixes, xmp, OWN_SPACE, PREFIXES, err);

	for (size_t i = 0; !ret && i < xmp->prefixes.count; i++)
		ret = keyword_check_prefix(xmp->prefixes.words[i], err);
	if (ret)
		return error_wrap(err, ret, "its ndpipe:" PREFIXES);
	ret = read_property(&xmp->copies, xmp, &own_copies, err);
	if (ret)
		return ret;
	return read_property(&xmp->origins, xmp, &own_origins, err);
}

static bool is_written_by_us(const char *space, const char *path)
{
	const char *colon = strchr(path, ':');

	for (enum keyword_field field = 0; colon && field < FIELDS_WRITTEN; field++) {
		size_t length = strlen(properties[field].name);

		if (!strcmp(space, properties[field].space) &&
		    !strncmp(colon + 1, properties[field].name, length) &&
		    strchr("[", colon[1 + length]))
			return true;
	}
	return !strcmp(space, OWN_SPACE);
}

bool xmp_is_untouched(const struct xmp *xmp)
{
	XmpIteratorPtr iterator =
		xmp_iterator_new(xmp->document, NULL, NULL, XMP_ITER_JUSTLEAFNODES);
	XmpStringPtr space = xmp_string_new(), path = xmp_string_new();
	bool untouched = iterator;

	while (untouched && xmp_iterator_next(iterator, space, path, NULL, NULL))
		untouched = is_written_by_us(xmp_string_cstr(space), xmp_string_cstr(path));
	if (iterator)
		xmp_iterator_free(iterator);
	xmp_string_free(path);
	xmp_string_free(space);

	for (size_t i = 0; untouched && i < xmp->keywords.count; i++)
		untouched = xmp->keywords.items[i].owner == KEYWORD_OURS ||
			xmp->keywords.items[i].source;
	for (size_t i = 0; untouched && i < xmp->copies.count; i++)
		untouched = keywords_find(&xmp->keywords, xmp->copies.items[i].field,
					  xmp->copies.items[i].path);
	return untouched;
}

static bool names_aliased(const char *at, const char *end)
{
	for (size_t i = 0; i < ARRAY_SIZE(aliased); i++) {
		const char *space = aliased[i].space + strlen(RENAMED);
		size_t length = strlen(space);

		if ((size_t)(end - at) > length && !memcmp(at, space, length) &&
		    (at[length] == '"' || at[length] == '\''))
			return true;
	}
	return false;
}

static int parse_renamed(XmpPtr xmp, const char *data, size_t size, struct error *err)
{
	/* RENAMED is shorter than any name that it goes before. */
	char *text = malloc(2 * size), *out = text;
	bool good;

	if (!text)
		return error_memory(err);
	for (const char *at = data; at < data + size; *out++ = *at++)
		if (*at == *ADOBE && names_aliased(at, data + size))
			out = mempcpy(out, RENAMED, strlen(RENAMED));
	good = xmp_parse(xmp, text, out - text);
	free(text);
	return good ? 0 : error_set(err, -EBADMSG, "it is not well-formed XMP");
}

/* Exempi takes any XML without RDF for empty XMP, which would then be written over. */
static bool looks_like_xmp(const char *data, size_t size)
{
	return memmem(data, size, ":RDF", 4) || memmem(data, size, "R\0D\0F", 5);
}

static bool start_library(void)
{
	static bool started;

	if (started || !xmp_init())
		return started;
	for (enum keyword_field field = 0; field < FIELDS_WRITTEN; field++)
		xmp_register_namespace(properties[field].space, properties[field].prefix, NULL);
	for (size_t i = 0; i < ARRAY_SIZE(aliased); i++)
		xmp_register_namespace(aliased[i].space, aliased[i].prefix, NULL);
	xmp_register_namespace(OWN_SPACE, "ndpipe", NULL);
	started = true;
	return true;
}

int xmp_parse_text(struct xmp *xmp, struct slice text, struct error *err)
{
	const char *data = (const char *)text.data;
	int ret = 0;

	*xmp = (struct xmp){ .utf8 = !text.size || !memchr(data, '\0', MIN(text.size, 4)) };
	if (!start_library())
		return error_set(err, -EIO, "the XMP library does not start");
	xmp->document = xmp_new_empty();
	if (text.size && !looks_like_xmp(data, text.size))
		return error_set(err, -EBADMSG, "it is not XMP");
	if (text.size)
		ret = parse_renamed(xmp->document, data, text.size, err);
	for (size_t i = 0; !ret && i < ARRAY_SIZE(properties); i++)
		ret = read_property(&xmp->keywords, xmp, &properties[i], err);
	if (!ret)
		ret = read_own_properties(xmp, err);
	if (ret)
		return ret;

	for (size_t i = 0; i < xmp->keywords.count; i++) {
		struct keyword *keyword = &xmp->keywords.items[i];
		const struct keyword *copy =
			keywords_find(&xmp->copies, keyword->field, keyword->path);

		keyword->source = copy ? copy->source : SOURCE_NONE;
	}
	keywords_classify(&xmp->keywords, &xmp->prefixes);
	return 0;
}

void xmp_release(struct xmp *xmp)
{
	keywords_release(&xmp->keywords);
	keywords_release(&xmp->copies);
	keywords_release(&xmp->origins);
	word_list_release(&xmp->prefixes);
	if (xmp->document)
		xmp_free(xmp->document);
	*xmp = (struct xmp){ 0 };
}

bool xmp_mentions_keywords(const char *text)
{
	for (size_t i = 0; i < ARRAY_SIZE(properties); i++)
		if (strstr(text, properties[i].name))
			return true;
	return false;
}

int xmp_collect_prefixes(struct word_list *prefixes, const struct xmp *xmp, struct error *err)
{
	int ret = 0;

	for (size_t i = 0; !ret && i < xmp->prefixes.count; i++)
		ret = word_list_move_to_end(prefixes, xmp->prefixes.words[i], err);
	return ret;
}

static bool append(struct xmp *xmp, const char *space, const char *name, bool ordered,
		   const char *text)
{
	uint32_t kind = XMP_PROP_VALUE_IS_ARRAY | (ordered ? XMP_PROP_ARRAY_IS_ORDERED : 0);

	if (xmp_has_property(xmp->document, space, name))
		kind = 0;
	return xmp_append_array_item(xmp->document, space, name, kind, text, 0);
}

static int edit_field(struct xmp *xmp, enum keyword_field field, const struct keyword_edit *edit,
		      struct error *err)
{
	const struct property *property = &properties[field];
	bool changed = false, good = true;
	size_t left = 0;
	char item[64];

	for (size_t i = 0; good && i < xmp->keywords.count; i++) {
		if (xmp->keywords.items[i].field != field)
			continue;
		if (!edit->removed[i]) {
			left++;
			continue;
		}
		snprintf(item, sizeof(item), "%s[%zu]", property->name, left + 1);
		good = xmp_delete_property(xmp->document, property->space, item);
		changed = true;
	}
	for (size_t i = 0; good && i < edit->added.count; i++) {
		if (edit->added.items[i].field != field)
			continue;
		good = append(xmp, property->space, property->name, field == FIELD_DIGIKAM,
			      edit->added.items[i].text);
		changed = true;
		left++;
	}
	if (!good)
		return error_set(err, -EBADMSG, "its %s:%s is not a list", property->prefix,
				 property->name);
	/* An empty list would still hide the fields that are read after it. */
	if (!left && changed)
		xmp_delete_property(xmp->document, property->space, property->name);
	xmp->changed |= changed;
	return 0;
}

static bool is_empty_list(const struct xmp *xmp, enum keyword_field field)
{
	for (size_t i = 0; i < xmp->keywords.count; i++)
		if (xmp->keywords.items[i].field == field)
			return false;
	return xmp_has_property(xmp->document, properties[field].space, properties[field].name);
}

/* Empty lists hide the fields that are read after them. */
static void remove_empty_lists(struct xmp *xmp)
{
	if (!is_empty_list(xmp, FIELD_LIGHTROOM) || !is_empty_list(xmp, FIELD_DIGIKAM))
		return;
	for (enum keyword_field field = 0; field < FIELDS_WRITTEN; field++)
		if (is_empty_list(xmp, field))
			xmp_delete_property(xmp->document, properties[field].space,
					    properties[field].name);
	xmp->changed = true;
}

static int set_own_property(struct xmp *xmp, const char *name, const struct word_list *values,
			    struct error *err)
{
	struct word_list present = { 0 };
	int ret = list_values(&present, xmp, OWN_SPACE, name, err);
	bool same = present.count == values->count;

	for (size_t i = 0; !ret && same && i < values->count; i++)
		same = !strcmp(present.words[i], values->words[i]);
	word_list_release(&present);
	if (ret || same)
		return ret;
	xmp_delete_property(xmp->document, OWN_SPACE, name);
	for (size_t i = 0; i < values->count; i++)
		if (!append(xmp, OWN_SPACE, name, true, values->words[i]))
			return error_set(err, -EBADMSG, "its ndpipe:%s cannot be written", name);
	xmp->changed = true;
	return 0;
}

/* Set ndpipe:Copies or ndpipe:Origins. */
static int set_records(struct xmp *xmp, const char *name, const struct keywords *keywords,
		       struct error *err)
{
	struct word_list records = { 0 };
	int ret = 0;

	for (size_t i = 0; !ret && i < keywords->count; i++) {
		const struct keyword *keyword = &keywords->items[i];
		char *copy = NULL;

		if (keyword->source &&
		    asprintf(&copy, "%s %s %s", properties[keyword->field].name,
			     source_names[keyword->source], keyword->text) < 0) {
			ret = error_memory(err);
			break;
		}
		ret = word_list_add_copy(&records, copy ?: keyword->text, err);
		free(copy);
	}
	word_list_sort(&records);
	if (!ret)
		ret = set_own_property(xmp, name, &records, err);
	word_list_release(&records);
	return ret;
}

int xmp_apply(struct xmp *xmp, const struct keyword_edit *edit, const struct word_list *prefixes,
	      struct error *err)
{
	int ret = 0;

	if (!xmp->utf8) /* its namespaces cannot be renamed */
		return error_set(err, -EILSEQ, "it is not in UTF-8");
	remove_empty_lists(xmp);
	for (enum keyword_field field = 0; !ret && field < FIELDS_WRITTEN; field++)
		ret = edit_field(xmp, field, edit, err);
	if (!ret)
		ret = set_records(xmp, COPIES, &edit->copies, err);
	if (!ret)
		ret = set_records(xmp, ORIGINS, &edit->origins, err);
	/* A prefix alone is not worth a write. */
	if (!ret && xmp->changed)
		ret = set_own_property(xmp, PREFIXES, prefixes, err);
	return ret;
}

void xmp_copy_rating(struct xmp *xmp, const struct xmp *from)
{
	static const char *const names[] = { "Rating", "Label" };
	static const char space[] = RENAMED ADOBE "xap/1.0/";
	XmpStringPtr value = xmp_string_new();

	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		if (xmp_get_property(from->document, space, names[i], value, NULL) &&
		    xmp_string_len(value) && strcmp(xmp_string_cstr(value), "0") != 0)
			xmp_set_property(xmp->document, space, names[i], xmp_string_cstr(value), 0);
	xmp_string_free(value);
}

int xmp_format(const struct xmp *xmp, struct bytes *text, struct error *err)
{
	XmpStringPtr renamed = xmp_string_new();
	bool good = xmp_serialize(xmp->document, renamed, XMP_SERIAL_OMITPACKETWRAPPER, 0);
	const char *rest = xmp_string_cstr(renamed);

	for (const char *at; (at = strstr(rest, RENAMED)); rest = at + strlen(RENAMED))
		bytes_add(text, rest, at - rest);
	bytes_add(text, rest, strlen(rest));
	xmp_string_free(renamed);
	if (!good)
		return error_set(err, -EBADMSG, "its XMP cannot be written out again");
	return text->failed ? error_memory(err) : 0;
}
