// SPDX-License-Identifier: MIT
/* ndpipe model pull, list, inspect and use */
#include "base/text.h"
#include "infer/int8_calibration.h"
#include "ops/common_types.h"
#include "ops/model/pull_list.h"
#include "ops/model/use.h"
#include "ops/status.h"
#include "tools/ndpipe/hosts.h"
#include "tools/ndpipe/terminal.h"

/* For other hosts. A folder need not be on this machine, but a relative one starts from here. */
static int name_for_cluster(char name[PATH_MAX], const char *given, struct error *err)
{
	return model_resolve_name(name, given, err) ? path_absolute(name, given, err) : 0;
}

/* With --cluster, a row has its @host in place of the commit, or of "copies". */
static json_t *describe_pulled(const struct model_entry *entry, const char *host)
{
	return json_pack("{so so ss*}", "model", records_string(entry->model), "folder",
			 records_string(entry->folder ?: ""), host ? "host" : "commit",
			 host ? host : entry->commit);
}

static json_t *describe_listed(const struct model_entry *entry, const char *host)
{
	return json_pack("{so so sb sI sb so}", "model", records_string(entry->model), "fit",
			 records_string(entry->fit ?: ""), "default", entry->is_default, "photos",
			 (json_int_t)entry->photos, "int8", entry->int8, host ? "host" : "copies",
			 host ? json_string(host) : json_boolean(entry->copies));
}

/* Print the models that each member has answered with. */
static int print_models(struct run *run, const char *const *columns,
			json_t *(*describe)(const struct model_entry *entry, const char *host),
			struct error *err)
{
	json_t *rows = json_array();

	peer_group_for_each(host, &run->peer_group) {
		const struct model_entries *models = host->result;

		for (size_t i = 0; models && i < models->count; i++)
			append_json(&rows, describe(&models->entries[i], host_shown_name(host)));
	}
	if (rows && !json_array_size(rows) && !run->cluster)
		log_note(
			"there are no models here yet: 'ndpipe model pull' fetches " DEFAULT_MODEL);
	return output_list(run->options.format, columns, rows, err);
}

int command_model_pull(struct run *run, struct error *err)
{
	const struct options *options = &run->options;
	const char *const columns[] = { "model", "folder", options->cluster ? "host" : NULL, NULL };
	struct model_pull_request request = { .progress = progress_download };
	struct word_list given = options->arguments;
	char name[PATH_MAX];
	int ret = 0;

	if (!given.count && options->model)
		given = (struct word_list){ .words = (char **)&options->model, .count = 1 };
	for (size_t i = 0; !ret && i < given.count; i++) {
		if (options->cluster)
			ret = name_for_cluster(name, given.words[i], err);
		if (!ret)
			ret = word_list_add_copy(&request.names,
						 options->cluster ? name : given.words[i], err);
	}
	if (!ret)
		ret = run_call(run, &model_pull_operation, &request, NULL, err);
	word_list_release(&request.names);
	if (ret)
		return ret;
	return print_models(run, columns, describe_pulled, err);
}

int command_model_list(struct run *run, struct error *err)
{
	static const char *const here[] = { "model", "fit",    "default", "photos",
					    "int8",  "copies", NULL };
	static const char *const across[] = { "model", "fit",  "default", "photos",
					      "int8",  "host", "copies",  NULL };
	int ret = run_call(run, &model_list_operation, NULL, NULL, err);

	if (ret)
		return ret;
	return print_models(run, run->cluster ? across : here, describe_listed, err);
}

static json_t *shape_text(struct shape shape)
{
	return json_sprintf("%dx%dx%d", shape.height, shape.width, shape.channels);
}

static json_t *describe_blocks(const struct graph *graph)
{
	json_t *blocks = json_array();

	for (int i = 0; i < graph->block_count; i++) {
		struct block_range block = { .first = i, .end = i + 1 };

		append_json(&blocks,
			    json_pack("{ss so sI sI}", "block", graph->blocks[i].name, "output",
				      shape_text(graph_output_shape(graph, block)), "parameters",
				      (json_int_t)graph_parameter_count(graph, block), "operations",
				      (json_int_t)graph_operation_count(graph, block)));
	}
	return blocks;
}

static json_t *colours(const float values[3])
{
	return json_pack("[fff]", (double)values[0], (double)values[1], (double)values[2]);
}

