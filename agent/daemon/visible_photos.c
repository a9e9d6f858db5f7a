// SPDX-License-Identifier: MIT
#include "daemon/visible_photos.h"

#include <string.h>

#include "base/bytes.h"
#include "base/text.h"

static bool reaches_folder(const struct library_scope *scope, const char *folder)
{
	for (size_t i = 0; i < scope->libraries->count; i++) {
		const char *library = scope->libraries->words[i];

		if (path_within(folder, library) &&
		    !filter_blocks(&scope->filter, library, folder, true) &&
		    !hidden_paths_cover(scope->hidden, library, folder))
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
	if (scope->folder_is_reached && !filter_excludes(&scope->filter, path, false) &&
	    !hidden_paths_cover(scope->hidden, folder, path))
		return true;
	return word_list_has(scope->libraries, path);
}

void library_scope_apply(struct library_scope *scope, struct agent_state *agent_state,
			 struct catalog *catalog)
{
	const struct agent_config *config = agent_state->config;

	*scope = (struct library_scope){
		.scope.contains = contains,
		.libraries = &config->libraries,
		.filter = config->filter,
		.hidden = &agent_state->hidden,
	};
	scope->filter.by_name_only = true;
	photos_set_scope(catalog, &scope->scope);
}

/* A hidden path counts only if the catalog has photos there. */
static int add_hidden(struct bytes *text, const struct word_list *paths, struct catalog *catalog,
		      struct error *err)
{
	for (size_t i = 0; i < paths->count; i++) {
		int64_t count;
		int ret = photos_count_within(catalog, paths->words[i], &count, err);

		if (ret)
			return ret;
		if (count)
			bytes_add(text, paths->words[i], strlen(paths->words[i]) + 1);
	}
	return 0;
}

/* A hash, since the settings name folders that may have to be forgotten. */
static int hash_scope(struct digest *digest, const struct agent_state *agent_state,
		      struct catalog *catalog, struct error *err)
{
	const struct agent_config *config = agent_state->config;
	const struct word_list *lists[] = { &config->libraries, &config->filter.excluded,
					    &config->filter.included };
	struct bytes text = { 0 };
	int ret;

	for (size_t i = 0; i < ARRAY_SIZE(lists); i++) {
		for (size_t k = 0; k < lists[i]->count; k++)
			bytes_add(&text, lists[i]->words[k], strlen(lists[i]->words[k]) + 1);
		bytes_add(&text, "", 1);
	}
	ret = add_hidden(&text, &agent_state->hidden.paths, catalog, err);
	if (!ret && (text.failed || digest_memory(digest, text.data, text.size)))
		ret = error_memory(err);
	bytes_release(&text);
	return ret;
}

int library_scope_record(struct agent_state *agent_state, struct error *err)
{
	struct library_scope scope;
	struct catalog *catalog;
	struct digest digest;
	int ret;

	ret = catalog_open(&catalog, agent_state->state, CATALOG_CREATE, err);
	if (ret)
		return ret;
	library_scope_apply(&scope, agent_state, catalog);
	ret = hash_scope(&digest, agent_state, catalog, err);
	if (!ret)
		ret = photos_record_scope(catalog, &digest, err);
	catalog_close(catalog);
	return ret;
}
