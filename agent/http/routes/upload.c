// SPDX-License-Identifier: MIT
/* The routes that label photos which are sent along: our own, and PhotoPrism's. */
#include <stdlib.h>

#include "base/encoding/base64.h"
#include "exchange/records.h"
#include "exchange/rows.h"
#include "http/routes.h"
#include "http/routes/json_bodies.h"
#include "ops/common_types.h"
#include "search/search.h"
#include "search/words.h"

static int label(struct request *request, struct slice photo, row_report *report, void *context,
		 struct error *err)
{
	struct upload upload = {
		.photo = photo,
		.head = request->query.head,
		.top = request->query.top,
		.report = report,
		.context = context,
	};
	struct http_agent *agent = request->server_state->agent;
	int ret = agent->label(agent, &upload, err);

	if (ret == -ENOENT && upload.head)
		request->reply.status = MHD_HTTP_NOT_FOUND;
	return ret;
}

static int reply_with_row(void *request, const struct row *row, struct error *err)
{
	return reply_json(request, rows_describe(row, NULL), err);
}

int route_label(struct request *request, struct error *err)
{
	struct slice photo;
	int ret;

	if (request->multipart)
		return refuse(
			request, MHD_HTTP_UNSUPPORTED_MEDIA_TYPE, err,
			"send the photo as the whole body, as 'curl --data-binary @FILE' does");
	ret = body_read(&request->body, &photo, err);
	if (ret)
		return ret;
	return label(request, photo, reply_with_row, request, err);
}

/* A request's images are crops of one photo, so each name keeps its best score in any of them. */
struct vision_labels {
	struct vision_label {
		const char *name, *ancestors;
		float score;
		uint32_t synset;
	} * items;
	size_t count;
	json_t *model;
	struct memory_pool *pool; /* holds all of the above */
};

static int add_label(struct vision_labels *found, const struct row_label *label, struct error *err)
{
	struct vision_label *item;

	for (size_t i = 0; i < found->count; i++) {
		if (!strcasecmp(found->items[i].name, label->name)) {
			item = &found->items[i];
			/* Two classes may share a name, as the bird and the machine "crane" do. */
			if (label->synset && (label->score > item->score || !item->synset))
				item->synset = label->synset;
			if (label->ancestors && !*item->ancestors)
				item->ancestors = pool_copy_text(found->pool, label->ancestors);
			item->score = MAX(item->score, label->score);
			return item->ancestors ? 0 : error_memory(err);
		}
	}
	item = pool_append(found->pool, found->items, found->count);
	if (!item)
		return error_memory(err);
	*item = (struct vision_label){ .name = pool_copy_text(found->pool, label->name),
				       .ancestors =
					       pool_copy_text(found->pool, label->ancestors ?: ""),
				       .score = label->score,
				       .synset = label->synset };
	return item->name && item->ancestors ? 0 : error_memory(err);
}

static int add_row(void *context, const struct row *row, struct error *err)
{
	struct vision_labels *found = context;
	int ret = 0;

	found->model = found->model ?: pool_adopt_json(found->pool, records_string(row->model));
	for (size_t i = 0; !ret && i < row->label_count; i++)
		ret = add_label(found, &row->labels[i], err);
	return ret;
}

static int best_first(const void *first, const void *second)
{
	const struct vision_label *a = first, *b = second;

	if (a->score != b->score)
		return ORDER(b->score, a->score);
	return strcmp(a->name, b->name);
}

/* A label has ancestors in the vocabulary, or a synset in WordNet, or neither. */
static json_t *describe_label(const struct vision_label *item, const struct wordnet *wordnet)
{
	struct word_list names = { 0 };
	json_t *categories = NULL;
	struct error ignored;

	if (!words_list_ancestors(&names, item->ancestors, &ignored) &&
	    !words_list_categories(&names, wordnet, item->synset, &ignored))
		categories = json_array();
	for (size_t i = 0; i < names.count; i++)
		append_json(&categories, records_string(names.words[i]));
	word_list_release(&names);
	return json_pack("{so ss sf so}", "name", records_string(item->name), "source", "image",
			 "confidence", (double)item->score, "categories", categories);
}

/* PhotoPrism applies its threshold, also 0.1 by default, only to the models that it runs itself. */
static json_t *describe_reply(struct vision_labels *found, const char *id)
{
	json_t *labels = json_array();
	struct wordnet wordnet;
	int failed = 0;

	if (found->count)
		qsort(found->items, found->count, sizeof(*found->items), best_first);
	wordnet_open(&wordnet);
	for (size_t i = 0; i < found->count; i++)
		if (found->items[i].score >= DEFAULT_MIN_SCORE)
			failed |= json_array_append_new(labels,
							describe_label(&found->items[i], &wordnet));
	wordnet_close(&wordnet);
	if (failed)
		json_decref(labels);
	return json_pack("{ss si s{ss sO} s{so}}", "id", id ?: "", "code", MHD_HTTP_OK, "model",
			 "type", "labels", "name", found->model, "result", "labels",
			 failed ? NULL : labels);
}

static int label_image(struct request *request, const char *base64, struct vision_labels *found,
		       struct error *err)
{
	struct bytes photo = { 0 };
	int ret;

	if (base64_decode(&photo, base64))
		ret = label(request, bytes_slice(&photo), add_row, found, err);
	else if (photo.failed)
		ret = error_memory(err);
	else
		ret = refuse(request, MHD_HTTP_BAD_REQUEST, err, "it is not in base64");
	bytes_release(&photo);
	return ret;
}

int route_vision(struct request *request, struct error *err)
{
	struct vision_labels found = { .pool = &request->memory };
	struct vision vision;
	json_t *object;
	int ret = request_object(request, &object, err);

	if (ret)
		return ret;
	body_release(&request->body);
	ret = bodies_read_vision(&vision, object, err);
	request->id = vision.id;
	if (ret)
		return blame_client(request, ret);
	for (size_t i = 0; i < vision.count; i++) {
		ret = label_image(request, vision.images[i], &found, err);
		if (ret)
			return error_wrap(err, ret, "images[%zu]", i);
	}
	return reply_json(request, describe_reply(&found, vision.id), err);
}
