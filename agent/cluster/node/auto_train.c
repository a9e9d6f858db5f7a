// SPDX-License-Identifier: MIT
/*
 * When the tuner trains automatically: by the rules of one machine, on the stores' head states
 * added up.
 */
#include <string.h>

#include "base/text.h"
#include "cluster/node/remote_session.h"
#include "train/drift.h"

static int newest_version(const json_t *head)
{
	const json_t *versions = json_object_get(head, "versions");
	int newest = 0;

	for (size_t i = 0; i < json_array_size(versions); i++)
		newest = MAX(newest, (int)fields_number(json_array_get(versions, i), "version"));
	return newest;
}

const char *schedule_reason(struct cluster_node *node, const struct backbone *backbone,
			    const char *name, json_t *head_states)
{
	json_t *registry = registry_value(&node->registry);
	const json_t *head = json_object_get(registry_heads(registry, backbone), name);
	struct head_progress progress = { .head_state.last_version =
						  registry_last_number(registry, name),
					  .serving.number = (int)fields_number(head, "serving"),
					  .latest.number = newest_version(head) };
	const json_t *newest = registry_version(head, progress.latest.number);
	bool held_back = newest && !json_object_get(newest, "published");
	const char *reason = NULL, *store;
	json_t *head_state;

	json_object_foreach(head_states, store, head_state) {
		int64_t latest = fields_number(head_state, "latest");
		bool missed = registry_version_missed(newest, store) &&
			fields_number(head_state, "taught");

		progress.pending += MIN(MAX(fields_number(head_state, "pending"), 0), INT32_MAX);
		progress.error_drift |= json_is_true(json_object_get(head_state, "errors"));
		progress.feature_drift |= json_is_true(json_object_get(head_state, "shift"));
		if (latest > progress.latest.number && latest <= progress.head_state.last_version)
			reason = "a round that was cut short";
		else if (missed || (latest < progress.latest.number && held_back))
			reason = "a store that has returned";
	}
	json_decref(registry);
	return head_retraining_reason(&progress, node->host->retrain_after) ?: reason;
}

bool schedule_find(struct cluster_node *node, const struct backbone *backbone,
		   const struct member *members, size_t count, const char *after,
		   char head[HEAD_NAME_SIZE])
{
	json_t *by_head = json_object(), *head_states, *head_state;
	char hex[DIGEST_HEX_SIZE];
	const char *name;

	for (const struct member *member = members; member < members + count; member++) {
		if (!(member->role & ROLE_STORE) ||
		    strcmp(fields_text(member->report, "backbone"),
			   digest_to_hex(&backbone->key, hex)) != 0)
			continue;
		json_object_foreach(json_object_get(member->report, "courses"), name, head_state) {
			if (!json_object_get(by_head, name))
				json_object_set_new(by_head, name, json_object());
			json_object_set(json_object_get(by_head, name), member->name, head_state);
		}
	}

	*head = '\0';
	json_object_foreach(by_head, name, head_states)
		if (strcmp(name, after) > 0 && (!*head || strcmp(name, head) < 0) &&
		    !head_check_name(name, &(struct error){ 0 }) &&
		    schedule_reason(node, backbone, name, head_states))
			text_copy_sized(head, HEAD_NAME_SIZE, name);
	json_decref(by_head);
	return *head;
}
