// SPDX-License-Identifier: MIT
#include "daemon/auto_train.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "daemon/photos_in_libraries.h"
#include "ingest/trained_heads.h"
#include "ingest/vocabulary_head.h"
#include "ops/train.h"
#include "train/drift.h"

#define CHECK_SECONDS 1
#define RETRY_SECONDS 30

/* What the automatic training has caught up with. */
struct training_loop {
	struct agent_state *agent_state;
	struct catalog *catalog;
	struct library_scope scope;
	int64_t cursor, generation;
	bool waits, waited; /* for some head's features, in this pass and in the last */
	struct error err;
};

static int retrain(struct training_loop *loop, const struct backbone *backbone, const char *head,
		   const char *reason)
{
	struct node_host *host = &loop->agent_state->host;
	struct train_options options = {
		.head = head,
		.reason = reason,
		.memory = DEFAULT_TRAINING_MEMORY,
		.publish = true,
		.patient = true,
		.pool = host->pool,
		.ctx = &(struct catalog_context){ .catalog = loop->catalog },
	};
	struct train_report report;
	int ret = train_head_here(&report, backbone, &options, &loop->err);

	if (!ret && report.published)
		log_note("published version %d of the head '%s', trained on %s example%s for %s",
			 report.head_version.stored.version, head,
			 text_number(report.head_version.training.examples),
			 text_plural(report.head_version.training.examples), reason);
	else if (!ret)
		log_warning("version %d of the head '%s' is not published: %s",
			    report.head_version.stored.version, head, report.objection.message);
	train_report_release(&report);
	if (ret == -EAGAIN && !loop->waits) {
		loop->waits = true;
		host->note_wait(host, head, &loop->err);
		if (!loop->waited)
			log_note("the head '%s' waits for the features of taught photos: see "
				 "'ndpipe status'",
				 head);
	}
	/* New examples and new features both move the cursor, which starts another try. */
	return ret == -ENODATA || ret == -EAGAIN ? 0 : ret;
}

static int train_if_due(struct training_loop *loop, const struct backbone *backbone,
			const struct head_state *head_state)
{
	const struct agent_config *config = loop->agent_state->config;
	struct head_progress progress;
	const char *reason;
	int ret;

	if (config->no_auto_train)
		return 0;
	ret = catalog_begin_read(loop->catalog, &loop->err);
	if (!ret)
		ret = head_progress_find(&progress, loop->catalog, backbone, head_state,
					 &loop->err);
	ret = catalog_end(loop->catalog, ret, &loop->err);
	reason = ret ? NULL : head_retraining_reason(&progress, config->retrain_after);
	return reason ? retrain(loop, backbone, head_state->head, reason) : ret;
}

static int relabel_head(struct training_loop *loop, const struct backbone *backbone,
			const char *head)
{
	struct agent_state *agent_state = loop->agent_state;
	struct shared_labeller *shared = agent_state_borrow_model(agent_state);
	struct catalog_context ctx = agent_state_context(agent_state, loop->catalog, shared);
	int ret = relabel(&ctx, backbone, head,
			  &(struct relabelling){ .pool = agent_state->host.pool }, &loop->err);

	agent_state_return_model(agent_state, shared);
	return ret == ERROR_NEEDS_MODEL ? -EAGAIN : ret;
}

/* The command that changed the vocabulary may have been cut short. */
static int finish_vocabulary(struct training_loop *loop, const struct backbone *backbone)
{
	struct relabelling relabelling = { .pool = loop->agent_state->host.pool };
	int ret = vocabulary_is_changing(loop->catalog, backbone, &loop->err);

	if (ret <= 0)
		return ret;
	return vocabulary_relabel(loop->catalog, backbone, &relabelling, &loop->err);
}

/* One head's trouble does not hold up the others. */
static int visit_heads(struct training_loop *loop, const struct backbone *backbone)
{
	struct node_host *host = &loop->agent_state->host;
	int64_t generation = 0;
	struct head_state *head_states;
	size_t count;
	int ret = head_states_list(loop->catalog, &head_states, &count, &loop->err), relabelled;

	loop->waited = loop->waits;
	loop->waits = false;
	for (size_t i = 0; i < count; i++)
		ret = train_if_due(loop, backbone, &head_states[i]) ?: ret;
	if (!loop->waits)
		host->note_wait(host, NULL, NULL);
	relabelled = heads_generation(loop->catalog, &generation, &loop->err);
	if (!relabelled && generation != loop->generation)
		relabelled = finish_vocabulary(loop, backbone);
	for (size_t i = 0; generation != loop->generation && i < count; i++)
		relabelled = relabel_head(loop, backbone, head_states[i].head) ?: relabelled;
	if (!relabelled)
		loop->generation = generation;
	free(head_states);
	return relabelled ?: ret;
}

static int check_heads(struct training_loop *loop)
{
	struct agent_state *agent_state = loop->agent_state;
	struct backbone backbone;
	int64_t cursor = 0;
	int ret = 0;

	if (!loop->catalog)
		ret = catalog_open(&loop->catalog, agent_state->state, CATALOG_CREATE, &loop->err);
	if (!ret)
		ret = photos_cursor(loop->catalog, &cursor, &loop->err);
	if (ret || cursor == loop->cursor)
		return ret;
	/* Training must not wait for photos that the agent will never read. */
	library_scope_apply(&loop->scope, agent_state, loop->catalog);
	agent_state->auto_training = true;
	ret = backbone_find_default(loop->catalog, &backbone, &loop->err);
	if (ret > 0)
		ret = visit_heads(loop, &backbone);
	agent_state->auto_training = false;
	if (!ret)
		loop->cursor = cursor;
	return ret;
}

void *auto_train_run(void *argument)
{
	struct agent_state *agent_state = argument;
	struct training_loop loop = { .agent_state = agent_state };
	struct error earlier = { 0 };

	while (!agent_state->stop) {
		double start = clock_seconds();
		int ret = check_heads(&loop);
		bool fails = ret && ret != -EAGAIN && !agent_state->stop;

		if (fails && strcmp(loop.err.message, earlier.message) != 0)
			log_error("%s; trying again every %d s", loop.err.message, RETRY_SECONDS);
		earlier = fails ? loop.err : (struct error){ 0 };
		/* However fast labels are taught, training takes at most half of the time. */
		agent_state_rest(agent_state,
				 fails ? RETRY_SECONDS : CHECK_SECONDS + clock_seconds() - start);
	}
	catalog_close(loop.catalog);
	return NULL;
}
