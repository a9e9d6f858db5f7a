// SPDX-License-Identifier: MIT
#include "cluster/shared_vocabulary.h"

#include <time.h>

#include "base/log.h"
#include "head/vocabulary.h"

/* Durable: { "serial": NUMBER, "text": TEXT }, as in struct vocabulary_request. */
#define VOCABULARY_KEY "vocabulary"

/* Returns 1, or 0 if it has never been changed. The text is in @pool. */
static int load_last_change(struct vocabulary_request *change, struct cluster *cluster,
			    struct memory_pool *pool, struct error *err)
{
	json_t *value;
	int ret = cluster_get_sealed(cluster, VOCABULARY_KEY, ROLES_IN_CHARGE, &value, NULL, err);

	*change = (struct vocabulary_request){ 0 };
	if (ret <= 0)
		return ret;
	if (!pool_adopt_json(pool, value))
		return error_memory(err);
	change->serial = fields_number(value, "serial");
	change->text = json_string_value(json_object_get(value, "text"));
	if (change->serial < 1 || change->serial == INT64_MAX || !change->text)
		return error_malformed(err, "the vocabulary lacks its serial number or its text");
	return 1;
}

/* A command can replace a value that is not genuine, or whose signer has been removed. */
static int load_for_command(struct vocabulary_request *change, struct peer_group *members,
			    struct error *err)
{
	int ret = load_last_change(change, members->cluster, &members->pool, err);

	if (ret >= 0 || ret == ERROR_NO_KV || ret == -ENOMEM)
		return MIN(ret, 0);
	log_warning("ignored the vocabulary that NATS has: %s", err->message);
	*change = (struct vocabulary_request){ 0 };
	return 0;
}

/* With no change on record, the first member's stands for the cluster's. */
static int find_present(const char **text, struct peer_group *members,
			const struct vocabulary_request *last, struct error *err)
{
	struct vocabulary_text first = { 0 };
	struct peer_request call = { .operation = &vocabulary_show_operation, .result = &first };
	int ret = peer_group_call(members, &call, err);

	if (!last->text)
		*text = first.text;
	else
		*text = *last->text ? last->text : vocabulary_built_in();
	return ret;
}

int shared_vocabulary_show(struct peer_group *members, const char **text, struct error *err)
{
	struct vocabulary_request last;
	int ret = load_for_command(&last, members, err);

	if (!ret)
		ret = find_present(text, members, &last, err);
	if (ret)
		return ret;
	peer_group_for_each(host, members) {
		const struct vocabulary_text *own = host->result;

		if (own && strcmp(own->text, *text) != 0)
			log_warning("%s has another vocabulary: 'ndpipe vocabulary use --cluster' "
				    "gives one to every member whose model reads text",
				    host->member->name);
	}
	return 0;
}

/* Every member gets the whole text, so that they agree even if they did not before. */
static int extend(const char **text, struct peer_group *members,
		  const struct vocabulary_request *last, struct error *err)
{
	const char *present;
	int ret = find_present(&present, members, last, err);

	if (ret)
		return ret;
	if (!present)
		return error_set(err, -EHOSTDOWN, "no member has answered with its vocabulary");
	*text = vocabulary_join(present, *text, &members->pool);
	return *text ? 0 : error_memory(err);
}

static int store_change(struct cluster *cluster, const struct vocabulary_request *change,
			struct error *err)
{
	json_t *value =
		json_pack("{sI ss}", "serial", (json_int_t)change->serial, "text", change->text);
	int ret =
		value ? cluster_put_sealed(cluster, VOCABULARY_KEY, value, err) : error_memory(err);

	json_decref(value);
	if (ret)
		return error_wrap(err, ret,
				  "members that are away or join later will not get this "
				  "vocabulary, so run the command again");
	kv_notify(cluster->kv);
	return 0;
}

int shared_vocabulary_change(struct peer_group *members, const struct vocabulary_request *request,
			     struct error *err)
{
	struct vocabulary_request last, change = { .text = request->text };
	struct peer_request call = { .operation = &vocabulary_change_operation,
				     .request = &change };
	int ret = load_for_command(&last, members, err);

	if (!ret && request->extends)
		ret = extend(&change.text, members, &last, err);
	if (ret)
		return ret;
	/* From the clock, so that it still grows after NATS has lost its storage. */
	change.serial = MAX((int64_t)time(NULL) << 20, last.serial + 1);
	ret = peer_group_call(members, &call, err);
	if (ret)
		return ret;
	peer_group_for_each(host, members)
		if (host->state == HOST_REFUSED && !peer_group_answered(members))
			return 0;
	ret = store_change(members->cluster, &change, err);
	peer_group_for_each(host, members)
		if (!ret && host->state)
			log_note("%s will take up this vocabulary by itself when it can",
				 host->member->name);
	return ret;
}

int shared_vocabulary_follow(struct cluster *cluster, struct operation_call *call,
			     struct error *err)
{
	struct vocabulary_request change;
	int ret;

	if (!model_has_text(call->ctx->labeller->model))
		return 0;
	ret = load_last_change(&change, cluster, call->pool, err);
	change.only_if_newer = true;
	if (ret > 0)
		ret = vocabulary_change_operation.run(call, &change, NULL, err);
	return ret ? error_wrap(err, ret, "cannot take up the cluster's vocabulary") : 0;
}
