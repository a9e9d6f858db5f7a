// SPDX-License-Identifier: MIT
/* ndpipe relabel */

#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "tools/ndpipe/across.h"
#include "ingest/trained_heads.h"
#include "tools/ndpipe/terminal.h"
#include "train/train.h"

static void show_progress(void *context, uint64_t done, uint64_t total)
{
	progress_show(context, "relabelling ", done, total, "photos");
}

int run_relabel(struct run *run, const struct backbone *backbone, const char *head,
		struct error *err)
{
	struct progress progress = { 0 };
	struct relabelling relabelling = { { run_threads(run), .context = &progress },
					   show_progress };
	double start = clock_seconds();
	int ret = relabel(run_context(run), backbone, head, &relabelling, err);

	if (ret == ERROR_NEEDS_MODEL)
		ret = run_register_labeller(run, err) ?:
			relabel(run_context(run), backbone, head, &relabelling, err);
	if (ret)
		return error_wrap(err, ret,
				  "some photos keep older labels until 'ndpipe relabel' is run");
	run->counts.photos += relabelling.relabelled + relabelling.damaged + relabelling.unreadable;
	run->counts.computed += relabelling.computed;
	run->counts.reused +=
		relabelling.relabelled - MIN(relabelling.computed, relabelling.relabelled);
	run->counts.skipped += relabelling.damaged + relabelling.unreadable;
	run->counts.bytes_read += relabelling.bytes_read;
	log_note("relabelled %s photo%s with the head '%s' in %.1f s",
		 text_number(relabelling.relabelled), text_plural(relabelling.relabelled), head,
		 clock_seconds() - start);
	if (relabelling.damaged)
		log_warning("left out %s with damaged features: run 'ndpipe check'",
			    text_number(relabelling.damaged));
	return 0;
}

int command_relabel(struct run *run, struct error *err)
{
	const char *only = run->options.head;
	struct stored_head *heads = NULL;
	struct backbone backbone;
	size_t count = 0, done = 0;
	int ret;

	if (run->options.method >= 0)
		return usage_error(err, "--method goes with --cluster only");
	ret = run_find_backbone(run, &backbone, err) ?:
		heads_list(run->catalog, backbone.id, &heads, &count, err);
	for (const struct stored_head *head = heads; !ret && head < heads + count; head++) {
		if (!head->serving || (only ? strcmp(only, head->name) != 0 : head_is_base(head)))
			continue;
		done++;
		if (!head_is_base(head)) /* its labels come with the features */
			ret = run_relabel(run, &backbone, head->name, err);
	}
	heads_free(heads, count);
	if (!ret && !done && only)
		return error_set(err, -ENOENT, "%s has no trained head named '%s'", backbone.model,
				 only);
	if (!ret && !done)
		log_note("%s has no trained head, so no label is stale", backbone.model);
	return ret ?: (run->counts.skipped ? EXIT_SKIPPED : EXIT_DONE);
}

static int ask_stores(struct peer_group *peer_group, struct error *err)
{
	struct run *run = run_of(peer_group);
	struct label_counts *counts = &run->counts;
	struct message request = { json_pack("{ss ss* sb}", "kind", "relabel", "head",
					     run->options.head, "central",
					     run->options.method == METHOD_CENTRAL) };
	int ret = peer_group_ask(peer_group, &request, true, err);

	message_release(&request);
	peer_group_for_each(host, peer_group)
		if (host_result(host, "counts"))
			counts_add(counts, host->message.fields);
	log_note("%s photo%s: %s computed, %s reused, %s skipped", text_number(counts->photos),
		 text_plural(counts->photos), text_number(counts->computed),
		 text_number(counts->reused), text_number(counts->skipped));
	if (!ret)
		ret = run_add_stats(
			run,
			json_pack("{sI}", "network_bytes",
				  (json_int_t)peer_group_sum(peer_group, "network_bytes")),
			err);
	return ret ?:
		     (counts->unreachable     ? EXIT_INCOMPLETE :
			      counts->skipped ? EXIT_SKIPPED :
						EXIT_DONE);
}

int command_relabel_across(struct run *run, struct error *err)
{
	struct peer_group peer_group;

	if (run->options.method > METHOD_FEATURES && run->options.method != METHOD_CENTRAL)
		return usage_error(err, "relabel has only the methods features and central");
	return peer_group_close(&peer_group,
				peer_group_open(&peer_group, run, ROLE_STORE, err) ?:
					ask_stores(&peer_group, err),
				err);
}
