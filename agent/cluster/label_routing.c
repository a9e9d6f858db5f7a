// SPDX-License-Identifier: MIT
/*
 * Listed labels take two calls. First each store says which of their paths it has, and what photo
 * is there. Then it gets the labels that have turned out to be its own.
 */
#include "cluster/label_routing.h"

#include <stdlib.h>

#include "base/array.h"
#include "base/log.h"
#include "base/text.h"
#include "cluster/deferred_requests.h"
#include "ops/teach/eval.h"

#define CALL_DATA_LIMIT (LINK_FRAME_LIMIT / 2)

/* The most that a label takes besides its texts, in a call or in a deferred request. */
#define LABEL_OVERHEAD 80

/* What the stores have said about one label. */
struct route {
	enum finding best;
	struct digest digest;
	const struct host *holder; /* the first whose finding is the best */
	const struct host *conflict; /* one whose finding is as good, but is another photo */
};

/* The labels for one store, and its answers. */
struct store_labels {
	const struct label_item **items;
	size_t count, sent;
	bool is_owed_call; /* even with no labels */
	struct located_photo *located; /* their indexes are into @items */
	size_t located_count;
	const void **results; /* one for each piece that was sent */
	size_t result_count;
};

struct routing {
	const struct label_call *call;
	struct label_list *list;
	struct route *routes; /* by label */
	struct store_labels *stores; /* by host */
	bool locating; /* the first of the two calls is under way */
};

static struct store_labels *store_of(const struct routing *routing, const struct host *host)
{
	return &routing->stores[host - host->peer_group->hosts];
}

static struct route *route_of(const struct routing *routing, const struct label_item *item)
{
	return &routing->routes[item - routing->list->items];
}

/* Where the store's next piece ends: after about @limit bytes, and after all of a path's labels. */
static size_t find_piece_end(const struct store_labels *store, size_t limit)
{
	size_t end = store->sent;

	for (size_t size = 0; end < store->count; end++) {
		const struct label_item *item = store->items[end];

		if (size >= limit && strcmp(item->path, store->items[end - 1]->path) != 0)
			break;
		size += LABEL_OVERHEAD + strlen(item->path) + strlen(item->label);
		size += item->group ? strlen(item->group) : 0;
		size += item->head ? strlen(item->head) : 0;
	}
	return end;
}

static int compare_paths(const void *first, const void *second)
{
	const struct label_item *const *a = first, *const *b = second;

	return strcmp((*a)->path, (*b)->path) ?: ORDER(*a, *b);
}

static int note_located(void *context, struct host *host, const void *record, struct error *err)
{
	struct located_photo photo = *(const struct located_photo *)record, *added;
	struct store_labels *store = context;

	photo.index += store->sent;
	if (photo.index >= store->count ||
	    (store->located_count && photo.index <= store->located[store->located_count - 1].index))
		return error_malformed(err, "it has found a photo that was not asked for");
	added = pool_append(&host->pool, store->located, store->located_count);
	if (!added)
		return error_memory(err);
	*added = photo;
	return 0;
}

static int send_locate(const struct routing *routing, struct host *host, struct label_source *piece,
		       struct error *err)
{
	struct locate_request request = { .labels = *piece, .purpose = routing->call->purpose };
	struct peer_request call = { .operation = &locate_operation,
				     .request = &request,
				     .visit = note_located,
				     .context = store_of(routing, host) };

	return host_call(host, &call, err);
}

/* @piece is the first member of a copy of the request, with the store's next labels. */
static int send_call(const struct routing *routing, struct host *host, struct label_source *piece,
		     struct error *err)
{
	struct peer_request call = { .operation = routing->call->operation,
				     .request = piece,
				     .visit = routing->call->visit,
				     .context = routing->call->context };
	struct store_labels *store = store_of(routing, host);
	int ret;

	if (piece->origin == LABELS_LISTED)
		piece->origin = LABELS_LOCATED;
	ret = host_call(host, &call, err);
	if (ret || !host->result)
		return ret;
	if (!pool_append(&host->pool, store->results, store->result_count))
		return error_memory(err);
	store->results[store->result_count - 1] = host->result;
	return 0;
}

