// SPDX-License-Identifier: MIT
#include "leader.h"

#include <stdio.h>

#include "base/log.h"
#include "base/text.h"
#include "cluster/job_queue.h"

int leader_run_job(struct run *run, json_t *request, json_t **result, struct error *err)
{
	int ret = run_open_cluster(run, err);

	*result = NULL;
	if (!ret)
		return job_run(run->cluster, request, result, err);
	json_decref(request);
	return ret;
}

int leader_conclude(struct run *run, const json_t *result, struct error *err)
{
	json_t *stores = json_object_get(result, "stores"), *names = json_array(), *store;
	uint64_t relabelled = 0;
	size_t i;

	fflush(stdout);
	json_array_foreach(stores, i, store)
		relabelled += fields_number(store, "relabelled");
	run->counts.photos += relabelled;
	run->counts.reused += relabelled;
	if (relabelled)
		log_note("relabelled %s photo%s on %zu store%s", text_number(relabelled),
			 text_plural(relabelled), json_array_size(stores),
			 text_plural(json_array_size(stores)));

	json_array_foreach(json_object_get(result, "missing"), i, store) {
		log_warning("%s is missing: %s", fields_text(store, "name"),
			    fields_text(store, "reason"));
		json_array_append(names, json_object_get(store, "name"));
	}
	if (run_add_stats(run,
			  json_pack("{sO* so sO* sI}", "stores", stores, "missing", names, "tuner",
				    json_object_get(result, "tuner"), "network_bytes",
				    (json_int_t)fields_number(result, "network_bytes")),
			  err))
		return -ENOMEM;
	return i ? EXIT_INCOMPLETE : EXIT_DONE;
}
