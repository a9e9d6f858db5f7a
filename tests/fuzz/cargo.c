// SPDX-License-Identifier: MIT
/* Any bytes as what a store answers: whatever is taken can be printed, and harms no terminal. */
#include "tests/fuzz/fuzz.h"

#include "base/text.h"
#include "cluster/services/services.h"
#include "exchange/rows.h"

static void check_output(const struct row *row, enum output_format format)
{
	char *text;
	size_t size;
	FILE *out = open_memstream(&text, &size);

	require(!rows_write_hosted(out, format, row, "store") && !fclose(out));
	for (const char *at = text; *at;) {
		uint32_t character = text_next(&at);

		require(character != TEXT_INVALID);
		require(!text_is_control(character) || character == '\n' || character == '\t');
	}
	free(text);
}

/* Once it has been through here, a row travels unchanged. */
static void check_round_trip(const struct row *row)
{
	struct bytes first = { 0 }, second = { 0 };
	struct codec_row again = { 0 };
	struct error err;

	codec_put_row(&first, row);
	require(!codec_take_row(&(struct codec_reader){ bytes_slice(&first) }, &again, &err));
	codec_put_row(&second, &again.row);
	require(first.size == second.size && !memcmp(first.data, second.data, first.size));
	bytes_release(&first);
	bytes_release(&second);
	free(again.labels);
}

static void take_rows(struct codec_reader payload)
{
	struct codec_row taken = { 0 };
	struct error err;

	while (codec_more(&payload) && !codec_take_row(&payload, &taken, &err)) {
		for (enum output_format format = OUTPUT_TABLE; format <= OUTPUT_CSV; format++)
			check_output(&taken.row, format);
		check_round_trip(&taken.row);
	}
	free(taken.labels);
}

static void take_label_items(struct codec_reader payload)
{
	struct label_item label_item;

	while (codec_more(&payload)) {
		codec_take_taught(&payload, &label_item);
		require(payload.malformed ||
			(*label_item.path == '/' && strlen(label_item.path) < PATH_MAX));
		require(label_item.label);
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct codec_reader payload = { { data, size } };

	take_rows(payload);
	take_label_items(payload);
	return 0;
}
