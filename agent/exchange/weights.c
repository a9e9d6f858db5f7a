// SPDX-License-Identifier: MIT
#include "exchange/weights.h"

#include <stdlib.h>

#include "base/file.h"
#include "exchange/records.h"

#define HEADER_GRAIN 8

/* Metadata holds only strings, so the list of classes is JSON within one. */
static json_t *describe(const struct head *head, const struct stored_head *stored,
			const char *model)
{
	json_t *classes = json_array(), *metadata;
	char *list;

	for (size_t i = 0; i < stored->class_count; i++)
		json_array_append_new(classes, records_string(stored->classes[i].name));
	list = json_array_size(classes) == stored->class_count ? json_dumps(classes, 0) : NULL;
	metadata =
		json_pack("{ss so ss so ss ss}", "format", "pt", "model", records_string(model),
			  "head", stored->name, "version", json_sprintf("%d", stored->version),
			  "activation", head->independent ? "sigmoid" : "softmax", "classes", list);
	free(list);
	json_decref(classes);
	return metadata;
}

int weights_export(const char *path, const struct head *head, const struct stored_head *stored,
		   const char *model, struct error *err)
{
	json_int_t classes = (json_int_t)head->class_count,
		   features = (json_int_t)head->feature_count;
	json_int_t split = classes * features * (json_int_t)sizeof(float),
		   end = split + classes * (json_int_t)sizeof(float);
	json_t *header = json_pack("{so s{ss s[II] s[iI]} s{ss s[I] s[II]}}", "__metadata__",
				   describe(head, stored, model), "weight", "dtype", "F32", "shape",
				   classes, features, "data_offsets", 0, split, "bias", "dtype",
				   "F32", "shape", classes, "data_offsets", split, end);
	char *text = json_dumps(header, JSON_COMPACT);
	struct draft draft;
	int ret = text ? draft_open(&draft, path, err) : error_memory(err);

	if (!ret) {
		uint64_t size = ROUND_UP(strlen(text), HEADER_GRAIN);

		fwrite(&size, sizeof(size), 1, draft.stream);
		fprintf(draft.stream, "%-*s", (int)size, text);
		fwrite(head->weights, 1, split, draft.stream);
		for (size_t i = 0; i < head->class_count; i++)
			fwrite(&(float){ head->bias ? head->bias[i] : 0 }, sizeof(float), 1,
			       draft.stream);
		ret = draft_commit(&draft, err);
	}
	free(text);
	json_decref(header);
	return ret;
}
