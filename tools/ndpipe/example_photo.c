// SPDX-License-Identifier: MIT
#include "example_photo.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "ingest/query_features.h"
#include "kernels/cpu/vector.h"
#include "ops/backbone_offer.h"
#include "terminal.h"

/* The photo at @path on the stores must be there, and be the same on all that have one. */
static int check_one_photo(const struct peer_group *peer_group, const char *path, struct error *err)
{
	const struct host *holder = NULL;

	peer_group_for_each(host, peer_group) {
		const struct backbone_offer *offer = host->result, *first;

		if (!offer || !offer->known_count)
			continue;
		holder = holder ?: host;
		first = holder->result;
		if (!digest_equal(&offer->example, &first->example))
			return error_set(err, -ENOTUNIQ,
					 "%s: %s and %s have different photos there: copy the one "
					 "that you mean to this machine, or choose with --host",
					 path, holder->member->name, host->member->name);
	}
	if (holder)
		return 0;
	return error_set(err, ERROR_NOTHING_THERE,
			 "%s: there is no such photo here, or on any store that answered", path);
}

/* With --cluster, the folder of credentials has no catalog, and so reads as an empty one. */
static int compute(half *features, struct run *run, const struct backbone_offer *offer,
		   struct error *err)
{
	const struct options *options = &run->options;
	struct query_photo photo = { .path = options->like,
				     .file_size_limit = options->max_file_size,
				     .limits = run_decode_limits(run),
				     .progress = progress_download,
				     .calibration = offer->calibration };
	struct backbone backbone = { .key = offer->key,
				     .fit = offer->fit,
				     .feature_count = offer->feature_count };
	float *floats = calloc(offer->feature_count, sizeof(*floats));
	int ret;

	if (!floats)
		return error_memory(err);
	text_copy(backbone.model, options->model ?: offer->model);
	if (options->cluster)
		ret = catalog_open(&run->catalog, options->cluster, CATALOG_PEEK, err);
	else
		ret = backbone_find(run->catalog, &backbone, &offer->key, err);
	if (ret >= 0) {
		ret = catalog_begin_read(run->catalog, err);
		if (!ret)
			ret = query_features(run->catalog, &backbone, &photo, floats, err);
		ret = catalog_end(run->catalog, ret, err);
	}
	cpu_to_half(features, floats, offer->feature_count);
	free(floats);
	if (options->cluster && ret == -ESTALE)
		error_format(err, "%s is not the stores' model: --model names a copy of theirs",
			     backbone.model);
	else if (options->cluster && ret == -ENOENT)
		error_prefix(err,
			     "no store has the photo, so it takes their model here (see --model)");
	return ret;
}

int example_photo_find(struct search_request *search, struct peer_group *peer_group,
		       struct error *err)
{
	struct run *run = run_of(peer_group);
	struct offer_request request = { .view = search->view, .fullest = true };
	struct backbone_offer offer;
	struct peer_request call = { .operation = &backbone_operation,
				     .request = &request,
				     .result = &offer };
	char path[PATH_MAX], *data = NULL;
	half *computed;
	size_t size;
	int ret;

	if (run->options.cluster && access(run->options.like, R_OK)) {
		request.path = path;
		ret = path_absolute(path, run->options.like, err);
	} else {
		ret = file_load(run->options.like, run->options.max_file_size, &data, &size, err);
		if (!ret && digest_memory(&request.digest, data, size))
			ret = error_memory(err);
	}
	if (!ret)
		ret = peer_group_call(peer_group, &call, err);
	if (!ret && request.path)
		ret = check_one_photo(peer_group, path, err);
	if (ret || !offer.photos)
		goto out;

	search->key = offer.key;
	search->feature_count = offer.feature_count;
	search->features = offer.features;
	if (!offer.known_count) {
		computed = pool_calloc(&peer_group->pool, offer.feature_count, sizeof(half));
		search->features = computed;
		ret = computed ? compute(computed, run, &offer, err) : error_memory(err);
	}
out:
	free(data);
	return ret;
}
