// SPDX-License-Identifier: MIT
#include "model/text/sentencepiece.h"

#include <algorithm>
#include <memory>
#include <sentencepiece_processor.h>

struct piece_model {
	sentencepiece::SentencePieceProcessor processor;
};

struct piece_model *piece_model_load(const char *data, size_t size, struct piece_ids *ids)
try {
	auto model = std::make_unique<piece_model>();

	if (!model->processor.LoadFromSerializedProto({ data, size }).ok())
		return nullptr;
	ids->count = model->processor.GetPieceSize();
	ids->end = model->processor.eos_id();
	ids->padding = model->processor.pad_id();
	return model.release();
} catch (const std::exception &) {
	return nullptr;
}

void piece_model_free(struct piece_model *model)
{
	delete model;
}

int piece_model_encode(const struct piece_model *model, const char *text, int *ids, int room)
try {
	std::vector<int> all;

	if (!model->processor.Encode(text, &all).ok())
		return -1;
	std::copy_n(all.begin(), std::min((int)all.size(), room), ids);
	return (int)all.size();
} catch (const std::exception &) {
	return -1;
}
