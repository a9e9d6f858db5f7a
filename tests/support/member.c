// SPDX-License-Identifier: MIT
/*
 * member FOLDER agent|command [PEER...]
 *
 * Puts a cluster's functions in a test's hands. Each line of input is a JSON object whose "do"
 * names an action, and is answered by a line with a "code" and either "result" or "error". So is
 * the opening.
 */
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/thread.h"
#include "cluster/cluster.h"
#include "rpc/crypto/signed_json.h"

static struct cluster *cluster;
static struct acceptor *acceptor;
static struct endpoint listening;
static uint64_t heard;
static json_t *request, *result;

static json_t *field(const char *name)
{
	return json_object_get(request, name);
}

static const char *text(const char *name)
{
	return json_string_value(field(name)) ?: "";
}

static enum bucket bucket(void)
{
	return json_is_true(field("fleeting")) ? BUCKET_EXPIRING : BUCKET_DURABLE;
}

static int get(struct error *err)
{
	uint64_t revision;
	json_t *value;
	int ret = kv_get(cluster->kv, bucket(), text("key"), &value, &revision, err);

	result = json_pack("[o? I]", value, (json_int_t)revision);
	return ret;
}

static int put(struct error *err)
{
	return kv_put(cluster->kv, bucket(), text("key"), field("value"), err);
}

static int swap(struct error *err)
{
	uint64_t revision = json_integer_value(field("revision"));
	int ret = kv_swap(cluster->kv, bucket(), text("key"), field("value"), &revision, err);

	result = json_integer((json_int_t)revision);
	return ret;
}

static int erase(struct error *err)
{
	return kv_erase(cluster->kv, bucket(), text("key"), err);
}

static int list(struct error *err)
{
	struct word_list keys;
	int ret = kv_list(cluster->kv, bucket(), text("key"), &keys, err);

	result = json_array();
	for (size_t i = 0; i < keys.count; i++)
		json_array_append_new(result, json_string(keys.words[i]));
	word_list_release(&keys);
	return ret;
}

static int ring(struct error *err)
{
	kv_notify(cluster->kv);
	return 0;
}

static int wait_for_ring(struct error *err)
{
	result = json_boolean(kv_wait(cluster->kv, &heard, json_number_value(field("seconds"))));
	return 0;
}

static void echo(void *context, struct link *link)
{
	struct message message = { 0 };
	struct error err;
	int ret = cluster_admit(cluster, link_peer(link), &err);

	while (!ret) {
		ret = link_receive(link, &message, LINK_FRAME_LIMIT, &err);
		if (!ret)
			ret = link_send(link, message.kind, bytes_slice(&message.data), &err);
		bytes_release(&message.data);
	}
	if (ret != -EPIPE)
		log_warning("%s: %s", link_peer(link)->name, err.message);
}

static int start_listening(struct error *err)
{
	int ret = endpoint_parse(&listening, text("address"), err);

	if (!ret)
		ret = acceptor_open(&acceptor, cluster->credentials, &listening, echo, NULL, err);
	result = json_integer(endpoint_port(&listening));
	return ret;
}

static int announce(struct error *err)
{
	return cluster_announce(cluster, role_from_name(text("role")), &listening, field("report"),
				err);
}

static int list_members(struct error *err)
{
	struct member *members;
	size_t count;
	int ret = cluster_list(cluster, role_from_name(text("role")), &members, &count, err);

	result = json_object();
	for (struct member *one = members; count && one < members + count; one++)
		json_object_set_new(result, one->name,
				    !one->present ?
					    json_null() :
					    json_pack("{ss ss ss sO}", "role", role_name(one->role),
						      "address", endpoint_text(&one->endpoint),
						      "transport",
						      transport_name(one->endpoint.transport),
						      "report", one->report));
	members_free(members, count);
	return ret;
}

static int bounce(struct link *link, struct slice data, struct error *err)
{
	struct message back = { 0 };
	int ret = link_send(link, "echo", data, err);

	if (!ret)
		ret = link_receive(link, &back, LINK_FRAME_LIMIT, err);
	if (!ret &&
	    (back.data.size != data.size ||
	     (data.size && memcmp(back.data.data, data.data, data.size) != 0)))
		ret = error_set(err, -EIO, "other bytes came back");
	bytes_release(&back.data);
	return ret;
}

