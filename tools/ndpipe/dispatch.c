// SPDX-License-Identifier: MIT
/*
 * Listed lessons take two calls. First each store says which of their paths it has, and what photo is
 * there. Then it gets the lessons that have turned out to be its own.
 */
#include "dispatch.h"

#include <stdlib.h>

#include "base/array.h"
#include "base/log.h"
#include "base/text.h"
#include "cluster/orders.h"
#include "tasks/exam.h"

#define CALL_DATA_LIMIT (LINK_FRAME_LIMIT / 2)

/* What the stores have said about one lesson. */
struct route {
	enum finding best;
	struct digest digest;
	const struct host *holder; /* the first whose finding is the best */
	const struct host *rival; /* one whose finding is as good, but is another photo */
};

struct find {
	const struct lesson *lesson;
	enum finding finding;
	struct digest digest;
};

/* One store's part in it. */
struct share {
	const struct lesson **lessons;
	size_t count, done;
	struct find *finds; /* in the order of @lessons */
	size_t find_count;
	json_t *results;
};

struct routing {
	struct dispatch *dispatch;
	struct route *routes; /* by lesson */
	struct share *shares; /* by host */
	pthread_mutex_t lock; /* guards the run's counts */
};

static struct share *share_of(const struct routing *routing, const struct host *host)
{
	return &routing->shares[host - host->fleet->hosts];
}

static struct route *route_of(const struct routing *routing, const struct lesson *lesson)
{
	return &routing->routes[lesson - routing->dispatch->lessons.items];
}

static void add_counts(struct routing *routing, const struct host *host)
{
	pthread_mutex_lock(&routing->lock);
	counts_add(&run_of(host->fleet)->counts, host->parcel.fields);
	pthread_mutex_unlock(&routing->lock);
}

static json_t *make_fields(const struct dispatch *dispatch, const char *kind,
			   enum lesson_origin origin)
{
	const struct teach_options *options = &dispatch->options;

	return json_pack("{ss sb si sb sb sb}", "kind", kind, "exam", dispatch->exam, "origin",
			 origin, "replace", options->replace, "negative", options->negative,
			 "remove", options->remove);
}

/* A store that is away may have a copy of what another holds, and then learns the same. */
static void put_lesson(struct bytes *data, const struct routing *routing, const struct host *host,
		       const struct lesson *lesson)
{
	const struct route *route = route_of(routing, lesson);
	struct lesson copy = *lesson;

	copy.pinned = host->state && !lesson->host && route->best >= FOUND_PHOTO;
	if (copy.pinned)
		copy.digest = route->digest;
	cargo_put_lesson(data, &copy);
}

/* Pack the share's next lessons, up to about @limit bytes and to the end of a path's. Returns where they end. */
static size_t pack(struct bytes *data, const struct routing *routing, const struct host *host,
		   size_t limit)
{
	const struct dispatch *dispatch = routing->dispatch;
	const struct share *share = share_of(routing, host);
	size_t end = share->done;

	data->size = 0;
	cargo_put_text(data, dispatch->options.head);
	cargo_put_text(data, dispatch->options.group);
	cargo_put_text(data, *dispatch->folder ? dispatch->folder : NULL);
	cargo_put_text(data, dispatch->lessons.source);
	while (end < share->count &&
	       (data->size < limit || end == share->done ||
		!strcmp(share->lessons[end]->path, share->lessons[end - 1]->path)))
		put_lesson(data, routing, host, share->lessons[end++]);
	return end;
}

static int compare_lessons(const void *first, const void *second)
{
	const struct lesson *const *a = first, *const *b = second;

	return strcmp((*a)->path, (*b)->path) ?: ORDER(*a, *b);
}

