// SPDX-License-Identifier: MIT
#include "cluster/peer_group.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/thread_pool.h"
#include "base/text.h"
#include "ops/common_types.h"

#define THREAD_LIMIT 1024
#define REASONS_QUOTED 4

bool peer_group_has_member(const struct peer_group *peer_group, const char *name)
{
	for (size_t i = 0; i < peer_group->member_count; i++)
		if (!strcmp(peer_group->members[i].name, name))
			return true;
	return false;
}

int peer_group_select(struct peer_group *peer_group, struct cluster *cluster, enum role roles,
		      const struct word_list *named, struct error *err)
{
	int ret =
		cluster_list(cluster, roles, &peer_group->members, &peer_group->member_count, err);

	if (ret)
		return ret;
	peer_group->cluster = cluster;
	peer_group->hosts = calloc(peer_group->member_count + 1, sizeof(*peer_group->hosts));
	if (!peer_group->hosts)
		return error_memory(err);
	for (size_t i = 0; i < peer_group->member_count; i++) {
		struct host host = { .peer_group = peer_group, .member = &peer_group->members[i] };

		if (!host.member->present)
			host.state = error_set(&host.reason, HOST_AWAY, "it is away");
		if (!named->count || word_list_has(named, host.member->name))
			peer_group->hosts[peer_group->count++] = host;
	}
	return 0;
}

int peer_group_of_self(struct peer_group *peer_group, struct node_host *home, const char *name,
		       struct error *err)
{
	peer_group->members = calloc(1, sizeof(*peer_group->members));
	peer_group->hosts = calloc(1, sizeof(*peer_group->hosts));
	if (!peer_group->members || !peer_group->hosts)
		return error_memory(err);
	*peer_group->members = (struct member){ .role = ROLE_STORE, .present = true };
	text_copy(peer_group->members->name, name);
	*peer_group->hosts =
		(struct host){ .peer_group = peer_group, .member = peer_group->members };
	peer_group->home = home;
	peer_group->member_count = peer_group->count = 1;
	return 0;
}

static void hang_up(struct host *host)
{
	if (host->reader.link)
		link_abort(host->reader.link);
	link_close(host->reader.link);
	host->reader.link = NULL;
	reply_release(&host->reader);
}

void host_fail(struct host *host, int code, const struct error *err)
{
	if (host->state == HOST_SOUND)
		host->state = code == ERROR_MALFORMED ? HOST_REFUSED : HOST_AWAY;
	host->code = code;
	host->reason = *err;
	host->result = NULL;
	hang_up(host);
}

struct peer_job {
	struct peer_group *peer_group;
	peer_task *run;
	void *context;
};

static int run_peer_task(void *context, size_t index, int thread, struct error *err)
{
	const struct peer_job *peer_job = context;
	struct host *host = &peer_job->peer_group->hosts[index];
	int ret = host->state || host->spared ? 0 : peer_job->run(host, peer_job->context, err);

	if (ret)
		host_fail(host, ret, err);
	return 0;
}

void peer_group_run(struct peer_group *peer_group, peer_task *run, void *context)
{
	thread_pool_run(
		&(struct thread_pool){ .threads = THREAD_LIMIT }, peer_group->count, run_peer_task,
		&(struct peer_job){ .peer_group = peer_group, .run = run, .context = context },
		&(struct error){ 0 });
}

int peer_group_check_present(const struct peer_group *peer_group, struct error *err)
{
	peer_group_for_each(host, peer_group)
		if (host->state || !host->absent)
			return 0;
	if (!peer_group->count)
		return 0;
	error_format(err, "no store has anything for this");
	peer_group_for_each(host, peer_group) {
		size_t length = strlen(err->message);

		if (host < peer_group->hosts + REASONS_QUOTED)
			snprintf(err->message + length, sizeof(err->message) - length,
				 "; %s says: %.200s", host->member->name, host->reason.message);
	}
	return ERROR_NOTHING_THERE;
}

bool peer_group_answered(const struct peer_group *peer_group)
{
	peer_group_for_each(host, peer_group)
		if (!host->state)
			return true;
	return false;
}

struct label_counts peer_group_counts(const struct peer_group *peer_group)
{
	struct label_counts counts = { 0 };

	peer_group_for_each(host, peer_group)
		struct_add_counts(&label_counts_type, &counts, &host->counts);
	return counts;
}

void peer_group_release(struct peer_group *peer_group)
{
	peer_group_for_each(host, peer_group) {
		hang_up(host);
		pool_release(&host->pool);
	}
	pool_release(&peer_group->pool);
	free(peer_group->hosts);
	members_free(peer_group->members, peer_group->member_count);
}
