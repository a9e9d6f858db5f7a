// SPDX-License-Identifier: MIT
#include "exchange/keyword_edit.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/path.h"

static bool is_original(const struct keyword *keyword)
{
	return keyword->owner == KEYWORD_USERS && !keyword->source && *keyword_name(keyword);
}

int keywords_add_originals(struct keywords *list, const struct keywords *from,
			   enum keyword_source source, struct error *err)
{
	int ret = 0;

	for (size_t i = 0; !ret && i < from->count; i++)
		if (is_original(&from->items[i]))
			ret = keywords_add(list, from->items[i].field, from->items[i].text, source,
					   err);
	return ret;
}

int keyword_origins_add(struct keywords *origins, const char *photo, const struct keyword *keyword,
			struct error *err)
{
	char *text;
	int ret;

	if (asprintf(&text, "%s/%s", path_extension(photo), keyword_name(keyword)) < 0)
		return error_memory(err);
	ret = keywords_add(origins, FIELD_OTHER_FLAT, text, SOURCE_NONE, err);
	free(text);
	return ret;
}

int keyword_origins_have(const struct keywords *origins, const char *photo,
			 const struct keyword *keyword, struct error *err)
{
	struct keywords wanted = { 0 };
	int ret = keyword_origins_add(&wanted, photo, keyword, err);

	if (!ret)
		ret = !!keywords_find(origins, FIELD_OTHER_FLAT, wanted.items[0].path);
	keywords_release(&wanted);
	return ret;
}

/* Add to @list those of @from that are about @name. Returns whether there are any. */
static int add_origins_of(struct keywords *list, const struct keywords *from, const char *name,
			  struct error *err)
{
	bool found = false;
	int ret = 0;

	for (size_t i = 0; !ret && i < from->count; i++) {
		const struct keyword *origin = &from->items[i];
		const char *slash = strchr(origin->path, '/');

		if (!slash || strcasecmp(slash + 1, name) != 0)
			continue;
		found = true;
		if (!keywords_find(list, origin->field, origin->path))
			ret = keywords_add(list, origin->field, origin->text, SOURCE_NONE, err);
	}
	return ret ?: found;
}

/* A copy that outlives its original stays on record here, or it would pass for every photo's. */
static int plan_origins(struct keyword_edit *edit, const struct keyword_request *request,
			struct error *err)
{
	int ret = 0;

	for (size_t i = 0; !ret && i < request->present->count; i++) {
		const struct keyword *kept = &request->present->items[i];

		if (kept->source == SOURCE_OUTSIDE && !edit->removed[i] &&
		    !keywords_find(&edit->copies, kept->field, kept->path))
			ret = keywords_add(&edit->copies, kept->field, kept->text, kept->source,
					   err);
	}
	for (size_t i = 0; ret >= 0 && i < edit->copies.count; i++) {
		const char *name = keyword_name(&edit->copies.items[i]);

		if (edit->copies.items[i].source != SOURCE_OUTSIDE)
			continue;
		ret = add_origins_of(&edit->origins, request->origins, name, err);
		if (!ret)
			ret = add_origins_of(&edit->origins, request->recorded_origins, name, err);
	}
	return MIN(ret, 0);
}

/* A field that the user's own programs keep is read with or without us, and gets no copies. */
static bool gets_copies(const struct keyword_request *request, enum keyword_field field)
{
	for (size_t i = 0; i < request->copies->count; i++)
		if (request->copies->items[i].field == field)
			return true;
	for (size_t i = 0; i < request->present->count; i++)
		if (request->present->items[i].field == field &&
		    is_original(&request->present->items[i]))
			return false;
	return request->labels->count;
}

static int plan_copy(struct keyword_edit *edit, const struct keyword_request *request,
		     enum keyword_field field, const struct keyword *original, struct error *err)
{
	const char *path = field == FIELD_SUBJECT ? keyword_name(original) : original->path;
	const struct keyword *present = keywords_find(request->present, field, path);
	/* Only the originals from outside have a source. */
	enum keyword_source source = original->source ?: SOURCE_SIDECAR;
	char *text;
	int ret;

