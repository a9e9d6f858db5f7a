// SPDX-License-Identifier: MIT
#include "ingest/photo_bytes.h"

#include <stdlib.h>

#include "base/file.h"
#include "catalog/crash_notes.h"

static int note_photo(void *context, const struct photo *photo)
{
	struct original *original = context;

	original->digest = photo->content.digest;
	original->path = strdup(photo->path);
	return original->path ? 1 : -ENOMEM;
}

int original_find(struct original *original, struct catalog *catalog, int64_t content,
		  const struct stored_design *design, struct error *err)
{
	int ret = photos_visit_sources(catalog, content, 1, note_photo, original, err);

	if (ret <= 0)
		return ret == -ENOMEM ? error_memory(err) : ret;
	ret = design->id ? copy_load(catalog, design, content, &original->copy, err) : 0;
	if (ret >= 0)
		return 1;
	original_release(original);
	return ret;
}

void original_release(struct original *original)
{
	free(original->path);
	bytes_release(&original->copy);
	*original = (struct original){ 0 };
}

int original_read(struct original *original, char **data, const struct catalog_context *ctx,
		  struct error *err)
{
	struct digest digest;
	int ret;

	*data = NULL;
	ret = file_load_opened(ctx->access->open(ctx->access, original->path, NULL), original->path,
			       ctx->file_size_limit, data, &original->bytes_read, err);
	if (ret == -EXDEV)
		error_format(err, "%s is in none of the agent's libraries", original->path);
	if (!ret &&
	    (digest_memory(&digest, *data, original->bytes_read) ||
	     !digest_equal(&digest, &original->digest)))
		ret = error_set(err, -ESTALE, "%s has changed since it was labelled",
				original->path);
	return ret;
}

int original_decode(struct original *original, struct picture *picture,
		    const struct catalog_context *ctx, struct decoder *decoder,
		    const struct copy_design *design, struct error *err)
{
	struct decodable photo = { bytes_slice(&original->copy), design, original->copy.size };
	char *data = NULL;
	int ret = 0;

	original->bytes_read = original->copy.size;
	if (!photo.is_copy) {
		ret = original_read(original, &data, ctx, err);
		photo.bytes = (struct slice){ (uint8_t *)data, original->bytes_read };
	}
	crashes_suspect(&original->digest);
	if (!ret && decoder_make_picture(decoder, picture, photo, err))
		ret = error_wrap(err, ERROR_UNDECODABLE, "%s", original->path);
	crashes_suspect(NULL);
	free(data);
	return ret;
}
