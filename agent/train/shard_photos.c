// SPDX-License-Identifier: MIT
/*
 * The answers for which a shard goes back to its photos: extracting features, and sending examples.
 */
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "catalog/features.h"
#include "ingest/photo_bytes.h"
#include "train/shard.h"
#include "train/shard_codec.h"

#define SURVEYED_PHOTOS 200

/* A word is sent this often, so that work for a solver that has gone ends. */
#define PHOTOS_BETWEEN_WORDS 64

struct finding {
	struct word_list paths;
	double bytes;
	struct error *err;
};

static int note_photo(void *context, const struct photo *photo)
{
	struct finding *finding = context;

	finding->bytes += (double)photo->stamp.size;
	return word_list_add_copy(&finding->paths, photo->path, finding->err);
}

static int find_photo(const struct shard *shard, size_t index, struct finding *finding)
{
	return photos_visit_sources(shard->ctx->catalog, shard->examples.items[index].content, 1,
				    note_photo, finding, finding->err);
}

static int has_features(const struct shard *shard, size_t index, struct error *err)
{
	return features_exist(shard->ctx->catalog, shard->backbone->id,
			      shard->examples.items[index].content, err);
}

int shard_survey(struct shard *shard, size_t *lacking, double *photo_bytes, struct error *err)
{
	size_t count = shard->examples.count, stride = DIV_ROUND_UP(count, SURVEYED_PHOTOS);
	struct finding finding = { .err = err };
	int ret = catalog_begin_read(shard->ctx->catalog, err);

	*lacking = 0;
	for (size_t i = 0; !ret && i < count; i++) {
		ret = has_features(shard, i, err);
		*lacking += !ret;
		ret = MIN(ret, 0) ?: (i % stride ? 0 : find_photo(shard, i, &finding));
	}
	*photo_bytes = finding.bytes / (double)MAX(finding.paths.count, 1);
	word_list_release(&finding.paths);
	return catalog_end(shard->ctx->catalog, ret, err);
}

static int show_life(void *context, const struct row *row, struct error *err)
{
	struct shard *shard = context;

	if (!shard->send || shard->ctx->counts.photos % PHOTOS_BETWEEN_WORDS)
		return 0;
	return shard->send(shard, json_pack("{ss}", "kind", "working"), (struct slice){ 0 }, err);
}

int shard_extract(struct shard *shard, row_report *report, void *context, struct error *err)
{
	struct finding finding = { .err = err };
	int ret = catalog_begin_read(shard->ctx->catalog, err);

	for (size_t i = 0; ret >= 0 && shard->ctx->label && i < shard->examples.count; i++)
		ret = has_features(shard, i, err) ?: find_photo(shard, i, &finding);
	ret = catalog_end(shard->ctx->catalog, MIN(ret, 0), err);
	if (!ret && finding.paths.count)
		ret = shard->ctx->label(shard->ctx, &finding.paths, report ?: show_life,
					report ? context : shard, err);
	word_list_release(&finding.paths);
	return ret;
}

/* Examples that are on their way have their fold set, which means nothing else in this share. */
enum {
	UNSENT,
	READY,
	SENT
};

struct shipment {
	struct shard *shard;
	size_t ready[SLICE_LIMIT], count, slice;
};

static int pack_ready(struct shipment *shipment, struct bytes *out, size_t *packed,
		      struct error *err)
{
	struct shard *shard = shipment->shard;
	size_t width = shard->backbone->feature_count;
	struct bytes rows = { 0 };
	int ret = 0;

	for (size_t i = 0; ret >= 0 && i < shipment->count; i++) {
		struct example *example = &shard->examples.items[shipment->ready[i]];
		const half *features;

		ret = features_read(shard->ctx->catalog, shard->backbone, example->content,
				    &features, err);
		example->fold = ret > 0 ? SENT : UNSENT;
		if (ret > 0) {
			example_pack(out, &shard->examples, example);
			bytes_add(&rows, features, width * sizeof(*features));
			++*packed;
		}
		ret = ret == ERROR_DAMAGED_FEATURES ? 0 : ret;
	}
	if (ret >= 0 && *packed)
		ret = rows.failed ? error_memory(err) :
				    halves_pack(out, (half *)rows.data, *packed * width, err);
	bytes_release(&rows);
	return MIN(ret, 0);
}

