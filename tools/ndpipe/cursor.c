// SPDX-License-Identifier: MIT
#include "cursor.h"

#include "base/text.h"
#include "ops/export.h"

static int add_part(json_t *cursor, const char *name, const char *text, struct error *err)
{
	static const struct setting since = { .name = "since", .most = INT64_MAX };
	int64_t number;

	if (setting_number(&number, &since, text, err))
		return EXIT_USAGE;
	return json_object_set_new(cursor, name, json_integer(number)) ? error_memory(err) : 0;
}

int cursor_parse(json_t *cursor, const struct options *options, struct error *err)
{
	const char *text = options->since ?: "0";

	if (!options->cluster)
		return add_part(cursor, "", text, err);
	for (const char *at = strcmp(text, "0") ? text : ""; *at; at += *at == ',') {
		char part[NODE_NAME_SIZE + TEXT_NUMBER_SIZE] = "", *colon;
		size_t length = strcspn(at, ",");

		if (length < sizeof(part))
			memcpy(part, at, length);
		colon = strchr(part, ':');
		if (colon)
			*colon = '\0';
		if (!colon || !node_name_valid(part) || add_part(cursor, part, colon + 1, err))
			return usage_error(err,
					   "with --cluster, --since takes 0 or the cursor that "
					   "--stats gave, not '%s'",
					   text);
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

	peer_group_for_each(host, peer_group) {
		const struct export_result *result = host->result;

		if (result && peer_group->home) {
			run_of(peer_group)->cursor = result->cursor;
			return 0;
		}
		if (result &&
		    json_object_set_new(cursor, host->member->name, json_integer(result->cursor)))
			return error_memory(err);
	}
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
