// SPDX-License-Identifier: MIT
/* ndpipe export */
#include "ops/export.h"

#include <math.h>

#include "base/text.h"
#include "catalog/taught_labels.h"
#include "exchange/npy.h"
#include "kernels/cpu/vector.h"
#include "ops/backbone_offer.h"
#include "tools/ndpipe/hosts.h"

#define TAUGHT_COLUMNS \
	"path", "label", "group", "head", "negative", "flagged", "sha256", "path_base64"

/* The file of --features. */
struct matrix_file {
	struct npy_writer writer;
	float *row;
};

static int check_usage(const struct options *options, struct error *err)
{
	if (options->labels + !!options->features + options->taught + options->sidecars != 1)
		return usage_error(
			err,
			"export needs one of --labels, --features FILE.npy, --taught and --xmp");
	if (!options->labels && options->since)
		return usage_error(err, "--since goes with --labels only");
	if (!options->sidecars && (options->dry_run || !isnan(options->min_score)))
		return usage_error(err, "--dry-run and --min-score go with --xmp only");
	if (options->sidecars && options->cluster)
		return usage_error(err,
				   "agents never write in a library, so --xmp cannot act on a "
				   "cluster: run it on each store");
	return 0;
}

static int add_cursor_part(json_t *cursor, const char *name, const char *text, struct error *err)
{
	static const struct setting since = { .name = "since", .most = INT64_MAX };
	int64_t number;

	if (setting_number(&number, &since, text, err))
		return EXIT_USAGE;
	return json_object_set_new(cursor, name, json_integer(number)) ? error_memory(err) : 0;
}

/*
 * --since takes a number for a catalog, and "NAME:N,NAME:N" or "0" for a cluster. Put its parts in
 * the object @cursor, by the names of their stores. This machine's catalog has the name "".
 */
static int parse_cursor(json_t *cursor, const struct options *options, struct error *err)
{
	const char *text = options->since ?: "0";

	if (!options->cluster)
		return add_cursor_part(cursor, "", text, err);
	for (const char *at = strcmp(text, "0") ? text : ""; *at; at += *at == ',') {
		char part[NODE_NAME_SIZE + TEXT_NUMBER_SIZE] = "", *colon;
		size_t length = strcspn(at, ",");

		if (length < sizeof(part))
			memcpy(part, at, length);
		colon = strchr(part, ':');
		if (colon)
			*colon = '\0';
		if (!colon || !node_name_valid(part) ||
		    add_cursor_part(cursor, part, colon + 1, err))
			return usage_error(err,
					   "with --cluster, --since takes 0 or the cursor that "
					   "--stats gave, not '%s'",
					   text);
		at += length;
	}
	return 0;
}

/* Put the next one in --stats. A store that is missing, or was not asked, keeps its part. */
static int advance_cursor(struct run *run, json_t *cursor, struct error *err)
{
	char part[NODE_NAME_SIZE + TEXT_NUMBER_SIZE];
	struct bytes text = { 0 };
	const char *name;
	json_t *number;
	int ret;

	peer_group_for_each(host, &run->peer_group) {
		const struct export_result *result = host->result;

		if (result &&
		    json_object_set_new(cursor, host->member->name, json_integer(result->cursor)))
			return error_memory(err);
	}
	if (!run->cluster) {
		run->cursor = fields_number(cursor, "");
		return 0;
	}
	json_object_foreach(cursor, name, number)
		bytes_add(&text, part,
			  snprintf(part, sizeof(part), "%s%s:%lld", text.size ? "," : "", name,
				   json_integer_value(number)));
	if (!text.size)
		bytes_add(&text, "0", 1);
	ret = text.failed ?
		error_memory(err) :
		run_add_stats(run, json_pack("{ss%}", "cursor", text.data, text.size), err);
	bytes_release(&text);
	return ret;
}

/* Choose the backbone whose features are exported, and put its key in @request. */
static int open_matrix(struct matrix_file *matrix, struct export_request *request, struct run *run,
		       struct error *err)
{
	struct offer_request wanted = { .view = request->view };
	struct backbone_offer offer;
	int ret = run_call(run, &backbone_operation, &wanted, &offer, err);

	if (ret)
		return ret;
	if (!offer.photos)
		return error_set(err, ERROR_NOTHING_THERE, "there are no features to export");
	request->features = offer.key;
	matrix->row = pool_calloc(&run->pool, offer.feature_count, sizeof(float));
	if (!matrix->row)
		return error_memory(err);
	return npy_open(&matrix->writer, run->options.features, offer.feature_count, err);
}

