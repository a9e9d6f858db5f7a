// SPDX-License-Identifier: MIT
#include "daemon/node_host.h"

#include <stdlib.h>

#include "daemon/labelling_thread.h"
#include "daemon/photos_in_libraries.h"

struct agent_context {
	struct catalog_context ctx;
	struct agent_state *agent_state;
	struct shared_labeller *shared;
	struct library_scope scope;
};

static int label(struct catalog_context *ctx, const struct word_list *roots, row_report *report,
		 void *context, struct error *err)
{
	struct label_options options = { .roots = roots->words,
					 .root_count = roots->count,
					 .remote_encoder = ctx->remote_encoder,
					 .revives = ctx->revives,
					 .report = report,
					 .context = context };

	return agent_state_label(container_of(ctx, struct agent_context, ctx)->agent_state,
				 ctx->catalog, ctx->labeller, &options, &ctx->counts, err);
}

static void close_context(struct catalog_context *ctx)
{
	struct agent_context *agent_ctx = container_of(ctx, struct agent_context, ctx);

	catalog_close(ctx->catalog);
	agent_state_return_model(agent_ctx->agent_state, agent_ctx->shared);
	free(agent_ctx);
}

static int open_context(struct node_host *host, struct catalog_context **ctx, struct error *err)
{
	struct agent_state *agent_state = container_of(host, struct agent_state, host);
	struct agent_context *agent_ctx = calloc(1, sizeof(*agent_ctx));
	int ret;

	*ctx = NULL;
	if (!agent_ctx)
		return error_memory(err);
	agent_ctx->agent_state = agent_state;
	agent_ctx->shared = agent_state_borrow_model(agent_state);
	agent_ctx->ctx = agent_state_context(agent_state, NULL, agent_ctx->shared);
	agent_ctx->ctx.label = label;
	ret = catalog_open(&agent_ctx->ctx.catalog, agent_state->state, CATALOG_CREATE, err);
	if (ret) {
		close_context(&agent_ctx->ctx);
		return ret;
	}
	library_scope_apply(&agent_ctx->scope, agent_state, agent_ctx->ctx.catalog);
	*ctx = &agent_ctx->ctx;
	return 0;
}

static int follow_model(struct node_host *host, struct error *err)
{
	struct agent_state *agent_state = container_of(host, struct agent_state, host);
	struct catalog *catalog;
	int ret = catalog_open(&catalog, agent_state->state, CATALOG_CREATE, err);

	if (!ret)
		ret = agent_state_refresh(agent_state, catalog, err);
	catalog_close(catalog);
	if (ret > 0)
		labelling_thread_scan(agent_state->scans);
	return MIN(ret, 0);
}

static void note_wait(struct node_host *host, const char *head, const struct error *cause)
{
	struct agent_state *agent_state = container_of(host, struct agent_state, host);
	struct error wait = { 0 };

	if (head)
		error_format(&wait, "to train the head '%s': %s", head, cause->message);
	pthread_mutex_lock(&agent_state->lock);
	agent_state->training_wait = wait;
	pthread_mutex_unlock(&agent_state->lock);
}

static bool may_go_on(void *context)
{
	struct agent_state *agent_state = context;

	agent_state->work++;
	rate_limiter_wait(&agent_state->limiter, 0);
	return !agent_state->stop;
}

void agent_host_init(struct agent_state *agent_state)
{
	const struct agent_config *config = agent_state->config;

	agent_state->host = (struct node_host){
		.open_context = open_context,
		.close_context = close_context,
		.follow_model = follow_model,
		.note_wait = note_wait,
		.pool = { .threads = agent_state_threads(agent_state),
			  .may_go_on = may_go_on,
			  .context = agent_state },
		.stop = &agent_state->stop,
		.seconds_per_photo = &agent_state->seconds_per_photo,
		.work = &agent_state->work,
		.limits = { .pixel_limit = config->max_pixels,
			    .seconds_limit = DECODE_SECONDS_LIMIT },
		.file_size_limit = config->max_file_size,
		.retrain_after = config->no_auto_train ? 0 : config->retrain_after,
		.has_library = config->libraries.count,
		.query_cache = &agent_state->query_cache,
	};
	query_cache_init(&agent_state->query_cache, &agent_state->host.limits);
}