int command_model_inspect(struct run *run, struct error *err)
{
	const struct preprocess *preprocess;
	const struct model *model;
	char hex[DIGEST_HEX_SIZE];
	struct block_range whole;
	int ret;

	ret = run_open_labeller(
		run, run->options.arguments.count ? run->options.arguments.words[0] : NULL, err);
	if (ret)
		return ret;
	model = run->labeller->model;
	preprocess = &model->config.preprocess;
	whole = (struct block_range){ .first = 0, .end = model->graph.block_count };
	return output_object(
		run->options.format,
		json_pack(
			"{so so ss so so ss so ss so so sI sI sI sI so* so}", "model",
			records_string(model->name), "folder", records_string(model->folder),
			"sha256", digest_to_hex(&model->weights_digest, hex), "architecture",
			records_string(model->config.name), "input",
			shape_text(model->graph.nodes[0].shape), "fit", fit_name(preprocess->fit),
			"resize",
			json_sprintf("%dx%d", preprocess->resize_height, preprocess->resize_width),
			"interpolation", interpolation_name(preprocess->interpolation), "mean",
			colours(preprocess->mean), "deviation", colours(preprocess->deviation),
			"features", (json_int_t)model_feature_count(model), "classes",
			(json_int_t)model->config.class_count, "parameters",
			(json_int_t)graph_parameter_count(&model->graph, whole), "operations",
			(json_int_t)graph_operation_count(&model->graph, whole), "int8",
			run->labeller->loaded.packed_calibration.size ?
				int8_agreement_describe(
					&run->labeller->loaded.calibration.agreement) :
				NULL,
			"blocks", describe_blocks(&model->graph)),
		err);
}

/* One machine decides on copies and calibrates for itself, before its catalog is made. */
static int prepare_here(struct run *run, const char *model, struct error *err)
{
	int ret;

	ret = run_open_labeller(run, model, err);
	if (ret)
		return ret;
	ret = run_adapt(run, &(struct word_list){ 0 }, err);
	if (ret == ERROR_FEW_SAMPLES)
		return error_wrap(err, ret, "start with 'ndpipe label FOLDER --precision int8'");
	if (ret)
		return ret;
	return run_open_catalog(run, CATALOG_CREATE, err);
}

/*
 * All members must have one calibration. The store with the most photos says whether the choice
 * comes to int8, and with what calibration.
 */
static int add_calibration(struct run *run, struct model_use_request *request, struct error *err)
{
	struct peer_group *peer_group = &run->peer_group;
	struct calibration_result result;
	struct peer_request call = { .operation = &calibrate_operation,
				     .request = request,
				     .result = &result };
	bool may_be_int8 = request->choice.int8 >= INT8_ON;
	struct host *fullest = NULL;
	int64_t most = 0;
	int ret;

	peer_group_for_each(host, peer_group)
		may_be_int8 |= request->choice.int8 == INT8_AS_USUAL &&
			!strcmp(fields_text(host->member->report, "precision"), "int8");
	if (!may_be_int8)
		return 0;
	ret = run_call(run, &status_operation, &(struct view_request){ 0 }, NULL, err);
	if (ret)
		return ret;
	peer_group_for_each(host, peer_group) {
		const struct status_result *counts = host->result;

		if (counts && host->member->role & ROLE_STORE && counts->photos > most) {
			fullest = host;
			most = counts->photos;
		}
	}
	if (!fullest && request->choice.int8 == INT8_AS_USUAL)
		return 0;
	if (!fullest)
		return error_set(err, -ENODATA,
				 "int8 is calibrated on your photos, and no store that answered "
				 "has any yet");
	ret = host_call(fullest, &call, err);
	if (ret)
		return error_wrap(err, ret, "%s", fullest->member->name);
	request->choice.calibration = result.packed;
	return 0;
}

/* A model that no member would take is most likely mistyped, and is left for none. */
static int defer_requests(struct peer_group *peer_group, const struct model_use_request *request,
			  struct error *err)
{
	int ret = 0;

	peer_group_for_each(host, peer_group)
		if (host->state == HOST_REFUSED && !peer_group_answered(peer_group))
			return 0;
	peer_group_for_each(host, peer_group)
		if (!ret && host->state == HOST_AWAY)
			ret = host_defer(host, &model_use_operation, request, err);
	return ret;
}

int command_model_use(struct run *run, struct error *err)
{
	const struct options *options = &run->options;
	const char *model = options->arguments.count ? options->arguments.words[0] : options->model;
	enum int8_choice int8 = int8_choice_of(options->precision);
	char name[PATH_MAX];
	struct model_use_request request = {
		.choice = { .model = model ? name : NULL,
			    .fit = options->fit + 1,
			    .int8 = options->recalibrate ? INT8_ANEW : int8 },
	};
	int ret = 0;

	if (options->recalibrate && int8 == INT8_OFF)
		return usage_error(err, "--recalibrate goes with int8 only");
	if (!model && !request.choice.fit && !request.choice.int8 && !options->copies)
		return usage_error(
			err,
			"model use needs a model, --fit, --precision, or --copies always or never");
	if (!options->cluster)
		ret = prepare_here(run, model, err);
	else if (model)
		ret = name_for_cluster(name, model, err);
	if (!ret)
		ret = run_open_peer_group(run, ROLE_BOTH, err);
	if (!ret && options->cluster)
		ret = add_calibration(run, &request, err);
	if (!ret)
		ret = run_call(run, &model_use_operation, &request, NULL, err);
	if (ret)
		return ret;
	return defer_requests(&run->peer_group, &request, err);
}
