// SPDX-License-Identifier: MIT
/* Bringing a catalog up to what the cluster has decided, whether or not its agent was there at the time. */
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "catalog/taught.h"
#include "cluster/round.h"
#include "cluster/update.h"
#include "label/trained.h"

#define LOOKS_PER_LEASE 4

struct wanted {
	const char *head;
	int version;
	struct digest digest;
};

static int fetch_from(struct cluster_node *node, struct site *site, const char *member,
		      const struct wanted *wanted, struct error *err)
{
	const struct backbone *backbone = site_backbone(site);
	char hex[DIGEST_HEX_SIZE];
	struct digest digest = { 0 };
	struct parcel update = { 0 };
	struct link *link = NULL;
	int base = 0, ret = update_find(site->catalog, backbone, wanted->head, &base, &digest, err);
	json_t *request =
		json_pack("{ss ss si si ss sb}", "kind", "update", "head", wanted->head, "version",
			  wanted->version, "base", ret > 0 ? base : 0, "base_digest",
			  digest_to_hex(&digest, hex), "trial", node->role & ROLE_TUNER);

	ret = MIN(ret, 0) ?: cluster_dial(node->cluster, member, ROLE_BOTH, &link, err);
	ret = ret ?: link_send(link, json_incref(request), (struct slice){ 0 }, err);
	ret = ret ?: call_hear(link, UPDATE_LIMIT, NULL, NULL, &update, NULL, err);
	link_close(link);
	ret = ret ?: update_install(site->catalog, backbone, &update, &wanted->digest, NULL, err);
	parcel_release(&update);
	json_decref(request);
	if (ret == ERROR_MALFORMED)
		log_warning("refused %s: %s", member, err->message);
	return ret ? error_wrap(err, ret, "%s", member) : 0;
}

/* Tuners are asked first, since they have every version and its trial. */
static int fetch(struct cluster_node *node, struct site *site, const struct wanted *wanted,
		 struct error *err)
{
	struct member *members;
	size_t count;
	int listed = cluster_list(node->cluster, ROLE_BOTH, &members, &count, err);
	int ret = listed ?: error_set(err, -ENOENT, "no other member is present");

	for (size_t i = 0; !listed && ret && !node_stopped(node) && i < 2 * count; i++) {
		const struct member *member = &members[i % count];

		if (member->present && !(member->role & ROLE_TUNER) == (i >= count) &&
		    strcmp(member->name, node_name(node)) != 0)
			ret = fetch_from(node, site, member->name, wanted, err);
	}
	members_free(members, count);
	return ret ? error_wrap(err, ret, "cannot get version %d of the head '%s' yet",
				wanted->version, wanted->head) :
		     0;
}

static int obtain(struct cluster_node *node, struct site *site, const char *head,
		  const json_t *entry, struct error *err)
{
	struct wanted wanted = { head, (int)fields_number(entry, "version") };
	struct digest digest;
	int ret;

	if (wanted.version < 1 || !digest_from_hex(&wanted.digest, fields_text(entry, "digest")))
		return error_malformed(err, "the ledger names a version without its digest");
	ret = update_find(site->catalog, site_backbone(site), head, &wanted.version, &digest, err);
	if (ret < 0 || (ret && digest_equal(&digest, &wanted.digest)))
		return MIN(ret, 0);
	return fetch(node, site, &wanted, err);
}

static int let_serve(struct site *site, const char *name, int version, struct error *err)
{
	int64_t backbone = site_backbone(site)->id;
	struct stored_head head = { 0 };
	int serving = 0, ret = version_find(site->catalog, backbone, name, &serving, &head.id, err);

	if (ret < 0 || serving == version)
		return MIN(ret, 0);
	ret = catalog_begin_write(site->catalog, err) ?:
		version_find(site->catalog, backbone, name, &version, &head.id, err);
	if (ret > 0)
		ret = head_publish(site->catalog, &head, err);
	ret = catalog_end(site->catalog, ret, err);
	if (!ret)
		log_note("version %d of the head '%s' now serves", version, name);
	return ret;
}

/* A tuner keeps the others too, for its history; but they may be gone everywhere, so it tries once. */
static int follow_head(struct cluster_node *node, struct site *site, const char *name,
		       const json_t *head, bool all, struct error *err)
{
	const json_t *versions = json_object_get(head, "versions");
	int serving = (int)fields_number(head, "serving"), ret = 0;

	if (serving)
		ret = obtain(node, site, name, ledger_version(head, serving), err) ?:
			let_serve(site, name, serving, err);
	for (size_t i = json_array_size(versions), left = VERSIONS_KEPT; all && i-- && left--;)
		if (!json_object_get(json_array_get(versions, i), "tainted"))
			obtain(node, site, name, json_array_get(versions, i), &(struct error){ 0 });
	return ret;
}

