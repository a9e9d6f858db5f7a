// SPDX-License-Identifier: MIT
#include "train/head_version.h"

#include <stdlib.h>
#include <string.h>

#include "catalog/cursors.h"
#include "infer/tuned_suffix.h"
#include "train/drift.h"

static size_t weights_size(const struct head_version *version)
{
	return (head_version_size(version) + version->stored.class_count) * sizeof(float);
}

static size_t prototypes_size(const struct head_version *version)
{
	return (head_version_size(version) + 1) * sizeof(float);
}

int head_version_allocate(struct head_version *version, bool with_validation, struct error *err)
{
	version->weights = calloc(1, weights_size(version));
	version->validation = with_validation ? calloc(1, weights_size(version)) : NULL;
	version->prototypes = calloc(1, prototypes_size(version));
	if (!version->weights || !version->prototypes || (with_validation && !version->validation))
		return error_memory(err);
	return 0;
}

void head_version_release(struct head_version *version)
{
	stored_head_release(&version->stored);
	free(version->weights);
	free(version->validation);
	free(version->prototypes);
	bytes_release(&version->suffix);
	*version = (struct head_version){ 0 };
}

void head_version_set_weights(const struct head_version *version, float *weights, const float *rows)
{
	size_t width = version->feature_count;

	for (size_t c = 0; c < version->stored.class_count; c++, rows += width + 1) {
		memcpy(weights + c * width, rows, width * sizeof(*rows));
		weights[head_version_size(version) + c] = rows[width];
	}
}

static int store_parts(const struct head_version *version, struct catalog *catalog,
		       const struct provenance *provenance, const float *baseline,
		       struct error *err)
{
	const struct {
		const void *data;
		size_t size;
	} parts[] = {
		[PART_WEIGHTS] = { version->weights, weights_size(version) },
		[PART_PROTOTYPES] = { version->prototypes, prototypes_size(version) },
		[PART_TRIAL] = { version->validation, weights_size(version) },
		[PART_BASELINE] = { baseline, (version->feature_count + 1) * sizeof(float) },
		[PART_LEARNED] = { provenance->learned.data, provenance->learned.size },
		[PART_HELD_OUT] = { provenance->held_out.data, provenance->held_out.size },
	};
	int ret = 0;

	for (enum part part = 0; !ret && part < ARRAY_SIZE(parts); part++)
		if (part != PART_TRIAL || version->validation)
			ret = part_store(catalog, version->stored.id, part, parts[part].data,
					 parts[part].size, err);
	return ret;
}

static int store_suffix(const struct head_version *version, struct catalog *catalog,
			struct error *err)
{
	struct cache_keys keys;
	int ret = suffix_read_keys(&keys, bytes_slice(&version->suffix), err);

	if (!ret)
		ret = part_store(catalog, version->stored.id, PART_CACHES, &keys, sizeof(keys),
				 err);
	if (ret)
		return ret;
	return part_store(catalog, version->stored.id, PART_SUFFIX, version->suffix.data,
			  version->suffix.size, err);
}

int head_version_store(struct head_version *version, struct catalog *catalog,
		       const struct backbone *backbone, const struct provenance *provenance,
		       struct error *err)
{
	struct training *training = &version->training;
	float *baseline;
	int ret = drift_baseline(&baseline, &training->last_content, catalog, backbone, err);

	training->changes = provenance->changes;
	training->sequence = provenance->sequence;
	if (!ret)
		ret = version_add(catalog, backbone->id, &version->stored, training, err);
	if (!ret)
		ret = store_parts(version, catalog, provenance, baseline, err);
	free(baseline);
	return ret || !*training->split ? ret : store_suffix(version, catalog, err);
}

static int load_part(const struct head_version *version, struct catalog *catalog, enum part part,
		     float **values, struct error *err)
{
	size_t size = part == PART_PROTOTYPES ? prototypes_size(version) : weights_size(version);

	return part_load(catalog, version->stored.id, part, (void **)values, &size, err);
}

static int load_parts(struct head_version *version, struct catalog *catalog,
		      const struct backbone *backbone, struct error *err)
{
	const struct stored_head *head = &version->stored;
	struct bytes *suffix = &version->suffix;
	struct version *versions;
	size_t count;
	int ret = versions_list(catalog, backbone->id, head->name, &versions, &count, err);

	for (size_t i = 0; i < count; i++)
		if (versions[i].id == head->id)
			version->training = versions[i].training;
	free(versions);
	version->feature_count = backbone->feature_count;

	if (!ret)
		ret = load_part(version, catalog, PART_WEIGHTS, &version->weights, err);
	if (!ret)
		ret = load_part(version, catalog, PART_PROTOTYPES, &version->prototypes, err);
	if (!ret && *version->training.split)
		ret = part_load(catalog, head->id, PART_SUFFIX, (void **)&suffix->data,
				&suffix->size, err);
	if (ret)
		return ret;
	ret = load_part(version, catalog, PART_TRIAL, &version->validation, err);
	return ret == -ENOENT ? 0 : ret;
}

int head_version_load(struct head_version *version, struct catalog *catalog,
		      const struct backbone *backbone, const char *name, int number,
		      struct error *err)
{
	int ret = catalog_begin_read(catalog, err);
	bool found;

	if (!ret)
		ret = head_find(catalog, &version->stored, backbone->id, name, number, err);
	found = ret > 0;
	if (found)
		ret = load_parts(version, catalog, backbone, err);
	ret = catalog_end(catalog, ret, err);
	return ret ? ret : found;
}

/* A repair drops the record of which cursors were the catalog's own. */
int head_version_check_repair(struct version *serving, struct catalog *catalog,
			      const struct backbone *backbone, const char *head, struct error *err)
{
	struct version *versions;
	size_t count;
	int ret = versions_list(catalog, backbone->id, head, &versions, &count, err);

	*serving = (struct version){ 0 };
	for (size_t i = 0; i < count; i++)
		if (versions[i].serving)
			*serving = versions[i];
	free(versions);
	if (!ret)
		ret = cursor_check(catalog, serving->training.sequence, err);
	return ret == -ERANGE ? 1 : ret;
}
