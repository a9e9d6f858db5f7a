// SPDX-License-Identifier: MIT
/* Any bytes as what a store answers: whatever is taken can be printed, and harms no terminal. */
#include "tests/fuzz/fuzz.h"

#include "base/text.h"
#include "cluster/services.h"
#include "exchange/rows.h"
#include "tasks/marks.h"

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
	struct cargo_row again = { 0 };
	struct error err;

	cargo_put_row(&first, row);
	require(!cargo_take_row(&(struct cargo){ bytes_slice(&first) }, &again, &err));
	cargo_put_row(&second, &again.row);
	require(first.size == second.size && !memcmp(first.data, second.data, first.size));
	bytes_release(&first);
	bytes_release(&second);
	free(again.labels);
}

static void take_rows(struct cargo cargo)
{
	struct cargo_row taken = { 0 };
	struct error err;

	while (cargo_more(&cargo) && !cargo_take_row(&cargo, &taken, &err)) {
		for (enum output_format format = OUTPUT_TABLE; format <= OUTPUT_CSV; format++)
			check_output(&taken.row, format);
		check_round_trip(&taken.row);
	}
	free(taken.labels);
}

static void take_lessons(struct cargo cargo)
{
	struct lesson lesson;

	while (cargo_more(&cargo)) {
		cargo_take_taught(&cargo, &lesson);
		require(cargo.spoilt || (*lesson.path == '/' && strlen(lesson.path) < PATH_MAX));
		require(lesson.label);
	}
}

static void take_offer(struct cargo cargo)
{
	struct offer offer;
	struct error err;

	if (!offer_take(&offer, &cargo, &err) && offer.features.size)
		require(offer.features.size == offer.feature_count * sizeof(half));
}

static void take_marks(struct slice text)
{
	json_t *described = json_loadb((const char *)text.data, text.size, 0, NULL);
	json_t *twice = json_pack("[OO]", described, described);
	struct marks marks = { 0 };
	struct error err;

	if (twice && !marks_check(described, &err)) {
		require(!marks_merge(&marks, twice, &err));
		require(marks.tally.overall.hits <= marks.tally.overall.photos);
		json_decref(marks_describe(&marks));
	}
	marks_release(&marks);
	json_decref(twice);
	json_decref(described);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct cargo cargo = { { data, size } };

	take_rows(cargo);
	take_lessons(cargo);
	take_offer(cargo);
	take_marks(cargo.rest);
	return 0;
}
