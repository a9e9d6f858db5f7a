// SPDX-License-Identifier: MIT
/* ndpipe export --xmp */
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/array.h"
#include "base/log.h"
#include "base/text.h"
#include "catalog/properties.h"
#include "exchange/keywords.h"
#include "exchange/sidecars.h"
#include "ops/common_types.h"
#include "search/words.h"
#include "tools/ndpipe/command.h"

/* For labels other than the vocabulary's, of which a photo has only those that are sure. */
#define CONFIDENT 0.7

/* The prefix as text, and an enum sidecar_naming as one byte. */
#define PREFIX_NOTE "xmp prefix"
#define NAMING_NOTE "xmp naming"

static const char *const columns[] = { "path", "sidecar", "keywords", "path_base64", NULL };

struct writing {
	struct run *run;
	struct view view;
	struct view all_heads; /* with --head only */
	struct sidecar_photo *photos;
	size_t photo_count;
	uint64_t written;
	struct bytes stored_prefix;
	struct error *err;
};

/* With its levels as Lightroom shows them. */
static json_t *describe_label(const char *label)
{
	char *text = strdup(label);
	json_t *described;

	for (char *at = text; at && (at = strchr(at, *KEYWORD_LEVEL));)
		*at = '|';
	described = text ? records_string(text) : NULL;
	free(text);
	return described;
}

static int report_written(void *context, const char *photo, const char *sidecar,
			  const struct word_list *keywords)
{
	struct writing *writing = context;
	json_t *list = json_array(), *fields;

	writing->written++;
	for (size_t i = 0; i < keywords->count; i++)
		append_json(&list, describe_label(keywords->words[i]));
	fields = json_pack("{so so}", "sidecar", records_string(sidecar), "keywords", list);
	return output_record(writing->run->options.format, columns, photo, fields, sidecar,
			     writing->err);
}

static int report_removed(void *context, const char *sidecar)
{
	const struct writing *writing = context;

	log_note("%s %s, which held only NDPipe's keywords and hid the photo's other sidecar",
		 writing->run->options.dry_run ? "would remove" : "removed", sidecar);
	return 0;
}

/* A failure that concerns one photo is a warning; one that the rest would meet too is returned. */
static int skip(void *context, int failure)
{
	struct writing *writing = context;

	if (failure == -ENOMEM || failure == -ENOSPC || failure == -EDQUOT || failure == -EIO)
		return failure;
	log_warning("%s", writing->err->message);
	writing->run->counts.skipped++;
	return 0;
}

static int add_with_ancestors(struct word_list *paths, const struct row_label *label,
			      struct error *err)
{
	struct word_list ancestors = { 0 };
	int ret = words_list_ancestors(&ancestors, label->ancestors, err);
	char *path = keyword_make_label(label->name, &ancestors);

	if (!ret)
		ret = path ? word_list_add_copy(paths, path, err) : error_memory(err);
	free(path);
	word_list_release(&ancestors);
	return ret;
}

static double least_score(const struct row_label *label, const struct options *options)
{
	if (!isnan(options->min_score))
		return options->min_score;
	return !strcmp(label->head, BASE_HEAD) && label->version ? 0 : CONFIDENT;
}

static int add_confident(struct word_list *paths, const struct row *row,
			 const struct options *options, struct error *err)
{
	int ret = 0;

	for (size_t i = 0; !ret && i < row->label_count; i++)
		if (row->labels[i].score >= (float)least_score(&row->labels[i], options))
			ret = add_with_ancestors(paths, &row->labels[i], err);
	return ret;
}

static int visit_photo(void *context, const struct photo *photo)
{
	struct writing *writing = context;
	struct run *run = writing->run;
	struct sidecar_photo *slot;
	struct row row;
	int ret = view_row(&writing->view, &row, photo, LABELS_KEPT, writing->err);

	if (ret || !row.model)
		return ret;
	run->counts.photos++;
	if (access(photo->path, F_OK))
		return skip(writing, error_errno(writing->err, "%s", photo->path));
	slot = array_append(writing->photos, writing->photo_count);
	if (!slot)
		return error_memory(writing->err);
	slot->path = strdup(photo->path);
	if (!slot->path)
		return error_memory(writing->err);
	ret = add_confident(&slot->labels, &row, &run->options, writing->err);
	if (ret || !run->options.head)
		return ret;
	ret = view_row(&writing->all_heads, &row, photo, LABELS_KEPT, writing->err);
	if (ret)
		return ret;
	return add_confident(&slot->spared, &row, &run->options, writing->err);
}

static bool has_class(const struct view *view, const char *name)
{
	for (const struct view_layer *layer = view->layers;
	     layer < view->layers + view->layer_count; layer++)
		for (size_t i = 0; i < layer->head_count; i++)
			if (head_find_class(&layer->heads[i], name) >= 0)
				return true;
	return false;
}

/*
 * A keyword does not say which head wrote it. With --head, it stays if another head gives it to the
 * photo now, or if it is a class of another head and not of this one.
 */
