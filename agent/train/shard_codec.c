// SPDX-License-Identifier: MIT
#include "train/shard_codec.h"

#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "catalog/taught_labels.h"
#include "exchange/records.h"
#include "kernels/cpu/vector.h"

#define DIRECTION_PRECISION (1.0 / 16)

int compare_marks(const void *a, const void *b)
{
	return ORDER(*(const uint64_t *)a, *(const uint64_t *)b);
}

json_t *classes_pack(const struct stored_head *head)
{
	json_t *names = json_array();

	for (size_t i = 0; i < head->class_count; i++) {
		if (json_array_append_new(names, records_string(head->classes[i].name))) {
			json_decref(names);
			return NULL;
		}
	}
	return names;
}

int classes_unpack(struct stored_head *head, const json_t *names, struct error *err)
{
	if (!json_array_size(names) || json_array_size(names) > CLASS_LIMIT)
		return error_malformed(err, "there are no classes, or too many");
	for (size_t i = 0; i < json_array_size(names); i++) {
		const char *name = json_string_value(json_array_get(names, i)) ?: "";
		struct class_name *class;

		if (taught_check_label(name, err))
			return error_wrap(err, ERROR_MALFORMED, "a malformed message");
		class = array_append(head->classes, head->class_count);
		if (class)
			*class = (struct class_name){ strdup(name), strdup(name) };
		if (!class || !class->name || !class->synonyms)
			return error_memory(err);
	}
	return 0;
}

/* Its targets follow, each as twice its class, and one more if it is negative; then what was told. */
struct packed_example {
	uint64_t mark, unit;
	uint16_t acquaintance, told_count;
	uint32_t target_count;
};

void example_pack(struct bytes *out, const struct examples *examples, const struct example *example)
{
	const struct target *targets = example_targets(examples, example);
	struct packed_example packed = { example->mark, example->unit, example->acquaintance,
					 example->told_count, example->target_count };

	bytes_add(out, &packed, sizeof(packed));
	for (uint32_t i = 0; i < example->target_count; i++)
		bytes_add(out, &(uint32_t){ 2 * targets[i].class + targets[i].negative },
			  sizeof(uint32_t));
	if (example->told_count)
		bytes_add(out, examples->told + example->first_told,
			  example->told_count * sizeof(*examples->told));
}

bool example_skip(struct slice *in)
{
	struct packed_example packed;

	return slice_take(in, &packed, sizeof(packed)) &&
		slice_take(in, NULL,
			   packed.target_count * sizeof(uint32_t) +
				   packed.told_count * sizeof(struct label));
}

int example_unpack(struct examples *examples, struct slice *in, struct error *err)
{
	struct packed_example packed;
	int ret;

	if (!slice_take(in, &packed, sizeof(packed)) || !packed.target_count ||
	    packed.acquaintance > HELD_OUT)
		return error_malformed(err, "an example is cut short, or has no label");
	ret = examples_append(examples,
			      &(struct example){ (int64_t)packed.mark, packed.mark,
						 packed.acquaintance, .unit = packed.unit },
			      err);
	for (uint32_t i = 0, code, least = 0; !ret && i < packed.target_count; i++) {
		if (!slice_take(in, &code, sizeof(code)) || code / 2 < least ||
		    code / 2 >= examples->head.class_count)
			return error_malformed(err, "an example has a class that does not exist");
		least = code / 2 + 1;
		ret = examples_add_target(examples, (struct target){ code / 2, code % 2 }, err);
	}
	for (int i = 0; !ret && i < packed.told_count; i++) {
		struct label label;

		if (i == LABELS_KEPT || !slice_take(in, &label, sizeof(label)) ||
		    !(label.score >= 0 && label.score <= 1))
			return error_malformed(err, "an example has scores that make no sense");
		ret = examples_tell(examples, &examples->items[examples->count - 1], label, err);
	}
	return ret;
}

