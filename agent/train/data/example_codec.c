// SPDX-License-Identifier: MIT
#include "train/data/example_codec.h"

/* Its targets follow, each as twice its class plus one if negative; then its serving labels. */
struct packed_example {
	uint64_t hash, group;
	uint16_t earlier_use, serving_label_count;
	uint32_t target_count;
};

void example_pack(struct bytes *out, const struct examples *examples, const struct example *example)
{
	const struct target *targets = example_targets(examples, example);
	struct packed_example packed = {
		.hash = example->hash,
		.group = example->group,
		.earlier_use = example->earlier_use,
		.serving_label_count = example->serving_label_count,
		.target_count = example->target_count,
	};

	bytes_add(out, &packed, sizeof(packed));
	for (uint32_t i = 0; i < example->target_count; i++)
		bytes_add(out, &(uint32_t){ 2 * targets[i].class + targets[i].negative },
			  sizeof(uint32_t));
	if (example->serving_label_count)
		bytes_add(out, examples->serving_labels + example->first_serving_label,
			  example->serving_label_count * sizeof(struct label));
}

int example_unpack(struct examples *examples, struct slice *in, struct error *err)
{
	struct packed_example packed;
	struct example example;
	int ret;

	if (!slice_take(in, &packed, sizeof(packed)) || !packed.target_count ||
	    packed.earlier_use > HELD_OUT)
		return error_malformed(err, "an example is cut short, or has no label");
	example = (struct example){
		.content = (int64_t)packed.hash,
		.hash = packed.hash,
		.earlier_use = packed.earlier_use,
		.group = packed.group,
	};
	ret = examples_append(examples, &example, err);
	for (uint32_t i = 0, code, least = 0; !ret && i < packed.target_count; i++) {
		if (!slice_take(in, &code, sizeof(code)) || code / 2 < least ||
		    code / 2 >= examples->head.class_count)
			return error_malformed(err, "an example has a class that does not exist");
		least = code / 2 + 1;
		ret = examples_add_target(
			examples, (struct target){ .class = code / 2, .negative = code % 2 }, err);
	}
	for (int i = 0; !ret && i < packed.serving_label_count; i++) {
		struct label label;

		if (i == LABELS_KEPT || !slice_take(in, &label, sizeof(label)) ||
		    !(label.score >= 0 && label.score <= 1))
			return error_malformed(err, "an example has scores that make no sense");
		ret = examples_add_serving_label(examples, &examples->items[examples->count - 1],
						 label, err);
	}
	return ret;
}
