// SPDX-License-Identifier: MIT
/* ndpipe export */
#include "ops/export.h"

#include <math.h>

#include "catalog/taught_labels.h"
#include "exchange/npy.h"
#include "kernels/cpu/vector.h"
#include "ops/backbone_offer.h"
#include "tools/ndpipe/cursor.h"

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
	return options->features ? check_output_file(options->features, err) : 0;
}

/* Choose the backbone whose features are exported, and put its key in @request. */
static int open_matrix(struct matrix_file *matrix, struct export_request *request,
		       struct peer_group *peer_group, struct error *err)
{
	struct offer_request wanted = { .view = request->view };
	struct backbone_offer offer;
	struct peer_request call = { .operation = &backbone_operation,
				     .request = &wanted,
				     .result = &offer };
	int ret = peer_group_call(peer_group, &call, err);

	if (ret)
		return ret;
	if (!offer.photos)
		return error_set(err, ERROR_NOTHING_THERE, "there are no features to export");
	request->features = offer.key;
	matrix->row = pool_calloc(&peer_group->pool, offer.feature_count, sizeof(float));
	if (!matrix->row)
		return error_memory(err);
	return npy_open(&matrix->writer, run_of(peer_group)->options.features, offer.feature_count,
			err);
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
	static const char *const plain[] = { TAUGHT_COLUMNS, "deleted", NULL };
	static const char *const hosted[] = { TAUGHT_COLUMNS, "host", "deleted", NULL };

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
	struct run *run = run_of(host->peer_group);
	enum output_format format = run->options.format == OUTPUT_JSONL ? OUTPUT_JSONL : OUTPUT_CSV;
	const struct taught *taught = record;
	json_t *group = taught->group ? records_string(taught->group) : NULL;
	char hex[DIGEST_HEX_SIZE];
	json_t *object = json_object();
	json_t *rest = json_pack(
		"{so so* ss sb sb ss ss* so*}", "label", records_string(taught->label), "group",
		group, "head", taught->head, "negative", taught->negative, "flagged",
		taught->flagged, "sha256", digest_to_hex(&taught->digest, hex), "host",
		host_shown_name(host), "deleted", taught->deleted ? json_true() : NULL);
	int failed = records_set_path(object, taught->path, format == OUTPUT_CSV);

	failed |= json_object_update_new(object, rest);
	begin_taught(run);
	if (!failed)
		failed = output_record(format, taught_columns(&run->options), object, NULL);
	json_decref(object);
	run->counts.photos++;
	return failed ? error_memory(err) : 0;
}

/* Each store is asked for the changes since its own part of @cursor. */
static int write_all(struct peer_group *peer_group, struct export_request *request,
		     struct matrix_file *matrix, json_t *cursor, struct error *err)
{
	struct run *run = run_of(peer_group);
	bool taught = run->options.taught;
	struct export_result result;
	struct peer_request call = { .operation = taught ? &taught_operation : &export_operation,
				     .request = request,
				     .visit = taught ? write_taught : write_row,
				     .context = matrix,
				     .result = &result };
	int ret;

	peer_group_for_each(host, peer_group) {
		if (run->options.since)
			request->since = fields_number(cursor, host->member->name);
		host->request = pool_copy(&peer_group->pool, request, sizeof(*request));
		if (!host->request)
			return error_memory(err);
	}
	ret = peer_group_call(peer_group, &call, err);
	if (ret)
		return ret;
	if (taught)
		begin_taught(run);
	else
		run_begin_rows(run);
	run->counts.photos += result.skipped;
	run->counts.skipped = result.skipped;
	ret = cursor_advance(peer_group, cursor, err);
	if (!ret)
		ret = output_flush(err);
	if (!ret && matrix->row)
		ret = npy_commit(&matrix->writer, err);
	return !ret && result.skipped ? EXIT_SKIPPED : ret;
}

int command_export(struct run *run, struct error *err)
{
	struct export_request request = { .top = run->options.top, .since = -1 };
	struct peer_group peer_group = { 0 };
	struct matrix_file matrix = { 0 };
	json_t *cursor = json_object();
	int ret = cursor_parse(cursor, &run->options, err);

	if (!ret)
		ret = check_usage(&run->options, err);
	if (ret)
		goto out;
	if (run->options.sidecars) {
		ret = run_open_view(run, err);
		if (!ret)
			ret = photos_cursor(run->catalog, &run->cursor, err);
		if (!ret)
			ret = export_sidecars(run, err);
		goto out;
	}
	ret = run_choose_view(run, &request.view, err);
	if (!ret)
		ret = peer_group_open(&peer_group, run, ROLE_STORE, err);
	if (!ret && run->options.features)
		ret = open_matrix(&matrix, &request, &peer_group, err);
	if (!ret)
		ret = write_all(&peer_group, &request, &matrix, cursor, err);
	npy_abandon(&matrix.writer);
out:
	json_decref(cursor);
	return peer_group_close(&peer_group, ret, err);
}