/* Send a store the labels that it has not had yet. One that is away gets deferred requests. */
static int send_pieces(struct host *host, void *context, struct error *err)
{
	const struct routing *routing = context;
	const struct label_call *call = routing->call;
	struct store_labels *store = store_of(routing, host);
	size_t limit = host->state ? DEFERRED_DATA_LIMIT : CALL_DATA_LIMIT;
	struct label_source *piece;
	struct label_item *items;
	int ret;

	if (call->labels->origin == LABELS_LISTED && store->sent == store->count &&
	    !store->is_owed_call)
		return 0;
	piece = pool_copy(&host->pool, call->labels, call->operation->request->size);
	items = piece ? calloc(store->count + 1, sizeof(*items)) : NULL;
	if (!items)
		return error_memory(err);
	/* --replace must see all of a path's labels at once. */
	if (find_piece_end(store, limit) < store->count)
		qsort(store->items + store->sent, store->count - store->sent,
		      sizeof(const struct label_item *), compare_paths);
	do {
		piece->list.items = items;
		piece->list.count = find_piece_end(store, limit) - store->sent;
		for (size_t i = 0; i < piece->list.count; i++) {
			const struct route *route =
				route_of(routing, store->items[store->sent + i]);

			/* A store that is away learns it only if it has the very same photo. */
			items[i] = *store->items[store->sent + i];
			items[i].pinned =
				host->state && !items[i].host && route->best >= FOUND_PHOTO;
			if (items[i].pinned)
				items[i].digest = route->digest;
		}
		if (host->state)
			ret = host_defer(host, call->operation, piece, err);
		else if (routing->locating)
			ret = send_locate(routing, host, piece, err);
		else
			ret = send_call(routing, host, piece, err);
		store->sent += ret ? 0 : piece->list.count;
		store->is_owed_call &= !!ret;
	} while (!ret && store->sent < store->count);
	free(items);
	return ret;
}

static bool is_wanted(const struct label_call *call, const struct label_item *item)
{
	return call->purpose != LABELS_TO_EVALUATE || eval_covers(call->head, item);
}

/* Give each label to every store that may have its photo. */
static int offer_labels(struct routing *routing, struct peer_group *peer_group, struct error *err)
{
	struct label_list *list = routing->list;
	size_t left_out = 0;

	for (const struct label_item *item = list->items; item < list->items + list->count;
	     item++) {
		bool offered = !item->host;

		if (!is_wanted(routing->call, item))
			continue;
		peer_group_for_each(host, peer_group) {
			struct store_labels *store = store_of(routing, host);

			if (item->host && strcmp(item->host, host->member->name) != 0)
				continue;
			if (!array_append(store->items, store->count))
				return error_memory(err);
			store->items[store->count - 1] = item;
			offered = true;
		}
		if (!offered && peer_group_has_member(peer_group, item->host)) {
			left_out++;
		} else if (!offered) {
			error_format(err, "the cluster has no store named '%s'", item->host);
			label_list_refuse(list, item, err->message);
		}
	}
	if (left_out)
		log_note("passed over %s row%s for stores that --host leaves out",
			 text_number(left_out), text_plural(left_out));
	return 0;
}

