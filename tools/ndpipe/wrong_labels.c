// SPDX-License-Identifier: MIT
#include "tools/ndpipe/wrong_labels.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/text.h"
#include "cluster/teaching/find_wrong_labels.h"

/* "teach --csv" reads these, so an edited list can mend the labels. */
#define COLUMNS "path", "label", "negative", "suggested", "match", "sha256", "path_base64", "id"

static const char *const plain_columns[] = { COLUMNS, NULL };
static const char *const hosted_columns[] = { COLUMNS, "host", NULL };

static const char *const *begin_rows(struct run *run)
{
	const char *const *columns = run->options.cluster ? hosted_columns : plain_columns;

	if (!run->has_header && run->options.format == OUTPUT_CSV)
		records_write_csv_header(stdout, columns);
	run->has_header = true;
	return columns;
}

static int print_wrong_label(void *context, struct host *host, const void *record,
			     struct error *err)
{
	const struct wrong_label *wrong = record;
	const char *name = host_shown_name(host), *suggested = wrong->verdict.suggested;
	const char *path = wrong->row.photo->path;
	struct run *run = run_of(host);
	bool *more = context;
	json_t *fields;
	char *line;
	int ret;

	*more = run->options.limit && run->counts.photos == (uint64_t)run->options.limit;
	if (*more)
		return 0;
	if (asprintf(&line, "%.2f  %s%s%s  is taught %s%s%s%s", wrong->row.match, name ?: "",
		     name ? ":" : "", path, wrong->negative ? "not " : "", wrong->label,
		     suggested ? ", but looks like " : "", suggested ?: "") < 0)
		return error_memory(err);
	run->counts.photos++;
	run->counts.reused++;
	fields = wrong_label_describe(wrong, name);
	json_object_del(fields, "path"); /* output_record() gives it in the format's own way */
	ret = output_record(run->options.format, begin_rows(run), path, fields, line, err);
	free(line);
	return ret;
}

static void explain(const struct run *run, const char *head,
		    const struct wrong_labels_result *result)
{
	if (!result->judged && !result->unjudged)
		log_note("the head '%s' has no taught labels to judge: see --head", head);
	if (result->unjudged)
		log_note("%s label%s not judged, for want of features from this model or of "
			 "examples to compare with",
			 text_number(result->unjudged), result->unjudged == 1 ? " was" : "s were");
	if (result->screened && !result->more)
		log_note("left out the %s label%s most like the rest of their class",
			 text_number(result->screened), text_plural(result->screened));
	if (result->more && run->options.format == OUTPUT_TABLE)
		log_note("these are the worst %s; --limit 0 shows all",
			 text_number(run->counts.photos));
}

int print_wrong_labels(struct run *run, const char *head, struct error *err)
{
	struct wrong_labels_request request = { .examples.head = head,
						.limit = run->options.limit,
						.top = run->options.top };
	struct wrong_labels_result result;
	bool more = false;
	int ret = run_choose_view(run, &request.examples.view, err);

	if (!ret)
		ret = run_open_peer_group(run, ROLE_STORE, err);
	if (!ret)
		ret = peer_group_find_wrong_labels(&run->peer_group, &request, print_wrong_label,
						   &more, &result, err);
	if (ret)
		return ret;
	begin_rows(run);
	ret = output_flush(err);
	if (ret)
		return ret;
	result.more |= more;
	explain(run, head, &result);
	return EXIT_DONE;
}
