// SPDX-License-Identifier: MIT
#include "ingest/photo_bytes.h"

#include <stdlib.h>

#include "catalog/crash_notes.h"

static int explain(int status, const char *path, struct error *err)
{
	if (status == -EXDEV)
		error_format(err, "%s is in none of the agent's libraries", path);
	return status;
}

int photo_read(struct bytes *bytes, const struct catalog_context *ctx, const char *path,
	       const struct digest *digest, struct error *err)
{
	struct digest found;
	int ret = source_read(ctx->source, path, ctx->file_size_limit, bytes, err);

	if (ret || !digest)
		return explain(ret, path, err);
	if (!digest_memory(&found, bytes->data, bytes->size) && digest_equal(&found, digest))
		return 0;
	bytes_release(bytes);
	return error_set(err, -ESTALE, "%s has changed since it was labelled", path);
}

int photo_check_readable(const struct catalog_context *ctx, const char *path, struct error *err)
{
	struct stamp stamp;
	int ret = source_stat(ctx->source, path, &stamp);

	return ret ? explain(error_code(err, ret, "%s", path), path, err) : 0;
}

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

int original_decode(struct original *original, struct picture *picture,
		    const struct catalog_context *ctx, struct decoder *decoder,
		    const struct copy_design *design, struct error *err)
{
	struct decodable photo = { .bytes = bytes_slice(&original->copy),
				   .design = design,
				   .is_copy = original->copy.size };
	struct bytes file = { 0 };
	int ret = 0;

	if (!photo.is_copy) {
		ret = photo_read(&file, ctx, original->path, &original->digest, err);
		photo.bytes = bytes_slice(&file);
	}
	original->bytes_read = photo.bytes.size;
	crashes_suspect(&original->digest);
	if (!ret && decoder_make_picture(decoder, picture, photo, err))
		ret = error_wrap(err, ERROR_UNDECODABLE, "%s", original->path);
	crashes_suspect(NULL);
	bytes_release(&file);
	return ret;
}
