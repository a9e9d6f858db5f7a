// SPDX-License-Identifier: MIT
#include "base/byte_compression.h"

#include <string.h>
#include <zstd.h>
#include <zstd_errors.h>

/* The first byte says what follows: the bytes themselves, nothing, or one zstd frame. */
enum form {
	FORM_PLAIN,
	FORM_ZEROS,
	FORM_ZSTD
};

/* Returns the size, or one of zstd's errors. */
static size_t compress_frame(uint8_t *out, const uint8_t *data, size_t size)
{
	ZSTD_CCtx *context = ZSTD_createCCtx();
	size_t packed = SIZE_MAX;

	if (!context)
		return packed;
	/* The gain is in the entropy coder. Short matches are chance, and save nothing. */
	ZSTD_CCtx_setParameter(context, ZSTD_c_compressionLevel, 1);
	ZSTD_CCtx_setParameter(context, ZSTD_c_minMatch, 7);
	ZSTD_CCtx_setParameter(context, ZSTD_c_hashLog, 6);
	packed = ZSTD_compress2(context, out, size, data, size);
	ZSTD_freeCCtx(context);
	return packed;
}

int packing_add(struct bytes *out, const uint8_t *data, size_t size, struct error *err)
{
	uint8_t *form = bytes_extend(out, 1 + size);
	size_t packed = 0;

	if (!form)
		return error_memory(err);
	*form = FORM_ZEROS;
	if (size && (data[0] || memcmp(data, data + 1, size - 1) != 0)) {
		packed = compress_frame(form + 1, data, size);
		*form = FORM_ZSTD;
	}
	if (ZSTD_isError(packed)) {
		packed = size;
		*form = FORM_PLAIN;
		memcpy(form + 1, data, size);
	}
	out->size -= size - packed;
	return 0;
}

static int decompress_frame(struct slice *in, uint8_t *data, size_t size, struct error *err)
{
	size_t packed, unpacked;
	uint32_t magic = 0;

	/* Untrusted input must not reach the decoders of zstd's legacy formats. */
	slice_take(&(struct slice){ .data = in->data, .size = in->size }, &magic, sizeof(magic));
	if (magic != ZSTD_MAGICNUMBER)
		return error_malformed(err, "packed numbers are damaged");
	packed = ZSTD_findFrameCompressedSize(in->data, in->size);
	unpacked = ZSTD_isError(packed) ? packed : ZSTD_decompress(data, size, in->data, packed);
	if (ZSTD_getErrorCode(unpacked) == ZSTD_error_memory_allocation)
		return error_memory(err);
	if (unpacked != size)
		return error_malformed(err, "packed numbers are damaged, or too few or too many");
	slice_take(in, NULL, packed);
	return 0;
}

int packing_take(struct slice *in, uint8_t *data, size_t size, struct error *err)
{
	uint8_t form;

	if (!slice_take(in, &form, 1) || (form == FORM_PLAIN && !slice_take(in, data, size)))
		return error_malformed(err, "packed numbers are cut short");
	if (form > FORM_ZSTD)
		return error_malformed(err, "numbers are packed in an unknown way");
	if (form == FORM_ZEROS)
		memset(data, 0, size);
	return form == FORM_ZSTD ? decompress_frame(in, data, size, err) : 0;
}
