// SPDX-License-Identifier: MIT
#include "ingest/pinned_hub_commits.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"
#include "catalog/properties.h"
#include "ingest/base_head.h"

#define PROPERTY_NAME "commit of %s"

int pin_load(struct catalog *catalog, const char *name, char commit[DIGEST_HEX_SIZE],
	     struct error *err)
{
	struct bytes value = { 0 };
	char property[PATH_MAX];
	int ret;

	*commit = '\0';
	if (!hub_is_name(name))
		return 0;
	ret = path_format(property, err, PROPERTY_NAME, name);
	if (ret)
		return ret;
	ret = property_load(catalog, property, &value, err);
	if (ret > 0 && value.size)
		snprintf(commit, DIGEST_HEX_SIZE, "%.*s", (int)value.size, (char *)value.data);
	bytes_release(&value);
	if (ret > 0 && !hub_is_commit(commit))
		return error_set(
			err, -EBADMSG,
			"the catalog's commit of %s is damaged: run 'ndpipe model pull %s'", name,
			name);
	return MIN(ret, 0);
}

int pin_store(struct catalog *catalog, const char *name, const char *commit, struct error *err)
{
	struct slice value = { .data = (const uint8_t *)commit, .size = strlen(commit) };
	char property[PATH_MAX];
	int ret = path_format(property, err, PROPERTY_NAME, name);

	if (ret)
		return ret;
	return property_store(catalog, property, value, err);
}

int pin_store_first(struct catalog *catalog, const struct model *model, struct error *err)
{
	char stored[DIGEST_HEX_SIZE];
	int ret = pin_load(catalog, model->name, stored, err);

	if (ret || *stored || !*model->commit)
		return ret;
	return pin_store(catalog, model->name, model->commit, err);
}

/* The latest default that came from the model @name, or else the newest. Returns 1 or 0. */
static int find_backbone(struct catalog *catalog, const char *name, struct backbone *found,
			 struct error *err)
{
	struct backbone *backbones;
	size_t count;
	int ret = backbones_list(catalog, &backbones, &count, err);

	for (size_t i = 0; !ret && i < count; i++) {
		*found = backbones[i];
		ret = !strcmp(found->model, name);
	}
	free(backbones);
	return ret;
}

static bool names_same_classes(const struct model_config *config, const struct stored_head *base)
{
	if (config->class_count != base->class_count)
		return false;
	for (size_t i = 0; i < base->class_count; i++)
		if (strcmp(config->classes[i].name, base->classes[i].name) != 0)
			return false;
	return true;
}

/*
 * Whether the model at @commit, or with NULL at main, is the one that gave @backbone. Returns 1 or
 * 0.
 */
static int try_commit(char found[DIGEST_HEX_SIZE], const char *commit,
		      const struct backbone *backbone, const struct stored_head *base,
		      download_progress *progress, struct error *err)
{
	struct model *model;
	int ret = model_open_commit(&model, backbone->model, commit, backbone->fit, progress, err);

	if (ret)
		return ret;
	ret = digest_equal(&model->origin, &backbone->origin) &&
		names_same_classes(&model->config, base);
	if (ret)
		text_copy_sized(found, DIGEST_HEX_SIZE, model->commit);
	model_close(model);
	return ret;
}

/*
 * Catalogs of format 1 stored no commit, but the backbone's key tells which one it was. The cache's
 * snapshots come first, since main may have to be downloaded.
 */
static int recover_commit(char commit[DIGEST_HEX_SIZE], struct catalog *catalog,
			  const struct backbone *backbone, download_progress *progress,
			  struct error *err)
{
	struct word_list cached = { 0 };
	struct stored_head base;
	int ret;

	ret = classifier_find(catalog, &base, backbone, err);
	if (ret < 0)
		goto out;
	ret = hub_list_commits(&cached, backbone->model, err);
	for (size_t i = 0; !ret && i < cached.count; i++) {
		ret = try_commit(commit, cached.words[i], backbone, &base, progress, err);
		if (ret < 0 && ret != -ENOMEM) /* another snapshot may be sound */
			ret = 0;
	}
	if (!ret)
		ret = try_commit(commit, NULL, backbone, &base, progress, err);
	if (!ret)
		ret = error_set(
			err, -ESTALE,
			"the cache no longer has the revision of %s that labelled the catalog: "
			"'ndpipe model pull %s' changes to the newest",
			backbone->model, backbone->model);
out:
	word_list_release(&cached);
	stored_head_release(&base);
	return MIN(ret, 0);
}

int pin_open_model(struct model **model, struct catalog *catalog, const char *given, enum fit fit,
		   download_progress *progress, struct error *err)
{
	char name[PATH_MAX], commit[DIGEST_HEX_SIZE];
	struct backbone backbone = { 0 };
	int ret;

	*model = NULL;
	ret = model_resolve_name(name, given, err);
	if (ret)
		return ret;
	ret = pin_load(catalog, name, commit, err);
	if (!ret && !*commit && hub_is_name(name))
		ret = find_backbone(catalog, name, &backbone, err);
	if (ret > 0)
		ret = recover_commit(commit, catalog, &backbone, progress, err);
	if (ret)
		return ret;
	return model_open_commit(model, name, *commit ? commit : NULL, fit, progress, err);
}

int pin_open_unchanged(struct model **model, struct catalog *catalog,
		       const struct backbone *backbone, const struct digest *weights,
		       download_progress *progress, struct error *err)
{
	int ret = pin_open_model(model, catalog, backbone->model, backbone->fit, progress, err);

	if (ret || digest_equal(&(*model)->weights_digest, weights))
		return ret;
	return error_set(err, -ESTALE,
			 "%s has changed since the catalog's features were computed: run "
			 "'ndpipe label'",
			 backbone->model);
}