/* @data holds the share's lessons from its @done up to @end. */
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
		qsort(share->lessons + share->done, share->count - share->done,
		      sizeof(const struct lesson *), compare_lessons);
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
	int ret = host_ask(host, make_fields(routing->dispatch, "locate", LESSONS_LISTED),
			   bytes_slice(data), err);

	while (!ret && (ret = host_next(host, err)) > 0) {
		struct find *find = array_append(share->finds, share->find_count);

		if (!find)
			return error_memory(err);
		place = cargo_take_number(&host->cargo, place + 1, count - 1);
		find->finding = cargo_take_number(&host->cargo, FOUND_UNUSABLE, FOUND_DIGEST);
		cargo_take_bytes(&host->cargo, &find->digest, sizeof(find->digest));
		ret = cargo_check(&host->cargo, err);
		find->lesson = ret ? NULL : share->lessons[share->done + place];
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
	json_t *fields = make_fields(dispatch, dispatch->exam ? "exam" : "teach",
				     dispatch->origin ?: LESSONS_LOCATED);
	int ret = host_ask(host, fields, bytes_slice(data), err) ?: host_finish(host, err);

	if (ret)
		return ret;
	add_counts(routing, host);
	if (host->absent)
		return 0;
	ret = dispatch->check ? dispatch->check(host->parcel.fields, err) : 0;
	if (!ret && json_array_append(share->results, host->parcel.fields))
		return error_memory(err);
	return ret;
}

