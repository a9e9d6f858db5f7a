// SPDX-License-Identifier: MIT
#include "ops/evaluation.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/text.h"
#include "catalog/features.h"
#include "ingest/trained_heads.h"
#include "search/words.h"

/* One label that a photo ought to get. */
struct answer {
	int64_t content;
	const char *path;
	uint32_t actual; /* among the marks' names */
};

struct evaluation {
	struct catalog_context *ctx;
	struct backbone backbone;
	struct trained_head trained;
	const struct stored_head *stored;
	const struct head *head;

	struct label_list *label_list;
	struct metrics *metrics;
	struct answer *answers;
	size_t answer_count;
	float *features;
	struct error *err;
};

int evaluation_open(struct evaluation **result, struct catalog_context *ctx, const char *head,
		    struct error *err)
{
	const struct labeller *labeller = ctx->labeller;
	struct evaluation *evaluation = malloc(sizeof(*evaluation));
	int ret;

	*result = evaluation;
	if (!evaluation)
		return error_memory(err);
	*evaluation = (struct evaluation){ ctx, .stored = &labeller->base,
					   .head = &labeller->loaded.head };
	if (!strcmp(head, BASE_HEAD) && evaluation->head->class_count)
		return 0;
	evaluation->stored = &evaluation->trained.stored;
	evaluation->head = &evaluation->trained.head;
	ret = backbone_find(ctx->catalog, &evaluation->backbone, &labeller->backbone.key, err);
	if (ret > 0)
		ret = trained_load(&evaluation->trained, ctx->catalog, &evaluation->backbone, head,
				   0, err);
	if (ret)
		return MIN(ret, 0);
	return error_set(err, -ENOENT,
			 "%s has no trained head named '%s': run 'ndpipe train', or see --head",
			 labeller->backbone.model, head);
}

void evaluation_close(struct evaluation *evaluation)
{
	if (!evaluation)
		return;
	free(evaluation->features);
	free(evaluation->answers);
	trained_release(&evaluation->trained);
	free(evaluation);
}

bool evaluation_covers(const char *head, const struct label_item *label_item)
{
	return !label_item->negative && !label_item->flagged &&
		!strcmp(label_item->head ?: head, head);
}

static int compare_answers(const void *first, const void *second)
{
	const struct answer *a = first, *b = second;
	int ret;

	ret = ORDER(a->content, b->content) ?: strcmp(a->path, b->path);
	return ret ?: ORDER(a->actual, b->actual);
}

static int list_answers(struct evaluation *evaluation)
{
	struct label_list *label_list = evaluation->label_list;
	struct metrics *metrics = evaluation->metrics;

	evaluation->answers = calloc(label_list->count + 1, sizeof(*evaluation->answers));
	if (!evaluation->answers)
		return error_memory(evaluation->err);
	for (const struct label_item *label_item = label_list->items;
	     label_item < label_list->items + label_list->count; label_item++) {
		int64_t content;
		int ret;

		if (!evaluation_covers(evaluation->stored->name, label_item))
			continue;
		ret = gather_content(evaluation->ctx, label_list, label_item, false, &content,
				     evaluation->err);
		if (!ret && content)
			ret = metrics_find_name(metrics, label_item->label, evaluation->err);
		if (ret < 0)
			return ret;
		if (content)
			evaluation->answers[evaluation->answer_count++] =
				(struct answer){ content, label_item->path, ret };
	}
	qsort(evaluation->answers, evaluation->answer_count, sizeof(*evaluation->answers),
	      compare_answers);
	for (size_t i = 0; i < metrics->name_count; i++) {
		bool known = false;

		for (size_t c = 0; !known && c < evaluation->stored->class_count; c++)
			known = words_name_class(metrics->names[i].name,
						 &evaluation->stored->classes[c]);
		if (!known)
			log_warning(
				"the head '%s' has no class '%s', so those photos count as wrong",
				evaluation->stored->name, metrics->names[i].name);
	}
	return tally_start(&metrics->tally, metrics->name_count, evaluation->err);
}

/* Each path counts once, and is right if the best class is any label that its picture has. */
static int mark(struct evaluation *evaluation, const struct answer *first, const struct answer *end)
{
	const struct head *head = evaluation->head;
	struct metrics *metrics = evaluation->metrics;
	float *scores = evaluation->features + head->feature_count;
	const struct class_name *class;
	bool right = false, abstains;
	struct label best;
	int ret = features_load(evaluation->ctx->catalog, &evaluation->backbone, first->content,
				evaluation->features, evaluation->err);

	if (!ret || ret == ERROR_DAMAGED_FEATURES)
		label_list_refuse(
			evaluation->label_list, &(struct label_item){ first->path },
			evaluation->trained.deep ?
				"this version has not labelled it yet: run 'ndpipe relabel'" :
				"it has no sound features from this model");
	if (ret <= 0)
		return ret == ERROR_DAMAGED_FEATURES ? 0 : ret;
	head_score(head, scores, evaluation->features);
	abstains = !head_choose(head, &best, 1, scores, evaluation->features);
	class = &evaluation->stored->classes[best.index];
	for (const struct answer *answer = first; answer < end; answer++)
		right |= words_name_class(metrics->names[answer->actual].name, class);
	for (const struct answer *answer = first; ret >= 0 && answer < end; answer++) {
		if (answer == first || strcmp(answer->path, answer[-1].path) != 0) {
			tally_count(&metrics->tally.overall, right);
			metrics->abstained += abstains;
		} else if (answer->actual == answer[-1].actual) {
			continue;
		}
		tally_count(&metrics->tally.cells[answer->actual], right);
		ret = right ? 0 : metrics_find_name(metrics, class->name, evaluation->err);
		if (!right && ret >= 0)
			ret = tally_confuse(&metrics->tally, answer->actual, ret, evaluation->err);
	}
	return MIN(ret, 0);
}

static int sit(struct evaluation *evaluation)
{
	struct catalog_context *ctx = evaluation->ctx;
	int ret = backbone_find(ctx->catalog, &evaluation->backbone, &ctx->labeller->backbone.key,
				evaluation->err);

	ret = MIN(ret, 0) ?:
		trained_find_features(&evaluation->trained, ctx->catalog, &evaluation->backbone,
				      evaluation->err);
	ret = ret ?: list_answers(evaluation);
	evaluation->features = calloc(
		evaluation->head->feature_count + evaluation->head->class_count, sizeof(float));
	if (!ret && !evaluation->features)
		ret = error_memory(evaluation->err);
	for (size_t first = 0, end = 0; !ret && first < evaluation->answer_count; first = end) {
		while (end < evaluation->answer_count &&
		       evaluation->answers[end].content == evaluation->answers[first].content)
			end++;
		ret = mark(evaluation, evaluation->answers + first, evaluation->answers + end);
	}
	tally_finish(&evaluation->metrics->tally);
	return ret;
}

int evaluation_run(struct evaluation *evaluation, struct label_list *label_list,
		   struct metrics *metrics, struct error *err)
{
	struct catalog *catalog = evaluation->ctx->catalog;

	evaluation->label_list = label_list;
	evaluation->metrics = metrics;
	evaluation->err = err;
	*metrics = (struct metrics){ .version = evaluation->stored->version };
	text_copy(metrics->head, evaluation->stored->name);
	return catalog_end(catalog, catalog_begin_read(catalog, err) ?: sit(evaluation), err);
}
