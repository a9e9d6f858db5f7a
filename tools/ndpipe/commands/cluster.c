// SPDX-License-Identifier: MIT
/* ndpipe cluster init, add and remove */
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/text.h"
#include "cluster/nats/kv_store.h"
#include "cluster/setup/setup.h"
#include "tools/ndpipe/command.h"

static int list_servers(const struct word_list *given, struct word_list *servers, struct error *err)
{
	int ret = 0;

	for (size_t i = 0; !ret && i < given->count; i++) {
		char *rest = given->words[i];

		while (!ret && rest) {
			char *server = text_trim(strsep(&rest, ","));

			server += strncmp(server, "nats://", 7) ? 0 : 7;
			ret = word_list_add_copy(servers, server, err);
		}
	}
	return ret;
}

int command_cluster_init(struct run *run, struct error *err)
{
	const struct options *options = &run->options;
	struct word_list servers = { 0 };
	int ret;

	if (!options->nats.count)
		return usage_error(err,
				   "cluster init needs --nats HOST:PORT, where NATS will listen");
	ret = list_servers(&options->nats, &servers, err);
	if (!ret && setup_check_servers(&servers, err))
		ret = EXIT_USAGE;
	if (!ret)
		ret = setup_init(options->arguments.words[0], &servers,
				 (int)options->lease ?: DEFAULT_LEASE_SECONDS, err);
	word_list_release(&servers);
	return ret;
}

int command_cluster_add(struct run *run, struct error *err)
{
	const char *folder = run->options.arguments.words[0],
		   *name = run->options.arguments.words[1];
	enum role role = role_from_name(run->options.role);
	int ret;

	if (!role)
		return usage_error(err, "cluster add needs --role store, tuner, both or admin");
	if (node_name_check(name, err))
		return EXIT_USAGE;
	ret = setup_add(folder, name, role, err);
	if (!ret)
		log_note("copy %s/%s to that host, and name it there with --cluster", folder, name);
	return ret;
}

int command_cluster_remove(struct run *run, struct error *err)
{
	const char *folder = run->options.arguments.words[0],
		   *name = run->options.arguments.words[1];
	int ret = node_name_check(name, err) ? EXIT_USAGE : setup_remove(folder, name, err);

	if (!ret)
		log_note("removed %s, and revoked its certificate", name);
	if (ret != ERROR_NO_KV)
		return ret;
	log_warning("%s is no longer a user of NATS, but the other hosts have not been told: %s; "
		    "run this again once NATS is up",
		    name, err->message);
	return EXIT_INCOMPLETE;
}
