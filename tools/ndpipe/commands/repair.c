// SPDX-License-Identifier: MIT
/* ndpipe repair */
#include <string.h>

#include "base/log.h"
#include "base/text.h"
#include "catalog/maintenance/maintenance.h"
#include "ingest/base_head.h"
#include "ingest/vocabulary_head.h"
#include "tools/ndpipe/command.h"
#include "tools/ndpipe/terminal.h"

/*
 * What a user must do about a table that lost rows, where labelling again does not bring them back.
 */
static const struct {
	const char *table, *advice;
} advices[] = {
	{ "taught", "'ndpipe teach' the lost labels again, or take them from a backup" },
	{ "forgotten", "forgotten photos may come back, so 'ndpipe forget' them again" },
	{ "backbones", "see 'ndpipe model list', and choose the default with 'ndpipe model use'" },
	{ "notes", "if you had changed the vocabulary, see 'ndpipe vocabulary show'" },
	{ "designs", "'ndpipe compact design' makes a new design" },
};

struct losses {
	json_t *labels, *versions, *tables;
};

static int note_loss(void *context, const struct repair_loss *loss, struct error *err)
{
	struct losses *losses = context;
	json_t *list = losses->tables, *item = records_string(loss->name);

	if (loss->kind == LOST_LABEL) {
		list = losses->labels;
		item = json_pack("{so so}", "label", records_string(loss->label), "head", item);
		item = output_describe_path(OUTPUT_JSONL, loss->path, item);
	} else if (loss->kind == LOST_VERSION) {
		list = losses->versions;
		item = json_pack("{so si}", "head", item, "version", loss->version);
	}
	return json_array_append_new(list, item) ? error_memory(err) : 0;
}

static bool lost_rows_of(const struct losses *losses, const char *table)
{
	for (size_t i = 0; i < json_array_size(losses->tables); i++)
		if (!strcmp(json_string_value(json_array_get(losses->tables, i)), table))
			return true;
	return false;
}

static void advise(const struct losses *losses, const char *folder)
{
	size_t labels = json_array_size(losses->labels);
	size_t versions = json_array_size(losses->versions);

	log_note("rebuilt the database; the old one is %s/" CATALOG_DATABASE
		 ".damaged until the next 'gc' or 'forget'",
		 folder);
	if (labels)
		log_warning("lost %s taught label%s", text_number(labels), text_plural(labels));
	if (versions)
		log_warning("lost %s trained version%s: 'ndpipe train --force' makes a new one",
			    text_number(versions), text_plural(versions));
	for (size_t i = 0; i < ARRAY_SIZE(advices); i++)
		if (lost_rows_of(losses, advices[i].table))
			log_warning("the table '%s' was damaged, and may have lost rows: %s",
				    advices[i].table, advices[i].advice);
}

int command_repair(struct run *run, struct error *err)
{
	struct losses losses = { .labels = pool_adopt_json(&run->pool, json_array()),
				 .versions = pool_adopt_json(&run->pool, json_array()),
				 .tables = pool_adopt_json(&run->pool, json_array()) };
	struct repair_visitor visitor = { .loss = note_loss, .context = &losses };
	struct catalog_counts counts;
	struct check_report report;
	char folder[PATH_MAX];
	int ret, rebuilt;

	ret = catalog_locate(folder, run->options.state, err);
	if (ret)
		return ret;
	rebuilt = catalog_repair_database(folder, &visitor, err);
	if (rebuilt < 0)
		return rebuilt;
	if (rebuilt)
		advise(&losses, folder);
	ret = run_open_catalog(run, CATALOG_PEEK, err);
	if (ret)
		return ret;
	/* First, since the check drops features that lack their labels. */
	base_heads_restore_all(run->catalog, lost_rows_of(&losses, "classes"));
	if (lost_rows_of(&losses, "heads"))
		base_heads_rescore_all(run->catalog, 0);
	vocabularies_restore_all(run->catalog, &(struct thread_pool){ .threads = run_threads(run) },
				 progress_words);
	ret = catalog_check(run->catalog, &report, err);
	if (ret)
		return ret;
	ret = catalog_count(run->catalog, &counts, err);
	if (ret)
		return ret;
	if (rebuilt || report.damaged || report.damaged_copies)
		log_note("a scan by the agent, or 'ndpipe label' and 'ndpipe relabel', computes "
			 "again what is missing");
	run->counts.photos = counts.photos;
	ret = output_object(
		run->options.format,
		json_pack("{sb sI sI sI sI sO sO sO}", "rebuilt", rebuilt, "photos",
			  (json_int_t)counts.photos, "taught", (json_int_t)counts.taught, "damaged",
			  (json_int_t)report.damaged, "damaged_copies",
			  (json_int_t)report.damaged_copies, "damaged_tables", losses.tables,
			  "lost_versions", losses.versions, "lost_labels", losses.labels),
		err);
	if (ret)
		return ret;
	return run_outcome(run, json_array_size(losses.labels) + json_array_size(losses.versions));
}
