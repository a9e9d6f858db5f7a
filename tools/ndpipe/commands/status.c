// SPDX-License-Identifier: MIT
/* ndpipe status */
#include "base/log.h"
#include "base/text.h"
#include "cluster/overview.h"
#include "daemon/agent_socket.h"
#include "ingest/vocabulary_head.h"
#include "tools/ndpipe/hosts.h"

static void warn_of_members(struct peer_group *peer_group)
{
	peer_group_for_each(host, peer_group) {
		const struct member *member = host->member;

		if (*fields_text(member->report, "obstacle"))
			log_warning("%s: %s", member->name,
				    fields_text(member->report, "obstacle"));
		if (*fields_text(member->report, "problem"))
			log_warning("%s: %s", member->name, fields_text(member->report, "problem"));
		/* The totals are whole without a tuner. */
		host->spared = !(member->role & ROLE_STORE);
		if (host->spared && host->state)
			log_warning("the tuner %s is missing: %s", member->name,
				    host->reason.message);
	}
}

/* Name the command that would bring the catalog up to date, if any would. */
static int advise(struct catalog *catalog, uint64_t stale, bool has_agent, struct error *err)
{
	struct backbone usual;
	int ret = backbone_find_default(catalog, &usual, err);

	if (ret <= 0)
		return ret;
	if (stale && !has_agent)
		log_note("%s photo%s features from %s: run 'ndpipe label'", text_number(stale),
			 stale == 1 ? " lacks" : "s lack", usual.model);
	ret = vocabulary_applies(catalog, &usual, err);
	if (!ret)
		log_note("%s cannot read text. To search in everyday words, run 'ndpipe model "
			 "use " DEFAULT_MODEL "' and then 'ndpipe label'",
			 usual.model);
	if (ret > 0 && !has_agent)
		ret = vocabulary_is_changing(catalog, &usual, err);
	if (ret > 0 && !has_agent)
		log_note("some photos have the labels of an earlier vocabulary: run 'ndpipe "
			 "relabel'");
	return MIN(ret, 0);
}

int command_status(struct run *run, struct error *err)
{
	struct overview_options options = { .for_table = run->options.format == OUTPUT_TABLE };
	json_t *status;
	uint64_t stale;
	bool has_agent;
	int ret = run_open_peer_group(run, ROLE_BOTH, err);

	if (!ret)
		ret = overview_make(&status, &run->peer_group, options, err);
	if (ret)
		return ret;
	if (!run->cluster) {
		if (!catalog_exists(run->catalog))
			log_note("there is no catalog in %s yet", catalog_folder(run->catalog));
		json_object_set_new(status, "agent",
				    agent_ask_status(catalog_folder(run->catalog)) ?: json_null());
	}
	run->counts.photos = fields_number(status, "photos");
	stale = fields_number(status, "stale");
	has_agent = json_is_object(json_object_get(status, "agent"));
	ret = output_object(run->options.format, status, err);
	if (!ret)
		ret = output_flush(err);
	if (!ret && !run->cluster)
		ret = advise(run->catalog, stale, has_agent, err);
	warn_of_members(&run->peer_group);
	return ret;
}
