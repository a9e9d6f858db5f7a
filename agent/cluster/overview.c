// SPDX-License-Identifier: MIT
#include "cluster/overview.h"

#include "base/text.h"
#include "cluster/deferred_requests.h"

static const char *const count_names[] = { "photos",  "distinct", "stale", "skipped",
					   "deleted", "taught",	  "bytes" };

/* What a member says is shown only if it has the expected type. */
static json_t *text_in(const json_t *object, const char *key)
{
	json_t *value = json_object_get(object, key);

	return json_is_string(value) ? json_incref(value) : json_null();
}

static json_t *count_in(const json_t *object, const char *key)
{
	return object ? json_integer((json_int_t)fields_count(object, key)) : json_null();
}

/* These return zero or -1, as jansson does. */
static int add_count(json_t *sums, const json_t *object, const char *key)
{
	uint64_t sum = fields_count(sums, key) + fields_count(object, key);

	return json_object_set_new(sums, key, json_integer((json_int_t)sum));
}

static int add_head(json_t *heads, const json_t *head)
{
	const char *name = json_string_value(json_object_get(head, "head")) ?: "";
	json_t *sums = json_object_get(heads, name);
	struct error ignored;

	if (head_check_name(name, &ignored))
		return 0;
	if (!sums) {
		sums = json_pack("{ss sn}", "head", name, "version");
		if (json_object_set_new(heads, name, sums))
			return -1;
	}
	if (fields_count(head, "version") > fields_count(sums, "version") &&
	    json_object_set_new(sums, "version", count_in(head, "version")))
		return -1;
	return add_count(sums, head, "taught") | add_count(sums, head, "flagged") |
		add_count(sums, head, "deleted") | add_count(sums, head, "stale");
}

/* Over the stores alone: a tuner's catalog holds no photos of its own. */
static int add_totals(json_t *status, const struct peer_group *peer_group)
{
	json_t *heads = json_object(), *list = json_array(), *head;
	const char *name;
	int failed = 0;

	for (size_t i = 0; i < ARRAY_SIZE(count_names); i++)
		failed |= add_count(status, NULL, count_names[i]);
	peer_group_for_each(host, peer_group) {
		const json_t *summary =
			host->member->role & ROLE_STORE ? host_result(host, "summary") : NULL;
		const json_t *own = json_object_get(summary, "heads");

		for (size_t i = 0; i < ARRAY_SIZE(count_names); i++)
			failed |= add_count(status, summary, count_names[i]);
		for (size_t i = 0; i < json_array_size(own); i++)
			failed |= add_head(heads, json_array_get(own, i));
	}
	json_object_foreach(heads, name, head)
		failed |= json_array_append(list, head);
	json_decref(heads);
	return failed | json_object_set_new(status, "heads", list);
}

/* People get "custom 3, pets 1". */
static json_t *describe_heads(json_t *heads, bool for_people)
{
	json_t *described = json_object(), *head;
	char line[200] = "";
	struct error ignored;
	const char *name;

	json_object_foreach(heads, name, head) {
		size_t length = strlen(line);

		if (head_check_name(name, &ignored))
			continue;
		snprintf(line + length, sizeof(line) - length, "%s%s %s", length ? ", " : "", name,
			 text_number(fields_count(head, "version")));
		json_object_set_new(described, name,
				    json_pack("{so so}", "version", count_in(head, "version"),
					      "digest", text_in(head, "digest")));
	}
	if (!for_people)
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

/* People get "forget 1, teach 2". */
static json_t *describe_pending(const struct member *member, json_t *orders, bool for_people)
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
	if (!for_people)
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

static json_t *describe_node(const struct host *host, json_t *orders, bool for_people)
{
	static const char *const details[] = { "leader",  "backbone", "problem", "distinct",
					       "skipped", "deleted",  "bytes",	 "obstacle" };
	const struct member *member = host->member;
	const json_t *summary = host_result(host, "summary"), *report = member->report;
	json_t *node = json_pack(
		"{ss ss sb sb ss? ss? so so so}", "name", member->name, "role",
		role_name(member->role), "present", member->present, "leader", leads(member),
		"address", member->present ? endpoint_text(&member->endpoint) : NULL, "transport",
		host->transport, "device", text_in(report, "device"), "model",
		text_in(report, "model"), "backbone", text_in(report, "backbone"));
	int failed = 0;

	for (size_t i = 0; i < ARRAY_SIZE(count_names); i++)
		failed |= json_object_set_new(node, count_names[i],
					      count_in(summary, count_names[i]));
	failed |= json_object_set_new(node, "heads",
				      describe_heads(json_object_get(report, "heads"), for_people));
	failed |= json_object_set_new(node, "problem", text_in(report, "problem"));
	failed |=
		json_object_set_new(node, "pending", describe_pending(member, orders, for_people));
	failed |= json_object_set_new(node, "obstacle", text_in(report, "obstacle"));
	for (size_t i = 0; for_people && i < ARRAY_SIZE(details); i++)
		json_object_del(node, details[i]);
	if (failed)
		json_decref(node);
	return failed ? NULL : node;
}

json_t *overview_make(const struct peer_group *peer_group, bool for_people)
{
	json_t *status = json_pack("{sn}", "leader"), *nodes = json_array();
	json_t *orders = list_deferred(peer_group);
	int failed = add_totals(status, peer_group);

	peer_group_for_each(host, peer_group) {
		failed |= json_array_append_new(nodes, describe_node(host, orders, for_people));
		if (leads(host->member))
			failed |= json_object_set_new(status, "leader",
						      json_string(host->member->name));
	}
	json_decref(orders);
	failed |= json_object_set_new(status, "nodes", nodes);
	if (failed)
		json_decref(status);
	return failed ? NULL : status;
}
