// SPDX-License-Identifier: MIT
/* Measuring a cluster for the planner. All stores are measured at once, as they would work. */
#include "cluster/node/planner_facts.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/clock.h"
#include "cluster/node/remote_session.h"
#include "train/plan/finetune_planner.h"
#include "train/question.h"

/* Probes grow until one takes this long, which outlasts bursts and TCP's slow start. */
#define PROBE_SECONDS 0.05
#define FIRST_PROBE (48 * KIB)
#define LAST_PROBE (12 * MIB)

#define SLOWEST_LINK 1e5
#define FASTEST_LINK 1e10

/* NOLINTBEGIN(bugprone-macro-parentheses): &store must give the addresses of its members */
#define STORE_FIELDS(at)                                                                  \
	"examples", at->examples, "lacking", at->lacking, "photo_bytes", at->photo_bytes, \
		"seconds_per_photo", at->seconds_per_photo, "speed", at->speed, "memory", \
		at->memory, "cached", at->cached

#define SUPPOSITION_FIELDS(at)                                                               \
	"stores", at->stores, "examples", at->examples, "classes", at->classes, "link_bits", \
		at->link_bits, "photo_size", at->photo_size
/* NOLINTEND(bugprone-macro-parentheses) */

static int read_store(struct plan_facts *facts, const json_t *fields, struct error *err)
{
	struct plan_store *store = array_append(facts->stores, facts->store_count);

	if (!store)
		return error_memory(err);
	store->copies = 1;
	if (fields_unpack(fields, err, "{sF sF sF sF sF sF si}", STORE_FIELDS(&store)) ||
	    store->speed < 1 || store->memory < 1 || store->memory > 1e18 ||
	    fmin(fmin(store->examples, store->lacking),
		 fmin(store->photo_bytes, store->seconds_per_photo)) < 0 ||
	    store->examples + store->lacking + store->photo_bytes + store->seconds_per_photo > 1e12)
		return error_malformed(err, "a store's measurements make no sense");
	return 0;
}

json_t *facts_pack_store(const struct plan_store *store)
{
	return json_pack("{sf sf sf sf sf sf si}", STORE_FIELDS(store));
}

json_t *facts_pack(const struct plan_facts *facts)
{
	json_t *stores = json_array();

	for (const struct plan_store *store = facts->stores;
	     store < facts->stores + facts->store_count; store++) {
		if (json_array_append_new(stores, facts_pack_store(store))) {
			json_decref(stores);
			return NULL;
		}
	}
	return json_pack("{so sI sI sf sf si sf sf}", "stores", stores, "classes",
			 (json_int_t)facts->class_count, "features",
			 (json_int_t)facts->feature_count, "speed", facts->speed,
			 "seconds_per_photo", facts->seconds_per_photo, "threads", facts->threads,
			 "link_bytes_per_second", facts->link_rate, "round_trip",
			 facts->round_trip);
}

int facts_unpack(struct plan_facts *facts, const json_t *packed, struct error *err)
{
	json_t *stores = NULL;
	int ret = fields_unpack(
		packed, err, "{so sI sI sF sF si sF sF}", "stores", &stores, "classes",
		&facts->class_count, "features", &facts->feature_count, "speed", &facts->speed,
		"seconds_per_photo", &facts->seconds_per_photo, "threads", &facts->threads,
		"link_bytes_per_second", &facts->link_rate, "round_trip", &facts->round_trip);

	if (!ret && (!json_array_size(stores) || facts->speed < 1 || facts->link_rate < 1))
		return error_malformed(err, "the measurements make no sense");
	for (size_t i = 0; !ret && i < json_array_size(stores); i++)
		ret = read_store(facts, json_array_get(stores, i), err);
	return ret;
}

static int take_store(void *facts, size_t shard, struct message *answer, struct error *err)
{
	return read_store(facts, answer->fields, err);
}

static int time_probe(struct remote_session *remote_session, size_t size, double *seconds,
		      struct error *err)
{
	struct question question = { json_pack("{ss sI}", "kind", "probe", "size",
					       (json_int_t)(size / remote_session->session.count)),
				     .most = size, .in_any_order = size };
	double start = clock_seconds();
	int ret = session_ask(&remote_session->session, &question, err);

	*seconds = clock_seconds() - start;
	return ret;
}

static int measure_link(struct remote_session *remote_session, struct plan_facts *facts,
			double budget, struct error *err)
{
	int ret = time_probe(remote_session, 0, &facts->round_trip, err);
	double seconds = 0;

	for (size_t size = FIRST_PROBE; !ret && seconds < PROBE_SECONDS && size <= LAST_PROBE;
	     size *= 4) {
		ret = time_probe(remote_session, size, &seconds, err);
		facts->link_rate = (double)size / fmax(seconds - facts->round_trip, seconds / 2);
		if (4.0 * (double)size > budget)
			break;
	}
	return ret;
}

