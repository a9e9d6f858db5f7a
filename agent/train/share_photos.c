// SPDX-License-Identifier: MIT
/* The answers for which a share goes back to its photos: extracting features, and sending examples. */
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "catalog/features.h"
#include "train/share.h"
#include "train/transit.h"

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

static int find_photo(const struct share *share, size_t index, struct finding *finding)
{
	return photos_visit_sources(share->site->catalog, share->examples.items[index].content, 1,
				    note_photo, finding, finding->err);
}

static int has_features(const struct share *share, size_t index, struct error *err)
{
	return features_exist(share->site->catalog, share->backbone->id,
			      share->examples.items[index].content, err);
}

int share_survey(struct share *share, size_t *lacking, double *photo_bytes, struct error *err)
{
	size_t count = share->examples.count, stride = DIV_ROUND_UP(count, SURVEYED_PHOTOS);
	struct finding finding = { .err = err };
	int ret = catalog_begin_read(share->site->catalog, err);

	*lacking = 0;
	for (size_t i = 0; !ret && i < count; i++) {
		ret = has_features(share, i, err);
		*lacking += !ret;
		ret = MIN(ret, 0) ?: (i % stride ? 0 : find_photo(share, i, &finding));
	}
	*photo_bytes = finding.bytes / (double)MAX(finding.paths.count, 1);
	word_list_release(&finding.paths);
	return catalog_end(share->site->catalog, ret, err);
}

static int show_life(void *context, const struct row *row, struct error *err)
{
	struct share *share = context;

	if (!share->send || share->site->counts.photos % PHOTOS_BETWEEN_WORDS)
		return 0;
	return share->send(share, json_pack("{ss}", "kind", "working"), (struct slice){ 0 }, err);
}

int share_extract(struct share *share, row_report *report, void *context, struct error *err)
{
	struct finding finding = { .err = err };
	int ret = catalog_begin_read(share->site->catalog, err);

	for (size_t i = 0; ret >= 0 && share->site->label && i < share->examples.count; i++)
		ret = has_features(share, i, err) ?: find_photo(share, i, &finding);
	ret = catalog_end(share->site->catalog, MIN(ret, 0), err);
	if (!ret && finding.paths.count)
		ret = share->site->label(share->site, &finding.paths, report ?: show_life,
					 report ? context : share, err);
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
	struct share *share;
	size_t ready[SLICE_LIMIT], count, slice;
};

static int pack_ready(struct shipment *shipment, struct bytes *out, size_t *packed,
		      struct error *err)
{
	struct share *share = shipment->share;
	size_t width = share->backbone->feature_count;
	struct bytes rows = { 0 };
	int ret = 0;

	for (size_t i = 0; ret >= 0 && i < shipment->count; i++) {
		struct example *example = &share->examples.items[shipment->ready[i]];
		const half *features;

		ret = features_read(share->site->catalog, share->backbone, example->content,
				    &features, err);
		example->fold = ret > 0 ? SENT : UNSENT;
		if (ret > 0) {
			example_pack(out, &share->examples, example);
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
	struct share *share = shipment->share;
	struct bytes out = { 0 };
	size_t count = 0;
	int ret = catalog_begin_read(share->site->catalog, err) ?:
		pack_ready(shipment, &out, &count, err);

	ret = catalog_end(share->site->catalog, ret, err);
	if (!ret && count)
		ret = share->send(share,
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
	shipment->ready[shipment->count++] = example - shipment->share->examples.items;
	return shipment->count < shipment->slice ? 0 : ship(shipment, err);
}

static int ship_all_there_is(struct shipment *shipment, struct error *err)
{
	struct examples *examples = &shipment->share->examples;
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
	const struct examples *examples = &shipment->share->examples;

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
int share_send_examples(struct share *share, const struct parcel *question, struct parcel *answer,
			struct error *err)
{
	struct shipment shipment = { share };
	int slices, ret = fields_unpack(question->fields, err, "{si}", "slices", &slices);

	if (!ret && slices > 1) {
		ret = ship_all_there_is(&shipment, err);
		shipment.slice = MIN(DIV_ROUND_UP(share->examples.count, slices), SLICE_LIMIT);
	}
	ret = ret ?: share_extract(share, slices > 1 ? ship_extracted : NULL, &shipment, err);
	ret = ret ?: ship_all_there_is(&shipment, err);
	keep_sent(&share->examples);
	return ret;
}

/* Returns whether the file could be read, and is still the photo that was taught. */
static bool add_photo(struct bytes *out, const struct share *share, const struct example *example,
		      const char *path)
{
	struct access *access = share->site->access;
	int fd = access->open(access, path, NULL);
	struct digest digest;
	struct stat info;
	bool good;
	void *data;

	if (fd < 0)
		return false;
	good = !fstat(fd, &info) && (size_t)info.st_size <= share->file_size_limit &&
		(data = bytes_extend(out, info.st_size)) &&
		!file_read_at(fd, data, info.st_size, 0) &&
		!digest_memory(&digest, data, info.st_size);
	close(fd);
	return good &&
		(!example->positives || !memcmp(&digest, &example->mark, sizeof(example->mark)));
}

int share_send_photos(struct share *share, const struct parcel *question, struct parcel *answer,
		      struct error *err)
{
	struct examples *examples = &share->examples;
	struct bytes out = { 0 };
	int ret = 0;

	for (size_t i = 0; !ret && i < examples->count; i++) {
		struct finding finding = { .err = err };

		out.size = 0;
		example_pack(&out, examples, &examples->items[i]);
		ret = find_photo(share, i, &finding);
		if (!ret && finding.paths.count &&
		    add_photo(&out, share, &examples->items[i], finding.paths.words[0])) {
			examples->items[i].fold = SENT;
			ret = share->send(share, json_pack("{ss}", "kind", "photo"),
					  bytes_slice(&out), err);
		}
		word_list_release(&finding.paths);
		ret = ret ?: (out.failed ? error_memory(err) : 0);
	}
	bytes_release(&out);
	keep_sent(examples);
	return ret;
}
