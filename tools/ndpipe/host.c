// SPDX-License-Identifier: MIT
/* One call at a time to one member of a fleet. */
#include "cluster/orders.h"
#include "fleet.h"

/* The largest answer in one piece is an exam's marks. */
#define ANSWER_LIMIT (16 * MIB)

void host_hang_up(struct host *host)
{
	if (host->link)
		link_abort(host->link);
	link_close(host->link);
	host->link = NULL;
}

void host_fail(struct host *host, int code, const struct error *err)
{
	if (host->state == HOST_SOUND)
		host->state = code == ERROR_MALFORMED ? HOST_REFUSED : HOST_AWAY;
	host->reason = *err;
	host->has_row = false;
	host_hang_up(host);
}

int host_ask(struct host *host, json_t *fields, struct slice data, struct error *err)
{
	int ret = cluster_dial(host->fleet->run->cluster, host->member->name, host->member->role,
			       &host->link, err);

	host->cargo = (struct cargo){ 0 };
	if (ret) {
		host->link = NULL;
		json_decref(fields);
		return ret;
	}
	host->transport = transport_name(link_transport(host->link));
	return link_send(host->link, fields, data, err);
}

static int stop_at_part(void *context, struct parcel *parcel, struct error *err)
{
	return strcmp(parcel_kind(parcel), "part") ? error_malformed(err, "it was not asked for") :
						     1;
}

/* Such a host is as good as away, and so gets an order. */
static bool will_pass(int code)
{
	return code == -ECANCELED || code == ERROR_ORDER_WAITS || code == ERROR_NO_BOARD;
}

static void take_result(struct host *host)
{
	const char *absence = json_string_value(json_object_get(host->parcel.fields, "absent"));

	link_close(host->link);
	host->link = NULL;
	host->absent = absence;
	if (absence)
		error_format(&host->reason, "%s", absence);
}

int host_next(struct host *host, struct error *err)
{
	while (host->link && !host->cargo.rest.size) {
		bool refused;
		int ret;

		parcel_release(&host->parcel);
		ret = call_hear(host->link, ANSWER_LIMIT, stop_at_part, NULL, &host->parcel,
				&refused, err);
		if (refused && !will_pass(ret))
			host->state = HOST_REFUSED;
		if (ret < 0)
			return ret;
		host->cargo = (struct cargo){ bytes_slice(&host->parcel.data) };
		if (!ret)
			take_result(host);
	}
	return !!host->link;
}

int host_finish(struct host *host, struct error *err)
{
	int ret = host_next(host, err);

	return ret > 0 ? error_malformed(err, "it was not asked for") : ret;
}

json_t *host_result(const struct host *host, const char *key)
{
	return host->state || host->link ? NULL : json_object_get(host->parcel.fields, key);
}

int host_order(struct host *host, const struct parcel *request, struct error *err)
{
	int ret = orders_leave(host->fleet->run->cluster, host->member->name, request, err);

	host->ordered = !ret;
	return ret ? error_wrap(err, ret, "cannot leave this for %s", host->member->name) : 0;
}

int host_print_row(struct host *host, struct error *err)
{
	struct run *run = host->fleet->run;

	run->counts.photos++;
	run->counts.reused += !!host->row.row.model;
	if (rows_write_hosted(stdout, run->options.format, &host->row.row, host->member->name))
		return error_memory(err);
	return ferror(stdout) ? error_errno(err, "cannot write the results") : 0;
}
