// SPDX-License-Identifier: MIT
/* What the key-value store says of other hosts. An entry that makes no sense counts as none. */
#include <string.h>

#include "base/array.h"
#include "base/text.h"
#include "cluster/presence.h"

static bool read_role(struct cluster *cluster, const json_t *entry, struct member *member)
{
	member->role = role_from_name(fields_text(entry, "role")) & ROLE_BOTH;
	return member->role && !cluster_revoked(cluster, fields_text(entry, "serial"));
}

/* Returns whether it is present, and then the caller releases its report. */
static int read_presence(struct cluster *cluster, struct member *member, struct error *err)
{
	json_t *entry, *report;
	int ret = kv_get(cluster->kv, BUCKET_EXPIRING, kv_key(PRESENT_KEY, member->name), &entry,
			 NULL, err);

	member->present = ret > 0 && read_role(cluster, entry, member) &&
		!endpoint_parse_numeric(&member->endpoint, fields_text(entry, "address"), err) &&
		transport_from_name(&member->endpoint.transport, fields_text(entry, "transport"));
	report = json_object_get(entry, "report");
	if (member->present)
		member->report = json_is_object(report) ? json_incref(report) : json_object();
	json_decref(entry);
	return ret < 0 ? ret : member->present;
}

static int list_member(struct cluster *cluster, const char *name, enum role roles,
		       struct member **members, size_t *count, struct error *err)
{
	struct member member = { 0 };
	json_t *entry;
	int ret;

	text_copy(member.name, name);
	ret = read_presence(cluster, &member, err);
	if (!ret) {
		ret = kv_get(cluster->kv, BUCKET_DURABLE, kv_key(MEMBER_KEY, name), &entry, NULL,
			     err);
		if (ret > 0)
			ret = read_role(cluster, entry, &member);
		json_decref(entry);
	}
	if (ret > 0 && (member.role & roles)) {
		struct member *slot = array_append(*members, *count);

		if (slot) {
			*slot = member;
			return 0;
		}
		ret = error_memory(err);
	}
	json_decref(member.report);
	return MIN(ret, 0);
}

int cluster_list(struct cluster *cluster, enum role roles, struct member **members, size_t *count,
		 struct error *err)
{
	struct word_list keys;
	int ret;

	*members = NULL;
	*count = 0;
	ret = revocations_refresh(cluster, err);
	if (ret)
		return ret;
	ret = kv_list(cluster->kv, BUCKET_DURABLE, MEMBER_KEY, &keys, err);
	for (size_t i = 0; !ret && i < keys.count; i++) {
		const char *name = keys.words[i] + strlen(MEMBER_KEY ".");

		if (node_name_valid(name))
			ret = list_member(cluster, name, roles, members, count, err);
	}
	word_list_release(&keys);
	return ret;
}

void members_free(struct member *members, size_t count)
{
	for (size_t i = 0; i < count; i++)
		json_decref(members[i].report);
	free(members);
}

static int find_endpoint(struct cluster *cluster, const char *name, struct endpoint *endpoint,
			 struct error *err)
{
	struct member member = { 0 };
	int ret;

	text_copy(member.name, name);
	ret = read_presence(cluster, &member, err);
	json_decref(member.report);
	if (ret < 0)
		return ret;
	if (!ret)
		return error_set(err, -EHOSTDOWN, "it is away");
	*endpoint = member.endpoint;
	ret = peers_find(&cluster->peers, name, endpoint, err);
	if (endpoint->transport == TRANSPORT_AUTO && member.endpoint.transport == TRANSPORT_TCP)
		endpoint->transport = TRANSPORT_TCP;
	return MIN(ret, 0);
}

static int check_revocation(struct cluster *cluster, const struct identity *host, struct error *err)
{
	if (cluster_revoked(cluster, host->serial))
		return error_set(err, -EKEYREVOKED, "its certificate was revoked");
	return 0;
}

int cluster_dial(struct cluster *cluster, const char *name, enum role role, struct link **link,
		 struct error *err)
{
	struct endpoint endpoint;
	int ret;

	*link = NULL;
	ret = node_name_check(name, err);
	if (ret)
		return ret;
	ret = revocations_refresh(cluster, err);
	if (ret)
		return ret;
	ret = presence_ensure(cluster, err);
	if (ret)
		return ret;
	ret = find_endpoint(cluster, name, &endpoint, err);
	if (ret)
		return ret;
	ret = link_dial(link, cluster->credentials, name, &endpoint, err);
	if (ret)
		return ret;
	ret = check_revocation(cluster, link_peer(*link), err);
	if (!ret && !(link_peer(*link)->role & role))
		ret = error_set(err, -EKEYREJECTED, "its certificate is for the role %s, not %s",
				role_name(link_peer(*link)->role), role_name(role));
	if (ret) {
		link_abort(*link);
		link_close(*link);
		*link = NULL;
	}
	return ret;
}

static int is_in_kv(struct cluster *cluster, const char *kind, const struct identity *host,
		    struct error *err)
{
	json_t *entry;
	int ret = kv_get(cluster->kv, BUCKET_EXPIRING, kv_key(kind, host->name), &entry, NULL, err);

	if (ret > 0)
		ret = !strcmp(fields_text(entry, "serial"), host->serial);
	json_decref(entry);
	return ret;
}

int cluster_admit(struct cluster *cluster, const struct identity *caller, struct error *err)
{
	int ret = revocations_refresh(cluster, err);

	/* A revocation that is known already holds even while NATS is down. */
	if (check_revocation(cluster, caller, err))
		return -EKEYREVOKED;
	if (ret)
		return ret;
	ret = is_in_kv(cluster, PRESENT_KEY, caller, err);
	if (!ret)
		ret = is_in_kv(cluster, COMMAND_KEY, caller, err);
	if (!ret)
		return error_set(err, -EKEYREVOKED, "NATS does not know it as a member");
	return MIN(ret, 0);
}
