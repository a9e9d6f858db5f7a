// SPDX-License-Identifier: MIT
#include "offers.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "ops/locate_photos.h"

/* By host; those of missing hosts are zeroed. They last until the next call. Free them on failure too. */
static int collect(struct offer **offers, struct peer_group *peer_group, bool fullest,
		   const char *path, const struct digest *digest, struct error *err)
{
	struct message request = { json_pack("{ss sb}", "kind", "backbone", "fullest", fullest) };
	int ret;

	codec_put_text(&request.data, path);
	codec_put_digest(&request.data, digest);
	ret = peer_group_ask(peer_group, &request, true, err);
	message_release(&request);
	*offers = calloc(peer_group->count + 1, sizeof(**offers));
	if (ret || !*offers)
		return ret ?: error_memory(err);
	for (size_t i = 0; i < peer_group->count; i++) {
		struct host *host = &peer_group->hosts[i];

		if (host->state || !offer_take(&(*offers)[i], &host->payload, err))
			continue;
		(*offers)[i] = (struct offer){ 0 };
		host_fail(host, ERROR_MALFORMED, err);
	}
	return 0;
}

/* Of equals, one with features is taken; with @featured, no other is. NULL if there is none. */
static const struct offer *choose(struct backbone *backbone, const struct offer *offers,
				  size_t count, bool featured)
{
	const struct offer *best = NULL;
	int64_t most = 0;

	for (const struct offer *offer = offers; offer < offers + count; offer++) {
		int64_t photos = 0;

		if (!offer->photos || (featured && !offer->features.size))
			continue;
		for (size_t i = 0; i < count; i++)
			photos += digest_equal(&offers[i].key, &offer->key) ? offers[i].photos : 0;
		if (!best || photos > most ||
		    (photos == most && offer->features.size > best->features.size))
			best = offer;
		most = MAX(most, photos);
	}
	*backbone = (struct backbone){ 0 };
	if (!best)
		return NULL;
	*backbone = (struct backbone){ .key = best->key,
				       .fit = best->fit,
				       .feature_count = best->feature_count };
	text_copy(backbone->model, best->model);
	return best;
}

int offers_choose_default(struct peer_group *peer_group, struct backbone *backbone,
			  struct error *err)
{
	struct offer *offers;
	int ret = collect(&offers, peer_group, false, NULL, &(struct digest){ 0 }, err);

	if (!ret)
		choose(backbone, offers, peer_group->count, false);
	free(offers);
	return ret;
}

static int check_one_photo(const struct peer_group *peer_group, const struct offer *offers,
			   const struct offer *chosen, const char *path, struct error *err)
{
	if (!chosen)
		return error_set(err, ERROR_NOTHING_THERE,
				 "%s: there is no such photo here, or on any store that answered",
				 path);
	for (size_t i = 0; i < peer_group->count; i++)
		if (offers[i].features.size && !digest_equal(&offers[i].photo, &chosen->photo))
			return error_set(
				err, -ENOTUNIQ,
				"%s: %s and %s have different photos there: copy the one that you mean to this machine, or choose with --host",
				path, peer_group->hosts[chosen - offers].member->name,
				peer_group->hosts[i].member->name);
	return 0;
}

static int digest_example(struct digest *digest, const struct options *options, struct error *err)
{
	size_t size;
	char *data;
	int ret = file_load(options->like, options->max_file_size, &data, &size, err);

	if (!ret && digest_memory(digest, data, size))
		ret = error_memory(err);
	free(data);
	return ret;
}

/* The folder of credentials has no catalog, and so reads as an empty one. */
static int compute(const struct run *run, struct backbone backbone, struct slice calibration,
		   float *features, struct error *err)
{
	struct query_photo photo = run_query_photo(run);
	struct catalog *empty;
	int ret = catalog_open(&empty, run->options.cluster, CATALOG_PEEK, err);

	photo.calibration = calibration;
	if (run->options.model)
		text_copy(backbone.model, run->options.model);
	ret = ret ?: query_features(empty, &backbone, &photo, features, err);
	catalog_close(empty);
	if (ret == -ESTALE)
		error_format(err, "%s is not the stores' model: --model names a copy of theirs",
			     backbone.model);
	else if (ret == -ENOENT)
		error_prefix(err,
			     "no store has the photo, so it takes their model here (see --model)");
	return ret;
}

int offers_choose_example(struct peer_group *peer_group, struct backbone *backbone,
			  float **features, struct error *err)
{
	const struct options *options = &run_of(peer_group)->options;
	bool here = !access(options->like, R_OK);
	const struct offer *chosen = NULL;
	struct offer *offers = NULL;
	struct digest digest = { 0 };
	char path[PATH_MAX];
	int ret = here ? digest_example(&digest, options, err) :
			 path_absolute(path, options->like, err);

	*features = NULL;
	ret = ret ?: collect(&offers, peer_group, true, here ? NULL : path, &digest, err);
	if (!ret)
		chosen = choose(backbone, offers, peer_group->count, !here);
	if (!ret && !here)
		ret = check_one_photo(peer_group, offers, chosen, path, err);
	if (!ret && chosen) {
		*features = calloc(chosen->feature_count, sizeof(**features));
		if (!*features)
			ret = error_memory(err);
		else if (chosen->features.size)
			features_take(&(struct codec_reader){ chosen->features }, *features,
				      chosen->feature_count);
		else
			ret = compute(run_of(peer_group), *backbone, chosen->calibration, *features,
				      err);
	}
	free(offers);
	return ret;
}
