// SPDX-License-Identifier: MIT
/* Any bytes as a CSV of labels: whatever is not refused is fit to be stored. */
#include "tests/fuzz/fuzz.h"

#include "catalog/taught_labels.h"
#include "exchange/label_list.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct label_list label_list = { .source = "labels.csv" };
	struct error err = { 0 };
	size_t line = 1;
	int ret;

	ret = label_list_parse_csv(&label_list, (const char *)data, size, "/photos", &err);
	require(!ret || *err.message);
	for (size_t i = 0; i < label_list.count; i++) {
		const struct label_item *label_item = &label_list.items[i];

		require(label_item->path[0] == '/' && strlen(label_item->path) < PATH_MAX);
		require(!taught_check_label(label_item->label, &err));
		require(!label_item->head || !head_check_name(label_item->head, &err));
		require(label_item->line > line && label_item->line <= size);
		line = label_item->line;
	}
	label_list_release(&label_list);
	return 0;
}
