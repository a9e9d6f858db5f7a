// SPDX-License-Identifier: MIT
#include "ops/train.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/log.h"
#include "base/text.h"
#include "catalog/activation_caches.h"
#include "exchange/records.h"
#include "ops/plan.h"
#include "ops/scores.h"
#include "train/shard_table.h"

int train_head(struct train_report *report, struct train_backend *backend,
	       const struct backbone *backbone, const struct train_options *asked,
	       struct error *err)
{
	struct catalog *catalog = asked->ctx->catalog;
	int ret;

	*report = (struct train_report){ 0 };
	do {
		struct train_options options = *asked;
		struct training_session *session;

		train_report_release(report);
		ret = backend->open(backend, &session, &options, report, err);
		if (!ret)
			ret = train_session(report, session, catalog, backbone, &options, err);
		if (!ret)
			ret = backend->commit(backend, report, &options, err);
	} while (ret && backend->may_retry && backend->may_retry(backend, asked));

	/* The version is stored, so a checkpoint that stays is only a waste of room. */
	if (!ret && asked->recipe.split && checkpoints_remove(catalog, asked->head, err))
		log_warning("%s", err->message);
	return ret;
}

void train_hold_back(struct train_report *report, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(report->objection.message, sizeof(report->objection.message), format, arguments);
	va_end(arguments);
	text_copy(report->head_version.training.note, report->objection.message);
	report->published = false;
}

struct local_backend {
	struct train_backend backend;
	struct shard shard;
	struct training_session session;
};

static int open_here(struct train_backend *backend, struct training_session **session,
		     struct train_options *options, struct train_report *report, struct error *err)
{
	struct local_backend *local = container_of(backend, struct local_backend, backend);
	struct plan_hosts hosts = { .session = &local->session,
				    .ctx = options->ctx,
				    .pool = &options->pool };
	int ret = shard_open(&local->shard, options->head, err);

	*session = &local->session;
	if (ret)
		return ret;
	return plan_training(options, &hosts, false, &(const char *){ NULL }, err);
}

static int commit_here(struct train_backend *backend, struct train_report *report,
		       const struct train_options *options, struct error *err)
{
	const struct shard *shard = &container_of(backend, struct local_backend, backend)->shard;
	struct catalog *catalog = shard->ctx->catalog;
	struct version serving = { 0 };
	int ret = catalog_begin_write(catalog, err);

	if (!ret && report->dropped_classes)
		ret = head_version_check_repair(&serving, catalog, shard->backbone, options->head,
						err);
	if (ret > 0)
		train_hold_back(report, LACKS_CLASSES "the catalog has been repaired since then",
				text_number(report->dropped_classes), serving.number);
	if (ret >= 0)
		ret = head_version_store(&report->head_version, catalog, shard->backbone,
					 &shard->provenance, err);
	if (!ret && report->published)
		ret = head_publish(catalog, &report->head_version.stored, err);
	return catalog_end(catalog, ret, err);
}

int train_head_here(struct train_report *report, const struct backbone *backbone,
		    const struct train_options *options, struct error *err)
{
	struct catalog_context ctx = *options->ctx;
	struct local_backend local = {
		.backend = { .open = open_here, .commit = commit_here },
		.shard = { .ctx = &ctx,
			   .backbone = backbone,
			   .pool = &options->pool,
			   .memory = options->memory },
		.session = { .count = 1, .local = &local.shard },
	};
	int ret;

	/*
	 * On one machine, computing features is the job of "label" and of the agent's own thread.
	 */
	ctx.label = NULL;
	ret = train_head(report, &local.backend, backbone, options, err);
	shard_release(&local.shard);
	return ret;
}

static json_t *describe_finetuning(const struct train_report *report)
{
	const struct finetune_report *finetune = &report->finetune;
	const struct layout *layout = &report->layout;
	json_t *stages = json_array();

	for (int i = 0; i < layout->stage_count; i++) {
		int first = i ? layout->stages[i - 1].end : layout->block;

		json_array_append_new(stages, json_string(report->blocks[first].name));
	}
	return json_pack("{sf ss so si sI sI sf sI sI}", "learning_rate", finetune->learning_rate,
			 "activations", coding_name(report->coding), "stages", stages,
			 "micro_batch", layout->micro_batch, "steps", (json_int_t)report->steps,
			 "resumed_steps", (json_int_t)finetune->resumed_steps, "stepping_seconds",
			 finetune->stepping_seconds, "activation_bytes",
			 (json_int_t)finetune->activation_bytes, "tail_bytes",
			 (json_int_t)report->head_version.suffix.size);
}

static json_t *describe_classes(const struct train_report *report)
{
	json_t *classes = scores_by_class(&report->counts.all, report->head_version.stored.classes);

	for (size_t i = 0; report->coverage && i < json_array_size(classes); i++)
		json_object_set_new(json_array_get(classes, i), "coverage",
				    scores_share(report->coverage[i]));
	return classes;
}

json_t *train_report_describe(const struct train_report *report)
{
	const struct training *training = &report->head_version.training;
	const struct stored_head *head = &report->head_version.stored;
	struct tally_cell tested =
		training->held_out ? report->counts.all.overall : (struct tally_cell){ 0 };
	json_t *summary = json_pack(
		"{ss si sb ss sI sI so so so so ss so so}", "head", head->name, "version",
		head->version, "published", report->published, "activation",
		head->independent ? "sigmoid" : "softmax", "examples",
		(json_int_t)training->examples, "held_out", (json_int_t)training->held_out,
		"accuracy", scores_share(training->accuracy), "mean_recall",
		scores_share(training->recall), "classes", describe_classes(report), "confusions",
		scores_confusions(&report->counts.all, head->classes), "kind",
		head->tags ? "tags" : "classes", "accuracy_low",
		scores_share(tally_bound(tested, -1)), "accuracy_high",
		scores_share(tally_bound(tested, 1)));

	return json_pack("{so ss ss so* sI sI so sI sI sI sI sI sI sI ss*}", "summary", summary,
			 "method", training->method, "split",
			 *training->split ? training->split : "head", "deep",
			 report->blocks ? describe_finetuning(report) : NULL, "computed",
			 (json_int_t)report->computed, "bytes_read", (json_int_t)report->bytes_read,
			 "objection", records_string(report->objection.message), "compared",
			 (json_int_t)report->counts.ours.overall.photos, "lacking",
			 (json_int_t)report->lacking, "several", (json_int_t)report->several,
			 "contrast", (json_int_t)report->contrast, "repeated",
			 (json_int_t)report->repeated, "steps", (json_int_t)report->steps,
			 "gradient_bytes", (json_int_t)report->payload, "chosen", report->chosen);
}
