// SPDX-License-Identifier: MIT
/* ndpipe forget */
#include <stdlib.h>

#include "base/log.h"
#include "base/text.h"
#include "catalog/maintenance/maintenance.h"
#include "cluster/deferred_requests.h"
#include "tools/ndpipe/across.h"

static const char *const plain_columns[] = { "path", "deleted", "shared", "path_base64", NULL };
static const char *const hosted_columns[] = { "path",	     "deleted", "shared",
					      "path_base64", "host",	NULL };

struct forgetting {
	struct run *run;
	json_t *tainted;
	const char *const *columns;
	struct bytes erased; /* on one machine: each path, and whether it is shared */
	const char *host; /* of the present path, in a cluster */
	struct error *err;
	bool someone_missing;
};

static int note_tainted(void *context, const char *head, int version)
{
	struct forgetting *forgetting = context;
	json_t *entry = json_pack("{ss si}", "head", head, "version", version);

	for (size_t i = 0; i < json_array_size(forgetting->tainted); i++) {
		if (json_equal(json_array_get(forgetting->tainted, i), entry)) {
			json_decref(entry);
			return 0;
		}
	}
	return json_array_append_new(forgetting->tainted, entry) ? error_memory(forgetting->err) :
								   0;
}

static int report(void *context, const char *path, bool shared)
{
	struct forgetting *forgetting = context;
	const struct options *options = &forgetting->run->options;
	const char *host = forgetting->host;
	json_t *object = json_object();
	char line[2 * PATH_MAX];
	int ret;

	snprintf(line, sizeof(line), "%s%s%s%s", host ?: "", host ? ":" : "", path,
		 shared ? "  (another path has the same photo, and keeps it)" : "");
	ret = records_set_path(object, path, options->format == OUTPUT_CSV);
	if (!ret)
		ret = json_object_update_new(object,
					     json_pack("{sb sb ss*}", "deleted", !options->dry_run,
						       "shared", shared, "host", host));
	ret = ret ?: output_record(options->format, forgetting->columns, object, line);
	json_decref(object);
	forgetting->run->counts.photos++;
	return ret ? error_memory(forgetting->err) : 0;
}

/* Printing waits for its reader, which must not happen while the catalog is held. */
static int collect(void *context, const char *path, bool shared)
{
	struct forgetting *forgetting = context;

	codec_put_text(&forgetting->erased, path);
	codec_put_number(&forgetting->erased, shared);
	return forgetting->erased.failed ? error_memory(forgetting->err) : 0;
}

static int report_collected(struct forgetting *forgetting)
{
	struct codec_reader payload = { .rest = bytes_slice(&forgetting->erased) };
	int ret = 0;

	while (!ret && !forgetting->erased.failed && codec_more(&payload)) {
		const char *path = codec_take_text(&payload);

		ret = report(forgetting, path, codec_take_number(&payload, false, true));
	}
	return ret;
}

static void name_tainted(const json_t *tainted)
{
	for (size_t i = 0; i < json_array_size(tainted); i++) {
		const json_t *entry = json_array_get(tainted, i);

		log_warning("version %d of the head '%s' learned from these photos",
			    (int)json_integer_value(json_object_get(entry, "version")),
			    json_string_value(json_object_get(entry, "head")));
	}
	if (json_array_size(tainted))
		log_note(
			"weights cannot forget: to be rid of those, run 'ndpipe train --force --head NAME' for each head and then 'ndpipe gc'");
}

static int prepare(struct forgetting *forgetting)
{
	struct run *run = forgetting->run;
	json_t *stats = json_pack("{so}", "heads", forgetting->tainted);

	return run_add_stats(run, stats, forgetting->err) ?:
							    run_resolve_paths(run, forgetting->err);
}

static void summarise(const struct forgetting *forgetting)
{
	const struct run *run = forgetting->run;
	uint64_t count = run->counts.photos;

	fflush(stdout);
	name_tainted(forgetting->tainted);
	if (!count && run->catalog)
		log_warning(
			"the catalog in %s has no photo there; paths must be spelled as 'export --labels' shows them",
			catalog_folder(run->catalog));
	else if (!count && forgetting->someone_missing)
		log_note("no store that answered has a photo there");
	else if (!count)
		log_warning(
			"no store has a photo there; paths must be spelled as 'export --labels' shows them");
	else if (run->options.dry_run)
		log_note("would forget %s path%s", text_number(count), text_plural(count));
	else
		log_note(
			"forgot %s path%s, former ones included; the files themselves and any backups are untouched",
			text_number(count), text_plural(count));
}

