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

int run_relabel(struct run *run, const struct backbone *backbone, const char *head,
		struct error *err)
{
	struct relabel_request request = {
		.head = head,
		.central = run->options.method == METHOD_CENTRAL,
		.backbone = backbone,
		.load_model = load_model,
		.progress = show_progress,
		.progress_context = &(struct progress){ 0 },
	};
	const struct label_counts *total = &run->counts;
	struct relabel_result result;
	int ret = run_call(run, &relabel_operation, &request, &result, err);
	struct label_counts counts = peer_group_counts(&run->peer_group);

	struct_add_counts(&label_counts_type, &run->counts, &counts);
	if (ret || !run->cluster)
		return ret;
	log_note("%s photo%s: %s computed, %s reused, %s skipped", text_number(total->photos),
		 text_plural(total->photos), text_number(total->computed),
		 text_number(total->reused), text_number(total->skipped));
	return run_add_stats(run, struct_to_json(relabel_operation.result, &result), err);
}

int command_relabel(struct run *run, struct error *err)
{
	const struct options *options = &run->options;
	struct backbone backbone;
	int ret = 0;

	if (!options->cluster && options->method >= 0)
		return usage_error(err, "--method goes with --cluster only");
	if (options->method > METHOD_FEATURES && options->method != METHOD_CENTRAL)
		return usage_error(err, "relabel has only the methods features and central");
	if (!options->cluster)
		ret = run_find_backbone(run, &backbone, err);
	if (!ret)
		ret = run_relabel(run, options->cluster ? NULL : &backbone, options->head, err);
	if (ret)
		return ret;
	return run_outcome(run, run->counts.skipped);
}
