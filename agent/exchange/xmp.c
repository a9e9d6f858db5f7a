// SPDX-License-Identifier: MIT
#include "exchange/xmp.h"

#include <exempi/xmp.h>
#include <exempi/xmpconsts.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/array.h"
#include "base/file.h"
#include "base/text.h"

#define ROOT "NDPipe"

static const struct field {
	const char *space, *prefix, *name;
	char separator;
	uint32_t kind;
} fields[] = {
	{ "http://purl.org/dc/elements/1.1/", "dc", "subject", '/', XMP_PROP_VALUE_IS_ARRAY },
	{ "http://ns.adobe.com/lightroom/1.0/", "lr", "hierarchicalSubject", '|',
	  XMP_PROP_VALUE_IS_ARRAY },
	{ "http://www.digikam.org/ns/1.0/", "digiKam", "TagsList", '/',
	  XMP_PROP_VALUE_IS_ARRAY | XMP_PROP_ARRAY_IS_ORDERED },
};

#define FIELDS ARRAY_SIZE(fields)
#define FLAT 0 /* the field that has no hierarchy */

/*
 * Exempi folds a property that has an alias, such as tiff:Artist, into the standard one, and drops
 * it if both are there. So it sees these namespaces under other names, which start with DISGUISE.
 */
#define DISGUISE "ndpipe-kept-"
#define ADOBE "http://ns.adobe.com/"

static const struct {
	const char *space, *prefix;
} aliased[] = {
	{ DISGUISE ADOBE "xap/1.0/", DISGUISE "xmp" },
	{ DISGUISE ADOBE "pdf/1.3/", DISGUISE "pdf" },
	{ DISGUISE ADOBE "photoshop/1.0/", DISGUISE "photoshop" },
	{ DISGUISE ADOBE "tiff/1.0/", DISGUISE "tiff" },
	{ DISGUISE ADOBE "exif/1.0/", DISGUISE "exif" },
	{ DISGUISE ADOBE "png/1.0/", DISGUISE "png" },
	{ DISGUISE ADOBE "xmp/1.0/DynamicMedia/", DISGUISE "xmpDM" },
};

struct sidecar {
	XmpPtr xmp;
	struct word_list keywords[FIELDS];
};

int xmp_name_sidecar(char sidecar[PATH_MAX], const char *photo, int choice, struct error *err)
{
	int whole = (int)strlen(photo), extension = (int)strlen(path_extension(photo));

	return path_format(sidecar, err, "%.*s.%s",
			   choice < 2 ? whole : whole - extension - !!extension, photo,
			   choice % 2 ? "XMP" : "xmp");
}

int xmp_find_sidecar(char sidecar[PATH_MAX], const char *photo, struct error *err)
{
	for (int i = 0; i < XMP_SIDECAR_NAMES; i++) {
		int ret = xmp_name_sidecar(sidecar, photo, i, err);

		if (ret || !access(sidecar, F_OK))
			return ret ?: 1;
	}
	return xmp_name_sidecar(sidecar, photo, 0, err);
}

static int add_keyword(struct word_list *list, XmpStringPtr item, struct error *err)
{
	char *text = strdup(xmp_string_cstr(item));
	int ret = text ? word_list_add_copy(list, text_trim(text), err) : error_memory(err);

	free(text);
	return ret;
}

/* Some programs write a lone keyword as plain text instead of a list. */
static int list_keywords(struct sidecar *sidecar, size_t index, XmpStringPtr item,
			 struct error *err)
{
	const struct field *field = &fields[index];
	struct word_list *list = &sidecar->keywords[index];
	uint32_t kind;
	int ret = 0;

	if (!xmp_get_property(sidecar->xmp, field->space, field->name, item, &kind))
		return 0;
	if (!XMP_IS_PROP_ARRAY(kind))
		return add_keyword(list, item, err);
	while (!ret &&
	       xmp_get_array_item(sidecar->xmp, field->space, field->name, (int32_t)list->count + 1,
				  item, NULL))
		ret = add_keyword(list, item, err);
	return ret;
}

static bool names_aliased(const char *at, const char *end)
{
	for (size_t i = 0; i < ARRAY_SIZE(aliased); i++) {
		const char *space = aliased[i].space + strlen(DISGUISE);
		size_t length = strlen(space);

		if ((size_t)(end - at) > length && !memcmp(at, space, length) &&
		    (at[length] == '"' || at[length] == '\''))
			return true;
	}
	return false;
}

static int parse_disguised(XmpPtr xmp, const char *data, size_t size, struct error *err)
{
	/* DISGUISE is shorter than any name that it goes before. */
	char *text = malloc(2 * size), *out = text;
	bool good;

	if (!text)
		return error_memory(err);
	for (const char *at = data; at < data + size; *out++ = *at++)
		if (*at == *ADOBE && names_aliased(at, data + size))
			out = mempcpy(out, DISGUISE, strlen(DISGUISE));
	good = xmp_parse(xmp, text, out - text);
	free(text);
	return good ? 0 : error_set(err, -EBADMSG, "it is not well-formed XMP");
}