int command_forget(struct run *run, struct error *err)
{
	struct forgetting forgetting = { run, json_array(), plain_columns, .err = err };
	struct forget_visitor visitor = { note_tainted, collect, &forgetting };
	int printed;
	int ret = prepare(&forgetting) ?: run_open_catalog(run, CATALOG_PEEK, err);

	if (ret)
		return ret;
	if (run->options.format == OUTPUT_CSV)
		records_write_csv_header(stdout, plain_columns);
	ret = catalog_forget(run->catalog, run->paths, run->options.arguments.count,
			     run->options.dry_run, &visitor, err);
	printed = report_collected(&forgetting);
	bytes_release(&forgetting.erased);
	if (ret)
		return error_wrap(err, ret, "not everything is erased yet, so run this again");
	if (printed)
		return printed;
	summarise(&forgetting);
	return EXIT_DONE;
}

/* Pack paths up to about @limit bytes. Returns the first that is left. */
static char **pack(struct message *request, const struct run *run, char **paths, size_t limit)
{
	request->fields = json_pack("{ss sb}", "kind", "forget", "dry_run", run->options.dry_run);
	while (*paths && request->data.size < limit)
		codec_put_text(&request->data, *paths++);
	return paths;
}

static int defer_requests(struct peer_group *peer_group, struct error *err)
{
	int ret = 0;

	peer_group_for_each(host, peer_group) {
		/* Whatever kept a store from it, such as a full disk, it has to forget later. */
		bool owed = host->state == HOST_AWAY ||
			(host->state && peer_group->cluster->credentials->self.role != ROLE_STORE);

		if (!owed || host->ordered || run_of(peer_group)->options.dry_run)
			continue;
		for (char **paths = run_of(peer_group)->paths; !ret && *paths;) {
			struct message request = { 0 };

			paths = pack(&request, run_of(peer_group), paths, DEFERRED_DATA_LIMIT);
			ret = host_defer(host, &request, err);
			message_release(&request);
		}
	}
	return ret;
}

static int take_path(struct host *host, void *context, struct error *err)
{
	struct forgetting *forgetting = context;
	const char *path = codec_take_path(&host->payload);
	bool shared = codec_take_number(&host->payload, false, true);

	host->payload.malformed |= !path;
	forgetting->host = host->member->name;
	return codec_check(&host->payload, err) ?: report(forgetting, path ?: "", shared);
}

static int take_tainted(struct forgetting *forgetting, const json_t *tainted)
{
	int ret = 0;

	for (size_t i = 0; !ret && i < json_array_size(tainted); i++) {
		const char *head;
		int version;

		if (!json_unpack(json_array_get(tainted, i), "{ss si}", "head", &head, "version",
				 &version))
			ret = note_tainted(forgetting, head, version);
	}
	return ret;
}

/* Orders are left before anything is printed, since a closed pipe ends the program. */
static int forget_across(struct forgetting *forgetting, struct peer_group *peer_group,
			 struct error *err)
{
	struct run *run = forgetting->run;
	struct message request = { 0 };
	int ret;

	pack(&request, run, run->paths, SIZE_MAX);
	ret = peer_group_ask(peer_group, &request, false, err) ?: defer_requests(peer_group, err);
	message_release(&request);
	if (!ret && run->options.format == OUTPUT_CSV)
		records_write_csv_header(stdout, hosted_columns);
	if (!ret)
		ret = peer_group_drain(peer_group, take_path, forgetting, err);
	if (!ret && !run->options.dry_run)
		peer_group_run(peer_group, host_save_mirror, NULL);
	if (!ret)
		ret = defer_requests(peer_group, err);
	peer_group_for_each(host, peer_group) {
		ret = ret ?: take_tainted(forgetting, host_result(host, "heads"));
		forgetting->someone_missing |= host->state;
	}
	if (!ret && peer_group_answered(peer_group))
		summarise(forgetting);
	return ret || run->options.dry_run ? ret : deferred_sweep(run->cluster, err);
}

int command_forget_across(struct run *run, struct error *err)
{
	struct forgetting forgetting = { run, json_array(), hosted_columns, .err = err };
	struct peer_group peer_group = { 0 };
	int ret = prepare(&forgetting) ?: peer_group_open(&peer_group, run, ROLE_STORE, err);

	return peer_group_close(&peer_group, ret ?: forget_across(&forgetting, &peer_group, err),
				err);
}
