// SPDX-License-Identifier: MIT
/* ndpipe model use, pull and list with --cluster, which tuners take part in too */
#include "ops/status.h"
#include "tools/ndpipe/across.h"

/* A folder need not be on this machine, but is found from here if it is given as relative. */
static int put_model(struct bytes *data, const char *given, struct error *err)
{
	char name[PATH_MAX];
	int ret =
		given && model_resolve_name(name, given, err) ? path_absolute(name, given, err) : 0;

	codec_put_text(data, given && !ret ? name : NULL);
	return ret;
}

/* A model that no member would take is most likely mistyped, and is left for none. */
static int defer_requests(struct peer_group *peer_group, const struct message *request,
			  struct error *err)
{
	int ret = 0;

	peer_group_for_each(host, peer_group)
		if (host->state == HOST_REFUSED && !peer_group_answered(peer_group))
			return 0;
	peer_group_for_each(host, peer_group)
		if (!ret && host->state == HOST_AWAY)
			ret = host_defer(host, request, err);
	return ret;
}

/* Of those that answer; NULL if none has a photo. */
static struct host *find_fullest_store(struct peer_group *peer_group)
{
	struct host *fullest = NULL;
	uint64_t most = 0;

	peer_group_for_each(host, peer_group) {
		const struct status_result *status = host->result;
		uint64_t photos = status ? status->photos : 0;

		if (host->member->role & ROLE_STORE && photos > most) {
			fullest = host;
			most = photos;
		}
	}
	return fullest;
}

/*
 * The store with the most photos says whether the choice comes to int8, and with what calibration.
 */
static int add_calibration(struct peer_group *peer_group, struct bytes *choice,
			   enum int8_choice int8, struct error *err)
{
	struct peer_request status = { .operation = &status_operation,
				       .request = &(struct view_request){ 0 } };
	int ret = peer_group_call(peer_group, &status, err);
	struct host *store = find_fullest_store(peer_group);

	if (ret || (!store && int8 == INT8_AS_USUAL))
		return ret;
	if (!store)
		return error_set(err, -ENODATA,
				 "int8 is calibrated on your photos, and no store that answered "
				 "has any yet");
	ret = host_ask(store, json_pack("{ss}", "kind", "calibrate"), bytes_slice(choice), err) ?:
		host_finish(store, err);
	if (ret)
		return error_wrap(err, ret, "%s", store->member->name);
	bytes_add(choice, store->message.data.data, store->message.data.size);
	return 0;
}

static bool anyone_runs_int8(const struct peer_group *peer_group)
{
	peer_group_for_each(host, peer_group)
		if (!strcmp(fields_text(host->member->report, "precision"), "int8"))
			return true;
	return false;
}

int command_model_use_across(struct run *run, struct error *err)
{
	const struct options *options = &run->options;
	const char *model = options->arguments.count ? options->arguments.words[0] : options->model;
	enum int8_choice int8 =
		options->recalibrate ? INT8_ANEW : int8_choice_of(options->precision);
	struct message request = { json_pack("{ss}", "kind", "use") };
	struct peer_group peer_group = { 0 };
	int ret = model_use_check(options, err) ?: put_model(&request.data, model, err);

	ret = ret ?: peer_group_open(&peer_group, run, ROLE_BOTH, err);
	codec_put_number(&request.data, options->fit + 1);
	codec_put_number(&request.data, int8);
	if (!ret && (int8 ? int8 != INT8_OFF : anyone_runs_int8(&peer_group)))
		ret = add_calibration(&peer_group, &request.data, int8, err);
	ret = ret						 ?:
		peer_group_ask(&peer_group, &request, true, err) ?:
		defer_requests(&peer_group, &request, err);
	message_release(&request);
	return peer_group_close(&peer_group, ret, err);
}

/*
 * Takes the fields named by @columns, which end with "host", from each model that a member lists.
 */
static int print_models(struct peer_group *peer_group, const char *const *columns,
			struct error *err)
{
	json_t *list = json_array();
	int failed = 0;

	peer_group_for_each(host, peer_group) {
		const json_t *models = host_result(host, "models");

		for (size_t i = 0; i < json_array_size(models); i++) {
			json_t *row = json_object();

			for (const char *const *column = columns; column[1]; column++)
				failed |= json_object_set(
					row, *column,
					json_object_get(json_array_get(models, i), *column) ?:
						json_null());
			failed |= json_object_set_new(row, "host", json_string(host->member->name));
			failed |= json_array_append_new(list, row);
		}
	}
	if (failed)
		json_decref(list);
	return output_list(run_of(peer_group)->options.format, columns, failed ? NULL : list, err);
}

/* This releases @request. */
static int ask_for_models(struct run *run, struct message *request, const char *const *columns,
			  int status, struct error *err)
{
	struct peer_group peer_group = { 0 };
	int ret = status ?: peer_group_open(&peer_group, run, ROLE_BOTH, err);

	ret = ret						?:
		peer_group_ask(&peer_group, request, true, err) ?:
		print_models(&peer_group, columns, err);
	message_release(request);
	return peer_group_close(&peer_group, ret, err);
}

int command_model_pull_across(struct run *run, struct error *err)
{
	static const char *const columns[] = { "model", "folder", "host", NULL };
	const struct options *options = &run->options;
	struct message request = { json_pack("{ss}", "kind", "pull") };
	int ret = 0;

	if (options->model && !options->arguments.count)
		ret = put_model(&request.data, options->model, err);
	for (size_t i = 0; !ret && i < options->arguments.count; i++)
		ret = put_model(&request.data, options->arguments.words[i], err);
	return ask_for_models(run, &request, columns, ret, err);
}

int command_model_list_across(struct run *run, struct error *err)
{
	static const char *const columns[] = { "model", "fit",	"default", "photos",
					       "int8",	"host", "copies",  NULL };
	struct message request = { json_pack("{ss}", "kind", "models") };

	return ask_for_models(run, &request, columns, 0, err);
}
