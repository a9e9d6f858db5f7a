// SPDX-License-Identifier: MIT
#include "ops/models.h"

#include <stdlib.h>

#include "catalog/backbones.h"
#include "exchange/records.h"
#include "ingest/model_commits.h"

int models_pull(json_t *list, const char *given, download_progress *progress, struct error *err)
{
	char name[PATH_MAX], folder[PATH_MAX];
	struct model *model;
	int ret;

	ret = model_resolve_name(name, given, err);
	if (!ret && *name != '/') {
		ret = hub_pull(folder, name, NULL, progress, err);
		/* Offline, a model that is here and sound is as pulled as it can be. */
		if (ret == -ENETDOWN && !hub_find(folder, name, &(struct error){ 0 }))
			ret = 0;
		if (ret)
			error_prefix(err, "cannot get the model %s", name);
	}
	if (!ret)
		ret = model_open(&model, name, FIT_DEFAULT, NULL, err);
	if (ret)
		return ret;
	ret = json_array_append_new(list,
				    json_pack("{so so ss*}", "model", records_string(model->name),
					      "folder", records_string(model->folder), "commit",
					      *model->commit ? model->commit : NULL));
	model_close(model);
	return ret ? error_memory(err) : 0;
}

int models_pin(struct catalog *catalog, const json_t *pulled, struct error *err)
{
	int ret = 0;

	for (size_t i = 0; !ret && catalog_exists(catalog) && i < json_array_size(pulled); i++) {
		const json_t *model = json_array_get(pulled, i);
		const char *name = json_string_value(json_object_get(model, "model"));
		const char *commit = json_string_value(json_object_get(model, "commit"));

		if (!commit)
			continue;
		ret = catalog_begin_write(catalog, err);
		if (!ret)
			ret = pin_store(catalog, name, commit, err);
		ret = catalog_end(catalog, ret, err);
		if (ret)
			error_prefix(err, "%s is downloaded, but the catalog keeps its commit",
				     name);
	}
	return ret;
}

struct listing {
	json_t *models;
	const struct backbone *backbones;
	size_t backbone_count;
	struct error *err;
};

static int add_model(struct listing *listing, const char *name, const struct backbone *backbone,
		     bool usual, int64_t photos)
{
	json_t *model =
		json_pack("{so ss sb sI sb sb}", "model", records_string(name), "fit",
			  fit_name(backbone->fit), "default", usual, "photos", (json_int_t)photos,
			  "int8", backbone->int8, "copies", backbone->copies.design.side);

	return json_array_append_new(listing->models, model) ? error_memory(listing->err) : 0;
}

static int add_cached(void *context, const char *name, const char *folder)
{
	struct listing *listing = context;

	for (size_t i = 0; i < listing->backbone_count; i++)
		if (!strcmp(listing->backbones[i].model, name))
			return 0;
	return add_model(listing, name, &(struct backbone){ 0 },
			 !listing->backbone_count && !strcmp(name, DEFAULT_MODEL), 0);
}

int models_list(json_t *list, struct catalog *catalog, struct error *err)
{
	struct listing listing = { .models = list, .err = err };
	struct backbone *backbones = NULL;
	int64_t covered, stale;
	int ret = backbones_list(catalog, &backbones, &listing.backbone_count, err);

	listing.backbones = backbones;
	for (size_t i = 0; !ret && i < listing.backbone_count && !backbone_is_cache(&backbones[i]);
	     i++)
		ret = backbone_coverage(catalog, backbones[i].id, &covered, &stale, err) ?:
			add_model(&listing, backbones[i].model, &backbones[i], !i, covered);
	if (!ret)
		ret = hub_each(add_cached, &listing, err);
	free(backbones);
	return ret;
}
