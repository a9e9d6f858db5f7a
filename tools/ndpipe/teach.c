// SPDX-License-Identifier: MIT
/* ndpipe teach and suggest */
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "base/array.h"
#include "base/log.h"
#include "base/text.h"
#include "catalog/taught.h"
#include "gather.h"
#include "image/format.h"
#include "search/search.h"

#define NAMED_AT_MOST 5

struct teaching {
	struct run *run;
	struct lessons lessons;
	int64_t *contents; /* by lesson */
	struct stored_head *heads; /* with every label of theirs so far */
	size_t head_count;
	uint64_t taught, removed, unchanged, doubled;
	struct error *err;
};

static const char *head_of(const struct teaching *teaching, const struct lesson *lesson)
{
	return teaching->run->options.head ?: lesson->head ?: DEFAULT_HEAD;
}

static int find_head(struct teaching *teaching, const char *name, struct stored_head **head)
{
	for (size_t i = 0; i < teaching->head_count; i++) {
		*head = &teaching->heads[i];
		if (!strcmp((*head)->name, name))
			return 0;
	}
	*head = array_append(teaching->heads, teaching->head_count);
	return *head ? taught_list_labels(teaching->run->catalog, *head, name, teaching->err) :
		       error_memory(teaching->err);
}

/* Names that search and eval cannot tell apart are one label, spelt as it was first taught. */
static int respell(struct teaching *teaching, struct lesson *lesson)
{
	struct stored_head *head;
	struct class_name *class;
	int ret = find_head(teaching, head_of(teaching, lesson), &head);

	if (ret || head_find_class(head, lesson->label) >= 0)
		return ret;
	for (size_t i = 0; i < head->class_count; i++) {
		if (text_same_words(head->classes[i].name, lesson->label)) {
			lesson->label = head->classes[i].name;
			return 0;
		}
	}
	class = array_append(head->classes, head->class_count);
	if (class)
		class->name = strdup(lesson->label);
	return class && class->name ? 0 : error_memory(teaching->err);
}

/* Whether the head's own label was otherwise, or -1 if it had none: this is what shows drift. */
static int judge(struct teaching *teaching, const struct taught *taught, int *mistaken)
{
	const struct stored_head *head;
	struct prediction prediction;
	bool said = false;
	int ret = view_find_prediction(&teaching->run->view, taught->head, taught->content, &head,
				       &prediction, teaching->err);

	for (size_t i = 0; !ret && head && i < prediction.count; i++)
		said |= (head->independent ? prediction.labels[i].score > 0.5f : !i) &&
			!strcasecmp(head->classes[prediction.labels[i].index].name, taught->label);
	*mistaken = !ret && head ? said == taught->negative : -1;
	return ret;
}

