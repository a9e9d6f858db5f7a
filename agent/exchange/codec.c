// SPDX-License-Identifier: MIT
#include "exchange/codec.h"

#include <math.h>
#include <string.h>

#include "base/array.h"
#include "base/message.h"
#include "base/text.h"

/* Far more than the heads of any catalog give one photo. */
#define ROW_LABEL_LIMIT 1000000

void codec_put_number(struct bytes *out, int64_t number)
{
	bytes_add(out, &number, sizeof(number));
}

static void put_flag(struct bytes *out, bool flag)
{
	bytes_add(out, &(uint8_t){ flag }, 1);
}

void codec_put_text(struct bytes *out, const char *text)
{
	put_flag(out, text);
	if (text)
		bytes_add(out, text, strlen(text) + 1);
}

void codec_put_digest(struct bytes *out, const struct digest *digest)
{
	bytes_add(out, digest, sizeof(*digest));
}

int codec_check(const struct codec_reader *payload, struct error *err)
{
	return payload->malformed ? error_malformed(err, "its data are cut short or out of range") :
				    0;
}

void codec_take_bytes(struct codec_reader *payload, void *out, size_t size)
{
	payload->malformed = payload->malformed || !slice_take(&payload->rest, out, size);
	if (payload->malformed)
		memset(out, 0, size);
}

int64_t codec_take_number(struct codec_reader *payload, int64_t least, int64_t most)
{
	int64_t number;

	codec_take_bytes(payload, &number, sizeof(number));
	payload->malformed |= number < least || number > most;
	return payload->malformed ? least : number;
}

static bool take_flag(struct codec_reader *payload)
{
	uint8_t flag;

	codec_take_bytes(payload, &flag, 1);
	return flag;
}

static float take_score(struct codec_reader *payload)
{
	float score;

	codec_take_bytes(payload, &score, sizeof(score));
	/* A cosine may be rounded a little past 1. */
	payload->malformed |= isnan(score) || fabsf(score) > 1.001f;
	return score;
}

const char *codec_take_text(struct codec_reader *payload)
{
	const char *text;

	if (!take_flag(payload))
		return NULL;
	text = (const char *)payload->rest.data;
	payload->malformed |=
		!slice_take(&payload->rest, NULL, strnlen(text, payload->rest.size) + 1);
	return payload->malformed ? NULL : text;
}

static const char *require(struct codec_reader *payload, const char *text)
{
	payload->malformed |= !text;
	return text ?: "";
}

const char *codec_take_path(struct codec_reader *payload)
{
	const char *path = codec_take_text(payload);

	payload->malformed |= path && (*path != '/' || strlen(path) >= PATH_MAX);
	return payload->malformed ? NULL : path;
}

const char *codec_take_head(struct codec_reader *payload)
{
	const char *head = codec_take_text(payload);
	struct error ignored;

	payload->malformed |=
		head && strcmp(head, BASE_HEAD) != 0 && head_check_name(head, &ignored);
	return payload->malformed ? NULL : head;
}

void codec_put_label_item(struct bytes *out, const struct label_item *label_item)
{
	codec_put_text(out, label_item->path);
	codec_put_text(out, label_item->label);
	codec_put_text(out, label_item->group);
	codec_put_text(out, label_item->head);
	put_flag(out, label_item->negative);
	put_flag(out, label_item->flagged);
	put_flag(out, label_item->pinned);
	codec_put_digest(out, &label_item->digest);
	codec_put_number(out, (int64_t)label_item->line);
}

void codec_take_label_item(struct codec_reader *payload, struct label_item *label_item)
{
	*label_item = (struct label_item){ require(payload, codec_take_path(payload)) };
	label_item->label = require(payload, codec_take_text(payload));
	label_item->group = codec_take_text(payload);
	label_item->head = codec_take_head(payload);
	label_item->negative = take_flag(payload);
	label_item->flagged = take_flag(payload);
	label_item->pinned = take_flag(payload);
	codec_take_bytes(payload, &label_item->digest, sizeof(label_item->digest));
	label_item->line = codec_take_number(payload, 0, INT64_MAX);
}

void codec_put_taught(struct bytes *out, const struct label_item *label_item)
{
	codec_put_label_item(out, label_item);
	put_flag(out, label_item->deleted);
}

void codec_take_taught(struct codec_reader *payload, struct label_item *label_item)
{
	codec_take_label_item(payload, label_item);
	label_item->deleted = take_flag(payload);
}

static void put_photo(struct bytes *out, const struct photo *photo)
{
	const struct photo_facts *facts = &photo->content.facts;

	codec_put_number(out, photo->id);
	put_flag(out, photo->deleted);
	codec_put_text(out, photo->path);
	codec_put_text(out, photo_problem(photo));
	codec_put_digest(out, &photo->content.digest);
	codec_put_number(out, facts->width);
	codec_put_number(out, facts->height);
	codec_put_text(out, facts->taken);
	codec_put_text(out, facts->warning);
}

static void take_photo(struct codec_reader *payload, struct photo *photo)
{
	struct photo_facts *facts = &photo->content.facts;

	photo->id = codec_take_number(payload, 0, INT64_MAX);
	photo->deleted = take_flag(payload);
	photo->path = codec_take_path(payload);
	payload->malformed |= !photo->path && !photo->deleted;
	text_copy(photo->error, codec_take_text(payload));
	codec_take_bytes(payload, &photo->content.digest, sizeof(photo->content.digest));
	facts->width = (int)codec_take_number(payload, 0, INT_MAX);
	facts->height = (int)codec_take_number(payload, 0, INT_MAX);
	text_copy(facts->taken, codec_take_text(payload));
	text_copy(facts->warning, codec_take_text(payload));
}

static void put_label(struct bytes *out, const struct row_label *label)
{
	codec_put_text(out, label->head);
	codec_put_text(out, label->name);
	codec_put_number(out, label->version);
	codec_put_number(out, label->index);
	bytes_add(out, &label->score, sizeof(label->score));
	put_flag(out, label->taught);
}

static void take_label(struct codec_reader *payload, struct row_label *label)
{
	label->head = require(payload, codec_take_head(payload));
	label->name = require(payload, codec_take_text(payload));
	label->version = (int)codec_take_number(payload, 0, INT_MAX);
	label->index = codec_take_number(payload, -1, UINT32_MAX);
	label->score = take_score(payload);
	label->taught = take_flag(payload);
}

void codec_put_row(struct bytes *out, const struct row *row)
{
	put_photo(out, row->photo);
	codec_put_text(out, row->model);
	put_flag(out, row->flagged);
	put_flag(out, row->matched);
	bytes_add(out, &row->match, sizeof(row->match));
	codec_put_number(out, (int64_t)row->label_count);
	for (size_t i = 0; i < row->label_count; i++)
		put_label(out, &row->labels[i]);
}

int codec_take_row(struct codec_reader *payload, struct codec_row *taken, struct error *err)
{
	struct row *row = &taken->row;
	size_t count;

	*row = (struct row){ &taken->photo };
	take_photo(payload, &taken->photo);
	row->model = codec_take_text(payload);
	row->flagged = take_flag(payload);
	row->matched = take_flag(payload);
	row->match = take_score(payload);
	count = codec_take_number(payload, 0, ROW_LABEL_LIMIT);
	while (!payload->malformed && row->label_count < count) {
		struct row_label *label = array_append(taken->labels, row->label_count);

		if (!label)
			return error_memory(err);
		take_label(payload, label);
	}
	row->labels = taken->labels;
	return codec_check(payload, err);
}