static int write_row(void *context, struct host *host, const void *value, struct error *err)
{
	const struct export_record *record = value;
	struct matrix_file *matrix = context;
	int ret;

	if (record->feature_count != matrix->writer.columns)
		return error_malformed(err, "a row has the wrong number of features");
	if (matrix->row) {
		cpu_from_half(matrix->row, record->features, record->feature_count);
		ret = npy_append(&matrix->writer, matrix->row, err);
		if (ret)
			return ret;
	}
	return host_print_row(host, &record->row, err);
}

static const char *const *taught_columns(const struct options *options)
{
	static const char *const plain[] = { TAUGHT_COLUMNS, "deleted", "kind", NULL };
	static const char *const hosted[] = { TAUGHT_COLUMNS, "host", "deleted", "kind", NULL };

	return options->cluster ? hosted : plain;
}

/* A table is written as CSV too, so that "teach --csv" can read it. */
static void begin_taught(struct run *run)
{
	if (!run->has_header && run->options.format != OUTPUT_JSONL)
		records_write_csv_header(stdout, taught_columns(&run->options));
	run->has_header = true;
}

static int write_taught(void *context, struct host *host, const void *record, struct error *err)
{
	struct run *run = run_of(host);
	enum output_format format = run->options.format == OUTPUT_JSONL ? OUTPUT_JSONL : OUTPUT_CSV;
	const struct taught *taught = record;
	json_t *group = taught->group ? records_string(taught->group) : NULL;
	char hex[DIGEST_HEX_SIZE];
	json_t *fields = json_pack(
		"{so so* ss sb sb ss ss* so* ss*}", "label", records_string(taught->label), "group",
		group, "head", taught->head, "negative", taught->negative, "flagged",
		taught->flagged, "sha256", digest_to_hex(&taught->digest, hex), "host",
		host_shown_name(host), "deleted", taught->deleted ? json_true() : NULL, "kind",
		head_kind_name(taught->kind));

	begin_taught(run);
	run->counts.photos++;
	return output_record(format, taught_columns(&run->options), taught->path, fields, NULL,
			     err);
}

/* Each store is asked for the changes since its own part of @cursor. */
static int write_all(struct run *run, struct export_request *request, struct matrix_file *matrix,
		     json_t *cursor, struct error *err)
{
	bool taught = run->options.taught;
	struct export_result result;
	struct peer_request call = { .operation = taught ? &taught_operation : &export_operation,
				     .request = request,
				     .visit = taught ? write_taught : write_row,
				     .context = matrix,
				     .result = &result };
	int ret;

	peer_group_for_each(host, &run->peer_group) {
		if (run->options.since)
			request->since = fields_number(cursor, host->member->name);
		host->request = pool_copy(&run->pool, request, sizeof(*request));
		if (!host->request)
			return error_memory(err);
	}
	ret = peer_group_call(&run->peer_group, &call, err);
	if (ret)
		return ret;
	if (taught)
		begin_taught(run);
	else
		run_begin_rows(run);
	run->counts.photos += result.skipped;
	run->counts.skipped = result.skipped;
	ret = advance_cursor(run, cursor, err);
	if (!ret)
		ret = output_flush(err);
	if (!ret && matrix->row)
		ret = npy_commit(&matrix->writer, err);
	if (ret)
		return ret;
	return run_outcome(run, result.skipped);
}

int command_export(struct run *run, struct error *err)
{
	struct export_request request = { .top = run->options.top, .since = -1 };
	json_t *cursor = pool_adopt_json(&run->pool, json_object());
	struct matrix_file matrix = { 0 };
	int ret = parse_cursor(cursor, &run->options, err);

	if (!ret)
		ret = check_usage(&run->options, err);
	if (!ret)
		ret = run_choose_view(run, &request.view, err);
	if (ret)
		return ret;
	if (run->options.sidecars)
		return export_sidecars(run, &request.view, err);
	ret = run_open_peer_group(run, ROLE_STORE, err);
	if (!ret && run->options.features)
		ret = open_matrix(&matrix, &request, run, err);
	if (!ret)
		ret = write_all(run, &request, &matrix, cursor, err);
	npy_abandon(&matrix.writer);
	return ret;
}
