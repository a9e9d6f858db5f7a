// SPDX-License-Identifier: MIT
#include "exchange/label_list.h"

#include <stdlib.h>

#include "base/array.h"
#include "base/file.h"
#include "base/log.h"

#define CSV_SIZE_LIMIT (1024 * MIB)

void label_list_refuse(struct label_list *list, const struct label_item *item, const char *reason)
{
	const char *path = item->path ?: "";

	list->refused++;
	if (item->line)
		log_warning("%s, line %zu: %s%s%s", list->source, item->line, path,
			    *path ? ": " : "", reason);
	else
		log_warning("%s: %s", path, reason);
}

int label_list_add(struct label_list *list, const struct label_item *item, struct error *err)
{
	struct label_item *copy;

	if (taught_check_label(item->label, err) ||
	    (item->head && head_check_name(item->head, err))) {
		label_list_refuse(list, item, err->message);
		return 0;
	}
	copy = array_append(list->items, list->count);
	if (!copy)
		return error_memory(err);
	*copy = *item;
	copy->path = pool_copy_text(&list->strings, item->path);
	copy->label = pool_copy_text(&list->strings, item->label);
	copy->group = pool_copy_text(&list->strings, item->group);
	copy->head = pool_copy_text(&list->strings, item->head);
	copy->host = pool_copy_text(&list->strings, item->host);
	return list->strings.failed ? error_memory(err) : 0;
}

int label_list_load_csv(struct label_list *list, const char *file, struct error *err)
{
	char folder[PATH_MAX], *data;
	size_t size;
	int ret = path_absolute(folder, file, err);

	if (!ret)
		ret = file_load(file, CSV_SIZE_LIMIT, &data, &size, err);
	if (ret)
		return ret;
	path_to_parent(folder);
	list->source = file;
	ret = label_list_parse_csv(list, data, size, folder, err);
	free(data);
	if (!ret && !list->count && !list->refused)
		log_warning("%s has no rows below its header", file);
	return ret ? error_wrap(err, ret, "%s", file) : 0;
}

void label_list_release(struct label_list *list)
{
	pool_release(&list->strings);
	free(list->items);
}
