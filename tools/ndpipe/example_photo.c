// SPDX-License-Identifier: MIT
#include "example_photo.h"

#include <unistd.h>

#include "daemon/agent_socket.h"
#include "ops/backbone_offer.h"
#include "ops/photo_features.h"
#include "source/file/file_source.h"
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
static int load_model(struct labeller **labeller, struct run *run,
		      const struct backbone_offer *offer, struct error *err)
{
	struct backbone backbone = { 0 };
	struct model_choice choice = { .model = offer->model,
				       .fit = offer->fit,
				       .exact = true,
				       .progress = progress_download,
				       .int8 = INT8_OFF,
				       .calibration = offer->calibration,
				       .use = &backbone.copies };
	int ret;

	if (run->options.cluster) {
		choice.model = run->options.model ?: offer->model;
		ret = catalog_open(&run->catalog, run->options.cluster, CATALOG_PEEK, err);
	} else {
		ret = backbone_find(run->catalog, &backbone, &offer->key, err);
	}
	if (ret < 0)
		return ret;
	return labeller_open(labeller, run->catalog, &choice, err);
}

/* Loading the model takes far longer than running it once, so a running agent is asked first. */
static int compute(struct search_request *search, struct run *run,
		   const struct backbone_offer *offer, struct slice photo, struct error *err)
{
	const struct options *options = &run->options;
	struct features_request request = { .key = offer->key,
					    .name = options->like,
					    .photo = photo,
					    .limits = run_decode_limits(run) };
	struct features_result result = { 0 };
	struct labeller *labeller = NULL;
	int ret = 0;

	if (options->cluster ||
	    !agent_ask(catalog_folder(run->catalog), &features_operation, &request, &result,
		       &run->pool)) {
		ret = load_model(&labeller, run, offer, err);
		if (!ret)
			ret = features_compute(&result, labeller, &request, &run->pool, err);
	}
	search->features = result.features;
	search->feature_count = result.feature_count;
	if (options->cluster && ret == -ESTALE)
		error_format(err, "%s is not the stores' model: --model names a copy of theirs",
			     options->model ?: offer->model);
	else if (options->cluster && ret == -ENOENT)
		error_prefix(err,
			     "no store has the photo, so it takes their model here (see --model)");
	labeller_close(labeller);
	return ret;
}

int example_photo_find(struct search_request *search, struct run *run, struct error *err)
{
	struct offer_request request = { .view = search->view, .fullest = true };
	struct backbone_offer offer;
	struct bytes photo = { 0 };
	char path[PATH_MAX];
	int ret;

	if (run->options.cluster && access(run->options.like, R_OK)) {
		request.path = path;
		ret = path_absolute(path, run->options.like, err);
	} else {
		ret = source_read(local_source(), run->options.like, run->options.max_file_size,
				  &photo, err);
		if (!ret && digest_memory(&request.digest, photo.data, photo.size))
			ret = error_memory(err);
	}
	if (!ret)
		ret = run_call(run, &backbone_operation, &request, &offer, err);
	if (!ret && request.path)
		ret = check_one_photo(&run->peer_group, path, err);
	if (!ret) {
		search->key = offer.key;
		search->features = offer.features;
		search->feature_count = offer.known_count;
		if (offer.photos && !offer.known_count)
			ret = compute(search, run, &offer, bytes_slice(&photo), err);
	}
	bytes_release(&photo);
	return ret;
}