int directions_pack(struct bytes *out, float *rows, size_t count, size_t width, struct error *err)
{
	for (float *row = rows; row < rows + count * width; row += width) {
		float length = cpu_length(row, width);

		bytes_add(out, &length, sizeof(length));
		for (size_t i = 0; i < width; i++)
			row[i] /= length;
	}
	round_for_sending(rows, count * width, DIRECTION_PRECISION);
	return delta_pack(out, rows, NULL, count * width, err);
}

int directions_add_packed(float *rows, size_t count, size_t width, struct slice *in,
			  struct error *err)
{
	float *lengths = malloc(count * (1 + width) * sizeof(float)), *units = lengths + count;
	int ret;

	if (!lengths)
		return error_memory(err);
	ret = slice_take(in, lengths, count * sizeof(*lengths)) ?
		delta_unpack(in, units, NULL, count * width, err) :
		error_malformed(err, "the directions are cut short");
	for (size_t i = 0; !ret && i < count; i++, units += width) {
		if (lengths[i] >= 0 && lengths[i] < 1e12f && cpu_length(units, width) < 2)
			cpu_add_scaled(rows + i * width, units, lengths[i], width);
		else
			ret = error_malformed(err, "a direction has no sound length");
	}
	free(lengths);
	return ret;
}

struct packed_serving_version {
	uint32_t class_count, independent;
};

int serving_version_pack(struct bytes *out, const struct serving_version *serving_version,
			 size_t class_count, struct error *err)
{
	const struct head *head = &serving_version->head;
	struct packed_serving_version packed = { serving_version->places ? head->class_count : 0,
						 head->independent };

	bytes_add(out, &packed, sizeof(packed));
	if (!serving_version->places)
		return 0;
	bytes_add(out, serving_version->places, class_count * sizeof(*serving_version->places));
	return delta_pack(out, head->bias, NULL, head->class_count, err) ?:
		delta_pack(out, head->weights, NULL, head->class_count * head->feature_count, err);
}

int serving_version_unpack(struct serving_version *serving_version, struct slice *in,
			   size_t class_count, size_t feature_count, struct error *err)
{
	struct head *head = &serving_version->head;
	struct packed_serving_version packed;
	bool sound;

	if (!slice_take(in, &packed, sizeof(packed)) || packed.class_count > CLASS_LIMIT)
		return error_malformed(err, "the serving version is cut short, or too large");
	if (!packed.class_count)
		return 0;
	*head = (struct head){ feature_count, packed.class_count,
			       calloc(packed.class_count * feature_count, sizeof(float)),
			       calloc(packed.class_count, sizeof(float)), packed.independent };
	serving_version->places = calloc(class_count, sizeof(*serving_version->places));
	if (!head->weights || !head->bias || !serving_version->places)
		return error_memory(err);

	sound = slice_take(in, serving_version->places,
			   class_count * sizeof(*serving_version->places));
	for (size_t i = 0; sound && i < class_count; i++)
		sound = serving_version->places[i] >= -1 &&
			serving_version->places[i] < packed.class_count;
	if (!sound)
		return error_malformed(err, "the serving version has no such class");
	return delta_unpack(in, head->bias, NULL, head->class_count, err) ?:
		delta_unpack(in, head->weights, NULL, head->class_count * feature_count, err);
}

void contest_pack(struct bytes *out, const struct contest *contest)
{
	bytes_add(out, (uint32_t[]){ contest->lost, contest->gained, contest->retested },
		  3 * sizeof(uint32_t));
	tally_pack(out, &contest->ours);
	tally_pack(out, &contest->theirs);
}

int contest_add_packed(struct contest *contest, struct slice *in, struct error *err)
{
	uint32_t changed[3];

	if (!slice_take(in, changed, sizeof(changed)))
		return error_malformed(err, "a tally does not add up");
	contest->lost += changed[0];
	contest->gained += changed[1];
	contest->retested += changed[2];
	return tally_add_packed(&contest->ours, in, err) ?:
		tally_add_packed(&contest->theirs, in, err);
}
