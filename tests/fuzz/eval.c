// SPDX-License-Identifier: MIT
/* Bits to flip in a store's scored photos: whatever is accepted gives figures that can be shown. */
#include "tests/fuzz/fuzz.h"

#include "ops/teach/eval_report.h"
#include "rpc/codec.h"

/* It uses up as much of @flips as the record is long. */
static void add_flipped(struct evaluation *evaluation, const char *host,
			const struct scored_photo *photo, struct slice *flips)
{
	struct memory_pool pool = { 0 };
	struct bytes message = { 0 };
	struct scored_photo received;
	struct error err;

	codec_encode(&message, eval_operation.record, photo);
	for (size_t i = 0; flips->size && i < message.size; i++, flips->size--)
		message.data[i] ^= *flips->data++;
	if (!codec_decode(bytes_slice(&message), eval_operation.record, &received, &pool, &err))
		evaluation_add(evaluation, host, &received, &err);
	bytes_release(&message);
	pool_release(&pool);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const char *const shares[] = { "accuracy", "mean_precision", "mean_recall",
					      "mean_average_precision" };
	static const char *const hosts[] = { "a", "b" };
	struct class_name classes[] = { { .name = "cat", .synonyms = "cat, Cow" },
					{ .name = "dog", .synonyms = "dog" } };
	struct scoring_head head = { .classes = classes,
				     .class_count = 2,
				     .scored = (uint32_t[]){ 0, 1 },
				     .scored_count = 2 };
	struct scored_photo photo = {
		.path = "/a.jpg",
		.labels = { .words = (char *[]){ "cow", "yeti" }, .count = 2 },
		.ranked = (struct label[]){ { .index = 1, .score = 0.75f } },
		.ranked_count = 1,
		.given = 1,
		.scores = (float[]){ 0.25f, 0.75f },
		.score_count = 2,
	};
	struct evaluation evaluation = EVALUATION_INIT;
	struct slice flips = { .data = data, .size = size };
	struct error err;
	json_t *summary;

	for (size_t i = 0; i < 4; i++) {
		photo.head = i < 2 ? &head : NULL;
		add_flipped(&evaluation, hosts[i % 2], &photo, &flips);
	}
	require(!evaluation_finish(&evaluation, &err));
	summary = pool_adopt_json(&evaluation.pool, eval_report_summary(&evaluation));
	require(summary);
	for (size_t i = 0; i < ARRAY_SIZE(shares); i++)
		require(json_number_value(json_object_get(summary, shares[i])) <= 1);
	for (size_t i = 0; i < evaluation.count; i++)
		require(pool_adopt_json(&evaluation.pool,
					eval_report_photo(&evaluation, &evaluation.photos[i])));
	evaluation_release(&evaluation);
	return 0;
}