/* Choose each label's photo from the stores' findings, and refuse those with none or several. */
static void choose_routes(struct routing *routing, struct peer_group *peer_group)
{
	bool someone_away = false;
	struct error reason;

	peer_group_for_each(host, peer_group) {
		const struct store_labels *store = store_of(routing, host);

		someone_away |= host->state == HOST_AWAY;
		for (size_t i = 0; !host->state && i < store->located_count; i++) {
			const struct located_photo *photo = &store->located[i];
			struct route *route = route_of(routing, store->items[photo->index]);

			if (photo->finding > route->best)
				*route = (struct route){ .best = photo->finding,
							 .digest = photo->digest,
							 .holder = host };
			else if (photo->finding == route->best && route->best > FOUND_UNUSABLE &&
				 !route->conflict && !digest_equal(&photo->digest, &route->digest))
				route->conflict = host;
		}
	}
	for (size_t i = 0; i < routing->list->count; i++) {
		const struct label_item *item = &routing->list->items[i];
		const struct route *route = &routing->routes[i];

		if (route->conflict) {
			error_format(&reason,
				     "%s and %s have different photos there: choose with --host, "
				     "or with the column 'host' of a CSV",
				     route->holder->member->name, route->conflict->member->name);
			label_list_refuse(routing->list, item, reason.message);
		} else if (!route->holder && !item->host && !someone_away &&
			   is_wanted(routing->call, item)) {
			label_list_refuse(routing->list, item,
					  "No such file or directory in any store's libraries");
		}
	}
}

/* A label whose photo is unusable still goes to one store, which says why. */
static void keep_own_labels(const struct routing *routing, const struct host *host)
{
	struct store_labels *store = store_of(routing, host);
	size_t kept = 0, next = 0;

	for (size_t i = 0; i < store->count; i++) {
		const struct label_item *item = store->items[i];
		const struct route *route = route_of(routing, item);
		bool found = next < store->located_count && store->located[next].index == i;
		bool has_same = found && store->located[next].finding == route->best &&
			route->best > FOUND_UNUSABLE &&
			routing->call->purpose != LABELS_TO_EVALUATE;

		next += found;
		if (!route->conflict &&
		    (item->host || host->state || route->holder == host || has_same))
			store->items[kept++] = item;
	}
	store->count = kept;
	store->sent = 0;
}

static int call_stores(struct routing *routing, struct peer_group *peer_group, struct error *err)
{
	const struct label_call *call = routing->call;
	struct merge_input input = { .request = call->labels, .pool = &peer_group->pool };
	const void **results = NULL;
	int ret;

	if (call->labels->origin == LABELS_LISTED) {
		ret = offer_labels(routing, peer_group, err);
		if (ret)
			return ret;
		peer_group_for_each(host, peer_group)
			host->spared = !store_of(routing, host)->count && !call->to_every_store;
		routing->locating = true;
		peer_group_run(peer_group, send_pieces, routing);
		routing->locating = false;
		choose_routes(routing, peer_group);
		peer_group_for_each(host, peer_group) {
			keep_own_labels(routing, host);
			store_of(routing, host)->is_owed_call = call->to_every_store;
		}
	}
	peer_group_run(peer_group, send_pieces, routing);

	peer_group_for_each(host, peer_group) {
		const struct store_labels *store = store_of(routing, host);

		for (size_t i = 0; i < store->result_count; i++) {
			if (!pool_append(input.pool, results, input.count))
				return error_memory(err);
			results[input.count - 1] = store->results[i];
		}
		if (host->state != HOST_AWAY || call->purpose == LABELS_TO_EVALUATE)
			continue;
		ret = send_pieces(host, routing, err);
		if (ret)
			return ret;
	}
	input.results = results;
	ret = operation_merge(call->operation, call->result, &input, err);
	if (ret)
		return ret;
	return peer_group_check_present(peer_group, err);
}

int peer_group_route_labels(struct peer_group *peer_group, const struct label_call *call,
			    struct error *err)
{
	struct peer_request whole = { .operation = call->operation,
				      .request = call->labels,
				      .visit = call->visit,
				      .context = call->context,
				      .result = call->result };
	struct routing routing = { .call = call, .list = &call->labels->list };
	struct memory_pool *pool = &peer_group->pool;
	int ret;

	if (peer_group->home)
		return peer_group_call(peer_group, &whole, err);
	routing.routes = pool_calloc(pool, routing.list->count, sizeof(*routing.routes));
	routing.stores = pool_calloc(pool, peer_group->count, sizeof(*routing.stores));
	if (pool->failed)
		return error_memory(err);
	ret = call_stores(&routing, peer_group, err);
	for (size_t i = 0; i < peer_group->count; i++)
		free(routing.stores[i].items);
	return ret;
}
