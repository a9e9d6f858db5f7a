// SPDX-License-Identifier: MIT
#include "daemon/scope.h"

#include <string.h>

#include "base/bytes.h"
#include "base/text.h"

static bool reaches_folder(const struct library_scope *scope, const char *folder)
{
	for (size_t i = 0; i < scope->libraries->count; i++) {
		const char *library = scope->libraries->words[i];

		if (path_within(folder, library) &&
		    !filter_blocks(&scope->filter, library, folder, true))
			return true;
	}
	return false;
}

static bool contains(struct photo_scope *base, const char *path)
{
	struct library_scope *scope = container_of(base, struct library_scope, scope);
	char folder[PATH_MAX];

	text_copy(folder, path);
	if (*path != '/' || !path_to_parent(folder))
		return false;
	if (strcmp(folder, scope->folder) != 0) {
		text_copy(scope->folder, folder);
		scope->folder_is_reached = reaches_folder(scope, folder);
	}
	if (scope->folder_is_reached && !filter_excludes(&scope->filter, path, false))
		return true;
	return word_list_has(scope->libraries, path);
}

void library_scope_apply(struct library_scope *scope, const struct agent_config *config,
			 struct catalog *catalog)
{
	*scope = (struct library_scope){
		.scope.contains = contains,
		.libraries = &config->libraries,
		.filter = config->filter,
	};
	scope->filter.by_name_only = true;
	photos_set_scope(catalog, &scope->scope);
}

/* A hash, since the settings name folders that may have to be forgotten. */
static int hash_settings(struct digest *digest, const struct agent_config *config,
			 struct error *err)
{
	const struct word_list *lists[] = { &config->libraries, &config->filter.excluded,
					    &config->filter.included };
	struct bytes text = { 0 };
	int ret = 0;

	for (size_t i = 0; i < ARRAY_SIZE(lists); i++) {
		for (size_t k = 0; k < lists[i]->count; k++)
			bytes_add(&text, lists[i]->words[k], strlen(lists[i]->words[k]) + 1);
		bytes_add(&text, "", 1);
	}
	if (text.failed || digest_memory(digest, text.data, text.size))
		ret = error_memory(err);
	bytes_release(&text);
	return ret;
}

int library_scope_record(const struct agent_config *config, struct error *err)
{
	struct library_scope scope;
	struct catalog *catalog;
	struct digest digest;
	int ret;

	ret = hash_settings(&digest, config, err);
	if (ret)
		return ret;
	ret = catalog_open(&catalog, config->state, CATALOG_CREATE, err);
	if (ret)
		return ret;
	library_scope_apply(&scope, config, catalog);
	ret = photos_record_scope(catalog, &digest, err);
	catalog_close(catalog);
	return ret;
}
