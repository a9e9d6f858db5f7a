// SPDX-License-Identifier: MIT
#include "ingest/query_features.h"

#include <stdlib.h>

#include "catalog/features.h"
#include "catalog/photos.h"
#include "infer/extractor.h"
#include "kernels/cpu/vector.h"
#include "ingest/labeller.h"
#include "source/file/file_source.h"

static int compute(struct catalog *catalog, const struct backbone *backbone,
		   const struct query_photo *photo, struct slice bytes, float *features,
		   struct error *err)
{
	struct model_choice choice = { .model = backbone->model,
				       .fit = backbone->fit,
				       .exact = true,
				       .progress = photo->progress,
				       .int8 = INT8_OFF,
				       .use = &backbone->copies };
	struct inference_request request = { .photo = bytes }, *batch = &request;
	struct bytes stored = { 0 };
	struct extractor extractor;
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
	extractor = extractor_make(&labeller->loaded, &photo->limits, 1);
	request.features = malloc(labeller->backbone.feature_count * sizeof(half));
	if (!digest_equal(&labeller->backbone.key, &backbone->key))
		ret = error_set(err, -ESTALE,
				"%s has changed since the catalog's features were computed: label "
				"the photos again",
				backbone->model);
	else if (!request.features)
		ret = error_memory(err);
	else
		ret = extractor_run(&extractor, &batch, 1, err);
	if (!ret && request.status)
		ret = error_set(err, request.status, "%s: %s", photo->path, request.err.message);
	if (!ret)
		cpu_from_half(features, request.features, labeller->backbone.feature_count);
	free(request.features);
	extractor_release(&extractor);
	labeller_close(labeller);
	return ret;
}

int query_features(struct catalog *catalog, const struct backbone *backbone,
		   const struct query_photo *photo, float *features, struct error *err)
{
	struct bytes bytes = { 0 };
	struct content content;
	struct digest digest;
	int ret = source_read(local_source(), photo->path, photo->file_size_limit, &bytes, err);

	if (ret)
		return ret;
	if (digest_memory(&digest, bytes.data, bytes.size))
		ret = error_memory(err);
	else
		ret = content_find(catalog, &content, &digest, err);
	if (ret > 0)
		ret = features_load(catalog, backbone, content.id, features, err);
	if (!ret || ret == ERROR_DAMAGED_FEATURES)
		ret = compute(catalog, backbone, photo, bytes_slice(&bytes), features, err);
	bytes_release(&bytes);
	return MIN(ret, 0);
}