static bool link_matters(struct plan_facts *facts)
{
	const char *why;
	enum method slow;

	facts->link_rate = SLOWEST_LINK;
	slow = planner_choose(facts, &why);
	facts->link_rate = FASTEST_LINK;
	return planner_choose(facts, &why) != slow;
}

int remote_session_measure(struct remote_session *remote_session, struct plan_facts *facts,
			   int coding, bool thorough, struct error *err)
{
	const struct graph *graph = &remote_session->ctx->labeller->model->graph;
	const struct thread_pool *pool = &remote_session->node->host->pool;
	struct question question = { .take = take_store, .context = facts };
	double examples = 0, photo_bytes = 0;
	int ret = train_count_classes(&facts->class_count, &remote_session->session, err) ?:
		planner_measure_speed(&facts->speed, pool, err);

	if (ret)
		return ret;
	question.fields = json_pack("{ss si}", "kind", "measure", "coding", coding);
	ret = session_ask(&remote_session->session, &question, err);
	for (size_t i = 0; i < facts->store_count; i++) {
		facts->stores[i].is_tuner =
			!strcmp(remote_session->seats[i]->name, node_name(remote_session->node));
		examples += facts->stores[i].examples;
		photo_bytes += facts->stores[i].examples * facts->stores[i].photo_bytes;
	}
	facts->threads = pool->threads;
	facts->feature_count = context_backbone(remote_session->ctx)->feature_count;
	facts->seconds_per_photo = *remote_session->node->host->seconds_per_photo ?:
		planner_photo_seconds((double)graph_operation_count(graph, graph_backbone(graph)),
				      photo_bytes / fmax(examples, 1), facts->speed, pool->threads);
	facts->link_rate = FASTEST_LINK;
	if (ret || !(thorough || (facts->class_count && link_matters(facts))))
		return ret;

	/* Probing must not cost a training much of what the examples themselves would. */
	return measure_link(remote_session, facts,
			    thorough ? INFINITY : examples * (double)facts->feature_count / 8, err);
}

json_t *facts_request(const char *head, const struct recipe *recipe, enum compression compression,
		      const struct supposition *given)
{
	if (!recipe->split)
		return json_pack("{ss ss}", "kind", "facts", "head", head);
	return json_pack("{ss ss so si sI sI sI sI sI sb}", "kind", "facts", "head", head, "recipe",
			 recipe_pack(recipe), "compression", compression, SUPPOSITION_FIELDS(given),
			 "cold", given->cold);
}

static int read_supposition(struct plan_facts *facts, const json_t *request, struct error *err)
{
	struct supposition supposition = { .cold = json_is_true(json_object_get(request, "cold")) };
	struct supposition *given = &supposition;
	int ret = fields_unpack(request, err, "{si sI sI sI sI sI}", "compression",
				&facts->compression, SUPPOSITION_FIELDS(&given));

	if (ret || facts->compression >= COMPRESSION_COUNT ||
	    (uint64_t)given->stores > PLAN_STORE_LIMIT ||
	    (uint64_t)given->examples > PLAN_EXAMPLE_LIMIT ||
	    (uint64_t)given->classes > CLASS_LIMIT || given->link_bits < 0 || given->photo_size < 0)
		return error_malformed(err, "the cluster that is described makes no sense");
	if (supposition_is_given(given))
		planner_suppose(facts, given);
	return 0;
}

/* Only the tuner is sure to have the model, whose blocks must be timed. It spoils @facts. */
static int return_candidates(struct call *call, struct plan_facts *facts,
			     const struct recipe *recipe, struct error *err)
{
	struct strategy strategy = { call->ctx->labeller->model, recipe, facts,
				     &call->node->host->pool,	 -1,	 .thorough = true };
	int ret = read_supposition(facts, call->request->fields, err);
	json_t *plan;

	if (ret || !facts->class_count)
		return ret;
	return strategy_advise(&plan, &strategy, err) ?: call_return(call, plan, err);
}

int serve_facts(struct call *call, struct error *err)
{
	const json_t *packed = json_object_get(call->request->fields, "recipe");
	const char *head = fields_text(call->request->fields, "head");
	struct plan_facts facts = { 0 };
	struct recipe recipe = { 0 };
	struct remote_session remote_session;
	int ret = remote_session_init(&remote_session, call->node, call->ctx, err) ?:
		head_check_name(head, err);

	if (!ret && packed)
		ret = recipe_unpack(&recipe, packed, err);
	for (bool again = !ret; again; again = ret && remote_session_excuse(&remote_session)) {
		facts.store_count = 0;
		ret = remote_session_convene(&remote_session, head, 0, err);
		ret = ret ?:
			    remote_session_measure(&remote_session, &facts, recipe.coding, true, err);
	}
	if (!ret && remote_session_describe(&remote_session, call->result.fields))
		ret = error_memory(err);
	ret = ret ?: call_return(call, json_pack("{so}", "facts", facts_pack(&facts)), err);
	if (!ret && packed)
		ret = return_candidates(call, &facts, &recipe, err);
	free(facts.stores);
	remote_session_release(&remote_session);
	return ret;
}
