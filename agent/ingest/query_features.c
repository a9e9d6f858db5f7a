// SPDX-License-Identifier: MIT
#include "ingest/query_features.h"

#include <stdlib.h>

#include "base/file.h"
#include "catalog/features.h"
#include "catalog/photos.h"
#include "kernels/cpu/vector.h"
#include "ingest/labeller.h"

static int extract(struct labeller *labeller, const struct query_photo *photo, const char *data,
		   size_t size, float *features, struct error *err)
{
	size_t count = labeller->backbone.feature_count;
	half *stored = malloc(count * sizeof(*stored));
	struct extractor *extractor = NULL;
	struct prediction prediction;
	struct photo_facts facts;
	int ret;

	ret = stored ? extractor_create(&extractor, labeller, &photo->limits, err) :
		       error_memory(err);
	if (!ret) {
		ret = extractor_decode(extractor, &facts,
				       (struct decodable){ .bytes = { .data = (const uint8_t *)data,
								      .size = size } },
				       err);
		if (ret)
			error_prefix(err, "%s", photo->path);
	}
	if (!ret)
		ret = extractor_compute(extractor, stored, &prediction, NULL, NULL, err);
	if (!ret)
		cpu_from_half(features, stored, count);
	extractor_destroy(extractor);
	free(stored);
	return ret;
}

static int compute(struct catalog *catalog, const struct backbone *backbone,
		   const struct query_photo *photo, const char *data, size_t size, float *features,
		   struct error *err)
{
	struct model_choice choice = { .model = backbone->model,
				       .fit = backbone->fit,
				       .exact = true,
				       .progress = photo->progress,
				       .int8 = INT8_OFF,
				       .use = &backbone->copies };
	struct bytes stored = { 0 };
	struct labeller *labeller;
	int ret = backbone->int8 ?
		backbone_load_calibration(catalog, &backbone->key, &stored, err) :
		0;

	choice.calibration = ret > 0 ? bytes_slice(&stored) : photo->calibration;
	if (ret >= 0)
		ret = labeller_open(&labeller, catalog, &choice, err);
	bytes_release(&stored);
	if (ret)
		return ret;
	if (digest_equal(&labeller->backbone.key, &backbone->key))
		ret = extract(labeller, photo, data, size, features, err);
	else
		ret = error_set(err, -ESTALE,
				"%s has changed since the catalog's features were computed: label "
				"the photos again",
				backbone->model);
	labeller_close(labeller);
	return ret;
}

int query_features(struct catalog *catalog, const struct backbone *backbone,
		   const struct query_photo *photo, float *features, struct error *err)
{
	struct content content;
	struct digest digest;
	size_t size;
	char *data;
	int ret;

	ret = file_load(photo->path, photo->file_size_limit, &data, &size, err);
	if (ret)
		return ret;
	ret = digest_memory(&digest, data, size) ? error_memory(err) :
						   content_find(catalog, &content, &digest, err);
	if (ret > 0)
		ret = features_load(catalog, backbone, content.id, features, err);
	if (!ret || ret == ERROR_DAMAGED_FEATURES)
		ret = compute(catalog, backbone, photo, data, size, features, err);
	free(data);
	return MIN(ret, 0);
}
