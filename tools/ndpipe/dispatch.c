// SPDX-License-Identifier: MIT
/*
 * Listed labels take two calls. First each store says which of their paths it has, and what photo is
 * there. Then it gets the labels that have turned out to be its own.
 */
#include "dispatch.h"

#include <stdlib.h>

#include "base/array.h"
#include "base/log.h"
#include "base/text.h"
#include "cluster/deferred_requests.h"
#include "ops/evaluation.h"

#define CALL_DATA_LIMIT (LINK_FRAME_LIMIT / 2)

/* What the stores have said about one label. */
struct route {
	enum finding best;
	struct digest digest;
	const struct host *holder; /* the first whose finding is the best */
	const struct host *serving_version; /* one whose finding is as good, but is another photo */
};

struct find {
	const struct label_item *label_item;
	enum finding finding;
	struct digest digest;
};

/* One store's part in it. */
struct share {
	const struct label_item **label_list;
	size_t count, done;
	struct find *finds; /* in the order of @label_list */
	size_t find_count;
	json_t *results;
};

struct routing {
	struct dispatch *dispatch;
	struct route *routes; /* by label */
	struct share *shares; /* by host */
	pthread_mutex_t lock; /* guards the run's counts */
};

static struct share *share_of(const struct routing *routing, const struct host *host)
{
	return &routing->shares[host - host->peer_group->hosts];
}

static struct route *route_of(const struct routing *routing, const struct label_item *label_item)
{
	return &routing->routes[label_item - routing->dispatch->label_list.items];
}

static void add_counts(struct routing *routing, const struct host *host)
{
	pthread_mutex_lock(&routing->lock);
	counts_add(&run_of(host->peer_group)->counts, host->message.fields);
	pthread_mutex_unlock(&routing->lock);
}

static json_t *make_fields(const struct dispatch *dispatch, const char *kind,
			   enum label_item_origin origin)
{
	const struct teach_options *options = &dispatch->options;

	return json_pack("{ss sb si sb sb sb}", "kind", kind, "exam", dispatch->evaluation,
			 "origin", origin, "replace", options->replace, "negative",
			 options->negative, "remove", options->remove);
}

/* A store that is away may have a copy of what another holds, and then learns the same. */
static void put_label_item(struct bytes *data, const struct routing *routing,
			   const struct host *host, const struct label_item *label_item)
{
	const struct route *route = route_of(routing, label_item);
	struct label_item copy = *label_item;

	copy.pinned = host->state && !label_item->host && route->best >= FOUND_PHOTO;
	if (copy.pinned)
		copy.digest = route->digest;
	codec_put_label_item(data, &copy);
}

/* Pack the share's next labels, up to about @limit bytes and to the end of a path's. Returns where they end. */
static size_t pack(struct bytes *data, const struct routing *routing, const struct host *host,
		   size_t limit)
{
	const struct dispatch *dispatch = routing->dispatch;
	const struct share *share = share_of(routing, host);
	size_t end = share->done;

	data->size = 0;
	codec_put_text(data, dispatch->options.head);
	codec_put_text(data, dispatch->options.group);
	codec_put_text(data, *dispatch->folder ? dispatch->folder : NULL);
	codec_put_text(data, dispatch->label_list.source);
	while (end < share->count &&
	       (data->size < limit || end == share->done ||
		!strcmp(share->label_list[end]->path, share->label_list[end - 1]->path)))
		put_label_item(data, routing, host, share->label_list[end++]);
	return end;
}

static int compare_label_items(const void *first, const void *second)
{
	const struct label_item *const *a = first, *const *b = second;

	return strcmp((*a)->path, (*b)->path) ?: ORDER(*a, *b);
}

/* @data holds the share's labels from its @done up to @end. */
typedef int delivery(struct routing *routing, struct host *host, const struct bytes *data,
		     size_t end, struct error *err);

/* If they take several pieces they are sorted, since --replace must see all of a path's at once. */
static int deliver(struct routing *routing, struct host *host, size_t limit, delivery *send,
		   struct error *err)
{
	struct share *share = share_of(routing, host);
	struct bytes data = { 0 };
	int ret;

	if (pack(&data, routing, host, limit) < share->count)
		qsort(share->label_list + share->done, share->count - share->done,
		      sizeof(const struct label_item *), compare_label_items);
	do {
		size_t end = pack(&data, routing, host, limit);

		ret = data.failed ? error_memory(err) : send(routing, host, &data, end, err);
		if (!ret)
			share->done = end;
	} while (!ret && share->done < share->count);
	bytes_release(&data);
	return ret;
}

