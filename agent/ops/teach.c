// SPDX-License-Identifier: MIT
#include "ops/teach.h"

#include <stdlib.h>
#include <strings.h>

#include "base/array.h"
#include "base/log.h"
#include "base/text.h"
#include "catalog/taught_labels.h"

#define NAMED_AT_MOST 5

struct teaching {
	struct catalog_context *ctx;
	struct label_list *label_list;
	const struct teach_options *options;
	struct teach_counts *counts;
	struct view view;
	int64_t *contents; /* by label */
	struct stored_head *heads; /* with every label of theirs so far */
	size_t head_count;
	uint64_t doubled;
	struct error *err;
};

static const char *head_of(const struct teaching *teaching, const struct label_item *label_item)
{
	return teaching->options->head ?: label_item->head ?: DEFAULT_HEAD;
}

static int find_head(struct teaching *teaching, const char *name, struct stored_head **head)
{
	for (size_t i = 0; i < teaching->head_count; i++) {
		*head = &teaching->heads[i];
		if (!strcmp((*head)->name, name))
			return 0;
	}
	*head = array_append(teaching->heads, teaching->head_count);
	return *head ? taught_list_labels(teaching->ctx->catalog, *head, name, teaching->err) :
		       error_memory(teaching->err);
}

/* Names that search and eval cannot tell apart are one label, spelt as it was first taught. */
static int respell(struct teaching *teaching, struct label_item *label_item)
{
	struct stored_head *head;
	struct class_name *class;
	int ret = find_head(teaching, head_of(teaching, label_item), &head);

	if (ret || head_find_class(head, label_item->label) >= 0)
		return ret;
	for (size_t i = 0; i < head->class_count; i++) {
		if (text_same_words(head->classes[i].name, label_item->label)) {
			label_item->label = head->classes[i].name;
			return 0;
		}
	}
	class = array_append(head->classes, head->class_count);
	if (class)
		class->name = strdup(label_item->label);
	return class && class->name ? 0 : error_memory(teaching->err);
}

/* Whether the head's own label was otherwise, or -1 if it had none: this is what shows drift. */
static int judge(struct teaching *teaching, const struct taught *taught, int *mistaken)
{
	const struct stored_head *head;
	struct prediction prediction;
	bool said = false;
	int ret = view_find_prediction(&teaching->view, taught->head, taught->content, &head,
				       &prediction, teaching->err);

	for (size_t i = 0; !ret && head && i < prediction.count; i++)
		said |= (head->independent ? prediction.labels[i].score > 0.5f : !i) &&
			!strcasecmp(head->classes[prediction.labels[i].index].name, taught->label);
	*mistaken = !ret && head ? said == taught->negative : -1;
	return ret;
}

static int apply(struct teaching *teaching, const struct label_item *label_item, int64_t content)
{
	const struct teach_options *options = teaching->options;
	struct catalog *catalog = teaching->ctx->catalog;
	struct taught taught = { content,
				 head_of(teaching, label_item),
				 label_item->label,
				 label_item->group ?: options->group,
				 label_item->negative || options->negative,
				 label_item->flagged };
	int ret, mistaken;

	if (options->remove)
		ret = taught_remove(catalog, content, taught.head, taught.label, teaching->err);
	else
		ret = judge(teaching, &taught, &mistaken) ?:
			taught_add(catalog, &taught, mistaken, teaching->err);
	if (!ret)
		teaching->counts->unchanged++;
	else if (ret > 0)
		*(options->remove ? &teaching->counts->removed : &teaching->counts->taught) += 1;
	if (ret >= 0 && options->replace)
		ret = taught_keep(catalog, &taught, teaching->err);
	return MIN(ret, 0);
}

struct others {
	const char *head, *label;
	char first[LABEL_LENGTH_LIMIT + 1];
};

static int find_other(void *context, const struct taught *taught)
{
	struct others *others = context;

	if (taught->negative || taught->flagged || strcmp(taught->head, others->head) != 0)
		return 0;
	text_copy(others->first, taught->label);
	return strcasecmp(taught->label, others->label) != 0;
}

/* That is usual among keywords, but in class folders it is often a slip. */
static int mention_doubles(struct teaching *teaching, const struct label_item *label_item,
			   int64_t content)
{
	struct others others = { head_of(teaching, label_item), label_item->label };
	int ret = taught_visit_content(teaching->ctx->catalog, content, find_other, &others,
				       teaching->err);

	if (ret > 0 && teaching->doubled++ < NAMED_AT_MOST)
		log_note("%s has both the labels '%s' and '%s'", label_item->path,
			 label_item->label, others.first);
	return MIN(ret, 0);
}

static int store(struct teaching *teaching)
{
	const struct teach_options *options = teaching->options;
	struct label_list *label_list = teaching->label_list;
	struct catalog_context *ctx = teaching->ctx;
	int ret = view_open(&teaching->view, ctx->catalog, NULL, NULL, teaching->err);

	for (size_t i = 0; !ret && i < label_list->count; i++) {
		ret = gather_content(ctx, label_list, &label_list->items[i], options->remove,
				     &teaching->contents[i], teaching->err);
		if (!ret && teaching->contents[i])
			ret = respell(teaching, &label_list->items[i]) ?:
				apply(teaching, &label_list->items[i], teaching->contents[i]);
	}
	for (size_t i = 0; ret >= 0 && options->replace && i < label_list->count; i++) {
		ret = taught_remove(ctx->catalog, teaching->contents[i],
				    head_of(teaching, &label_list->items[i]), NULL, teaching->err);
		teaching->counts->removed += MAX(ret, 0);
	}
	for (size_t i = 0; ret >= 0 && !options->remove && !options->negative &&
	     !options->keywords && i < label_list->count;
	     i++)
		if (teaching->contents[i] && !label_list->items[i].negative)
			ret = mention_doubles(teaching, &label_list->items[i],
					      teaching->contents[i]);
	return MIN(ret, 0);
}

int teach_label_items(struct catalog_context *ctx, struct label_list *label_list,
		      const struct teach_options *options, struct teach_counts *counts,
		      struct error *err)
{
	struct teaching teaching = { ctx, label_list, options, counts, .err = err };
	int ret;

	*counts = (struct teach_counts){ 0 };
	teaching.contents = calloc(label_list->count + 1, sizeof(*teaching.contents));
	if (!teaching.contents)
		return error_memory(err);
	ret = catalog_begin_write(ctx->catalog, err) ?: store(&teaching);
	ret = catalog_end(ctx->catalog, ret, err);
	if (!ret && teaching.doubled > NAMED_AT_MOST)
		log_note("%s labels in all are on photos that have another",
			 text_number(teaching.doubled));
	view_close(&teaching.view);
	heads_free(teaching.heads, teaching.head_count);
	free(teaching.contents);
	return ret;
}

json_t *teach_describe(const struct teach_counts *counts, size_t refused)
{
	return json_pack("{sI sI sI sI}", "taught", (json_int_t)counts->taught, "removed",
			 (json_int_t)counts->removed, "unchanged", (json_int_t)counts->unchanged,
			 "refused", (json_int_t)refused);
}
