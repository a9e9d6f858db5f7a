// SPDX-License-Identifier: MIT
/* ndpipe export --xmp */
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/array.h"
#include "base/log.h"
#include "base/text.h"
#include "command.h"
#include "exchange/xmp.h"

#define CONFIDENT 0.7

static const char *const columns[] = { "path", "sidecar", "keywords", "path_base64", NULL };

/* What one photo wants in its sidecar. It owns all of it. */
struct wish {
	char *photo, *sidecar;
	struct word_list keywords;
};

struct writing {
	struct run *run;
	struct wish *shared; /* for sidecars like a.xmp, which a.jpg and a.nef may both have */
	size_t shared_count;
	uint64_t written;
	struct error *err;
};

static void wish_release(struct wish *wish)
{
	word_list_release(&wish->keywords);
	free(wish->photo);
	free(wish->sidecar);
}

static int add_keyword(struct word_list *keywords, const char *name, struct error *err)
{
	return word_list_has(keywords, name) ? 0 : word_list_add_copy(keywords, name, err);
}

static int report(const struct options *options, const char *photo, const char *sidecar,
		  const struct word_list *keywords)
{
	json_t *list = json_array(), *object = json_object();
	int ret = records_set_path(object, photo, options->format == OUTPUT_CSV);

	for (size_t i = 0; !ret && i < keywords->count; i++)
		ret = json_array_append_new(list, records_string(keywords->words[i]));
	ret |= json_object_update_new(
		object, json_pack("{so so}", "sidecar", records_string(sidecar), "keywords", list));
	ret = ret ?: output_record(options->format, columns, object, sidecar);
	json_decref(object);
	return ret;
}

/* A failure that concerns one photo is a warning; one that the rest would meet too is returned. */
static int skip(struct writing *writing, int failure)
{
	if (failure == -ENOMEM || failure == -ENOSPC || failure == -EDQUOT || failure == -EIO)
		return failure;
	log_warning("%s", writing->err->message);
	writing->run->counts.skipped++;
	return 0;
}

static int write_sidecar(struct writing *writing, const struct wish *wish)
{
	const struct options *options = &writing->run->options;
	int ret = xmp_write_labels(wish->sidecar, &wish->keywords, options->dry_run, writing->err);

	if (ret <= 0)
		return ret ? skip(writing, ret) : 0;
	writing->written++;
	return report(options, wish->photo, wish->sidecar, &wish->keywords) ?
		error_memory(writing->err) :
		0;
}

static int postpone(struct writing *writing, struct wish *wish)
{
	struct wish *slot = array_append(writing->shared, writing->shared_count);

	if (!slot)
		return error_memory(writing->err);
	*slot = *wish;
	*wish = (struct wish){ 0 };
	return 0;
}

static int visit_photo(void *context, const struct photo *photo)
{
	struct writing *writing = context;
	struct run *run = writing->run;
	double least = isnan(run->options.min_score) ? CONFIDENT : run->options.min_score;
	char sidecar[PATH_MAX];
	struct wish wish;
	struct row row;
	int ret = view_row(&run->view, &row, photo, LABELS_KEPT, writing->err);

	if (ret || !row.model)
		return ret;
	run->counts.photos++;
	ret = access(photo->path, F_OK) ? error_errno(writing->err, "%s", photo->path) :
					  xmp_find_sidecar(sidecar, photo->path, writing->err);
	if (ret < 0)
		return skip(writing, ret);
	wish = (struct wish){ strdup(photo->path), strdup(sidecar) };
	ret = wish.photo && wish.sidecar ? 0 : error_memory(writing->err);
	for (size_t i = 0; !ret && i < row.label_count; i++)
		if (row.labels[i].score >= (float)least)
			ret = add_keyword(&wish.keywords, row.labels[i].name, writing->err);
	if (!ret && strlen(sidecar) == strlen(photo->path) + strlen(".xmp"))
		ret = write_sidecar(writing, &wish);
	else if (!ret)
		ret = postpone(writing, &wish);
	wish_release(&wish);
	return ret;
}

static int compare_wishes(const void *first, const void *second)
{
	const struct wish *a = first, *b = second;

	return strcmp(a->sidecar, b->sidecar) ?: strcmp(a->photo, b->photo);
}

/* Each gets the keywords of all its photos, which would otherwise remove one another's. */
static int write_shared(struct writing *writing)
{
	struct wish *all = writing->shared;
	size_t count = writing->shared_count;
	int ret = 0;

	if (count)
		qsort(all, count, sizeof(*all), compare_wishes);
	for (size_t first = 0, end = 0; !ret && first < count; first = end) {
		for (end++; end < count && !strcmp(all[end].sidecar, all[first].sidecar); end++)
			for (size_t i = 0; !ret && i < all[end].keywords.count; i++)
				ret = add_keyword(&all[first].keywords, all[end].keywords.words[i],
						  writing->err);
		ret = ret ?: write_sidecar(writing, &all[first]);
	}
	return ret;
}

int export_sidecars(struct run *run, struct error *err)
{
	struct writing writing = { run, .err = err };
	int ret;

	if (run->options.format == OUTPUT_CSV)
		records_write_csv_header(stdout, columns);
	ret = photos_visit_within(run->catalog, "/", visit_photo, &writing, err) ?:
		write_shared(&writing);
	ret = ret ?: output_flush(err);
	for (size_t i = 0; i < writing.shared_count; i++)
		wish_release(&writing.shared[i]);
	free(writing.shared);
	if (ret)
		return ret;
	log_note("%s %s sidecar%s for %s photo%s", run->options.dry_run ? "would write" : "wrote",
		 text_number(writing.written), text_plural(writing.written),
		 text_number(run->counts.photos), text_plural(run->counts.photos));
	return run->counts.skipped ? EXIT_SKIPPED : EXIT_DONE;
}