static int send_locate(struct routing *routing, struct host *host, const struct bytes *data,
		       size_t end, struct error *err)
{
	struct share *share = share_of(routing, host);
	int64_t place = -1, count = (int64_t)(end - share->done);
	int ret = host_ask(host, make_fields(routing->dispatch, "locate", LABEL_ITEMS_LISTED),
			   bytes_slice(data), err);

	while (!ret && (ret = host_next(host, err)) > 0) {
		struct find *find = array_append(share->finds, share->find_count);

		if (!find)
			return error_memory(err);
		place = codec_take_number(&host->payload, place + 1, count - 1);
		find->finding = codec_take_number(&host->payload, FOUND_UNUSABLE, FOUND_DIGEST);
		codec_take_bytes(&host->payload, &find->digest, sizeof(find->digest));
		ret = codec_check(&host->payload, err);
		find->label_item = ret ? NULL : share->label_list[share->done + place];
	}
	if (!ret)
		add_counts(routing, host);
	return ret;
}

static int send_call(struct routing *routing, struct host *host, const struct bytes *data,
		     size_t end, struct error *err)
{
	const struct dispatch *dispatch = routing->dispatch;
	struct share *share = share_of(routing, host);
	json_t *fields = make_fields(dispatch, dispatch->evaluation ? "exam" : "teach",
				     dispatch->origin ?: LABEL_ITEMS_LOCATED);
	int ret = host_ask(host, fields, bytes_slice(data), err) ?: host_finish(host, err);

	if (ret)
		return ret;
	add_counts(routing, host);
	if (host->absent)
		return 0;
	ret = dispatch->check ? dispatch->check(host->message.fields, err) : 0;
	if (!ret && json_array_append(share->results, host->message.fields))
		return error_memory(err);
	return ret;
}

static int send_order(struct routing *routing, struct host *host, const struct bytes *data,
		      size_t end, struct error *err)
{
	json_t *fields = make_fields(routing->dispatch, "teach", routing->dispatch->origin);
	int ret = host_defer(host, &(struct message){ fields, *data }, err);

	json_decref(fields);
	return ret;
}

static int locate(struct host *host, void *routing, struct error *err)
{
	return deliver(routing, host, CALL_DATA_LIMIT, send_locate, err);
}

static int call(struct host *host, void *context, struct error *err)
{
	struct routing *routing = context;

	if (!routing->dispatch->origin && !share_of(routing, host)->count)
		return 0;
	return deliver(routing, host, CALL_DATA_LIMIT, send_call, err);
}

/* Put the label in the share of each store that may have its photo. Returns how many those are. */
static int offer(struct routing *routing, const struct label_item *label_item, struct error *err)
{
	int count = 0;

	peer_group_for_each(host, routing->dispatch->peer_group) {
		struct share *share = share_of(routing, host);

		if (label_item->host && strcmp(label_item->host, host->member->name) != 0)
			continue;
		if (!array_append(share->label_list, share->count))
			return error_memory(err);
		share->label_list[share->count - 1] = label_item;
		count++;
	}
	return count;
}

static bool is_wanted(const struct dispatch *dispatch, const struct label_item *label_item)
{
	return !dispatch->evaluation ||
		evaluation_covers(dispatch->options.head ?: DEFAULT_HEAD, label_item);
}

static int offer_all(struct routing *routing, struct error *err)
{
	struct dispatch *dispatch = routing->dispatch;
	struct label_list *label_list = &dispatch->label_list;
	size_t others = 0;

	for (size_t i = 0; i < label_list->count; i++) {
		const struct label_item *label_item = &label_list->items[i];
		int ret = is_wanted(dispatch, label_item) ? offer(routing, label_item, err) : 1;

		if (ret < 0)
			return ret;
		if (ret || !label_item->host)
			continue;
		if (peer_group_has_member(dispatch->peer_group, label_item->host)) {
			others++;
			continue;
		}
		error_format(err, "the cluster has no store named '%s'", label_item->host);
		label_list_refuse(label_list, label_item, err->message);
	}
	if (others)
		log_note("passed over %s row%s for stores that --host leaves out",
			 text_number(others), text_plural(others));
	peer_group_for_each(host, dispatch->peer_group)
		host->spared = !share_of(routing, host)->count;
	return 0;
}

static void weigh(struct route *route, const struct find *find, const struct host *host)
{
	if (find->finding > route->best)
		*route = (struct route){ find->finding, find->digest, host };
	else if (find->finding == route->best && find->finding > FOUND_UNUSABLE &&
		 !digest_equal(&find->digest, &route->digest))
		route->serving_version = route->serving_version ?: host;
}

