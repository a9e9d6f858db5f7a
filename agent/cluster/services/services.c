// SPDX-License-Identifier: MIT
/* The table of services, and those that look after a catalog and its models. */
#include "cluster/services/services.h"

#include <stdlib.h>

#include "base/array.h"
#include "base/log.h"
#include "catalog/maintenance/maintenance.h"
#include "cluster/node/internal.h"
#include "ops/models.h"

struct forgetting {
	json_t *tainted;
	struct bytes paths; /* sent only afterwards, so that a slow or lost caller undoes nothing */
	struct error *err;
};

static int note_tainted(void *context, const char *head, int version)
{
	struct forgetting *forgetting = context;
	json_t *tainted_version = json_pack("{ss si}", "head", head, "version", version);

	return json_array_append_new(forgetting->tainted, tainted_version) ?
		error_memory(forgetting->err) :
		0;
}

static int note_path(void *context, const char *path, bool shared)
{
	struct forgetting *forgetting = context;

	codec_put_text(&forgetting->paths, path);
	codec_put_number(&forgetting->paths, shared);
	return forgetting->paths.failed ? error_memory(forgetting->err) : 0;
}

/* A deferred request has no caller to tell. */
static void log_tainted(const json_t *tainted)
{
	for (size_t i = 0; i < json_array_size(tainted); i++) {
		const json_t *tainted_version = json_array_get(tainted, i);

		log_warning(
			"version %d of the head '%s' learned from photos that are now forgotten",
			(int)fields_count(tainted_version, "version"),
			json_string_value(json_object_get(tainted_version, "head")));
	}
}

static int send_paths(struct call *call, struct codec_reader paths, struct error *err)
{
	struct parts parts = { call };
	int ret = 0;

	while (!ret && codec_more(&paths)) {
		codec_put_text(&parts.records, codec_take_text(&paths));
		codec_put_number(&parts.records, codec_take_number(&paths, false, true));
		ret = parts_advance(&parts, err);
	}
	return parts_end(&parts, ret, err);
}

/* They lie in the request. The caller frees the list's @words. */
static int read_words(struct word_list *list, const struct call *call,
		      const char *(*take)(struct codec_reader *payload), struct error *err)
{
	struct codec_reader payload = call_payload(call);

	while (codec_more(&payload)) {
		char **word = array_append(list->words, list->count);

		if (!word)
			return error_memory(err);
		*word = (char *)take(&payload);
		payload.malformed |= !*word;
	}
	return codec_check(&payload, err);
}

static int serve_forget(struct call *call, struct error *err)
{
	struct forgetting forgetting = { json_array(), .err = err };
	struct forget_visitor visitor = { note_tainted, note_path, &forgetting };
	struct word_list roots = { 0 };
	int dry_run, ret = call_return(call, json_pack("{so}", "heads", forgetting.tainted), err);

	ret = ret ?: fields_unpack(call->request->fields, err, "{sb}", "dry_run", &dry_run);
	ret = ret ?: read_words(&roots, call, codec_take_path, err);
	if (!ret) {
		ret = catalog_forget(call->ctx->catalog, roots.words, roots.count, dry_run,
				     &visitor, err);
		if (ret)
			error_prefix(err, "not everything is erased yet");
	}
	if (!ret && !call->link)
		log_tainted(forgetting.tainted);
	ret = ret ?: send_paths(call, (struct codec_reader){ bytes_slice(&forgetting.paths) }, err);
	bytes_release(&forgetting.paths);
	free(roots.words);
	return ret;
}

static int serve_mirror(struct call *call, struct error *err)
{
	return mirror_send(&call->node->mirror, call, err);
}

static int serve_pull(struct call *call, struct error *err)
{
	struct word_list names = { 0 };
	json_t *models = json_array();
	int ret = call_return(call, json_pack("{so}", "models", models), err) ?:
		read_words(&names, call, codec_take_text, err);

	if (!ret && !names.count)
		ret = models_pull(models, call->ctx->labeller->backbone.model, NULL, err);
	for (size_t i = 0; !ret && i < names.count; i++)
		ret = models_pull(models, names.words[i], NULL, err);
	if (!ret)
		ret = models_pin(call->ctx->catalog, models, err);
	free(names.words);
	return ret;
}

static int serve_models(struct call *call, struct error *err)
{
	json_t *models = json_array();

	return call_return(call, json_pack("{so}", "models", models), err) ?:
		models_list(models, call->ctx->catalog, err);
}

const struct service_entry store_services[] = {
	{ "review", serve_review, ROLES_IN_CHARGE, ROLE_STORE, true },
	{ "locate", serve_locate, ROLES_IN_CHARGE, ROLE_STORE, true },
	{ "teach", serve_teach, ROLES_IN_CHARGE, ROLE_STORE, true },
	{ "exam", serve_evaluation, ROLES_IN_CHARGE, ROLE_STORE, true },
	{ "forget", serve_forget, ROLES_IN_CHARGE, ROLE_STORE, true },
	{ "mirror", serve_mirror, ROLES_IN_CHARGE, ROLE_STORE },
	{ "use", serve_use, ROLES_IN_CHARGE, ROLE_BOTH, true },
	{ "calibrate", serve_calibrate, ROLES_IN_CHARGE, ROLE_STORE },
	{ "calibration", serve_calibration, ROLE_ADMIN | ROLE_BOTH, ROLE_BOTH },
	{ "pull", serve_pull, ROLES_IN_CHARGE, ROLE_BOTH },
	{ "models", serve_models, ROLES_IN_CHARGE, ROLE_BOTH },
	{ 0 },
};

int services_answer_here(struct node_host *host, const struct message *request,
			 struct bytes *records, struct message *result, struct error *err)
{
	struct call call = { host, .request = request, .result = { json_object() },
			     .records = records };
	const struct service_entry *entry = store_services;
	int ret;

	while (entry->kind && strcmp(entry->kind, message_kind(request)) != 0)
		entry++;
	ret = entry->kind ? host->open_context(host, &call.ctx, err) :
			    error_malformed(err, "it is of no known kind");
	if (!ret) {
		ret = entry->serve(&call, err) ?: call_return(&call, json_object(), err);
		host->close_context(call.ctx);
	}
	*result = call.result;
	return ret;
}
