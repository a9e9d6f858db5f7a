// SPDX-License-Identifier: MIT
#include "cluster/fleet.h"

#include <stdlib.h>

#include "base/crew.h"
#include "base/text.h"
#include "tasks/gather.h"

#define THREAD_LIMIT 1024
#define REASONS_QUOTED 4

bool fleet_has_member(const struct fleet *fleet, const char *name)
{
	for (size_t i = 0; i < fleet->member_count; i++)
		if (!strcmp(fleet->members[i].name, name))
			return true;
	return false;
}

int fleet_muster(struct fleet *fleet, struct cluster *cluster, enum role roles,
		 const struct word_list *named, struct error *err)
{
	int ret = cluster_list(cluster, roles, &fleet->members, &fleet->member_count, err);

	if (ret)
		return ret;
	fleet->cluster = cluster;
	fleet->hosts = calloc(fleet->member_count + 1, sizeof(*fleet->hosts));
	if (!fleet->hosts)
		return error_memory(err);
	for (size_t i = 0; i < fleet->member_count; i++) {
		struct host host = { fleet, &fleet->members[i] };

		if (!host.member->present)
			host.state = error_set(&host.reason, HOST_AWAY, "it is away");
		if (!named->count || word_list_has(named, host.member->name))
			fleet->hosts[fleet->count++] = host;
	}
	return 0;
}

int fleet_muster_alone(struct fleet *fleet, struct node_host *home, const char *name,
		       struct error *err)
{
	fleet->members = calloc(1, sizeof(*fleet->members));
	fleet->hosts = calloc(1, sizeof(*fleet->hosts));
	if (!fleet->members || !fleet->hosts)
		return error_memory(err);
	*fleet->members = (struct member){ .role = ROLE_STORE, .present = true };
	text_copy(fleet->members->name, name);
	*fleet->hosts = (struct host){ fleet, fleet->members };
	fleet->home = home;
	fleet->member_count = fleet->count = 1;
	return 0;
}

struct mission {
	struct fleet *fleet;
	errand *run;
	void *context;
};

static int run_errand(void *context, size_t index, int thread, struct error *err)
{
	const struct mission *mission = context;
	struct host *host = &mission->fleet->hosts[index];
	int ret = host->state || host->spared ? 0 : mission->run(host, mission->context, err);

	if (ret < 0)
		host_fail(host, ret, err);
	return 0;
}

void fleet_run(struct fleet *fleet, errand *run, void *context)
{
	crew_run(&(struct crew){ THREAD_LIMIT }, fleet->count, run_errand,
		 &(struct mission){ fleet, run, context }, &(struct error){ 0 });
}

/* Hearing the start of the answer here has the waits for silent hosts overlap. */
static int send_request(struct host *host, void *context, struct error *err)
{
	const struct parcel *request = context;

	return host_ask(host, json_deep_copy(request->fields), bytes_slice(&request->data), err) ?:
		host_next(host, err);
}

static int await_result(struct host *host, void *context, struct error *err)
{
	return host_finish(host, err);
}

int fleet_ask(struct fleet *fleet, const struct parcel *request, bool finish, struct error *err)
{
	int ret = request->fields && !request->data.failed ? 0 : error_memory(err);

	if (!ret)
		fleet_run(fleet, send_request, (void *)request);
	if (!ret && finish)
		fleet_run(fleet, await_result, NULL);
	return ret;
}

static bool has_record(struct host *host)
{
	struct error err;
	int ret = host_next(host, &err);

	if (ret < 0)
		host_fail(host, ret, &err);
	return ret > 0;
}

static int take_record(struct host *host, errand *take, void *context, struct error *err)
{
	int ret = take(host, context, err);

	if (ret != ERROR_MALFORMED)
		return ret;
	host_fail(host, ret, err);
	return 0;
}

int fleet_drain(struct fleet *fleet, errand *take, void *context, struct error *err)
{
	int ret = 0;

	fleet_for_each(host, fleet)
		while (!ret && has_record(host))
			ret = take_record(host, take, context, err);
	return ret;
}

static int read_row(struct host *host, void *context, struct error *err)
{
	host->has_row = true;
	host->rows++;
	return cargo_take_row(&host->cargo, &host->row, err);
}

static int advance(struct host *host, struct error *err)
{
	host->has_row = false;
	return has_record(host) ? take_record(host, read_row, NULL, err) : 0;
}

int fleet_best_first(const struct row *a, const struct row *b)
{
	return ORDER(b->match, a->match);
}

int fleet_in_turn(const struct row *a, const struct row *b)
{
	return ORDER(container_of(a, struct host, row.row)->rows,
		     container_of(b, struct host, row.row)->rows);
}

int fleet_merge(struct fleet *fleet, row_order *order, errand *take, void *context,
		struct error *err)
{
	int ret = 0;

	fleet_for_each(host, fleet)
		ret = ret ?: advance(host, err);
	while (!ret) {
		struct host *first = NULL;

		fleet_for_each(host, fleet)
			if (host->has_row && (!first || order(&host->row.row, &first->row.row) < 0))
				first = host;
		if (!first)
			break;
		ret = take_record(first, take, context, err) ?: advance(first, err);
	}
	return ret;
}

int fleet_check_present(const struct fleet *fleet, struct error *err)
{
	fleet_for_each(host, fleet)
		if (host->state || !host->absent)
			return 0;
	if (!fleet->count)
		return 0;
	error_format(err, "no store has anything for this");
	fleet_for_each(host, fleet) {
		size_t length = strlen(err->message);

		if (host < fleet->hosts + REASONS_QUOTED)
			snprintf(err->message + length, sizeof(err->message) - length,
				 "; %s says: %.200s", host->member->name, host->reason.message);
	}
	return ERROR_NOTHING_THERE;
}

bool fleet_answered(const struct fleet *fleet)
{
	fleet_for_each(host, fleet)
		if (!host->state)
			return true;
	return false;
}

uint64_t fleet_sum(const struct fleet *fleet, const char *key)
{
	uint64_t sum = 0;

	fleet_for_each(host, fleet)
		if (host_result(host, key))
			sum += fields_count(host->parcel.fields, key);
	return sum;
}

void fleet_release(struct fleet *fleet)
{
	fleet_for_each(host, fleet) {
		host_hang_up(host);
		parcel_release(&host->parcel);
		free(host->row.labels);
	}
	free(fleet->hosts);
	members_free(fleet->members, fleet->member_count);
}
