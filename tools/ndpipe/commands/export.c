// SPDX-License-Identifier: MIT
/* ndpipe export */
#include "ops/export.h"

#include <math.h>
#include <stdlib.h>

#include "catalog/cursors.h"
#include "tools/ndpipe/cursor.h"
#include "exchange/npy.h"
#include "kernels/cpu/vector.h"
#include "tools/ndpipe/offers.h"
#include "ops/locate_photos.h"

#define TAUGHT_COLUMNS \
	"path", "label", "group", "head", "negative", "flagged", "sha256", "path_base64"

struct exporting {
	struct run *run;
	struct npy_writer matrix;
	float *features; /* of the present row, with --features */
	const char *host; /* of the present label, in a cluster */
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
	return options->features ? check_output_file(options->features, err) : 0;
}

static int open_matrix(struct exporting *exporting, size_t feature_count, struct error *err)
{
	if (!feature_count)
		return error_set(err, ERROR_NOTHING_THERE, "there are no features to export");
	exporting->features = calloc(feature_count, sizeof(float));
	if (!exporting->features)
		return error_memory(err);
	return npy_open(&exporting->matrix, exporting->run->options.features, feature_count, err);
}

static int close_matrix(struct exporting *exporting, int status, uint64_t skipped,
			struct error *err)
{
	status = status ?: output_flush(err) ?: npy_commit(&exporting->matrix, err);
	npy_abandon(&exporting->matrix);
	free(exporting->features);
	exporting->run->counts.photos += skipped;
	exporting->run->counts.skipped = skipped;
	return status ?: (skipped ? EXIT_SKIPPED : EXIT_DONE);
}

static int write_row(void *context, const struct row *row, const half *features, struct error *err)
{
	struct exporting *exporting = context;
	int ret = 0;

	if (features) {
		cpu_from_half(exporting->features, features, exporting->matrix.columns);
		ret = npy_append(&exporting->matrix, exporting->features, err);
	}
	return ret ?: run_report_row(exporting->run, row, err);
}

static const char *const *taught_columns(const struct options *options)
{
	static const char *const plain[] = { TAUGHT_COLUMNS, "deleted", NULL };
	static const char *const hosted[] = { TAUGHT_COLUMNS, "host", "deleted", NULL };

	return options->cluster ? hosted : plain;
}

static void begin_taught(const struct options *options)
{
	if (options->format != OUTPUT_JSONL)
		records_write_csv_header(stdout, taught_columns(options));
}

static int write_taught(void *context, const struct label_item *label_item, struct error *err)
{
	struct exporting *exporting = context;
	const struct options *options = &exporting->run->options;
	enum output_format format = options->format == OUTPUT_JSONL ? OUTPUT_JSONL : OUTPUT_CSV;
	char hex[DIGEST_HEX_SIZE];
	json_t *object = json_object();
	json_t *rest = json_pack(
		"{so so* ss* sb sb ss ss* so*}", "label", records_string(label_item->label),
		"group", label_item->group ? records_string(label_item->group) : NULL, "head",
		label_item->head, "negative", label_item->negative, "flagged", label_item->flagged,
		"sha256", digest_to_hex(&label_item->digest, hex), "host", exporting->host,
		"deleted", label_item->deleted ? json_true() : NULL);
	int ret = records_set_path(object, label_item->path, format == OUTPUT_CSV);

	ret |= json_object_update_new(object, rest);
	ret = ret ?: output_record(format, taught_columns(options), object, NULL);
	json_decref(object);
	exporting->run->counts.photos++;
	return ret ? error_memory(err) : 0;
}

static int write_rows(struct exporting *exporting, int64_t since, struct error *err)
{
	struct run *run = exporting->run;
	struct export export = { &run->view, run->options.top, write_row, exporting };
	size_t feature_count = run->view.layer_count ? run->view.layers->backbone.feature_count : 0;
	int ret = run->options.labels ? cursor_check(run->catalog, since, err) :
					open_matrix(exporting, feature_count, err);

	if (!ret)
		rows_begin(stdout, run->options.format);
	if (run->options.labels)
		return ret ?: export_labels(&export, since, err);
	ret = ret ?: export_features(&export, err);
	return close_matrix(exporting, ret, export.skipped, err);
}

