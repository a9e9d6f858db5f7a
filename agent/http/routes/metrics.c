// SPDX-License-Identifier: MIT
/* The routes for monitoring. They are about this agent alone, even in a cluster. */
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "cluster/overview.h"
#include "http/prometheus.h"
#include "http/routes.h"
#include "http/request_stats.h"
#include "module/control.h"
#include "module/tags.h"

struct metric {
	const char *key; /* in what "ndpipe status" shows */
	const char *name, *help;
};

/* Users' dashboards rely on these names. Those that end in "_total" are counters. */
/* clang-format off */
static const struct metric catalog_metrics[] = {
	{ "photos", "photos", "Paths that hold a readable photo." },
	{ "distinct", "distinct_photos", "Different photos among those." },
	{ "stale", "stale_photos", "Photos that lack features from the default model." },
	{ "skipped", "skipped_photos", "Photos that could not be labelled." },
	{ "taught", "taught_labels", "Labels that users have taught." },
	{ "bytes", "catalog_bytes", "The catalog's size on disk." },
	{ 0 },
}, head_metrics[] = {
	{ "version", "head_version", "The version of a head that serves." },
	{ "accuracy", "head_accuracy_ratio", "Its accuracy on held-out examples." },
	{ "taught", "head_taught_labels", "Labels that it has been taught." },
	{ "pending", "head_pending_changes", "Changes to those since it was last trained." },
	{ "stale", "head_stale_photos", "Photos that lack the serving version's labels." },
	{ 0 },
}, agent_metrics[] = {
	{ "busy", "busy", "Whether the agent is labelling or training." },
	{ "scans", "scans_total", "Scans of the libraries that have ended." },
	{ "computed", "photos_computed_total",
	  "Photos in the libraries that ran through the model." },
	{ "reused", "photos_reused_total",
	  "Photos that were met, and were in the catalog already." },
	{ "deleted", "photos_deleted_total", "Photos that were found to be gone." },
	{ "bytes_read", "read_bytes_total", "Bytes of photos that were read for labelling." },
	{ 0 },
}, module_metrics[__NDPIPE_COUNT_END] = {
#define COUNTER(constant, name, help) \
	[NDPIPE_COUNT_##constant] = { NULL, "module_" name "_total", help }
	COUNTER(WRITES, "writes", "Writes that the module saw on attached devices."),
	COUNTER(TAGS_MADE, "tags_made", "Tags that it made."),
	COUNTER(TAGS_FREED, "tags_freed", "Tags that it freed."),
	COUNTER(TAGS_EVICTED, "tags_evicted", "Tags that it dropped from a full table."),
	COUNTER(EXTENTS_MADE, "extents_made", "Extents that it recorded."),
	COUNTER(EXTENTS_FREED, "extents_freed", "Extents that it freed."),
	COUNTER(ALLOCATION_FAILURES, "allocation_failures", "Times that it found no memory."),
	COUNTER(EVENTS, "events", "Events that it posted."),
	COUNTER(EVENTS_LOST, "events_lost", "Events that it dropped from a full ring."),
	COUNTER(READS, "reads", "Photos that were read through it."),
	COUNTER(READS_STALE, "stale_reads", "Reads that a write overtook."),
	COUNTER(READS_FAILED, "failed_reads", "Reads that failed."),
	COUNTER(BYTES_DIRECT, "direct_bytes", "Bytes that it read straight into the arena."),
	COUNTER(BYTES_BUFFERED, "buffered_bytes", "Bytes that it read through the page cache."),
};
/* clang-format on */

static void start_family(FILE *out, const char *name, const char *help)
{
	prometheus_family(out, name, strstr(name, "_total") ? "counter" : "gauge", help);
}

static void write_value(FILE *out, const char *name, const char *help, double value)
{
	start_family(out, name, help);
	prometheus_sample(out, name, value, NULL);
}

static void write_fields(FILE *out, const struct metric *metric, const json_t *fields)
{
	for (; metric->name; metric++) {
		const json_t *value = json_object_get(fields, metric->key);

		if (value)
			write_value(out, metric->name, metric->help,
				    json_is_true(value) ? 1 : json_number_value(value));
	}
}

static void write_heads(FILE *out, const json_t *heads)
{
	for (const struct metric *metric = head_metrics; metric->name; metric++) {
		start_family(out, metric->name, metric->help);
		for (size_t i = 0; i < json_array_size(heads); i++) {
			const json_t *head = json_array_get(heads, i),
				     *value = json_object_get(head, metric->key);

			if (json_is_number(value))
				prometheus_sample(out, metric->name, json_number_value(value),
						  "head", fields_text(head, "head"), NULL);
		}
	}
}

static int write_device(void *out, const struct control_message *device)
{
	uint32_t tags = device->numbers[NDPIPE_A_TAGS],
		 stale = device->numbers[NDPIPE_A_STALE_TAGS];

	prometheus_sample(out, "module_tags", tags - MIN(stale, tags), "device", device->name,
			  "state", "fresh", NULL);
	prometheus_sample(out, "module_tags", stale, "device", device->name, "state", "stale",
			  NULL);
	return 0;
}

static void write_module(FILE *out, int module)
{
	uint64_t values[__NDPIPE_COUNT_END];
	int count = module < 0 ? 0 : tags_read_counters(module, values);
	struct control *control = NULL;
	struct error ignored;

	write_value(out, "module_in_use", "Whether the agent has ndpipe.ko open.", module >= 0);
	for (int i = 0; i < count; i++)
		write_value(out, module_metrics[i].name, module_metrics[i].help, (double)values[i]);
	if (module >= 0 && !control_open(&control, &ignored)) {
		start_family(out, "module_tags", "Photos that the module has tagged, by device.");
		control_request(control,
				&(struct control_message){ .command = NDPIPE_CMD_GET_DEVICES },
				write_device, out, &ignored);
	}
	control_close(control);
}

static void write_cluster(FILE *out, struct cluster *cluster)
{
	struct member *members;
	size_t count;
	bool reached = !cluster_list(cluster, ROLE_BOTH, &members, &count, &(struct error){ 0 });

	write_value(out, "cluster_connected", "Whether NATS answers.", reached);
	start_family(out, "cluster_member_present", "Whether a member is running.");
	for (size_t i = 0; reached && i < count; i++)
		prometheus_sample(out, "cluster_member_present", members[i].present, "member",
				  members[i].name, "role", role_name(members[i].role), NULL);
	members_free(members, count);
}

static void write_process(FILE *out)
{
	FILE *pages = fopen("/proc/self/statm", "re");
	char line[128] = "";

	write_value(out, "cpu_seconds_total", "The worker's processor time.",
		    clock_read(CLOCK_PROCESS_CPUTIME_ID));
	if (pages && fgets(line, sizeof(line), pages))
		write_value(out, "resident_memory_bytes", "The worker's memory.",
			    strtod(strchrnul(line, ' '), NULL) * getpagesize());
	if (pages)
		fclose(pages);
}

static void write_all(FILE *out, struct server_state *server_state, const json_t *summary)
{
	struct http_agent *agent = server_state->agent;
	json_t *described = agent->describe(agent);

	start_family(out, "info", "The agent's version, model and device.");
	prometheus_sample(out, "info", 1, "version", NDPIPE_VERSION, "model",
			  fields_text(summary, "model"), "device", fields_text(described, "device"),
			  NULL);
	write_value(out, "healthy", "Whether /healthz answers 200.", agent->is_healthy(agent));
	write_fields(out, agent_metrics, described);
	write_process(out);
	write_fields(out, catalog_metrics, summary);
	write_heads(out, json_object_get(summary, "heads"));
	write_module(out, agent->module);
	if (server_state->cluster)
		write_cluster(out, server_state->cluster);
	write_value(out, "http_connections", "Open connections.", server_state->connections);
	request_stats_write(out, server_state->stats);
	json_decref(described);
}

int route_metrics(struct request *request, struct error *err)
{
	int ret = peer_group_of_self(&request->stores, request->server_state->agent->host, "", err);
	json_t *summary = NULL;
	char *text = NULL;
	size_t size = 0;
	FILE *out;

	if (ret)
		return ret;
	out = open_memstream(&text, &size);
	if (!out)
		return error_memory(err);
	/* When the catalog cannot be read the rest is wanted most, so only its part is left out. */
	overview_make(&summary, &request->stores, (struct overview_options){ .quick = true }, err);
	write_all(out, request->server_state, summary);
	json_decref(summary);
	if (fclose(out))
		ret = error_memory(err);
	else
		ret = reply_bytes(request, "text/plain; version=0.0.4; charset=utf-8", text, size,
				  err);
	free(text);
	return ret;
}

int route_health(struct request *request, struct error *err)
{
	struct http_agent *agent = request->server_state->agent;
	bool ready =
		request->server_state->ready && !server_withholds_photos(request->server_state);
	bool healthy = ready && agent->is_healthy(agent);
	const char *problem = ready ? "failing\n" : "starting\n";
	const char *word = healthy ? "ok\n" : problem;

	request->reply.status = healthy ? MHD_HTTP_OK : MHD_HTTP_SERVICE_UNAVAILABLE;
	return reply_bytes(request, "text/plain; charset=utf-8", word, strlen(word), err);
}