	if ((present && is_original(present)) || keywords_find(&edit->copies, field, path))
		return 0;
	text = keyword_spell(original, field);
	if (!text)
		return error_memory(err);
	ret = keywords_add(&edit->copies, field, text, source, err);
	/* If it is on record but not present, the user has removed it. */
	if (!ret && (!present || !present->source) && !keywords_find(request->copies, field, path))
		ret = keywords_add(&edit->added, field, text, source, err);
	free(text);
	return ret;
}

static int plan_copies(struct keyword_edit *edit, const struct keyword_request *request,
		       enum keyword_field field, const struct keywords *originals,
		       struct error *err)
{
	int ret = 0;

	for (size_t i = 0; !ret && i < originals->count; i++)
		if (field == FIELD_SUBJECT || !keyword_is_implied(originals, &originals->items[i]))
			ret = plan_copy(edit, request, field, &originals->items[i], err);
	return ret;
}

static int plan_labels(struct keyword_edit *edit, const struct keyword_request *request,
		       enum keyword_field field, struct error *err)
{
	const struct keywords *present = request->present;
	int ret = 0;

	for (size_t i = 0; !ret && i < request->labels->count; i++) {
		char *text = keyword_spell_label(request->prefix, request->labels->words[i], field);
		bool found = false;

		if (!text)
			return error_memory(err);
		for (size_t k = 0; k < present->count; k++) {
			if (present->items[k].field == field &&
			    !strcmp(present->items[k].text, text)) {
				edit->removed[k] = false;
				found = true;
			}
		}
		if (!found)
			ret = keywords_add(&edit->added, field, text, SOURCE_NONE, err);
		free(text);
	}
	return ret;
}

/* Whether it goes, unless it turns out to be one of the labels. */
static bool is_stale(const struct keyword_edit *edit, const struct keyword_request *request,
		     const struct keyword *keyword)
{
	/* Some programs list our bare prefix as the parent of our keywords. */
	if (keyword->owner == KEYWORD_OURS)
		return keyword->field == FIELD_SUBJECT || keyword_label(keyword) ||
			!request->labels->count;
	if (!keyword->source || keywords_find(&edit->copies, keyword->field, keyword->path))
		return false;
	for (size_t i = 0; i < request->withheld->count; i++)
		if (!strcasecmp(keyword_name(&request->withheld->items[i]), keyword_name(keyword)))
			return true;
	/*
	 * Its original is gone. But once another program has saved the sidecar, that may be where
	 * the user keeps the keyword, and the photo may merely have been stripped.
	 */
	return keyword->source == SOURCE_SIDECAR || request->untouched;
}

int keyword_edit_plan(struct keyword_edit *edit, const struct keyword_request *request,
		      struct error *err)
{
	const struct keywords *present = request->present, *outside = request->outside;
	struct keywords originals = { 0 };
	int ret;

	*edit = (struct keyword_edit){ .removed = calloc(present->count + 1, sizeof(bool)) };
	if (!edit->removed)
		return error_memory(err);
	ret = keywords_add_originals(&originals, present, SOURCE_NONE, err);
	if (!ret)
		ret = keywords_add_originals(&originals, outside, SOURCE_OUTSIDE, err);
	for (enum keyword_field field = 0; !ret && field < FIELDS_WRITTEN; field++)
		if (gets_copies(request, field))
			ret = plan_copies(edit, request, field, &originals, err);
	for (size_t i = 0; i < present->count; i++)
		edit->removed[i] = is_stale(edit, request, &present->items[i]);
	for (enum keyword_field field = 0; !ret && field < FIELDS_WRITTEN; field++)
		ret = plan_labels(edit, request, field, err);
	if (!ret && request->origins)
		ret = plan_origins(edit, request, err);
	keywords_release(&originals);
	return ret;
}

void keyword_edit_release(struct keyword_edit *edit)
{
	free(edit->removed);
	keywords_release(&edit->added);
	keywords_release(&edit->copies);
	keywords_release(&edit->origins);
}
