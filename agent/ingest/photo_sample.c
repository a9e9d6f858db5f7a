// SPDX-License-Identifier: MIT
#include "ingest/photo_sample.h"

#include "image/format.h"
#include "ingest/photo_bytes.h"

/* Walking all of a large library would take longer than the sample is worth. */
#define WALK_LIMIT 50000

struct sample_walk {
	struct walk walk;
	struct sample_draw *draw;
	size_t walked;
};

static int offer_file(struct walk *walk, const struct walk_entry *entry)
{
	struct sample_walk *sample = container_of(walk, struct sample_walk, walk);
	int ret;

	if (entry->problem || entry->folder ||
	    !(entry->named || format_judge_name(entry->path) == NAME_PHOTO))
		return 0;
	ret = sample_offer(sample->draw, entry->path, entry->stamp.size);
	if (ret)
		return ret;
	return ++sample->walked == WALK_LIMIT;
}

static int offer_photo(void *draw, const struct photo *photo)
{
	return photo_problem(photo) ? 0 : sample_offer(draw, photo->path, photo->stamp.size);
}

static int list_photos(const struct sampler *sampler, struct sample_draw *draw, struct error *err)
{
	const struct sample_source *source = container_of(sampler, struct sample_source, sampler);
	struct catalog *catalog = source->ctx.catalog;
	struct sample_walk sample = {
		.walk = { .roots = source->roots.words,
			  .root_count = source->roots.count,
			  .filter = &source->filter,
			  .visit = offer_file },
		.draw = draw,
	};
	int ret = source_list(source->ctx.source, &sample.walk, err);

	if (ret < 0)
		return ret;
	ret = catalog_begin_read(catalog, err);
	if (!ret)
		ret = photos_visit_within(catalog, "/", offer_photo, draw, err);
	return catalog_end(catalog, ret, err);
}

static int read_photo(const struct sampler *sampler, const char *path, struct bytes *bytes,
		      struct error *err)
{
	return photo_read(bytes, &container_of(sampler, struct sample_source, sampler)->ctx, path,
			  NULL, err);
}

struct sample_source sample_source_make(const struct catalog_context *ctx, struct thread_pool pool)
{
	return (struct sample_source){
		.sampler = { .list = list_photos,
			     .read = read_photo,
			     .limits = ctx->limits,
			     .pool = pool },
		.ctx = *ctx,
	};
}

int labeller_calibrate(struct labeller *labeller, const struct sample_source *source, size_t fewest,
		       struct error *err)
{
	struct bytes packed = { 0 };
	int ret;

	if (!labeller_lacks_calibration(labeller))
		return 0;
	ret = int8_calibration_make(&packed, &labeller->loaded, &source->sampler, fewest, err);
	if (!ret)
		ret = labeller_take_calibration(labeller, bytes_slice(&packed), err);
	bytes_release(&packed);
	return ret;
}
