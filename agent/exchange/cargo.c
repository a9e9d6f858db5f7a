// SPDX-License-Identifier: MIT
#include "exchange/cargo.h"

#include <math.h>
#include <string.h>

#include "base/array.h"
#include "base/parcel.h"
#include "base/text.h"

/* Far more than the heads of any catalog give one photo. */
#define ROW_LABEL_LIMIT 1000000

void cargo_put_number(struct bytes *out, int64_t number)
{
	bytes_add(out, &number, sizeof(number));
}

static void put_flag(struct bytes *out, bool flag)
{
	bytes_add(out, &(uint8_t){ flag }, 1);
}

void cargo_put_text(struct bytes *out, const char *text)
{
	put_flag(out, text);
	if (text)
		bytes_add(out, text, strlen(text) + 1);
}

void cargo_put_digest(struct bytes *out, const struct digest *digest)
{
	bytes_add(out, digest, sizeof(*digest));
}

int cargo_check(const struct cargo *cargo, struct error *err)
{
	return cargo->spoilt ? error_malformed(err, "its data are cut short or out of range") : 0;
}

void cargo_take_bytes(struct cargo *cargo, void *out, size_t size)
{
	cargo->spoilt = cargo->spoilt || !slice_take(&cargo->rest, out, size);
	if (cargo->spoilt)
		memset(out, 0, size);
}

int64_t cargo_take_number(struct cargo *cargo, int64_t least, int64_t most)
{
	int64_t number;

	cargo_take_bytes(cargo, &number, sizeof(number));
	cargo->spoilt |= number < least || number > most;
	return cargo->spoilt ? least : number;
}

static bool take_flag(struct cargo *cargo)
{
	uint8_t flag;

	cargo_take_bytes(cargo, &flag, 1);
	return flag;
}

static float take_score(struct cargo *cargo)
{
	float score;

	cargo_take_bytes(cargo, &score, sizeof(score));
	/* A cosine may be rounded a little past 1. */
	cargo->spoilt |= isnan(score) || fabsf(score) > 1.001f;
	return score;
}

const char *cargo_take_text(struct cargo *cargo)
{
	const char *text;

	if (!take_flag(cargo))
		return NULL;
	text = (const char *)cargo->rest.data;
	cargo->spoilt |= !slice_take(&cargo->rest, NULL, strnlen(text, cargo->rest.size) + 1);
	return cargo->spoilt ? NULL : text;
}

static const char *require(struct cargo *cargo, const char *text)
{
	cargo->spoilt |= !text;
	return text ?: "";
}

const char *cargo_take_path(struct cargo *cargo)
{
	const char *path = cargo_take_text(cargo);

	cargo->spoilt |= path && (*path != '/' || strlen(path) >= PATH_MAX);
	return cargo->spoilt ? NULL : path;
}

const char *cargo_take_head(struct cargo *cargo)
{
	const char *head = cargo_take_text(cargo);
	struct error ignored;

	cargo->spoilt |= head && strcmp(head, BASE_HEAD) != 0 && head_check_name(head, &ignored);
	return cargo->spoilt ? NULL : head;
}

void cargo_put_lesson(struct bytes *out, const struct lesson *lesson)
{
	cargo_put_text(out, lesson->path);
	cargo_put_text(out, lesson->label);
	cargo_put_text(out, lesson->group);
	cargo_put_text(out, lesson->head);
	put_flag(out, lesson->negative);
	put_flag(out, lesson->flagged);
	put_flag(out, lesson->pinned);
	cargo_put_digest(out, &lesson->digest);
	cargo_put_number(out, (int64_t)lesson->line);
}

void cargo_take_lesson(struct cargo *cargo, struct lesson *lesson)
{
	*lesson = (struct lesson){ require(cargo, cargo_take_path(cargo)) };
	lesson->label = require(cargo, cargo_take_text(cargo));
	lesson->group = cargo_take_text(cargo);
	lesson->head = cargo_take_head(cargo);
	lesson->negative = take_flag(cargo);
	lesson->flagged = take_flag(cargo);
	lesson->pinned = take_flag(cargo);
	cargo_take_bytes(cargo, &lesson->digest, sizeof(lesson->digest));
	lesson->line = cargo_take_number(cargo, 0, INT64_MAX);
}

