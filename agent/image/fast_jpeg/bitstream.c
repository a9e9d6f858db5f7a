// SPDX-License-Identifier: MIT
#include "image/fast_jpeg/bitstream.h"

#include <string.h>

#include "image/fast_jpeg/decode.h"

const uint8_t *scan_find_marker(const uint8_t *at, const uint8_t *end)
{
	for (; end - at > 1 && (at = memchr(at, 0xff, end - at - 1)); at++)
		if (at[1] && at[1] != 0xff)
			return at;
	return NULL;
}

/* Copy until the window is full, or up to a marker or the end of the file. */
static void unstuff(struct scan *scan)
{
	const uint8_t *full = scan->window + SCAN_WINDOW;

	while (scan->filled < full && !scan->at_marker) {
		size_t size = MIN(full - scan->filled, scan->end - scan->source);
		const uint8_t *escape = memchr(scan->source, 0xff, size);

		if (escape)
			size = escape - scan->source;
		scan->filled = mempcpy(scan->filled, scan->source, size);
		scan->source += size;
		if (escape && scan->end - escape > 1 && !escape[1]) {
			*scan->filled++ = 0xff;
			scan->source += 2;
		} else {
			scan->at_marker = escape || scan->source == scan->end;
		}
	}
}

void scan_top_up(struct scan *scan)
{
	size_t unread = scan->filled - scan->reader.next;

	scan->reader.next = memmove(scan->window, scan->reader.next, unread);
	scan->filled = scan->window + unread;
	unstuff(scan);
}

static void start_interval(struct scan *scan)
{
	scan->reader = (struct bit_reader){ .next = scan->window };
	scan->filled = scan->window;
	scan->at_marker = false;
	scan->until_restart = scan->interval;
	unstuff(scan);
	reader_fill(&scan->reader);
}

void scan_start(struct scan *scan, const uint8_t *data, const uint8_t *end, unsigned int interval)
{
	scan->source = data;
	scan->end = end;
	scan->interval = interval;
	scan->restarts = 0;
	start_interval(scan);
}

bool scan_restart(struct scan *scan, unsigned int count)
{
	while (count--) {
		const uint8_t *marker = scan_find_marker(scan->source, scan->end);

		if (!marker || marker[1] != JPEG_RST0 + scan->restarts++ % 8)
			return false;
		scan->source = marker + 2;
	}
	start_interval(scan);
	return true;
}