/* The snapshot is over before anything is sent, which may have to wait. */
static int ship(struct shipment *shipment, struct error *err)
{
	struct shard *shard = shipment->shard;
	struct bytes out = { 0 };
	size_t count = 0;
	int ret = catalog_begin_read(shard->ctx->catalog, err) ?:
		pack_ready(shipment, &out, &count, err);

	ret = catalog_end(shard->ctx->catalog, ret, err);
	if (!ret && count)
		ret = shard->send(shard,
				  json_pack("{ss sI}", "kind", "slice", "count", (json_int_t)count),
				  bytes_slice(&out), err);
	shipment->count = 0;
	bytes_release(&out);
	return ret;
}

static int make_ready(struct shipment *shipment, struct example *example, struct error *err)
{
	if (!example || example->fold != UNSENT)
		return 0;
	example->fold = READY;
	shipment->ready[shipment->count++] = example - shipment->shard->examples.items;
	return shipment->count < shipment->slice ? 0 : ship(shipment, err);
}

static int ship_all_there_is(struct shipment *shipment, struct error *err)
{
	struct examples *examples = &shipment->shard->examples;
	int ret = ship(shipment, err);

	shipment->slice = SLICE_LIMIT;
	for (size_t i = 0; !ret && i < examples->count; i++)
		ret = make_ready(shipment, &examples->items[i], err);
	return ret ?: ship(shipment, err);
}

static int compare_content(const void *content, const void *example)
{
	return ORDER(*(const int64_t *)content, ((const struct example *)example)->content);
}

static int ship_extracted(void *context, const struct row *row, struct error *err)
{
	struct shipment *shipment = context;
	const struct examples *examples = &shipment->shard->examples;

	return make_ready(shipment,
			  bsearch(&row->photo->content.id, examples->items, examples->taught,
				  sizeof(*examples->items), compare_content),
			  err);
}

static void keep_sent(struct examples *examples)
{
	size_t count = examples->count;

	examples->count = 0;
	for (size_t i = 0; i < count; i++)
		if (examples->items[i].fold == SENT)
			examples->items[examples->count++] = examples->items[i];
}

/* With one slice, nothing is sent until all has been extracted. */
int shard_send_examples(struct shard *shard, const struct message *question, struct message *answer,
			struct error *err)
{
	struct shipment shipment = { shard };
	int slices, ret = fields_unpack(question->fields, err, "{si}", "slices", &slices);

	if (!ret && slices > 1) {
		ret = ship_all_there_is(&shipment, err);
		shipment.slice = MIN(DIV_ROUND_UP(shard->examples.count, slices), SLICE_LIMIT);
	}
	ret = ret ?: shard_extract(shard, slices > 1 ? ship_extracted : NULL, &shipment, err);
	ret = ret ?: ship_all_there_is(&shipment, err);
	keep_sent(&shard->examples);
	return ret;
}

/* Returns whether the file could be read, and is still the photo that was taught. */
static bool add_photo(struct bytes *out, const struct shard *shard, const struct example *example,
		      const char *path)
{
	struct bytes photo = { 0 };
	struct error ignored;
	struct digest digest;
	bool good = !photo_read(&photo, shard->ctx, path, NULL, &ignored) &&
		!digest_memory(&digest, photo.data, photo.size);

	bytes_add(out, photo.data, photo.size);
	bytes_release(&photo);
	return good && !out->failed &&
		(!example->positives || !memcmp(&digest, &example->mark, sizeof(example->mark)));
}

int shard_send_photos(struct shard *shard, const struct message *question, struct message *answer,
		      struct error *err)
{
	struct examples *examples = &shard->examples;
	struct bytes out = { 0 };
	int ret = 0;

	for (size_t i = 0; !ret && i < examples->count; i++) {
		struct finding finding = { .err = err };

		out.size = 0;
		example_pack(&out, examples, &examples->items[i]);
		ret = find_photo(shard, i, &finding);
		if (!ret && finding.paths.count &&
		    add_photo(&out, shard, &examples->items[i], finding.paths.words[0])) {
			examples->items[i].fold = SENT;
			ret = shard->send(shard, json_pack("{ss}", "kind", "photo"),
					  bytes_slice(&out), err);
		}
		word_list_release(&finding.paths);
		ret = ret ?: (out.failed ? error_memory(err) : 0);
	}
	bytes_release(&out);
	keep_sent(examples);
	return ret;
}
