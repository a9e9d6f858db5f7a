// SPDX-License-Identifier: MIT
#include "ops/summary.h"

#include <stdlib.h>

#include "catalog/copies.h"
#include "catalog/predictions.h"
#include "exchange/records.h"
#include "model/model.h"
#include "train/drift.h"

static int count_stale(struct catalog *catalog, const struct backbone *backbone, const char *name,
		       int64_t *stale, struct error *err)
{
	struct stored_head head;
	int ret = head_find(catalog, &head, backbone->id, name, 0, err);

	*stale = 0;
	if (ret > 0)
		ret = predictions_count_missing(catalog, backbone->id, &head, stale, err);
	stored_head_release(&head);
	return ret;
}

static json_t *describe_standing(const struct standing *standing, int64_t stale)
{
	static const char *const drifts[] = { "none", "errors", "features", "errors, features" };
	const struct version *serving = &standing->serving;
	double accuracy = serving->number ? serving->training.accuracy : -1;

	return json_pack(
		"{ss so? so? sI so sI sI sI sI sI ss sf}", "head", standing->head_state.head,
		"version", serving->number ? json_integer(serving->number) : NULL, "latest",
		standing->latest.number ? json_integer(standing->latest.number) : NULL, "classes",
		(json_int_t)serving->class_count, "accuracy",
		accuracy < 0 ? json_null() : json_real(accuracy), "taught",
		(json_int_t)standing->counts.taught, "pending", (json_int_t)standing->pending,
		"flagged", (json_int_t)standing->counts.flagged, "deleted",
		(json_int_t)standing->counts.deleted, "stale", (json_int_t)stale, "drift",
		drifts[standing->error_drift + 2 * standing->feature_drift], "shift",
		standing->shift);
}

/* On failure too, the caller releases *@heads. */
static int describe_heads(struct catalog *catalog, const struct backbone *backbone, json_t **heads,
			  struct error *err)
{
	struct head_state *head_states = NULL;
	size_t count = 0;
	int ret = catalog_begin_read(catalog, err) ?:
		head_states_list(catalog, &head_states, &count, err);

	*heads = json_array();
	for (size_t i = 0; !ret && i < count; i++) {
		struct standing standing;
		int64_t stale;

		ret = standing_survey(&standing, catalog, backbone, &head_states[i], err) ?:
			count_stale(catalog, backbone, head_states[i].head, &stale, err);
		if (!ret && json_array_append_new(*heads, describe_standing(&standing, stale)))
			ret = error_memory(err);
	}
	free(head_states);
	return catalog_end(catalog, ret, err);
}

int summary_make(json_t **summary, struct catalog *catalog, struct error *err)
{
	struct backbone usual = { .model = DEFAULT_MODEL };
	struct catalog_counts counts = { 0 };
	struct copy_counts copies = { 0 };
	int64_t covered, stale = 0;
	json_t *heads = NULL;
	int ret =
		catalog_count(catalog, &counts, err) ?: backbone_find_default(catalog, &usual, err);

	*summary = NULL;
	if (ret >= 0)
		ret = backbone_coverage(catalog, usual.id, &covered, &stale, err) ?:
			copies_count(catalog, &copies, err)			  ?:
			describe_heads(catalog, &usual, &heads, err);
	if (ret) {
		json_decref(heads);
		return ret;
	}
	*summary = json_pack("{so so ss sI sI sI sI sI sI sI sI sI sI sb si so}", "state",
			     records_string(catalog_folder(catalog)), "model",
			     records_string(usual.model), "fit", fit_name(usual.fit), "photos",
			     (json_int_t)counts.photos, "distinct", (json_int_t)counts.distinct,
			     "stale", (json_int_t)stale, "skipped", (json_int_t)counts.failed,
			     "deleted", (json_int_t)counts.deleted, "taught",
			     (json_int_t)counts.taught, "bytes", (json_int_t)counts.bytes, "cursor",
			     (json_int_t)counts.sequence, "copies", (json_int_t)copies.copies,
			     "copy_bytes", (json_int_t)copies.bytes, "reads_copies",
			     usual.copies.design.side, "format", CATALOG_VERSION, "heads", heads);
	return *summary ? 0 : error_memory(err);
}