void cargo_put_taught(struct bytes *out, const struct lesson *lesson)
{
	cargo_put_lesson(out, lesson);
	put_flag(out, lesson->deleted);
}

void cargo_take_taught(struct cargo *cargo, struct lesson *lesson)
{
	cargo_take_lesson(cargo, lesson);
	lesson->deleted = take_flag(cargo);
}

static void put_photo(struct bytes *out, const struct photo *photo)
{
	const struct photo_facts *facts = &photo->content.facts;

	cargo_put_number(out, photo->id);
	put_flag(out, photo->deleted);
	cargo_put_text(out, photo->path);
	cargo_put_text(out, photo_problem(photo));
	cargo_put_digest(out, &photo->content.digest);
	cargo_put_number(out, facts->width);
	cargo_put_number(out, facts->height);
	cargo_put_text(out, facts->taken);
	cargo_put_text(out, facts->warning);
}

static void take_photo(struct cargo *cargo, struct photo *photo)
{
	struct photo_facts *facts = &photo->content.facts;

	photo->id = cargo_take_number(cargo, 0, INT64_MAX);
	photo->deleted = take_flag(cargo);
	photo->path = cargo_take_path(cargo);
	cargo->spoilt |= !photo->path && !photo->deleted;
	text_copy(photo->error, cargo_take_text(cargo));
	cargo_take_bytes(cargo, &photo->content.digest, sizeof(photo->content.digest));
	facts->width = (int)cargo_take_number(cargo, 0, INT_MAX);
	facts->height = (int)cargo_take_number(cargo, 0, INT_MAX);
	text_copy(facts->taken, cargo_take_text(cargo));
	text_copy(facts->warning, cargo_take_text(cargo));
}

static void put_label(struct bytes *out, const struct row_label *label)
{
	cargo_put_text(out, label->head);
	cargo_put_text(out, label->name);
	cargo_put_number(out, label->version);
	cargo_put_number(out, label->index);
	bytes_add(out, &label->score, sizeof(label->score));
	put_flag(out, label->taught);
}

static void take_label(struct cargo *cargo, struct row_label *label)
{
	label->head = require(cargo, cargo_take_head(cargo));
	label->name = require(cargo, cargo_take_text(cargo));
	label->version = (int)cargo_take_number(cargo, 0, INT_MAX);
	label->index = cargo_take_number(cargo, -1, UINT32_MAX);
	label->score = take_score(cargo);
	label->taught = take_flag(cargo);
}

void cargo_put_row(struct bytes *out, const struct row *row)
{
	put_photo(out, row->photo);
	cargo_put_text(out, row->model);
	put_flag(out, row->flagged);
	put_flag(out, row->matched);
	bytes_add(out, &row->match, sizeof(row->match));
	cargo_put_number(out, (int64_t)row->label_count);
	for (size_t i = 0; i < row->label_count; i++)
		put_label(out, &row->labels[i]);
}

int cargo_take_row(struct cargo *cargo, struct cargo_row *taken, struct error *err)
{
	struct row *row = &taken->row;
	size_t count;

	*row = (struct row){ &taken->photo };
	take_photo(cargo, &taken->photo);
	row->model = cargo_take_text(cargo);
	row->flagged = take_flag(cargo);
	row->matched = take_flag(cargo);
	row->match = take_score(cargo);
	count = cargo_take_number(cargo, 0, ROW_LABEL_LIMIT);
	while (!cargo->spoilt && row->label_count < count) {
		struct row_label *label = array_append(taken->labels, row->label_count);

		if (!label)
			return error_memory(err);
		take_label(cargo, label);
	}
	row->labels = taken->labels;
	return cargo_check(cargo, err);
}
