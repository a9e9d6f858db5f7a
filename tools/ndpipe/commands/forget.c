// SPDX-License-Identifier: MIT
/* ndpipe forget */
#include "ops/forget/forget.h"

#include "base/log.h"
#include "base/text.h"
#include "cluster/deferred_requests.h"
#include "ops/common_types.h"
#include "tools/ndpipe/hosts.h"

/* Nothing is printed until every store has been seen to, since a closed pipe ends the program. */
struct forget_rows {
	struct forget_row {
		struct forgotten_path erased;
		const char *host; /* or NULL */
		const char *keeper; /* another store that has the same photo, or NULL */
	} * rows;
	size_t count;
};

static int keep_row(void *context, struct host *host, const void *record, struct error *err)
{
	struct memory_pool *pool = &run_of(host)->pool;
	struct forget_rows *kept = context;
	struct forget_row row = { .host = host_shown_name(host) };

	struct_copy(forget_operation.record, &row.erased, record, pool);
	if (pool->failed || !pool_append(pool, kept->rows, kept->count))
		return error_memory(err);
	kept->rows[kept->count - 1] = row;
	return 0;
}

/* Each store knows only of its own paths, so the others are asked whether they keep the photos. */
static int find_keepers(struct run *run, struct forget_rows *kept, struct error *err)
{
	struct find_kept_request request = { .forgotten = run->paths, .count = kept->count };
	int ret;

	request.photos = pool_calloc(&run->pool, kept->count, sizeof(*request.photos));
	if (!request.photos)
		return error_memory(err);
	for (size_t i = 0; i < kept->count; i++)
		request.photos[i] = kept->rows[i].erased.digest;
	ret = run_call(run, &find_kept_operation, &request, NULL, err);
	if (ret)
		return ret;
	peer_group_for_each(host, &run->peer_group) {
		const struct find_kept_result *result = host->result;

		for (size_t i = 0; result && i < MIN(result->count, kept->count); i++) {
			if (!result->kept[i] || kept->rows[i].erased.shared)
				continue;
			kept->rows[i].erased.shared = true;
			kept->rows[i].keeper = host->member->name;
		}
	}
	return 0;
}

static int print_rows(struct run *run, const struct forget_rows *kept, struct error *err)
{
	const struct options *options = &run->options;
	const char *const columns[] = {
		"path", "deleted", "shared", "path_base64", options->cluster ? "host" : NULL, NULL
	};
	int ret = 0;

	if (options->format == OUTPUT_CSV)
		records_write_csv_header(stdout, columns);
	for (size_t i = 0; !ret && i < kept->count; i++) {
		const struct forget_row *row = &kept->rows[i];
		json_t *fields = json_pack("{sb sb ss*}", "deleted", !options->dry_run, "shared",
					   row->erased.shared, "host", row->host);
		char line[2 * PATH_MAX], remark[NODE_NAME_SIZE + 64] = "";

		if (row->erased.shared)
			snprintf(remark, sizeof(remark), "  (%s has the same photo, and keeps it)",
				 row->keeper ?: "another path");
		snprintf(line, sizeof(line), "%s%s%s%s", row->host ?: "", row->host ? ":" : "",
			 row->erased.path, remark);
		ret = output_record(options->format, columns, row->erased.path, fields, line, err);
	}
	run->counts.photos = kept->count;
	fflush(stdout);
	return ret;
}

static void name_unmatched(const struct run *run, const struct forget_result *result)
{
	bool someone_missing = false;

	peer_group_for_each(host, &run->peer_group)
		someone_missing |= host->state;
	for (size_t i = 0; i < result->path_count; i++) {
		if (result->matched[i])
			continue;
		if (run->catalog)
			log_warning("%s: the catalog in %s has no photo there; 'export --labels' "
				    "shows its paths",
				    run->paths.words[i], catalog_folder(run->catalog));
		else if (someone_missing)
			log_note("%s: no store that answered has a photo there",
				 run->paths.words[i]);
		else
			log_warning("%s: no store has a photo there; 'export --labels' shows their "
				    "paths",
				    run->paths.words[i]);
	}
}