static void write_undisguised(FILE *out, const char *text)
{
	for (const char *at; (at = strstr(text, DISGUISE)); text = at + strlen(DISGUISE))
		fwrite(text, 1, at - text, out);
	fputs(text, out);
}

/* Exempi takes any XML without RDF for empty XMP, which would then be written over. */
static bool looks_like_xmp(const char *data, size_t size)
{
	return memmem(data, size, ":RDF", 4) || memmem(data, size, "R\0D\0F", 5);
}

/* On failure too, close it. */
static int sidecar_open(struct sidecar *sidecar, const char *data, size_t size, struct error *err)
{
	static bool started;
	XmpStringPtr item;
	int ret = 0;

	*sidecar = (struct sidecar){ 0 };
	if (!started && !xmp_init())
		return error_set(err, -EIO, "the XMP library does not start");
	for (size_t i = 0; !started && i < FIELDS; i++)
		xmp_register_namespace(fields[i].space, fields[i].prefix, NULL);
	for (size_t i = 0; !started && i < ARRAY_SIZE(aliased); i++)
		xmp_register_namespace(aliased[i].space, aliased[i].prefix, NULL);
	started = true;

	sidecar->xmp = xmp_new_empty();
	if (size && !looks_like_xmp(data, size))
		return error_set(err, -EBADMSG, "it is not XMP");
	if (size)
		ret = parse_disguised(sidecar->xmp, data, size, err);
	item = xmp_string_new();
	for (size_t i = 0; !ret && i < FIELDS; i++)
		ret = list_keywords(sidecar, i, item, err);
	xmp_string_free(item);
	return ret;
}

static void sidecar_close(struct sidecar *sidecar)
{
	for (size_t i = 0; i < FIELDS; i++)
		word_list_release(&sidecar->keywords[i]);
	if (sidecar->xmp)
		xmp_free(sidecar->xmp);
}

/* Programs that copy keywords from one field to another do not always change the separator. */
static bool is_ours(const char *keyword)
{
	return !strncasecmp(keyword, ROOT, strlen(ROOT)) && strchr("/|", keyword[strlen(ROOT)]);
}

/* Whether @word is one or more whole parts of @keyword. */
static bool is_part_of(const char *word, const char *keyword)
{
	size_t length = strlen(word);

	for (const char *at = keyword; *at; at++)
		if ((at == keyword || strchr("/|", at[-1])) && !strncasecmp(at, word, length) &&
		    strchr("/|", at[length]))
			return true;
	return false;
}

/* Whether a field with a hierarchy has @word as a part of one of our keywords, or of the user's. */
static bool hierarchy_has(const struct sidecar *sidecar, const char *word, bool ours)
{
	for (const struct word_list *list = sidecar->keywords + FLAT + 1;
	     list < sidecar->keywords + FIELDS; list++)
		for (size_t i = 0; i < list->count; i++)
			if (is_ours(list->words[i]) == ours && is_part_of(word, list->words[i]))
				return true;
	return false;
}

/*
 * Whether a flat @word is a photo manager's copy of a part of our keyword. While the form that we
 * wrote is still in that field, and the bare root is not, nothing has flattened it, and the word is
 * the user's.
 */
static bool is_flattened(const struct sidecar *sidecar, const char *word)
{
	const struct word_list *flat = &sidecar->keywords[FLAT];
	bool has_root = word_list_has(flat, ROOT);

	for (size_t i = 0; !has_root && i < flat->count; i++)
		if (is_ours(flat->words[i]) && is_part_of(word, flat->words[i]))
			return false;
	return hierarchy_has(sidecar, word, true) && !hierarchy_has(sidecar, word, false);
}

static bool has_child(const struct word_list *list, const char *keyword, char separator)
{
	for (size_t i = 0; i < list->count; i++)
		if (!strncmp(list->words[i], keyword, strlen(keyword)) &&
		    list->words[i][strlen(keyword)] == separator)
			return true;
	return false;
}

/* Photo managers also put each part of a hierarchy in the flat field, ours included. */
static bool is_users(const struct sidecar *sidecar, size_t index, const char *keyword)
{
	if (is_part_of(ROOT, keyword)) /* ours may have been filed under another */
		return false;
	return index == FLAT ?
		!hierarchy_has(sidecar, keyword, false) && !is_flattened(sidecar, keyword) :
		!has_child(&sidecar->keywords[index], keyword, fields[index].separator);
}