static int send_order(struct routing *routing, struct host *host, const struct bytes *data,
		      size_t end, struct error *err)
{
	json_t *fields = make_fields(routing->dispatch, "teach", routing->dispatch->origin);
	int ret = host_order(host, &(struct parcel){ fields, *data }, err);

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

/* Put the lesson in the share of each store that may have its photo. Returns how many those are. */
static int offer(struct routing *routing, const struct lesson *lesson, struct error *err)
{
	int count = 0;

	fleet_for_each(host, routing->dispatch->fleet) {
		struct share *share = share_of(routing, host);

		if (lesson->host && strcmp(lesson->host, host->member->name) != 0)
			continue;
		if (!array_append(share->lessons, share->count))
			return error_memory(err);
		share->lessons[share->count - 1] = lesson;
		count++;
	}
	return count;
}

static bool is_wanted(const struct dispatch *dispatch, const struct lesson *lesson)
{
	return !dispatch->exam || exam_covers(dispatch->options.head ?: DEFAULT_HEAD, lesson);
}

static int offer_all(struct routing *routing, struct error *err)
{
	struct dispatch *dispatch = routing->dispatch;
	struct lessons *lessons = &dispatch->lessons;
	size_t others = 0;

	for (size_t i = 0; i < lessons->count; i++) {
		const struct lesson *lesson = &lessons->items[i];
		int ret = is_wanted(dispatch, lesson) ? offer(routing, lesson, err) : 1;

		if (ret < 0)
			return ret;
		if (ret || !lesson->host)
			continue;
		if (fleet_has_member(dispatch->fleet, lesson->host)) {
			others++;
			continue;
		}
		error_format(err, "the cluster has no store named '%s'", lesson->host);
		lessons_refuse(lessons, lesson, err->message);
	}
	if (others)
		log_note("passed over %s row%s for stores that --host leaves out",
			 text_number(others), text_plural(others));
	fleet_for_each(host, dispatch->fleet)
		host->spared = !share_of(routing, host)->count;
	return 0;
}

static void weigh(struct route *route, const struct find *find, const struct host *host)
{
	if (find->finding > route->best)
		*route = (struct route){ find->finding, find->digest, host };
	else if (find->finding == route->best && find->finding > FOUND_UNUSABLE &&
		 !digest_equal(&find->digest, &route->digest))
		route->rival = route->rival ?: host;
}

static void refuse_strays(struct routing *routing, bool someone_away)
{
	struct lessons *lessons = &routing->dispatch->lessons;
	struct error reason;

	for (size_t i = 0; i < lessons->count; i++) {
		const struct lesson *lesson = &lessons->items[i];
		const struct route *route = &routing->routes[i];

		if (route->rival) {
			error_format(
				&reason,
				"%s and %s have different photos there: choose with --host, or with the column 'host' of a CSV",
				route->holder->member->name, route->rival->member->name);
			lessons_refuse(lessons, lesson, reason.message);
		} else if (!route->holder && !lesson->host && !someone_away &&
			   is_wanted(routing->dispatch, lesson)) {
			lessons_refuse(lessons, lesson,
				       "No such file or directory in any store's libraries");
		}
	}
}

/* A lesson that is of no use still goes to one store, which says why. */
static void keep_own(struct routing *routing, const struct host *host)
{
	struct share *share = share_of(routing, host);
	size_t kept = 0, next = 0;

	for (size_t i = 0; i < share->count; i++) {
		const struct lesson *lesson = share->lessons[i];
		const struct route *route = route_of(routing, lesson);
		bool found = next < share->find_count && share->finds[next].lesson == lesson;
		bool copy = found && share->finds[next].finding == route->best &&
			route->best > FOUND_UNUSABLE && !routing->dispatch->exam;

		next += found;
		if (!route->rival && (lesson->host || host->state || route->holder == host || copy))
			share->lessons[kept++] = lesson;
	}
	share->count = kept;
	share->done = 0;
}

static int route(struct routing *routing, struct error *err)
{
	struct fleet *fleet = routing->dispatch->fleet;
	bool someone_away = false;
	int ret = offer_all(routing, err);

	if (ret)
		return ret;
	fleet_run(fleet, locate, routing);
	fleet_for_each(host, fleet) {
		const struct share *share = share_of(routing, host);

		someone_away |= host->state == HOST_AWAY;
		for (size_t i = 0; !host->state && i < share->find_count; i++)
			weigh(route_of(routing, share->finds[i].lesson), &share->finds[i], host);
	}
	refuse_strays(routing, someone_away);
	fleet_for_each(host, fleet)
		keep_own(routing, host);
	return 0;
}

static int settle(struct routing *routing, struct host *host, struct error *err)
{
	struct dispatch *dispatch = routing->dispatch;
	struct share *share = share_of(routing, host);

	if (json_array_extend(dispatch->results, share->results))
		return error_memory(err);
	if (dispatch->exam || host->state != HOST_AWAY ||
	    (!dispatch->origin && share->done == share->count))
		return 0;
	return deliver(routing, host, ORDER_DATA_LIMIT, send_order, err);
}

int dispatch_run(struct dispatch *dispatch, struct error *err)
{
	struct fleet *fleet = dispatch->fleet;
	struct routing routing = {
		dispatch,
		calloc(dispatch->lessons.count + 1, sizeof(*routing.routes)),
		calloc(fleet->count + 1, sizeof(*routing.shares)),
		PTHREAD_MUTEX_INITIALIZER,
	};
	int ret = routing.routes && routing.shares ? 0 : error_memory(err);

	dispatch->results = json_array();
	for (size_t i = 0; !ret && i < fleet->count; i++)
		routing.shares[i].results = json_array();
	if (!ret && dispatch->origin == LESSONS_LISTED)
		ret = route(&routing, err);
	if (!ret)
		fleet_run(fleet, call, &routing);
	for (size_t i = 0; routing.shares && i < fleet->count; i++) {
		ret = ret ?: settle(&routing, &fleet->hosts[i], err);
		free(routing.shares[i].lessons);
		free(routing.shares[i].finds);
		json_decref(routing.shares[i].results);
	}
	free(routing.shares);
	free(routing.routes);
	return ret ?: fleet_check_present(fleet, err);
}

void dispatch_release(struct dispatch *dispatch)
{
	lessons_release(&dispatch->lessons);
	json_decref(dispatch->results);
}

uint64_t dispatch_sum(const struct dispatch *dispatch, const char *key)
{
	uint64_t sum = 0;

	for (size_t i = 0; i < json_array_size(dispatch->results); i++)
		sum += fields_count(json_array_get(dispatch->results, i), key);
	return sum;
}
