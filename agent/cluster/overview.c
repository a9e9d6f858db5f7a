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
			json_pack("{ss so sI sI sI sI ss?}", "head", head->head, "version", version,
				  "taught", (json_int_t)head->taught, "flagged",
				  (json_int_t)head->flagged, "deleted", (json_int_t)head->deleted,
				  "stale", (json_int_t)head->stale, "kind",
				  head_kind_name(head->kind)));
	}
	failed |= add_counts(status, &total);
	failed |= json_object_set_new(status, "heads", heads);
	return failed ? error_memory(err) : 0;
}

static json_t *describe_heads(json_t *heads)
{
	json_t *described = json_object(), *head;
	const char *name;

	json_object_foreach(heads, name, head) {
		json_int_t version = MAX(fields_number(head, "version"), 0);

		if (head_check_name(name, &(struct error){ 0 }))
			continue;
		json_object_set_new(described, name,
				    json_pack("{sI so}", "version", version, "digest",
					      text_in(head, "digest")));
	}
	return described;
}

/* The commands that leave deferred requests, by the kind of those. */
static const struct {
	const char *kind, *command;
} ordered[] = { { "forget", "forget" },
		{ "teach", "teach" },
		{ "edit", "label edit" },
		{ "use", "model use" } };

static json_t *describe_pending(const struct member *member, json_t *orders)
{
	json_t *pending = json_object(), *kind;
	const char *key;

	for (size_t i = 0; i < ARRAY_SIZE(ordered); i++) {
		json_int_t count = !strcmp(ordered[i].kind, "forget") &&
			json_is_true(json_object_get(member->report, "behind"));

		json_object_foreach(orders, key, kind)
			count += deferred_is_for(key, member->name) &&
				!strcmp(json_string_value(kind), ordered[i].kind);
		if (count)
			json_object_set_new(pending, ordered[i].command, json_integer(count));
	}
	return pending;
}

/* For a table, the heads' versions or the orders' counts become "custom 3, pets 1". */
static int shorten(json_t *node, const char *column)
{
	char line[200] = "";
	const char *name;
	json_t *value;

	json_object_foreach(json_object_get(node, column), name, value) {
		json_int_t number = json_integer_value(json_object_get(value, "version") ?: value);
		size_t length = strlen(line);

		snprintf(line + length, sizeof(line) - length, "%s%s %s", length ? ", " : "", name,
			 text_number(number));
	}
	return json_object_set_new(node, column, *line ? json_string(line) : json_null());
}

static bool leads(const struct member *member)
{
	return (member->role & ROLE_TUNER) &&
		json_is_true(json_object_get(member->report, "leader"));
}

/* @orders is NULL if they are not known. */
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
				      describe_heads(json_object_get(report, "heads")));
	failed |= json_object_set_new(node, "problem", text_in(report, "problem"));
	failed |= json_object_set_new(node, "pending",
				      orders ? describe_pending(member, orders) : json_null());
	failed |= json_object_set_new(node, "obstacle", text_in(report, "obstacle"));
	if (for_table) {
		failed |= shorten(node, "heads");
		failed |= shorten(node, "pending");
		for (size_t i = 0; i < ARRAY_SIZE(details); i++)
			json_object_del(node, details[i]);
	}
	if (failed)
		json_decref(node);
	return failed ? NULL : node;
}

static int describe_cluster(json_t *status, struct peer_group *peer_group, bool for_table,
			    struct error *err)
{
	json_t *nodes = json_array(), *orders = json_object();
	bool known = !deferred_list(peer_group->cluster, NULL, orders, &(struct error){ 0 });
	int failed = add_totals(status, peer_group, err);

	peer_group_for_each(host, peer_group) {
		failed |= json_array_append_new(
			nodes, describe_node(host, known ? orders : NULL, for_table));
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