int xmp_visit_keywords(const char *data, size_t size,
		       int (*visit)(void *context, const char *keyword), void *context,
		       struct error *err)
{
	struct sidecar sidecar;
	int ret = sidecar_open(&sidecar, data, size, err);

	for (size_t index = 0; !ret && index < FIELDS; index++) {
		for (size_t i = 0; !ret && i < sidecar.keywords[index].count; i++) {
			const char *keyword = sidecar.keywords[index].words[i];
			const char *last =
				index == FLAT ? NULL : strrchr(keyword, fields[index].separator);
			const char *leaf = last ? last + 1 : keyword;

			if (*leaf && is_users(&sidecar, index, keyword))
				ret = visit(context, leaf);
		}
	}
	sidecar_close(&sidecar);
	return ret;
}

/* A flattened copy makes way for our own form, beside which it would seem to be the user's. */
static bool is_stale(const struct sidecar *sidecar, size_t index, const char *keyword,
		     const struct word_list *labels)
{
	if (is_ours(keyword))
		return keyword[strlen(ROOT)] ? !word_list_has(labels, keyword + strlen(ROOT) + 1) :
					       index == FLAT;
	return index == FLAT && is_flattened(sidecar, keyword);
}

/* Returns whether it changed. */
static int update_field(struct sidecar *sidecar, size_t index, const struct word_list *labels,
			struct error *err)
{
	const struct word_list *list = &sidecar->keywords[index];
	const struct field *field = &fields[index];
	bool changed = false, good = true;
	char text[PATH_MAX];

	for (size_t i = list->count; i--;) {
		if (!is_stale(sidecar, index, list->words[i], labels))
			continue;
		snprintf(text, sizeof(text), "%s[%zu]", field->name, i + 1);
		good &= xmp_delete_property(sidecar->xmp, field->space, text);
		changed = true;
	}
	for (size_t i = 0; i < labels->count; i++) {
		snprintf(text, sizeof(text), ROOT "%c%s", field->separator, labels->words[i]);
		if (word_list_has(list, text))
			continue;
		good &= xmp_append_array_item(
			sidecar->xmp, field->space, field->name,
			xmp_has_property(sidecar->xmp, field->space, field->name) ? 0 : field->kind,
			text, 0);
		changed = true;
	}
	return good ?
		changed :
		error_set(err, -EBADMSG, "its %s:%s is not a list", field->prefix, field->name);
}

/* A link stays a link, and an existing file keeps its owner and mode. */
static int save(const struct sidecar *sidecar, const char *path, struct error *err)
{
	XmpStringPtr text = xmp_string_new();
	struct draft draft = { 0 };
	char real[PATH_MAX];
	struct stat info;
	bool exists = realpath(path, real) && !stat(real, &info);
	int ret = 0;

	if (!xmp_serialize(sidecar->xmp, text, XMP_SERIAL_OMITPACKETWRAPPER, 0))
		ret = error_set(err, -EBADMSG, "%s: its XMP cannot be written out again", path);
	else if (exists && access(real, W_OK))
		ret = error_errno(err, "cannot write %s", path);
	ret = ret ?: draft_open(&draft, exists ? real : path, err);
	if (!ret && !exists)
		file_inherit_owner(draft.temporary);
	if (!ret && exists &&
	    (fchmod(fileno(draft.stream), info.st_mode & 0777) ||
	     (fchown(fileno(draft.stream), info.st_uid, info.st_gid) && errno != EPERM)))
		ret = error_errno(err, "cannot write %s", path);
	if (!ret) {
		write_undisguised(draft.stream, xmp_string_cstr(text));
		ret = draft_commit(&draft, err);
	}
	draft_abandon(&draft);
	xmp_string_free(text);
	return ret;
}

int xmp_write_labels(const char *path, const struct word_list *labels, bool dry_run,
		     struct error *err)
{
	struct sidecar sidecar;
	bool changed = false;
	char *data = NULL;
	size_t size = 0;
	int ret = access(path, F_OK) && errno == ENOENT ?
		0 :
		file_load(path, XMP_SIZE_LIMIT, &data, &size, err);

	if (ret)
		return ret;
	ret = sidecar_open(&sidecar, data, size, err);
	/* Its namespaces cannot be disguised. */
	if (!ret && size && memchr(data, '\0', MIN(size, 4)))
		ret = error_set(err, -EILSEQ, "it is not in UTF-8");
	for (size_t i = 0; ret >= 0 && i < FIELDS; i++) {
		ret = update_field(&sidecar, i, labels, err);
		changed |= ret > 0;
	}
	if (ret < 0)
		error_prefix(err, "left %s alone", path);
	else
		ret = changed && !dry_run ? save(&sidecar, path, err) : 0;
	sidecar_close(&sidecar);
	free(data);
	return ret ?: changed;
}