static void refuse_strays(struct routing *routing, bool someone_away)
{
	struct label_list *label_list = &routing->dispatch->label_list;
	struct error reason;

	for (size_t i = 0; i < label_list->count; i++) {
		const struct label_item *label_item = &label_list->items[i];
		const struct route *route = &routing->routes[i];

		if (route->serving_version) {
			error_format(
				&reason,
				"%s and %s have different photos there: choose with --host, or with the column 'host' of a CSV",
				route->holder->member->name, route->serving_version->member->name);
			label_list_refuse(label_list, label_item, reason.message);
		} else if (!route->holder && !label_item->host && !someone_away &&
			   is_wanted(routing->dispatch, label_item)) {
			label_list_refuse(label_list, label_item,
					  "No such file or directory in any store's libraries");
		}
	}
}

/* A label that is of no use still goes to one store, which says why. */
static void keep_own(struct routing *routing, const struct host *host)
{
	struct share *share = share_of(routing, host);
	size_t kept = 0, next = 0;

	for (size_t i = 0; i < share->count; i++) {
		const struct label_item *label_item = share->label_list[i];
		const struct route *route = route_of(routing, label_item);
		bool found =
			next < share->find_count && share->finds[next].label_item == label_item;
		bool copy = found && share->finds[next].finding == route->best &&
			route->best > FOUND_UNUSABLE && !routing->dispatch->evaluation;

		next += found;
		if (!route->serving_version &&
		    (label_item->host || host->state || route->holder == host || copy))
			share->label_list[kept++] = label_item;
	}
	share->count = kept;
	share->done = 0;
}

static int route(struct routing *routing, struct error *err)
{
	struct peer_group *peer_group = routing->dispatch->peer_group;
	bool someone_away = false;
	int ret = offer_all(routing, err);

	if (ret)
		return ret;
	peer_group_run(peer_group, locate, routing);
	peer_group_for_each(host, peer_group) {
		const struct share *share = share_of(routing, host);

		someone_away |= host->state == HOST_AWAY;
		for (size_t i = 0; !host->state && i < share->find_count; i++)
			weigh(route_of(routing, share->finds[i].label_item), &share->finds[i],
			      host);
	}
	refuse_strays(routing, someone_away);
	peer_group_for_each(host, peer_group)
		keep_own(routing, host);
	return 0;
}

static int settle(struct routing *routing, struct host *host, struct error *err)
{
	struct dispatch *dispatch = routing->dispatch;
	struct share *share = share_of(routing, host);

	if (json_array_extend(dispatch->results, share->results))
		return error_memory(err);
	if (dispatch->evaluation || host->state != HOST_AWAY ||
	    (!dispatch->origin && share->done == share->count))
		return 0;
	return deliver(routing, host, DEFERRED_DATA_LIMIT, send_order, err);
}

int dispatch_run(struct dispatch *dispatch, struct error *err)
{
	struct peer_group *peer_group = dispatch->peer_group;
	struct routing routing = {
		dispatch,
		calloc(dispatch->label_list.count + 1, sizeof(*routing.routes)),
		calloc(peer_group->count + 1, sizeof(*routing.shares)),
		PTHREAD_MUTEX_INITIALIZER,
	};
	int ret = routing.routes && routing.shares ? 0 : error_memory(err);

	dispatch->results = json_array();
	for (size_t i = 0; !ret && i < peer_group->count; i++)
		routing.shares[i].results = json_array();
	if (!ret && dispatch->origin == LABEL_ITEMS_LISTED)
		ret = route(&routing, err);
	if (!ret)
		peer_group_run(peer_group, call, &routing);
	for (size_t i = 0; routing.shares && i < peer_group->count; i++) {
		ret = ret ?: settle(&routing, &peer_group->hosts[i], err);
		free(routing.shares[i].label_list);
		free(routing.shares[i].finds);
		json_decref(routing.shares[i].results);
	}
	free(routing.shares);
	free(routing.routes);
	return ret ?: peer_group_check_present(peer_group, err);
}

void dispatch_release(struct dispatch *dispatch)
{
	label_list_release(&dispatch->label_list);
	json_decref(dispatch->results);
}

uint64_t dispatch_sum(const struct dispatch *dispatch, const char *key)
{
	uint64_t sum = 0;

	for (size_t i = 0; i < json_array_size(dispatch->results); i++)
		sum += fields_count(json_array_get(dispatch->results, i), key);
	return sum;
}
