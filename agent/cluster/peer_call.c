// SPDX-License-Identifier: MIT
/* One call at a time to one member of a peer group. */
#include "cluster/peer_group.h"
#include "cluster/forgotten_mirror.h"
#include "cluster/deferred_requests.h"

/* The largest answer in one piece is an evaluation's marks. */
#define ANSWER_LIMIT (16 * MIB)

void host_hang_up(struct host *host)
{
	if (host->link)
		link_abort(host->link);
	link_close(host->link);
	host->link = NULL;
	message_release(&host->held);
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
	struct message request = { fields, { (uint8_t *)data.data, data.size } };
	int ret;

	message_release(&host->message);
	ret = services_answer_here(host->peer_group->home, &request, &host->message.data,
				   &host->held, err);
	host->payload = (struct codec_reader){ bytes_slice(&host->message.data) };
	json_decref(fields);
	return ret;
}

int host_ask(struct host *host, json_t *fields, struct slice data, struct error *err)
{
	int ret;

	if (host->peer_group->home)
		return ask_at_home(host, fields, data, err);
	ret = cluster_dial(host->peer_group->cluster, host->member->name, host->member->role,
			   &host->link, err);
	host->payload = (struct codec_reader){ 0 };
	if (ret) {
		host->link = NULL;
		json_decref(fields);
		return ret;
	}
	host->transport = transport_name(link_transport(host->link));
	return link_send(host->link, fields, data, err);
}

static int stop_at_part(void *context, struct message *message, struct error *err)
{
	return strcmp(message_kind(message), "part") ?
		error_malformed(err, "it was not asked for") :
		1;
}

/* Such a host is as good as away, and so gets a deferred request. */
static bool will_pass(int code)
{
	return code == -ECANCELED || code == ERROR_REQUEST_WAITS || code == ERROR_NO_KV ||
		code == -ENOSPC || code == -EDQUOT || code == -EROFS;
}

/* Returns 1 with a part, or 0 with the result. */
static int hear(struct host *host, struct error *err)
{
	bool refused;
	int ret;

	if (!host->link) {
		host->message = host->held;
		host->held = (struct message){ 0 };
		return 0;
	}
	ret = call_hear(host->link, ANSWER_LIMIT, stop_at_part, NULL, &host->message, &refused,
			err);
	if (refused && !will_pass(ret))
		host->state = HOST_REFUSED;
	return ret;
}

static void take_result(struct host *host)
{
	const char *absence = json_string_value(json_object_get(host->message.fields, "absent"));

	link_close(host->link);
	host->link = NULL;
	host->absent = absence;
	if (absence)
		error_format(&host->reason, "%s", absence);
}

int host_next(struct host *host, struct error *err)
{
	while (is_answering(host) && !host->payload.rest.size) {
		int ret;

		message_release(&host->message);
		ret = hear(host, err);
		if (ret < 0)
			return ret;
		host->payload = (struct codec_reader){ bytes_slice(&host->message.data) };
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
	return host->state || is_answering(host) ? NULL :
						   json_object_get(host->message.fields, key);
}

int host_save_mirror(struct host *host, void *context, struct error *err)
{
	return mirror_save(host->peer_group->cluster, host->member->name, err);
}

int host_defer(struct host *host, const struct message *request, struct error *err)
{
	int ret = deferred_add(host->peer_group->cluster, host->member->name, request, err);

	host->ordered = !ret;
	return ret ? error_wrap(err, ret, "cannot leave this for %s", host->member->name) : 0;
}
