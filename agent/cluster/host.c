// SPDX-License-Identifier: MIT
/* One call at a time to one member of a fleet. */
#include "cluster/fleet.h"
#include "cluster/mirror.h"
#include "cluster/orders.h"

/* The largest answer in one piece is an exam's marks. */
#define ANSWER_LIMIT (16 * MIB)

void host_hang_up(struct host *host)
{
	if (host->link)
		link_abort(host->link);
	link_close(host->link);
	host->link = NULL;
	parcel_release(&host->held);
}

void host_fail(struct host *host, int code, const struct error *err)
{
	if (host->state == HOST_SOUND)
		host->state = code == ERROR_MALFORMED ? HOST_REFUSED : HOST_AWAY;
	host->code = code;
	host->reason = *err;
	host->has_row = false;
	host_hang_up(host);
}

static bool is_answering(const struct host *host)
{
	return host->link || host->held.fields;
}

static int ask_at_home(struct host *host, json_t *fields, struct slice data, struct error *err)
{
	struct parcel request = { fields, { (uint8_t *)data.data, data.size } };
	int ret;

	parcel_release(&host->parcel);
	ret = services_answer_here(host->fleet->home, &request, &host->parcel.data, &host->held,
				   err);
	host->cargo = (struct cargo){ bytes_slice(&host->parcel.data) };
	json_decref(fields);
	return ret;
}

int host_ask(struct host *host, json_t *fields, struct slice data, struct error *err)
{
	int ret;

	if (host->fleet->home)
		return ask_at_home(host, fields, data, err);
	ret = cluster_dial(host->fleet->cluster, host->member->name, host->member->role,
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
	return code == -ECANCELED || code == ERROR_ORDER_WAITS || code == ERROR_NO_BOARD ||
		code == -ENOSPC || code == -EDQUOT || code == -EROFS;
}

/* Returns 1 with a part, or 0 with the result. */
static int hear(struct host *host, struct error *err)
{
	bool refused;
	int ret;

	if (!host->link) {
		host->parcel = host->held;
		host->held = (struct parcel){ 0 };
		return 0;
	}
	ret = call_hear(host->link, ANSWER_LIMIT, stop_at_part, NULL, &host->parcel, &refused, err);
	if (refused && !will_pass(ret))
		host->state = HOST_REFUSED;
	return ret;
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
	while (is_answering(host) && !host->cargo.rest.size) {
		int ret;

		parcel_release(&host->parcel);
		ret = hear(host, err);
		if (ret < 0)
			return ret;
		host->cargo = (struct cargo){ bytes_slice(&host->parcel.data) };
		if (!ret)
			take_result(host);
	}
	return is_answering(host);
}

int host_finish(struct host *host, struct error *err)
{
	int ret = host_next(host, err);

	return ret > 0 ? error_malformed(err, "it was not asked for") : ret;
}

json_t *host_result(const struct host *host, const char *key)
{
	return host->state || is_answering(host) ? NULL : json_object_get(host->parcel.fields, key);
}

int host_save_mirror(struct host *host, void *context, struct error *err)
{
	return mirror_save(host->fleet->cluster, host->member->name, err);
}

int host_order(struct host *host, const struct parcel *request, struct error *err)
{
	int ret = orders_leave(host->fleet->cluster, host->member->name, request, err);

	host->ordered = !ret;
	return ret ? error_wrap(err, ret, "cannot leave this for %s", host->member->name) : 0;
}
