// SPDX-License-Identifier: MIT
#include "cluster/overview.h"

#include "base/text.h"
#include "cluster/deferred_requests.h"
#include "ops/status.h"

/* What a member says is shown only if it has the expected type. */
static json_t *text_in(const json_t *object, const char *key)
{
	json_t *value = json_object_get(object, key);

	return json_is_string(value) ? json_incref(value) : json_null();
}

/* Add the counts in @status to @object, or nulls if @status is NULL. Returns zero or -1. */
static int add_counts(json_t *object, const struct status_result *status)
{
	static const char *const names[] = { "photos",	"distinct", "stale", "skipped",
					     "deleted", "taught",   "bytes" };
	json_t *all = status ? status_to_json(status) : NULL;
	int failed = status && !all;

	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		failed |= json_object_set(object, names[i],
					  json_object_get(all, names[i]) ?: json_null());
	json_decref(all);
	return failed ? -1 : 0;
}

/* Over the stores alone: a tuner's catalog holds no photos of its own. */
static int add_totals(json_t *status, struct peer_group *peer_group, struct error *err)
{
	const void **results = pool_calloc(&peer_group->pool, peer_group->count, sizeof(void *));
	struct merge_input input = { .results = results, .pool = &peer_group->pool };
	struct status_result total;
	json_t *heads;
	int failed;

	if (!results)
		return error_memory(err);
	peer_group_for_each(host, peer_group)
		if (host->result && host->member->role & ROLE_STORE)
			results[input.count++] = host->result;
	failed = operation_merge(&status_operation, &total, &input, err);
	heads = json_array();
	for (size_t i = 0; i < total.head_count; i++) {
		const struct head_status *head = &total.heads[i];
		json_t *version = head->version ? json_integer(head->version) : json_null();

		failed |= json_array_append_new(
			heads,
			json_pack("{ss so sI sI sI sI}", "head", head->head, "version", version,
				  "taught", (json_int_t)head->taught, "flagged",
				  (json_int_t)head->flagged, "deleted", (json_int_t)head->deleted,
				  "stale", (json_int_t)head->stale));
	}
	failed |= add_counts(status, &total);
	failed |= json_object_set_new(status, "heads", heads);
	return failed ? error_memory(err) : 0;
}

/* A table gets "custom 3, pets 1". */
static json_t *describe_heads(json_t *heads, bool for_table)
{
	json_t *described = json_object(), *head;
	char line[200] = "";
	struct error ignored;
	const char *name;

	json_object_foreach(heads, name, head) {
		json_int_t version = MAX(fields_number(head, "version"), 0);
		size_t length = strlen(line);

		if (head_check_name(name, &ignored))
			continue;
		snprintf(line + length, sizeof(line) - length, "%s%s %s", length ? ", " : "", name,
			 text_number(version));
		json_object_set_new(described, name,
				    json_pack("{sI so}", "version", version, "digest",
					      text_in(head, "digest")));
	}
	if (!for_table)
		return described;
	json_decref(described);
	return *line ? json_string(line) : json_null();
}

/* The commands that leave deferred requests, by the kind of those. */
static const struct {
	const char *kind, *command;
} ordered[] = { { "forget", "forget" }, { "teach", "teach" }, { "use", "model use" } };

static size_t count_pending(const struct member *member, json_t *orders, const char *wanted)
{
	size_t count = 0;
	const char *key;
	json_t *kind;

	json_object_foreach(orders, key, kind)
		count += deferred_is_for(key, member->name) &&
			!strcmp(json_string_value(kind), wanted);
	if (!strcmp(wanted, "forget") && json_is_true(json_object_get(member->report, "behind")))
		count++;
	return count;
}

/* A table gets "forget 1, teach 2". */
static json_t *describe_pending(const struct member *member, json_t *orders, bool for_table)
{
	json_t *pending;
	char line[200] = "";

	if (!orders)
		return json_null();
	pending = json_object();
	for (size_t i = 0; i < ARRAY_SIZE(ordered); i++) {
		size_t count = count_pending(member, orders, ordered[i].kind),
		       length = strlen(line);

		if (!count)
			continue;
		snprintf(line + length, sizeof(line) - length, "%s%s %s", length ? ", " : "",
			 ordered[i].command, text_number(count));
		json_object_set_new(pending, ordered[i].command, json_integer((json_int_t)count));
	}
	if (!for_table)
		return pending;
	json_decref(pending);
	return *line ? json_string(line) : json_null();
}

/* NULL if they are not known. */
static json_t *list_deferred(const struct peer_group *peer_group)
{
	json_t *orders = json_object();

	if (!deferred_list(peer_group->cluster, NULL, orders, &(struct error){ 0 }))
		return orders;
	json_decref(orders);
	return NULL;
}

static bool leads(const struct member *member)
{
	return (member->role & ROLE_TUNER) &&
		json_is_true(json_object_get(member->report, "leader"));
}

static json_t *describe_node(const struct host *host, json_t *orders, bool for_table)
{
	static const char *const details[] = { "leader",  "backbone", "problem", "distinct",
					       "skipped", "deleted",  "bytes",	 "obstacle" };
	const struct member *member = host->member;
	const json_t *report = member->report;
	json_t *node = json_pack(
		"{ss ss sb sb ss? ss? so so so}", "name", member->name, "role",
		role_name(member->role), "present", member->present, "leader", leads(member),
		"address", member->present ? endpoint_text(&member->endpoint) : NULL, "transport",
		host->transport, "device", text_in(report, "device"), "model",
		text_in(report, "model"), "backbone", text_in(report, "backbone"));
	int failed = add_counts(node, host->result);

	failed |= json_object_set_new(node, "heads",
				      describe_heads(json_object_get(report, "heads"), for_table));
	failed |= json_object_set_new(node, "problem", text_in(report, "problem"));
	failed |= json_object_set_new(node, "pending", describe_pending(member, orders, for_table));
	failed |= json_object_set_new(node, "obstacle", text_in(report, "obstacle"));
	for (size_t i = 0; for_table && i < ARRAY_SIZE(details); i++)
		json_object_del(node, details[i]);
	if (failed)
		json_decref(node);
	return failed ? NULL : node;
}

static int describe_cluster(json_t *status, struct peer_group *peer_group, bool for_table,
			    struct error *err)
{
	json_t *nodes = json_array(), *orders = list_deferred(peer_group);
	int failed = add_totals(status, peer_group, err);

	peer_group_for_each(host, peer_group) {
		failed |= json_array_append_new(nodes, describe_node(host, orders, for_table));
		if (leads(host->member))
			failed |= json_object_set_new(status, "leader",
						      json_string(host->member->name));
	}
	json_decref(orders);
	failed |= json_object_set_new(status, "nodes", nodes);
	return failed ? error_memory(err) : 0;
}

int overview_make(json_t **status, struct peer_group *peer_group, struct overview_options options,
		  struct error *err)
{
	struct view_request request = { .quick = options.quick };
	struct peer_request call = { .operation = &status_operation, .request = &request };
	int ret = peer_group_call(peer_group, &call, err);

	*status = NULL;
	if (ret)
		return ret;
	if (peer_group->home) {
		*status = status_to_json(peer_group->hosts->result);
		return *status ? 0 : error_memory(err);
	}
	*status = json_pack("{sn}", "leader");
	ret = describe_cluster(*status, peer_group, options.for_table, err);
	if (ret) {
		json_decref(*status);
		*status = NULL;
	}
	return ret;
}
