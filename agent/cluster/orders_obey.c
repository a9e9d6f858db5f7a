// SPDX-License-Identifier: MIT
/* The member's side of orders. */
#include "base/log.h"
#include "catalog/notes.h"
#include "cluster/orders.h"
#include "cluster/services.h"
#include "link/base64.h"
#include "tasks/gather.h"

/* Returns 1, or 0 if it has gone. Either way, release @request. */
static int read_order(struct parcel *request, struct cluster *cluster, const char *key,
		      struct identity *sender, struct error *err)
{
	json_t *sealed = NULL, *order = NULL;
	const char *data;
	int ret = board_get(cluster->board, SHELF_LASTING, key, &sealed, NULL, err);

	if (ret <= 0)
		return ret;
	ret = cluster_unseal(cluster, key, sealed, ROLES_IN_CHARGE, &order, sender, err) ?:
		fields_unpack(order, err, "{ss sO}", "data", &data, "fields", &request->fields);
	if (!ret && !base64_decode(&request->data, data))
		ret = request->data.failed ? error_memory(err) :
					     error_malformed(err, "its data are not base64");
	json_decref(order);
	json_decref(sealed);
	return ret ?: 1;
}

static int apply(struct call *call, struct error *err)
{
	const struct service_entry *entry = store_services;
	int ret;

	while (entry->kind && strcmp(entry->kind, parcel_kind(call->request)) != 0)
		entry++;
	if (!entry->changes || !(entry->answerers & call->cluster->credentials->self.role))
		return error_malformed(err, "it is of no kind that can be ordered here");
	call->result = (struct parcel){ json_object() };
	ret = call->result.fields ? entry->serve(call, err) : error_memory(err);
	parcel_release(&call->result);
	return ret;
}

/* In doubt an order is kept: one to forget must outlast a full disk, or a damaged catalog. */
static bool is_hopeless(int code)
{
	return code == ERROR_MALFORMED || code == -EKEYREJECTED || code == -EKEYREVOKED ||
		code == ERROR_NOTHING_THERE || code == ERROR_UNUSABLE_MODEL;
}

static int remember(struct catalog *catalog, const char *key, struct error *err)
{
	int ret = catalog_begin_write(catalog, err) ?:
		note_store(catalog, key, (struct slice){ 0 }, err);

	return catalog_end(catalog, ret, err);
}

/* A kill before it is remembered has it applied again at once, which changes nothing more. */
static int obey(struct call call, const char *key, struct error *err)
{
	struct parcel request = { 0 };
	struct bytes note = { 0 };
	struct identity sender;
	bool genuine;
	int ret = note_load(call.site->catalog, key, &note, err);

	bytes_release(&note);
	if (ret)
		return MIN(ret, 0);
	ret = read_order(&request, call.cluster, key, &sender, err);
	genuine = ret > 0;
	call.request = &request;
	if (genuine)
		ret = apply(&call, err);
	if (genuine && !ret)
		log_note("applied the order '%s' that %s left", parcel_kind(&request), sender.name);
	parcel_release(&request);
	if (is_hopeless(ret))
		log_warning("dropped %s: %s", key, err->message);
	else if (ret)
		return error_wrap(err, ERROR_ORDER_WAITS, "cannot apply an earlier order yet");
	return genuine ? remember(call.site->catalog, key, err) : 0;
}

int orders_obey(struct cluster_node *node, struct cluster *cluster, struct site *site,
		struct error *err)
{
	struct word_list keys = { 0 };
	int ret = orders_list(cluster, cluster->credentials->self.name, &keys, err);

	for (size_t i = 0; !ret && i < keys.count; i++)
		ret = obey((struct call){ node_host(node), node, cluster, site }, keys.words[i], err) ?:
			board_erase(cluster->board, SHELF_LASTING, keys.words[i], err);
	word_list_release(&keys);
	return ret;
}