static void summarise(const struct run *run, const struct forget_result *result)
{
	uint64_t count = run->counts.photos;

	for (size_t i = 0; i < result->head_count; i++)
		log_warning("version %d of the head '%s' learned from these photos",
			    result->heads[i].version, result->heads[i].head);
	if (result->head_count)
		log_note("weights cannot forget: to be rid of those, run 'ndpipe train --force "
			 "--head NAME%s' for each head and then 'ndpipe gc'%s",
			 run->cluster ? " --cluster DIR" : "", run->cluster ? " on each host" : "");
	if (result->has_unscanned)
		log_note("some photos there are not scanned yet, and %s out",
			 run->options.dry_run ? "would stay" : "will stay");
	if (count && run->options.dry_run)
		log_note("would forget %s path%s", text_number(count), text_plural(count));
	else if (count)
		log_note("forgot %s path%s, former ones included; the files themselves and any "
			 "backups are untouched, and sidecars that 'export --xmp' wrote keep their "
			 "labels",
			 text_number(count), text_plural(count));
}

/* Whatever kept a store from it, such as a full disk, it has to forget later. */
static int defer_requests(struct peer_group *peer_group, const struct word_list *paths,
			  struct error *err)
{
	bool is_in_charge = peer_group->cluster->credentials->self.role != ROLE_STORE;
	int ret;

	peer_group_for_each(host, peer_group) {
		if (host->ordered || !(host->state == HOST_AWAY || (host->state && is_in_charge)))
			continue;
		for (size_t next = 0; next < paths->count;) {
			struct forget_request piece = { .paths.words = paths->words + next };

			/* Each path is stored between a flag and a NUL. */
			for (size_t size = 0; next < paths->count && size < DEFERRED_DATA_LIMIT;
			     piece.paths.count++)
				size += strlen(paths->words[next++]) + 2;
			ret = host_defer(host, &forget_operation, &piece, err);
			if (ret)
				return ret;
		}
	}
	return 0;
}

/* See that it lasts: that missing stores forget later, and that no restored backup undoes it. */
static int make_lasting(struct peer_group *peer_group, const struct word_list *paths,
			struct error *err)
{
	int ret;

	ret = defer_requests(peer_group, paths, err);
	if (ret)
		return ret;
	peer_group_run(peer_group, host_save_mirror, NULL);
	ret = defer_requests(peer_group, paths, err);
	if (ret)
		return ret;
	return deferred_sweep(peer_group->cluster, err);
}

int command_forget(struct run *run, struct error *err)
{
	struct forget_request request = { .dry_run = run->options.dry_run };
	struct forget_result result = { 0 };
	struct forget_rows kept = { 0 };
	struct peer_request call = { .operation = &forget_operation,
				     .request = &request,
				     .visit = keep_row,
				     .context = &kept,
				     .result = &result };
	json_t *described;
	bool answered;
	int ret = run_resolve_paths(run, err);

	if (!ret)
		ret = run_open_peer_group(run, ROLE_STORE, err);
	if (ret)
		return ret;
	request.paths = run->paths;
	ret = peer_group_call(&run->peer_group, &call, err);
	answered = !ret && peer_group_answered(&run->peer_group);
	if (!ret && run->cluster && !request.dry_run)
		ret = make_lasting(&run->peer_group, &run->paths, err);
	if (!ret && run->peer_group.count > 1 && kept.count)
		ret = find_keepers(run, &kept, err);

	/* What has been erased is listed even after a failure. */
	if ((!ret || kept.count) && print_rows(run, &kept, err))
		ret = -ENOMEM;
	if (answered) {
		name_unmatched(run, &result);
		summarise(run, &result);
	}
	if (ret)
		return ret;
	described = pool_adopt_json(&run->pool, struct_to_json(forget_operation.result, &result));
	return run_add_stats(run, json_pack("{sO}", "heads", json_object_get(described, "heads")),
			     err);
}
