// SPDX-License-Identifier: MIT
#include "daemon/photos_in_libraries.h"

#include <stdlib.h>
#include <string.h>

#include "base/bytes.h"
#include "base/text.h"
#include "catalog/properties.h"

/*
 * The hidden paths outlast the agent in this property: the hash of the settings, and then an entry
 * for each photo within one. It holds no name, so a photo that is forgotten leaves none behind.
 */
#define HIDDEN_PROPERTY "hidden"

struct hidden_photo {
	int64_t id;
	uint64_t path_length; /* so much of the photo's path is the hidden one */
};

static int compare_paths(const void *a, const void *b)
{
	return strcmp(*(char *const *)a, *(char *const *)b);
}

static bool sorted_paths_cover(const struct word_list *paths, const char *root, const char *path)
{
	char above[PATH_MAX], *key = above;

	text_copy(above, path);
	while (paths->count && strlen(above) > strlen(root)) {
		if (bsearch(&key, paths->words, paths->count, sizeof(key), compare_paths))
			return true;
		if (!path_to_parent(above))
			break;
	}
	return false;
}

bool hidden_paths_cover(struct hidden_paths *hidden, const char *root, const char *path)
{
	bool found;

	pthread_mutex_lock(&hidden->lock);
	found = sorted_paths_cover(&hidden->paths, root, path);
	pthread_mutex_unlock(&hidden->lock);
	return found;
}

/* Takes over @paths. */
static void hidden_paths_replace(struct hidden_paths *hidden, struct word_list *paths)
{
	word_list_sort(paths);
	pthread_mutex_lock(&hidden->lock);
	word_list_release(&hidden->paths);
	hidden->paths = *paths;
	pthread_mutex_unlock(&hidden->lock);
	*paths = (struct word_list){ 0 };
}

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

/* The settings, as text to be hashed: they name folders that may have to be forgotten. */
static void describe_settings(struct bytes *text, const struct agent_config *config)
{
	const struct word_list *lists[] = { &config->libraries, &config->filter.excluded,
					    &config->filter.included };

	for (size_t i = 0; i < ARRAY_SIZE(lists); i++) {
		for (size_t k = 0; k < lists[i]->count; k++)
			bytes_add(text, lists[i]->words[k], strlen(lists[i]->words[k]) + 1);
		bytes_add(text, "", 1);
	}
}

static int hash_text(struct digest *digest, const struct bytes *text, struct error *err)
{
	return text->failed || digest_memory(digest, text->data, text->size) ? error_memory(err) :
									       0;
}

struct hidden_record {
	struct bytes bytes;
	size_t path_length; /* of the hidden path whose photos are being added */
};

static int add_hidden_photo(void *context, const struct photo *photo)
{
	struct hidden_record *record = context;
	struct hidden_photo entry = { .id = photo->id, .path_length = record->path_length };

	bytes_add(&record->bytes, &entry, sizeof(entry));
	return 0;
}

static int store_if_changed(struct catalog *catalog, const struct bytes *record, struct error *err)
{
	struct bytes earlier = { 0 };
	int ret = record->failed ? error_memory(err) :
				   property_load(catalog, HIDDEN_PROPERTY, &earlier, err);
	bool same = ret > 0 && earlier.size == record->size &&
		!memcmp(earlier.data, record->data, record->size);

	bytes_release(&earlier);
	if (ret < 0 || same)
		return MIN(ret, 0);
	ret = catalog_begin_write(catalog, err);
	if (!ret)
		ret = property_store(catalog, HIDDEN_PROPERTY, bytes_slice(record), err);
	return catalog_end(catalog, ret, err);
}

int library_scope_record(struct agent_state *agent_state, struct error *err)
{
	const struct word_list *hidden = &agent_state->hidden.paths;
	struct hidden_record record = { 0 };
	struct catalog *catalog = NULL;
	struct library_scope scope;
	struct bytes text = { 0 };
	struct digest digest;
	int ret;

	describe_settings(&text, agent_state->config);
	ret = hash_text(&digest, &text, err);
	if (ret)
		goto out;
	bytes_add(&record.bytes, &digest, sizeof(digest));
	ret = catalog_open(&catalog, agent_state->state, CATALOG_CREATE, err);

	/* A hidden path counts only if the catalog has photos there. */
	for (size_t i = 0; !ret && i < hidden->count; i++) {
		size_t before = record.bytes.size;

		record.path_length = strlen(hidden->words[i]);
		ret = photos_visit_within(catalog, hidden->words[i], add_hidden_photo, &record,
					  err);
		if (record.bytes.size > before)
			bytes_add(&text, hidden->words[i], record.path_length + 1);
	}
	if (!ret)
		ret = store_if_changed(catalog, &record.bytes, err);
	if (!ret)
		ret = hash_text(&digest, &text, err);
	if (ret)
		goto out;
	library_scope_apply(&scope, agent_state, catalog);
	ret = photos_record_scope(catalog, &digest, err);
out:
	catalog_close(catalog);
	bytes_release(&record.bytes);
	bytes_release(&text);
	return ret;
}

