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

struct writing {
	struct run *run;
	uint64_t written;
	struct error *err;
};

static int add_keywords(const struct row *row, double least, struct word_list *keywords,
			struct error *err)
{
	for (const struct row_label *label = row->labels; label < row->labels + row->label_count;
	     label++) {
		bool wanted = label->score >= least;
		char **slot;

		for (size_t i = 0; i < keywords->count; i++)
			wanted &= strcmp(keywords->words[i], label->name) != 0;
		slot = wanted ? array_append(keywords->words, keywords->count) : NULL;
		if (wanted && !slot)
			return error_memory(err);
		if (wanted)
			*slot = (char *)label->name;
	}
	return 0;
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

static int write_sidecar(void *context, const struct photo *photo)
{
	struct writing *writing = context;
	struct run *run = writing->run;
	struct word_list keywords = { 0 };
	char sidecar[PATH_MAX];
	struct row row;
	int ret = view_row(&run->view, &row, photo, LABELS_KEPT, writing->err);

	if (ret || !row.model)
		return ret;
	run->counts.photos++;
	if (access(photo->path, F_OK))
		ret = error_errno(writing->err, "%s", photo->path);
	ret = ret ?:
		      add_keywords(&row, isnan(run->options.min_score) ? CONFIDENT : run->options.min_score, &keywords, writing->err) ?:
		      xmp_find_sidecar(sidecar, photo->path, writing->err);
	if (ret >= 0)
		ret = xmp_write_labels(sidecar, &keywords, run->options.dry_run, writing->err);
	writing->written += ret > 0;
	if (ret > 0 && report(&run->options, photo->path, sidecar, &keywords))
		ret = error_memory(writing->err);
	free(keywords.words);
	if (ret == -ENOMEM || ret == -ENOSPC || ret == -EIO)
		return ret;
	if (ret < 0)
		log_warning("%s", writing->err->message);
	run->counts.skipped += ret < 0;
	return 0;
}

int export_sidecars(struct run *run, struct error *err)
{
	struct writing writing = { run, .err = err };
	int ret;

	if (run->options.format == OUTPUT_CSV)
		records_write_csv_header(stdout, columns);
	ret = photos_visit_within(run->catalog, "/", write_sidecar, &writing, err) ?:
		      output_flush(err);
	if (ret)
		return ret;
	log_note("%s %s sidecar%s for %s photo%s", run->options.dry_run ? "would write" : "wrote",
		 text_number(writing.written), text_plural(writing.written),
		 text_number(run->counts.photos), text_plural(run->counts.photos));
	return run->counts.skipped ? EXIT_SKIPPED : EXIT_DONE;
}