int command_export(struct run *run, struct error *err)
{
	const struct options *options = &run->options;
	struct exporting exporting = { run };
	int64_t since = -1;
	int ret = options->since ? cursor_parse_number(&since, options->since, err) : 0;

	ret = ret ?: check_usage(options, err);
	ret = ret ?: run_open_view(run, err) ?: photos_cursor(run->catalog, &run->cursor, err);
	if (ret || options->sidecars)
		return ret ?: export_sidecars(run, err);
	if (!options->taught)
		return write_rows(&exporting, since, err);
	begin_taught(options);
	return export_taught(run->catalog, options->head, write_taught, &exporting, err);
}

struct asking {
	const json_t *cursor;
	struct bytes data;
};

static int ask_store(struct host *host, void *context, struct error *err)
{
	const struct options *options = &run_of(host->peer_group)->options;
	const struct asking *asking = context;
	json_int_t since = json_integer_value(json_object_get(asking->cursor, host->member->name));
	json_t *fields = json_pack("{ss sI sI sb}", "kind", options->taught ? "taught" : "export",
				   "top", (json_int_t)options->top, "since",
				   options->since ? since : -1, "features", !!options->features);

	return host_ask(host, fields, bytes_slice(&asking->data), err) ?: host_next(host, err);
}

static int ask_stores(struct peer_group *peer_group, const json_t *cursor,
		      const struct backbone *backbone, struct error *err)
{
	struct asking asking = { cursor };
	bool failed;

	codec_put_text(&asking.data, run_of(peer_group)->options.head);
	codec_put_digest(&asking.data, &backbone->key);
	failed = asking.data.failed;
	if (!failed)
		peer_group_run(peer_group, ask_store, &asking);
	bytes_release(&asking.data);
	return failed ? error_memory(err) : 0;
}

static int take_label_item(struct host *host, void *context, struct error *err)
{
	struct exporting *exporting = context;
	struct label_item label_item;

	codec_take_taught(&host->payload, &label_item);
	exporting->host = host->member->name;
	return codec_check(&host->payload, err) ?: write_taught(exporting, &label_item, err);
}

static int take_row(struct host *host, void *context, struct error *err)
{
	struct exporting *exporting = context;
	int ret = 0;

	if (exporting->features) {
		features_take(&host->payload, exporting->features, exporting->matrix.columns);
		ret = codec_check(&host->payload, err) ?:
			npy_append(&exporting->matrix, exporting->features, err);
	}
	return ret ?: host_print_row(host, err);
}

static int by_path(const struct row *a, const struct row *b)
{
	return strcmp(a->photo->path ?: "", b->photo->path ?: "");
}

static int as_they_come(const struct row *a, const struct row *b)
{
	return 0;
}

static int write_across(struct exporting *exporting, struct peer_group *peer_group,
			struct error *err)
{
	const struct options *options = &exporting->run->options;

	if (options->taught) {
		begin_taught(options);
		return peer_group_drain(peer_group, take_label_item, exporting, err);
	}
	rows_begin_hosted(stdout, options->format);
	return peer_group_merge(peer_group, options->since ? as_they_come : by_path, take_row,
				exporting, err);
}

int command_export_across(struct run *run, struct error *err)
{
	const struct options *options = &run->options;
	struct exporting exporting = { run };
	struct backbone backbone = { 0 };
	struct peer_group peer_group = { 0 };
	json_t *cursor = json_object();
	int ret = check_usage(options, err) ?: cursor_parse(cursor, options->since ?: "0", err);

	if (!ret && options->sidecars)
		ret = usage_error(
			err,
			"agents never write in a library, so --xmp cannot act on a cluster: run it on each store");
	ret = ret ?: peer_group_open(&peer_group, run, ROLE_STORE, err);
	if (!ret && options->features)
		ret = offers_choose_default(&peer_group, &backbone, err) ?:
			open_matrix(&exporting, backbone.feature_count, err);
	ret = ret ?: ask_stores(&peer_group, cursor, &backbone, err);
	ret = ret ?: write_across(&exporting, &peer_group, err);
	ret = ret ?: peer_group_check_present(&peer_group, err);
	ret = ret ?: cursor_advance(&peer_group, cursor, err);
	if (options->features)
		ret = close_matrix(&exporting, ret, peer_group_sum(&peer_group, "skipped"), err);
	json_decref(cursor);
	return peer_group_close(&peer_group, ret, err);
}
