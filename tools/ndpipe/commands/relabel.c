// SPDX-License-Identifier: MIT
/* ndpipe relabel */
#include "ops/relabel.h"

#include "base/text.h"
#include "ops/common_types.h"
#include "tools/ndpipe/hosts.h"
#include "tools/ndpipe/terminal.h"
#include "train/train.h"

static void show_progress(void *context, uint64_t done, uint64_t total)
{
	struct progress *progress = context;

	if (done < progress->sample) /* the next head has begun */
		*progress = (struct progress){ 0 };
	progress_show(progress, "relabelling ", done, total, "photos");
}

static int load_model(struct catalog_context *ctx, struct error *err)
{
	struct run *run = container_of(ctx, struct run, ctx);
	int ret = run_register_labeller(run, err);

	run_context(run);
	return ret;
}

/* @backbone is NULL in a cluster. The photos are added to the run's counts. */
static int call_relabel(struct peer_group *peer_group, struct run *run,
			const struct backbone *backbone, const char *head,
			struct relabel_result *result, struct error *err)
{
	struct relabel_request request = {
		.head = head,
		.central = run->options.method == METHOD_CENTRAL,
		.backbone = backbone,
		.load_model = load_model,
		.progress = show_progress,
		.progress_context = &(struct progress){ 0 },
	};
	struct peer_request call = { .operation = &relabel_operation,
				     .request = &request,
				     .result = result };
	struct label_counts counts;
	int ret;

	ret = peer_group_open(peer_group, run, ROLE_STORE, err);
	if (ret)
		return ret;
	ret = peer_group_call(peer_group, &call, err);
	counts = peer_group_counts(peer_group);
	struct_add_counts(&label_counts_type, &run->counts, &counts);
	return ret;
}

int run_relabel(struct run *run, const struct backbone *backbone, const char *head,
		struct error *err)
{
	struct peer_group peer_group;
	int ret = call_relabel(&peer_group, run, backbone, head, NULL, err);

	return peer_group_close(&peer_group, ret, err);
}

int command_relabel(struct run *run, struct error *err)
{
	const struct options *options = &run->options;
	const struct label_counts *counts = &run->counts;
	struct relabel_result result = { 0 };
	struct peer_group peer_group;
	struct backbone backbone;
	int ret;

	if (!options->cluster && options->method >= 0)
		return usage_error(err, "--method goes with --cluster only");
	if (options->method > METHOD_FEATURES && options->method != METHOD_CENTRAL)
		return usage_error(err, "relabel has only the methods features and central");
	if (!options->cluster) {
		ret = run_find_backbone(run, &backbone, err);
		if (ret)
			return ret;
	}
	ret = call_relabel(&peer_group, run, options->cluster ? NULL : &backbone, options->head,
			   &result, err);
	if (!ret && options->cluster) {
		log_note("%s photo%s: %s computed, %s reused, %s skipped",
			 text_number(counts->photos), text_plural(counts->photos),
			 text_number(counts->computed), text_number(counts->reused),
			 text_number(counts->skipped));
		ret = run_add_stats(run, struct_to_json(relabel_operation.result, &result), err);
	}
	if (!ret && counts->unreachable)
		ret = EXIT_INCOMPLETE;
	else if (!ret && counts->skipped)
		ret = EXIT_SKIPPED;
	return peer_group_close(&peer_group, ret, err);
}
