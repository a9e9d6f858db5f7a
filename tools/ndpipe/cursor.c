// SPDX-License-Identifier: MIT
#include "cursor.h"

#include "base/text.h"

int cursor_parse_number(int64_t *number, const char *text, struct error *err)
{
	static const struct setting since = { .name = "since", .most = INT64_MAX };

	return setting_number(number, &since, text, err) ? EXIT_USAGE : 0;
}

int cursor_parse(json_t *cursor, const char *text, struct error *err)
{
	for (const char *at = strcmp(text, "0") ? text : ""; *at; at += *at == ',') {
		char part[NODE_NAME_SIZE + TEXT_NUMBER_SIZE] = "", *colon;
		size_t length = strcspn(at, ",");
		int64_t number;

		if (length < sizeof(part))
			memcpy(part, at, length);
		colon = strchr(part, ':');
		if (colon)
			*colon = '\0';
		if (!colon || !node_name_valid(part) ||
		    cursor_parse_number(&number, colon + 1, err))
			return usage_error(
				err,
				"with --cluster, --since takes 0 or the cursor that --stats gave, not '%s'",
				text);
		if (json_object_set_new(cursor, part, json_integer(number)))
			return error_memory(err);
		at += length;
	}
	return 0;
}

int cursor_advance(struct peer_group *peer_group, json_t *cursor, struct error *err)
{
	char part[NODE_NAME_SIZE + TEXT_NUMBER_SIZE];
	struct bytes text = { 0 };
	const char *name;
	json_t *number;
	int ret;

	peer_group_for_each(host, peer_group)
		if (host_result(host, "cursor"))
			text.failed |=
				json_object_set_new(cursor, host->member->name,
						    json_integer((json_int_t)fields_count(
							    host->message.fields, "cursor")));
	json_object_foreach(cursor, name, number)
		bytes_add(&text, part,
			  snprintf(part, sizeof(part), "%s%s:%lld", text.size ? "," : "", name,
				   json_integer_value(number)));
	if (!text.size)
		bytes_add(&text, "0", 1);
	ret = text.failed ? error_memory(err) :
			    run_add_stats(run_of(peer_group),
					  json_pack("{ss%}", "cursor", text.data, text.size), err);
	bytes_release(&text);
	return ret;
}
