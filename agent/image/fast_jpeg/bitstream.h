/* SPDX-License-Identifier: MIT */
/*
 * The bits of a scan. They are copied ahead into a window, without their stuffed bytes, so that
 * reading them needs no test. The bounds are kept once an MCU instead: the window has room for the
 * longest MCU past its last good byte, and one that reads into that room is refused afterwards.
 */
#pragma once

#include <endian.h>

#include "base/macros.h"

#define SCAN_WINDOW (16 * KIB)
/* Six blocks of 64 symbols of 31 bits, and what a reader loads ahead. */
#define SCAN_MARGIN (6 * 64 * 4 + 32)

/* Small enough to be copied into registers for the length of an MCU. */
struct bit_reader {
	uint64_t bits; /* from the high end */
	uint64_t count;
	const uint8_t *next;
};

/* Afterwards it holds at least 56 bits, of which those it had are unchanged. */
static inline void reader_fill(struct bit_reader *reader)
{
	uint64_t word;

	__builtin_memcpy(&word, reader->next, sizeof(word));
	reader->bits |= be64toh(word) >> reader->count;
	reader->next += (reader->count ^ 63) / 8;
	reader->count |= 56;
}

static inline void reader_drop(struct bit_reader *reader, unsigned int count)
{
	reader->bits <<= count;
	reader->count -= count;
}

/* Starts zeroed, and may serve one scan after another. */
struct scan {
	struct bit_reader reader; /* holds at least 16 bits between blocks */
	const uint8_t *source, *end; /* the rest of the file */
	bool at_marker;
	unsigned int interval, until_restart, restarts;
	uint8_t *filled, window[SCAN_WINDOW + SCAN_MARGIN];
};

/* The two bytes of the first marker from @at on, or NULL. */
const uint8_t *scan_find_marker(const uint8_t *at, const uint8_t *end);

/* @interval is the number of MCUs between restart markers, or zero. */
void scan_start(struct scan *scan, const uint8_t *data, const uint8_t *end, unsigned int interval);

/* Go to the start of the interval that is @count on. False if the markers are out of order. */
bool scan_restart(struct scan *scan, unsigned int count);

void scan_top_up(struct scan *scan);

static inline bool scan_restart_is_due(const struct scan *scan)
{
	return scan->interval && !scan->until_restart;
}

/* Call it after each MCU. False if the MCU ran past the data, and then the scan is over. */
static inline bool scan_finish_mcu(struct scan *scan)
{
	ptrdiff_t ahead = scan->filled - scan->reader.next;

	scan->until_restart--;
	if (ahead < SCAN_MARGIN && !scan->at_marker)
		scan_top_up(scan);
	return 8 * ahead + (ptrdiff_t)scan->reader.count >= 0;
}
