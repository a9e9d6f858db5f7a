// SPDX-License-Identifier: MIT
#include "http/request_stats.h"

#include <math.h>
#include <stdlib.h>

#include "http/prometheus.h"
#include "http/routes.h"

#define STATUS_END 600
#define REQUESTS "http_requests_total"
#define DURATION "http_request_duration_seconds"

static const double bounds[] = {
	0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, INFINITY
};

/* There is one for each route, and one more for requests that have none. */
struct request_stats {
	_Atomic uint64_t statuses[STATUS_END];
	_Atomic uint64_t buckets[ARRAY_SIZE(bounds)], microseconds; /* of those that succeeded */
};

struct request_stats *request_stats_create(void)
{
	return calloc(route_count + 1, sizeof(struct request_stats));
}

void request_stats_count(struct request_stats *stats, const struct route *route,
			 unsigned int status, double seconds)
{
	size_t bucket = 0;

	stats += route ? (size_t)(route - routes) : route_count;
	stats->statuses[status % STATUS_END]++;
	if (status != MHD_HTTP_OK)
		return;
	while (seconds > bounds[bucket])
		bucket++;
	stats->buckets[bucket]++;
	stats->microseconds += (uint64_t)(seconds * 1e6);
}

static void write_histogram(FILE *out, const struct request_stats *stats, const char *route)
{
	uint64_t count = 0;
	char bound[16];

	for (size_t i = 0; i < ARRAY_SIZE(bounds); i++) {
		count += stats->buckets[i];
		snprintf(bound, sizeof(bound), "%g", bounds[i]);
		prometheus_sample(out, DURATION "_bucket", (double)count, "route", route, "le",
				  isinf(bounds[i]) ? "+Inf" : bound, NULL);
	}
	prometheus_sample(out, DURATION "_sum", (double)stats->microseconds / 1e6, "route", route,
			  NULL);
	prometheus_sample(out, DURATION "_count", (double)count, "route", route, NULL);
}

void request_stats_write(FILE *out, const struct request_stats *stats)
{
	char code[16];

	prometheus_family(out, REQUESTS, "counter",
			  "Requests that were answered, by route and status.");
	for (size_t i = 0; i <= route_count; i++) {
		for (int status = 0; status < STATUS_END; status++) {
			uint64_t count = stats[i].statuses[status];

			if (!count)
				continue;
			snprintf(code, sizeof(code), "%d", status);
			prometheus_sample(out, REQUESTS, (double)count, "route",
					  i < route_count ? routes[i].name : "none", "code", code,
					  NULL);
		}
	}

	prometheus_family(out, DURATION, "histogram",
			  "From the end of a request to its reply, if it succeeded.");
	for (size_t i = 0; i < route_count; i++)
		if (routes[i].pool != POOL_NONE)
			write_histogram(out, &stats[i], routes[i].name);
}
