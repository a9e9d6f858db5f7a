// SPDX-License-Identifier: MIT
#include "image/exif.h"

#include <fnmatch.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#define ENTRY_SIZE ((size_t)12)

enum {
	TYPE_ASCII = 2,
	TYPE_SHORT = 3
};

enum {
	TAG_INTEROPERABILITY_INDEX = 0x0001,
	TAG_ORIENTATION = 0x0112,
	TAG_EXIF_DIRECTORY = 0x8769,
	TAG_TIME_ORIGINAL = 0x9003,
	TAG_TIME_DIGITISED = 0x9004,
	TAG_ZONE_ORIGINAL = 0x9011,
	TAG_ZONE_DIGITISED = 0x9012,
	TAG_INTEROPERABILITY_DIRECTORY = 0xa005,
};

struct tiff {
	const uint8_t *data;
	size_t size;
	bool big_endian;
};

/* Every read goes through here, and whatever lies outside the data reads as zero. */
static uint32_t number_at(const struct tiff *tiff, size_t offset, size_t bytes)
{
	uint32_t value = 0;

	if (offset > tiff->size || bytes > tiff->size - offset)
		return 0;
	for (size_t i = 0; i < bytes; i++)
		value = value << 8 | tiff->data[offset + (tiff->big_endian ? i : bytes - 1 - i)];
	return value;
}

/* The offset of the entry for @tag, or 0. */
static size_t find_entry(const struct tiff *tiff, size_t directory, uint32_t tag)
{
	size_t count = directory ? number_at(tiff, directory, 2) : 0;

	for (size_t entry = directory + 2; count-- && entry < tiff->size; entry += ENTRY_SIZE)
		if (number_at(tiff, entry, 2) == tag)
			return entry;
	return 0;
}

static uint32_t number_of(const struct tiff *tiff, size_t directory, uint32_t tag)
{
	size_t entry = find_entry(tiff, directory, tag);

	if (entry)
		return number_at(tiff, entry + 8,
				 number_at(tiff, entry + 2, 2) == TYPE_SHORT ? 2 : 4);
	return 0;
}

static void text_of(const struct tiff *tiff, size_t directory, uint32_t tag, char *text,
		    size_t size)
{
	size_t entry = find_entry(tiff, directory, tag), length, start;

	memset(text, 0, size);
	if (!entry || number_at(tiff, entry + 2, 2) != TYPE_ASCII)
		return;
	length = number_at(tiff, entry + 4, 4);
	start = length <= 4 ? entry + 8 : number_at(tiff, entry + 8, 4);
	for (size_t i = 0; i < MIN(length, size - 1); i++)
		text[i] = (char)number_at(tiff, start + i, 1);
}

static bool read_time(char taken[TAKEN_SIZE], const struct tiff *tiff, size_t directory,
		      uint32_t time_tag, uint32_t zone_tag)
{
	char text[sizeof("2024:04:27 09:30:00")], zone[sizeof("+09:00")];
	struct tm when = { 0 };
	size_t length;
	int day;

	text_of(tiff, directory, time_tag, text, sizeof(text));
	if (!strptime(text, "%Y:%m:%d %H:%M:%S", &when) || when.tm_year < -100 || when.tm_sec > 59)
		return false;
	day = when.tm_mday;
	timegm(&when);
	if (when.tm_mday != day) /* the 30th of February */
		return false;
	length = strftime(taken, TAKEN_SIZE, "%Y-%m-%dT%H:%M:%S", &when);
	text_of(tiff, directory, zone_tag, zone, sizeof(zone));
	if (!fnmatch("[+-][01][0-9]:[0-5][0-9]", zone, 0))
		snprintf(taken + length, TAKEN_SIZE - length, "%s", zone);
	return true;
}

void exif_parse(struct exif *exif, const uint8_t *data, size_t size)
{
	size_t skip = size >= 6 && !memcmp(data, "Exif\0", 5) ? 6 : 0, first, details;
	uint32_t orientation;
	struct tiff tiff;
	char index[4];

	*exif = (struct exif){ .orientation = 1 };
	if (size < skip + 8 || (data[skip] != 'I' && data[skip] != 'M'))
		return;
	tiff = (struct tiff){ .data = data + skip,
			      .size = size - skip,
			      .big_endian = data[skip] == 'M' };

	first = number_at(&tiff, 4, 4);
	orientation = number_of(&tiff, first, TAG_ORIENTATION);
	if (orientation >= 1 && orientation <= 8)
		exif->orientation = (int)orientation;

	details = number_of(&tiff, first, TAG_EXIF_DIRECTORY);
	if (!read_time(exif->taken, &tiff, details, TAG_TIME_ORIGINAL, TAG_ZONE_ORIGINAL))
		read_time(exif->taken, &tiff, details, TAG_TIME_DIGITISED, TAG_ZONE_DIGITISED);
	text_of(&tiff, number_of(&tiff, details, TAG_INTEROPERABILITY_DIRECTORY),
		TAG_INTEROPERABILITY_INDEX, index, sizeof(index));
	exif->adobe_rgb = !strcmp(index, "R03");
}