static int relabel_all(struct cluster_node *node, struct site *site, struct error *err)
{
	struct relabelling relabelling = { node->host->crew };
	struct course *courses = NULL;
	int64_t generation;
	size_t count = 0;
	int ret = heads_generation(site->catalog, &generation, err);

	if (!ret && generation != node->generation)
		ret = courses_list(site->catalog, &courses, &count, err);
	for (size_t i = 0; i < count; i++)
		ret = relabel(site, site_backbone(site), courses[i].head, &relabelling, err) ?: ret;
	free(courses);
	node->relabelled += relabelling.relabelled;
	if (!ret)
		node->generation = generation;
	return ret;
}

/* One head's trouble does not hold up the others. */
int follower_follow_heads(struct cluster_node *node, struct site *site, struct error *err)
{
	json_t *ledger, *head;
	const char *name;
	int ret = 0;
	bool all;

	pthread_mutex_lock(&node->following);
	ledger = ledger_value(&node->ledger);
	all = node->role & ROLE_TUNER && ledger != node->fetched;
	json_object_foreach(ledger_heads(ledger, site_backbone(site)), name, head)
		ret = follow_head(node, site, name, head, all, err) ?: ret;
	ret = taint_follow(site, ledger, err) ?: ret;
	json_decref(node->fetched);
	node->fetched = ledger;
	ret = relabel_all(node, site, err) ?: ret;
	pthread_mutex_unlock(&node->following);
	return ret;
}

/* A restored catalog forgets first, since a later order to teach may bring a photo back. */
static int obey(struct cluster_node *node, enum order_queue queue, bool followed, struct error *err)
{
	struct site *site;
	int ret = node->host->open_site(node->host, &site, err);

	if (ret)
		return ret;
	if (queue == QUEUE_PHOTOS && node->allowed & ROLE_STORE)
		ret = mirror_sync(&node->mirror, node->cluster, site->catalog, err);
	if (ret && node->mirror.behind)
		ret = ERROR_ORDER_WAITS;
	if (!ret)
		ret = orders_obey(node, site, queue, followed, err);
	node->host->close_site(site);
	return ret;
}

int follower_obey(struct cluster_node *node, enum order_queue queue, bool followed,
		  struct error *err)
{
	int ret;

	pthread_mutex_lock(&node->obeying[queue]);
	ret = obey(node, queue, followed, err);
	pthread_mutex_lock(&node->lock);
	node->obstacles[queue] = ret && ret != ERROR_NO_BOARD ? *err : (struct error){ 0 };
	pthread_mutex_unlock(&node->lock);
	pthread_mutex_unlock(&node->obeying[queue]);
	return ret;
}

static int obey_all(struct cluster_node *node, struct error *err)
{
	int ret = follower_obey(node, QUEUE_PHOTOS, false, err);

	if (ret == ERROR_NO_BOARD)
		return ret;
	return follower_obey(node, QUEUE_MODEL, false, err) ?: ret;
}

/* What the last look had caught up with. Keeping a new ledger changes the catalog too. */
struct bookmark {
	int64_t cursor, backbone;
	struct digest cluster_backbone;
};

static int follow_catalog(struct cluster_node *node, struct site *site, struct bookmark *mark,
			  struct error *err)
{
	struct bookmark now = { 0, site_backbone(site)->id, mark->cluster_backbone };
	int ret = photos_cursor(site->catalog, &now.cursor, err);

	if (ret || (now.cursor == mark->cursor && now.backbone == mark->backbone))
		return ret;
	ret = follower_follow_heads(node, site, err);
	ret = herald_update_report(node, site, err) ?: ret;
	if (!ret)
		*mark = now;
	return ret;
}

static int catch_up(struct cluster_node *node, struct bookmark *mark, bool read_board,
		    struct error *err)
{
	struct site *site;
	int ret = read_board ? obey_all(node, err) : 0;
	int opened = node->host->open_site(node->host, &site, err);

	if (opened)
		return opened;
	if (read_board && ret != ERROR_NO_BOARD)
		ret = ledger_follow(&node->ledger, site->catalog, err) ?: ret;
	ret = follow_catalog(node, site, mark, err) ?: ret;
	if (read_board && !ret)
		ret = follow_calibration(node, site, &mark->cluster_backbone, err);
	node->host->close_site(site);
	return ret;
}

/* The board is read when it is rung, and once a lease in case that was lost. */
void *follower_run(void *argument)
{
	struct cluster_node *node = argument;
	struct error err, earlier = { "" };
	struct bookmark mark = { 0 };
	uint64_t heard = 0;
	double next_read = 0, next_check = 0;

	while (!node_stopped(node)) {
		bool read_board = clock_seconds() >= next_read;
		int ret = catch_up(node, &mark, read_board, &err);

		if (clock_seconds() >= next_check) {
			round_drop_stalled(node);
			next_check = clock_seconds() + node_lease(node);
		}
		if (read_board && !ret)
			next_read = clock_seconds() + node_lease(node);
		if (ret != ERROR_NO_BOARD) /* the herald says so */
			node_complain(node, ret, &err, &earlier);
		if (!node_stopped(node) &&
		    board_wait(node->cluster->board, &heard, node_lease(node) / LOOKS_PER_LEASE))
			next_read = 0;
	}
	return NULL;
}