struct caller {
	struct thread thread;
	json_t *result;
	struct error err;
	int code;
};

/* Have "size" bytes echoed, "times" times, with a "pause" before each. */
static void *call_once(void *argument)
{
	struct timespec pause = { json_integer_value(field("pause")) };
	size_t size = json_integer_value(field("size"));
	struct caller *caller = argument;
	uint8_t *data = malloc(size + 1);
	struct link *link;
	double start;
	int ret = cluster_dial(cluster, text("name"), role_from_name(text("role")), &link,
			       &caller->err);

	for (size_t i = 0; i < size; i++)
		data[i] = i % 251;
	start = clock_seconds();
	for (json_int_t i = 0; !ret && i < json_integer_value(field("times")); i++) {
		if (pause.tv_sec)
			nanosleep(&pause, NULL);
		ret = bounce(link, (struct slice){ data, size }, &caller->err);
	}
	if (!ret)
		caller->result = json_pack(
			"{ss sI sf}", "transport", transport_name(link_transport(link)), "bytes",
			(json_int_t)link_bytes(link), "seconds", clock_seconds() - start);
	link_close(link);
	free(data);
	caller->code = ret;
	return NULL;
}

/* On as many "links" at once. */
static int call(struct error *err)
{
	size_t count = json_integer_value(field("links")) ?: 1;
	struct caller *callers = calloc(count, sizeof(*callers));
	int ret = 0;

	for (size_t i = 0; !ret && i < count; i++)
		ret = thread_start(&callers[i].thread, "caller", call_once, &callers[i], err);
	for (size_t i = 0; i < count; i++) {
		thread_join(&callers[i].thread);
		json_decref(result);
		result = callers[i].result;
		if (callers[i].code)
			ret = error_set(err, callers[i].code, "%s", callers[i].err.message);
	}
	free(callers);
	return ret;
}

static int seal(struct error *err)
{
	result = seal_make(cluster->credentials, text("purpose"), field("value"));
	return 0;
}

static int unseal(struct error *err)
{
	return cluster_unseal(cluster, text("purpose"), field("value"),
			      role_from_name(text("role")), &result, NULL, err);
}

static int act(struct error *err)
{
	static const struct {
		const char *name;
		int (*function)(struct error *err);
	} actions[] = {
		{ "get", get },
		{ "put", put },
		{ "swap", swap },
		{ "erase", erase },
		{ "list", list },
		{ "ring", ring },
		{ "wait", wait_for_ring },
		{ "listen", start_listening },
		{ "announce", announce },
		{ "members", list_members },
		{ "call", call },
		{ "seal", seal },
		{ "unseal", unseal },
	};

	for (size_t i = 0; i < ARRAY_SIZE(actions); i++)
		if (!strcmp(actions[i].name, text("do")))
			return actions[i].function(err);
	return error_set(err, -ENOSYS, "no such action");
}

static void answer(int ret, const struct error *err)
{
	json_t *line = json_pack("{si so? ss*}", "code", MAX(-ret, 0), "result", result, "error",
				 ret < 0 ? err->message : NULL);

	json_dumpf(line, stdout, JSON_COMPACT);
	putchar('\n');
	fflush(stdout);
	json_decref(line);
	result = NULL;
}

static void print_remark(enum log_level level, const char *message)
{
	fprintf(stderr, "%s%s\n", log_prefix(level), message);
}

int main(int argc, char **argv)
{
	struct word_list peers = { argv + 3, argc - 3 };
	struct cluster_options options = { argv[1], !strcmp(argv[2], "agent"), true, &peers };
	struct error err;
	char *line = NULL;
	size_t room = 0;

	log_set_sink(print_remark);
	answer(cluster_open(&cluster, &options, &err), &err);
	while (cluster && getline(&line, &room, stdin) > 0) {
		request = json_loads(line, 0, NULL);
		answer(act(&err), &err);
		json_decref(request);
	}
	free(line);
	acceptor_close(acceptor);
	cluster_close(cluster);
	return 0;
}
