// SPDX-License-Identifier: MIT
/*
 * populate STATE MODEL FIRST: add a photo for each fp16 feature vector on standard input, as
 * /generated/NUMBER.jpg, numbered from FIRST. No such files exist, so nothing can read them.
 */
#include <stdio.h>
#include <stdlib.h>

#include "catalog/features.h"
#include "catalog/photos.h"
#include "ingest/labeller.h"
#include "tests/support/scratch.h"

#define BATCH 50000

static struct error err;

/* The model's own labels are made up, since they need only take their usual room. */
static int add_photo(struct catalog *catalog, const struct labeller *labeller, long number,
		     const half *features)
{
	struct prediction prediction = { MIN(labeller->base.kept, labeller->base.class_count) };
	char path[64];
	struct photo photo = { .path = path, .content.facts = { .width = 1, .height = 1 } };
	int ret;

	snprintf(path, sizeof(path), "/generated/%07ld.jpg", number);
	for (size_t i = 0; i < prediction.count; i++)
		prediction.labels[i] = (struct label){ (number + i) % labeller->base.class_count,
						       0.5f / (float)(1 << i) };
	ret = digest_memory(&photo.content.digest, &number, sizeof(number));
	if (ret)
		return ret;
	ret = content_store(catalog, &photo.content, &err);
	if (ret)
		return ret;
	ret = features_store(catalog, &labeller->backbone, photo.content.id, features, &err);
	if (ret < 0)
		return ret;
	ret = predictions_store(catalog, &labeller->base, &photo.content.id, &prediction, 1, &err);
	if (ret)
		return ret;
	return photo_store(catalog, &photo, &err);
}

int main(int argc, char **argv)
{
	struct labeller *labeller = NULL;
	struct catalog *catalog = NULL;
	half *features = NULL;
	long number;
	int ret;

	require(argc == 4);
	number = strtol(argv[3], NULL, 10);
	ret = catalog_open(&catalog, argv[1], CATALOG_CREATE, &err);
	if (!ret)
		ret = labeller_open(&labeller, catalog, &(struct model_choice){ .model = argv[2] },
				    &err);
	if (!ret)
		ret = labeller_register(labeller, catalog, true, &err);
	if (!ret)
		features = calloc(labeller->backbone.feature_count, sizeof(*features));
	while (!ret && features && !feof(stdin) && !ferror(stdin)) {
		ret = catalog_begin_write(catalog, &err);
		for (int i = 0; !ret && i < BATCH &&
		     fread(features, labeller->backbone.feature_count * sizeof(*features), 1,
			   stdin);
		     i++)
			ret = add_photo(catalog, labeller, number++, features);
		ret = catalog_end(catalog, ret, &err);
	}
	if (ret)
		fprintf(stderr, "populate: %s\n", err.message);
	free(features);
	labeller_close(labeller);
	catalog_close(catalog);
	return !!ret;
}