static int read_hidden_paths(struct word_list *paths, struct slice entries, struct catalog *catalog,
			     struct error *err)
{
	struct hidden_photo entry;
	int ret = 0;

	while (ret >= 0 && slice_take(&entries, &entry, sizeof(entry))) {
		char path[PATH_MAX];
		struct photo photo;

		ret = photo_find_by_id(catalog, &photo, entry.id, path, err);
		if (ret <= 0 || entry.path_length > strlen(path))
			continue;
		path[entry.path_length] = '\0';
		if (!paths->count || strcmp(path, paths->words[paths->count - 1]) != 0)
			ret = word_list_add_copy(paths, path, err);
	}
	return MIN(ret, 0);
}

int library_scope_restore(struct agent_state *agent_state, struct catalog *catalog,
			  struct error *err)
{
	struct bytes record = { 0 }, text = { 0 };
	struct digest settings, recorded = { 0 };
	struct word_list paths = { 0 };
	struct slice entries;
	int64_t photos = 0;
	int ret;

	describe_settings(&text, agent_state->config);
	ret = hash_text(&settings, &text, err);
	if (!ret)
		ret = property_load(catalog, HIDDEN_PROPERTY, &record, err);
	if (ret < 0)
		goto out;
	entries = bytes_slice(&record);
	slice_take(&entries, &recorded, sizeof(recorded));
	ret = read_hidden_paths(&paths, entries, catalog, err);
	if (ret)
		goto out;
	hidden_paths_replace(&agent_state->hidden, &paths);
	if (!digest_equal(&recorded, &settings))
		ret = photos_count_within(catalog, "/", &photos, err);
	if (!ret)
		ret = !photos;
out:
	word_list_release(&paths);
	bytes_release(&record);
	bytes_release(&text);
	return ret;
}

struct mount_check {
	struct source *source;
	bool missing;
};

/* The first photo's answer is enough, so it ends the visits. */
static int check_mount(void *context, const struct photo *photo)
{
	struct mount_check *check = context;

	check->missing = source_presence(check->source, photo->path, photo->mount_length) ==
		PRESENCE_UNREACHABLE;
	return 1;
}

/*
 * Returns 1 if a path that the latest listing lacks must stay hidden, or 0. Without its mount, or
 * its link's target, the listing could not tell.
 */
static int stays_hidden(struct source *source, struct catalog *catalog, const char *path,
			struct error *err)
{
	struct stamp stamp;
	struct mount_check check = { .source = source };
	int ret = photos_visit_within(catalog, path, check_mount, &check, err);

	if (ret <= 0 || check.missing)
		return ret;
	ret = source_stat(source, path, &stamp);
	return ret && ret != -EISDIR;
}

int library_scope_list_hidden(struct agent_state *agent_state, struct error *err)
{
	const struct word_list *libraries = &agent_state->config->libraries;
	const struct word_list *earlier = &agent_state->hidden.paths;
	struct word_list paths = { 0 };
	struct catalog *catalog = NULL;
	size_t listed_count;
	int ret = 0;

	for (size_t i = 0; !ret && i < libraries->count; i++)
		ret = watcher_client_list_hidden(&agent_state->watcher, libraries->words[i], &paths,
						 err);
	word_list_sort(&paths);
	listed_count = paths.count;
	if (!ret && earlier->count)
		ret = catalog_open(&catalog, agent_state->state, CATALOG_PEEK, err);
	for (size_t i = 0; !ret && i < earlier->count; i++) {
		struct word_list listed = { .words = paths.words, .count = listed_count };

		if (sorted_paths_cover(&listed, "", earlier->words[i]))
			continue;
		ret = stays_hidden(&agent_state->watcher.files.source, catalog, earlier->words[i],
				   err);
		if (ret > 0)
			ret = word_list_add_copy(&paths, earlier->words[i], err);
	}
	if (!ret) {
		hidden_paths_replace(&agent_state->hidden, &paths);
		agent_state->hidden.listed = true;
	}
	catalog_close(catalog);
	word_list_release(&paths);
	return ret;
}
