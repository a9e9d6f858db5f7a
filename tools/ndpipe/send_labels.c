// SPDX-License-Identifier: MIT
#include "tools/ndpipe/send_labels.h"

#include "base/log.h"
#include "base/text.h"

int read_labels(struct run *run, struct label_source *labels, const char *folder, struct error *err)
{
	const struct options *options = &run->options;
	char path[PATH_MAX];
	struct label_item item = { .path = path };
	int ret = 0;

	labels->list.hosts = options->cluster;
	labels->filter = &options->filter;
	if (folder) {
		ret = path_absolute(path, folder, err);
		if (ret)
			return ret;
		labels->origin = options->xmp ? LABELS_IN_SIDECARS : LABELS_IN_FOLDERS;
		labels->folder = pool_copy_text(&run->pool, path);
		return labels->folder ? 0 : error_memory(err);
	}
	if (options->csv)
		return label_list_load_csv(&labels->list, options->csv, err);
	item.label = text_trim(options->arguments.words[0]);
	for (size_t i = 1; !ret && i < options->arguments.count; i++) {
		ret = path_absolute(path, options->arguments.words[i], err);
		if (!ret)
			ret = label_list_add(&labels->list, &item, err);
	}
	return ret;
}

int send_labels(struct run *run, const struct label_call *call, uint64_t *refused,
		struct error *err)
{
	int ret = 0;

	if (call->purpose == LABELS_TO_EVALUATE && !run->options.cluster)
		ret = run_open_labeller(run, NULL, err);
	if (!ret)
		ret = run_open_peer_group(run, ROLE_STORE, err);
	if (!ret)
		ret = peer_group_route_labels(&run->peer_group, call, err);
	run->counts = peer_group_counts(&run->peer_group);
	*refused += call->labels->list.refused;
	return ret;
}

int conclude_labels(const struct run *run, uint64_t refused)
{
	if (refused)
		log_warning("refused %s of them, as named above", text_number(refused));
	return run_outcome(run, refused);
}