static int apply(struct teaching *teaching, const struct lesson *lesson, int64_t content)
{
	const struct options *options = &teaching->run->options;
	struct catalog *catalog = teaching->run->catalog;
	struct taught taught = { content,
				 head_of(teaching, lesson),
				 lesson->label,
				 lesson->group ?: options->group,
				 lesson->negative || options->negative,
				 lesson->flagged };
	int ret, mistaken;

	if (options->remove)
		ret = taught_remove(catalog, content, taught.head, taught.label, teaching->err);
	else
		ret = judge(teaching, &taught, &mistaken) ?:
			taught_add(catalog, &taught, mistaken, teaching->err);
	if (!ret)
		teaching->unchanged++;
	else if (ret > 0)
		*(options->remove ? &teaching->removed : &teaching->taught) += 1;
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
static int mention_doubles(struct teaching *teaching, const struct lesson *lesson, int64_t content)
{
	struct others others = { head_of(teaching, lesson), lesson->label };
	int ret = taught_visit_content(teaching->run->catalog, content, find_other, &others,
				       teaching->err);

	if (ret > 0 && teaching->doubled++ < NAMED_AT_MOST)
		log_note("%s has both the labels '%s' and '%s'", lesson->path, lesson->label,
			 others.first);
	return MIN(ret, 0);
}

static int store(struct teaching *teaching)
{
	const struct options *options = &teaching->run->options;
	struct lessons *lessons = &teaching->lessons;
	struct run *run = teaching->run;
	int ret = view_open(&run->view, run->catalog, NULL, NULL, teaching->err);

	for (size_t i = 0; !ret && i < lessons->count; i++) {
		ret = gather_content(run, lessons, &lessons->items[i], &teaching->contents[i],
				     teaching->err);
		if (!ret && teaching->contents[i])
			ret = respell(teaching, &lessons->items[i]) ?:
				apply(teaching, &lessons->items[i], teaching->contents[i]);
	}
	for (size_t i = 0; ret >= 0 && options->replace && i < lessons->count; i++) {
		ret = taught_remove(run->catalog, teaching->contents[i],
				    head_of(teaching, &lessons->items[i]), NULL, teaching->err);
		teaching->removed += MAX(ret, 0);
	}
	for (size_t i = 0; ret >= 0 && !options->remove && !options->negative && !options->xmp &&
	     i < lessons->count;
	     i++)
		if (teaching->contents[i] && !lessons->items[i].negative)
			ret = mention_doubles(teaching, &lessons->items[i], teaching->contents[i]);
	return MIN(ret, 0);
}

static int check_usage(const struct options *options, struct error *err)
{
	int sources =
		!!options->folders + !!options->csv + !!options->xmp + !!options->arguments.count;

	if (sources != 1 || options->arguments.count == 1)
		return usage_error(
			err,
			"teach needs one of LABEL PHOTO..., --folders DIR, --csv FILE and --xmp DIR");
	if (options->remove && (options->replace || options->negative))
		return usage_error(err, "--remove goes with neither --replace nor --not");
	if (options->arguments.count &&
	    taught_check_label(text_trim(options->arguments.words[0]), err))
		return EXIT_USAGE;
	if (options->arguments.count &&
	    format_judge_name(options->arguments.words[0]) == NAME_PHOTO &&
	    !access(options->arguments.words[0], F_OK))
		return usage_error(err, "%s is a photo: give the label first",
				   options->arguments.words[0]);
	return options->head && head_check_name(options->head, err) ? EXIT_USAGE : 0;
}

static int teach(struct teaching *teaching)
{
	struct run *run = teaching->run;
	const struct options *options = &run->options;
	struct lessons *lessons = &teaching->lessons;
	struct error *err = teaching->err;
	int ret;

	ret = options->folders ? gather_folders(run, lessons, options->folders, err) :
		options->csv   ? gather_csv(run, lessons, options->csv, err) :
		options->xmp   ? gather_sidecars(run, lessons, options->xmp, err) :
				 gather_arguments(run, lessons, err);
	if (ret)
		return ret;
	teaching->contents = calloc(lessons->count + 1, sizeof(*teaching->contents));
	if (!teaching->contents)
		return error_memory(err);
	ret = catalog_end(run->catalog, catalog_begin_write(run->catalog, err) ?: store(teaching),
			  err);
	if (ret)
		return ret;
	if (teaching->doubled > NAMED_AT_MOST)
		log_note("%s labels in all are on photos that have another",
			 text_number(teaching->doubled));
	run->counts.skipped = lessons->refused;
	ret = output_object(options->format,
			    json_pack("{sI sI sI sI}", "taught", (json_int_t)teaching->taught,
				      "removed", (json_int_t)teaching->removed, "unchanged",
				      (json_int_t)teaching->unchanged, "refused",
				      (json_int_t)lessons->refused),
			    err);
	return ret ?: gather_outcome(run, lessons);
}

int command_teach(struct run *run, struct error *err)
{
	struct teaching teaching = { run, .err = err };
	int ret = check_usage(&run->options, err) ?: teach(&teaching);

	heads_free(teaching.heads, teaching.head_count);
	free(teaching.contents);
	lessons_release(&teaching.lessons);
	return ret;
}

static bool is_trained(const struct view *view, const char *name)
{
	for (size_t i = 0; view->layer_count && i < view->layers->head_count; i++)
		if (!strcmp(view->layers->heads[i].name, name))
			return true;
	return false;
}

int command_suggest(struct run *run, struct error *err)
{
	const struct options *options = &run->options;
	const char *head = options->head ?: DEFAULT_HEAD;
	struct search search = { .view = &run->view,
				 .limit = options->limit,
				 .top = options->top,
				 .report = run_report_row,
				 .context = run };
	int ret;

	if (head_check_name(head, err))
		return EXIT_USAGE;
	run->options.head = NULL; /* it need not exist yet */
	ret = run_open_view(run, err);
	if (ret)
		return ret;
	if (!is_trained(&run->view, head))
		log_note(
			"no head '%s' is trained on this model and fit, so these are only a varied sample",
			head);
	rows_begin(stdout, options->format);
	return run->view.layer_count ? search_worth_teaching(&search, head, err) : 0;
}