static int open_other_heads(struct writing *writing, const struct digest *key,
			    struct word_list *classes)
{
	struct run *run = writing->run;
	struct view *view = &writing->all_heads;
	int ret = view_open(view, run->catalog, key, NULL, writing->err);

	for (const struct view_layer *layer = view->layers;
	     !ret && layer < view->layers + view->layer_count; layer++)
		for (const struct stored_head *head = layer->heads;
		     head < layer->heads + layer->head_count; head++)
			for (size_t i = 0; !ret && i < head->class_count; i++)
				if (strcmp(head->name, run->options.head) != 0 &&
				    !has_class(&writing->view, head->classes[i].name))
					ret = word_list_add_copy(classes, head->classes[i].name,
								 writing->err);
	return ret;
}

static void writing_release(struct writing *writing)
{
	for (size_t i = 0; i < writing->photo_count; i++) {
		word_list_release(&writing->photos[i].labels);
		word_list_release(&writing->photos[i].spared);
		free(writing->photos[i].path);
	}
	free(writing->photos);
	bytes_release(&writing->stored_prefix);
	view_close(&writing->all_heads);
	view_close(&writing->view);
}

/* What was not given is as an earlier export left it, so that the library keeps to one scheme. */
static int load_choices(struct writing *writing, struct sidecar_options *options)
{
	struct bytes *prefix = &writing->stored_prefix, naming = { 0 };
	const struct run *run = writing->run;
	int ret = property_load(run->catalog, NAMING_NOTE, &naming, writing->err);

	if (run->options.sidecar_naming >= 0)
		options->naming = run->options.sidecar_naming;
	else if (ret > 0 && naming.size && naming.data[0] <= SIDECAR_WITHOUT_EXTENSION)
		options->naming = naming.data[0];
	bytes_release(&naming);
	if (ret < 0 || options->prefix)
		return MIN(ret, 0);
	ret = property_load(run->catalog, PREFIX_NOTE, prefix, writing->err);
	if (ret <= 0)
		return ret;
	bytes_add(prefix, "", 1);
	if (prefix->failed)
		return error_memory(writing->err);
	options->prefix = (const char *)prefix->data;
	ret = keyword_check_prefix(options->prefix, writing->err);
	return ret ?
		error_wrap(writing->err, ret, "the stored prefix is damaged, so give --prefix") :
		0;
}

/* This ends the run's snapshot. Those who may only read the catalog can export all the same. */
static void store_choices(const struct run *run, struct error *err)
{
	const char *prefix = run->options.prefix;
	uint8_t naming = run->options.sidecar_naming;
	int ret;

	if (!prefix && run->options.sidecar_naming < 0)
		return;
	ret = catalog_end(run->catalog, 0, err);
	if (!ret)
		ret = catalog_begin_write(run->catalog, err);
	if (!ret && prefix)
		ret = property_store(
			run->catalog, PREFIX_NOTE,
			(struct slice){ .data = (const uint8_t *)prefix, .size = strlen(prefix) },
			err);
	if (!ret && run->options.sidecar_naming >= 0)
		ret = property_store(run->catalog, NAMING_NOTE,
				     (struct slice){ .data = &naming, .size = sizeof(naming) },
				     err);
	if (catalog_end(run->catalog, ret, err))
		log_warning("give --prefix or --sidecar-name again next time: %s", err->message);
}

int export_sidecars(struct run *run, const struct view_request *request, struct error *err)
{
	const struct digest *key = digest_is_zero(&request->backbone) ? NULL : &request->backbone;
	struct writing writing = { .run = run, .err = err };
	struct sidecar_options options = {
		.prefix = run->options.prefix,
		.dry_run = run->options.dry_run,
		.written = report_written,
		.removed = report_removed,
		.failed = skip,
		.context = &writing,
	};
	int ret = catalog_begin_read(run->catalog, err);

	if (!ret)
		ret = view_open(&writing.view, run->catalog, key, request->head, err);
	if (!ret)
		ret = photos_cursor(run->catalog, &run->cursor, err);
	if (!ret)
		ret = load_choices(&writing, &options);
	if (!ret && run->options.head)
		ret = open_other_heads(&writing, key, &options.spared);
	if (!ret && run->options.format == OUTPUT_CSV)
		records_write_csv_header(stdout, columns);
	if (!ret)
		ret = photos_visit_within(run->catalog, "/", visit_photo, &writing, err);
	if (!ret)
		ret = sidecars_write(writing.photos, writing.photo_count, &options, err);
	if (!ret)
		ret = output_flush(err);
	word_list_release(&options.spared);
	writing_release(&writing);
	if (ret)
		return ret;
	/* A prefix that was refused wherever it was tried is not remembered. */
	if (!run->options.dry_run &&
	    (writing.written || (run->counts.photos && !run->counts.skipped)))
		store_choices(run, err);
	log_note("%s %s sidecar%s for %s photo%s", run->options.dry_run ? "would write" : "wrote",
		 text_number(writing.written), text_plural(writing.written),
		 text_number(run->counts.photos), text_plural(run->counts.photos));
	return run_outcome(run, run->counts.skipped);
}
