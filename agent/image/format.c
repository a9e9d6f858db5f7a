// SPDX-License-Identifier: MIT
#include "image/format.h"

#include <fcntl.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "base/path.h"

#define SIGNATURE(format, offset, bytes)                 \
	{                                                \
		format, offset, sizeof(bytes) - 1, bytes \
	}

static const struct {
	enum image_format format;
	size_t offset, size;
	const char *bytes;
} signatures[] = {
	SIGNATURE(FORMAT_JPEG, 0, "\xff\xd8\xff"),
	SIGNATURE(FORMAT_PNG, 0, "\x89PNG\r\n\x1a\n"),
	SIGNATURE(FORMAT_WEBP, 8, "WEBPVP8"),
	SIGNATURE(FORMAT_GIF, 0, "GIF87a"),
	SIGNATURE(FORMAT_GIF, 0, "GIF89a"),
	SIGNATURE(FORMAT_TIFF, 0, "II*\0"),
	SIGNATURE(FORMAT_TIFF, 0, "MM\0*"),
	SIGNATURE(FORMAT_TIFF, 0, "II+\0"),
	SIGNATURE(FORMAT_TIFF, 0, "MM\0+"),
	SIGNATURE(FORMAT_RAW, 0, "FUJIFILMCCD-RAW"),
	SIGNATURE(FORMAT_RAW, 0, "IIRO\x08\0"), /* Olympus */
	SIGNATURE(FORMAT_RAW, 0, "IIRS\x08\0"),
	SIGNATURE(FORMAT_RAW, 0, "MMOR\0\0"),
	SIGNATURE(FORMAT_RAW, 0, "IIU\0"), /* Panasonic */
	SIGNATURE(FORMAT_RAW, 0, "\0MRM"), /* Minolta */
	SIGNATURE(FORMAT_RAW, 0, "FOVb"), /* Sigma */
	SIGNATURE(FORMAT_RAW, 6, "HEAPCCDR"), /* Canon CRW */
	SIGNATURE(FORMAT_RAW, 4, "ftypcrx "), /* Canon CR3 */
	SIGNATURE(FORMAT_JPEG_XL, 4, "JXL \r\n\x87\n"),
	SIGNATURE(FORMAT_JPEG_2000, 4, "jP  \r\n\x87\n"),
};

/* HEIF shares its container with video: only the brands in the first box tell them apart. */
static bool has_heif_brand(const uint8_t *data, size_t size)
{
	static const char brands[][5] = { "heic", "heix", "heim", "heis", "mif1", "avif", "avis" };

	if (size < 12 || memcmp(data + 4, "ftyp", 4) != 0)
		return false;
	if (!data[0] && !data[1] && !data[2])
		size = MIN(size, data[3]);
	for (size_t at = 8; at + 4 <= MIN(size, FORMAT_SNIFF_SIZE); at += 4)
		for (size_t i = 0; i < ARRAY_SIZE(brands); i++)
			if (!memcmp(data + at, brands[i], 4))
				return true;
	return false;
}

enum image_format format_sniff(const uint8_t *data, size_t size)
{
	for (size_t i = 0; i < ARRAY_SIZE(signatures); i++)
		if (size >= signatures[i].offset + signatures[i].size &&
		    !memcmp(data + signatures[i].offset, signatures[i].bytes, signatures[i].size))
			return signatures[i].format;
	/* Two letters prove little, so BMP's reserved field must be zero too. */
	if (size >= 10 && !memcmp(data, "BM", 2) && !memcmp(data + 6, "\0\0\0\0", 4))
		return FORMAT_BMP;
	if (size >= 2 && data[0] == 0xff && data[1] == 0x0a)
		return FORMAT_JPEG_XL;
	return has_heif_brand(data, size) ? FORMAT_HEIF : FORMAT_NONE;
}

enum image_format format_sniff_file(int fd)
{
	uint8_t start[FORMAT_SNIFF_SIZE];
	ssize_t size;

	posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM); /* no read-ahead into a video */
	size = pread(fd, start, sizeof(start), 0);
	return size > 0 ? format_sniff(start, size) : FORMAT_NONE;
}

const char *format_name(enum image_format format)
{
	static const char *const names[] = {
		[FORMAT_NONE] = "unknown",
		[FORMAT_JPEG] = "JPEG",
		[FORMAT_PNG] = "PNG",
		[FORMAT_WEBP] = "WebP",
		[FORMAT_HEIF] = "HEIF",
		[FORMAT_GIF] = "GIF",
		[FORMAT_TIFF] = "TIFF",
		[FORMAT_RAW] = "RAW",
		[FORMAT_BMP] = "BMP",
		[FORMAT_JPEG_XL] = "JPEG XL",
		[FORMAT_JPEG_2000] = "JPEG 2000",
	};

	return names[format];
}

static bool listed(const char *word, const char *list)
{
	size_t length = strlen(word);

	for (; *list; list += strcspn(list, " ") + 1)
		if (!strncasecmp(list, word, length) && list[length] == ' ')
			return true;
	return false;
}

enum name_kind format_judge_name(const char *path)
{
	static const char photos[] =
		"jpg jpeg jpe jfif mpo png webp heic heif hif avif gif tif tiff bmp jxl jp2 "
		"dng cr2 cr3 crw nef nrw arw srf sr2 raf orf rw2 rwl pef srw mrw x3f 3fr iiq erf "
		"kdc dcr ";
	/* A THM file is a JPEG, but only the thumbnail of the video beside it. */
	static const char sidecars[] = "xmp aae json pp3 dop thm ";
	const char *extension = path_extension(path);

	if (listed(extension, photos))
		return NAME_PHOTO;
	return listed(extension, sidecars) ? NAME_SIDECAR : NAME_UNKNOWN;
}
