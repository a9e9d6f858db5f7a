// SPDX-License-Identifier: MIT
#include "daemon/lending.h"

#include <stdlib.h>

#include "daemon/scope.h"

struct lent_site {
	struct site site;
	struct workplace *workplace;
	struct shared_labeller *shared;
	struct library_scope scope;
};

static int label(struct site *site, const struct word_list *roots, row_report *report,
		 void *context, struct error *err)
{
	struct label_options options = { .roots = roots->words,
					 .root_count = roots->count,
					 .delegate = site->delegate,
					 .revives = site->revives,
					 .report = report,
					 .context = context };

	return workplace_label(container_of(site, struct lent_site, site)->workplace, site->catalog,
			       site->labeller, &options, &site->counts, err);
}

static void close_site(struct site *site)
{
	struct lent_site *lent = container_of(site, struct lent_site, site);

	catalog_close(site->catalog);
	workplace_return_model(lent->workplace, lent->shared);
	free(lent);
}

static int open_site(struct node_host *host, struct site **site, struct error *err)
{
	struct workplace *workplace = container_of(host, struct lending, host)->workplace;
	struct lent_site *lent = calloc(1, sizeof(*lent));
	int ret;

	*site = NULL;
	if (!lent)
		return error_memory(err);
	lent->workplace = workplace;
	lent->shared = workplace_borrow_model(workplace);
	lent->site = workplace_site(workplace, NULL, lent->shared);
	lent->site.label = label;
	ret = catalog_open(&lent->site.catalog, workplace->state, CATALOG_CREATE, err);
	if (ret) {
		close_site(&lent->site);
		return ret;
	}
	library_scope_apply(&lent->scope, workplace, lent->site.catalog);
	*site = &lent->site;
	return 0;
}

static int follow_model(struct node_host *host, struct error *err)
{
	struct lending *lending = container_of(host, struct lending, host);
	struct catalog *catalog;
	int ret = catalog_open(&catalog, lending->workplace->state, CATALOG_CREATE, err);

	ret = ret ?: workplace_refresh(lending->workplace, catalog, err);
	catalog_close(catalog);
	if (ret > 0)
		lane_scan(lending->scans);
	return MIN(ret, 0);
}

static void note_wait(struct node_host *host, const char *head, const struct error *cause)
{
	workplace_note_wait(container_of(host, struct lending, host)->workplace, head, cause);
}

void lending_init(struct lending *lending, struct workplace *workplace, struct lane *scans)
{
	const struct agent_config *config = workplace->config;

	lending->workplace = workplace;
	lending->scans = scans;
	lending->host = (struct node_host){
		.open_site = open_site,
		.close_site = close_site,
		.follow_model = follow_model,
		.note_wait = note_wait,
		.crew = workplace_crew(workplace),
		.stop = &workplace->stop,
		.seconds_per_photo = &workplace->seconds_per_photo,
		.work = &workplace->work,
		.limits = { .pixel_limit = config->max_pixels,
			    .seconds_limit = DECODE_SECONDS_LIMIT },
		.file_size_limit = config->max_file_size,
		.retrain_after = config->no_auto_train ? 0 : config->retrain_after,
		.has_library = config->libraries.count,
		.showroom = &lending->showroom,
	};
	showroom_init(&lending->showroom, &lending->host.limits);
}

void lending_release(struct lending *lending)
{
	showroom_release(&lending->showroom);
}

int lending_join(struct lending *lending, struct cluster_node **node, struct error *err)
{
	const struct agent_config *config = lending->workplace->config;
	struct node_options options = {
		.cluster = { config->cluster, true, !config->no_module, &config->peers },
		.role = config->role + 1,
		.listen = config->listen,
	};

	return node_start(node, &lending->host, &options, err);
}
