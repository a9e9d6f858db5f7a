// SPDX-License-Identifier: MIT
#include "http/stores.h"

#include "exchange/records.h"
#include "exchange/rows.h"

struct cluster *stores_cluster(const struct request *request)
{
	struct cluster *cluster = request->front->cluster;

	return cluster && (cluster->credentials->self.role & ROLE_TUNER) ? cluster : NULL;
}

int stores_open(struct fleet *fleet, struct request *request, enum role roles, struct error *err)
{
	const struct front *front = request->front;
	int ret;

	if (!stores_cluster(request))
		return fleet_muster_alone(
			fleet, front->agent->host,
			front->cluster ? front->cluster->credentials->self.name : "", err);
	ret = fleet_muster(fleet, front->cluster, roles, &(struct word_list){ 0 }, err);
	if (ret)
		request->reply.status = MHD_HTTP_SERVICE_UNAVAILABLE;
	return ret;
}

int stores_find(struct host **found, struct fleet *fleet, struct request *request,
		const char *named, struct error *err)
{
	*found = NULL;
	fleet_for_each(host, fleet)
		if (named ? !strcmp(named, host->member->name) : fleet->count == 1)
			*found = host;
	if (*found)
		return 0;
	if (named)
		return refuse(request, MHD_HTTP_NOT_FOUND, err,
			      "this agent knows no store named '%.80s'", named);
	return refuse(request, MHD_HTTP_BAD_REQUEST, err,
		      "each store has its own ids: give the photo's 'host' too");
}

int stores_ask(struct fleet *fleet, json_t *fields, struct bytes *data, bool finish,
	       struct error *err)
{
	struct parcel request = { fields, data ? *data : (struct bytes){ 0 } };
	int ret = fleet_ask(fleet, &request, finish, err);

	parcel_release(&request);
	return ret;
}

int stores_failure(const struct host *host, struct request *request, struct error *err)
{
	if (!host->state)
		return 0;
	*err = host->reason;
	if (host->fleet->home)
		return host->code;
	if (host->state == HOST_AWAY)
		request->reply.status = MHD_HTTP_SERVICE_UNAVAILABLE;
	return error_wrap(err, host->code ?: -EHOSTDOWN, "%s", host->member->name);
}

json_t *stores_describe_row(const struct host *host)
{
	return rows_describe(&host->row.row, host->fleet->home ? NULL : host->member->name);
}

int stores_reply(const struct fleet *fleet, struct request *request, json_t *fields,
		 struct error *err)
{
	json_t *missing = json_array();
	int failed = json_object_set_new(fields, "missing", missing);
	const struct host *lost = NULL;
	bool answered = false;

	fleet_for_each(host, fleet) {
		if (host->spared)
			continue;
		answered |= !host->state;
		lost = host->state ? host : lost;
		if (host->state && !failed)
			failed = json_array_append_new(
				missing,
				json_pack("{ss so}", "name", host->member->name, "reason",
					  records_string(host->reason.message)));
	}
	if (!failed && (answered || !lost))
		return reply_json(request, fields, err);
	json_decref(fields);
	return failed ? error_memory(err) : stores_failure(lost, request, err);
}
