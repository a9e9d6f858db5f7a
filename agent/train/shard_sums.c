// SPDX-License-Identifier: MIT
/* The answers that add up over a shard's examples, and whose size does not depend on their number. */
#include <stdlib.h>

#include "train/linear/calibration.h"
#include "train/eval/gate.h"
#include "train/linear/sgd_worker.h"
#include "train/linear/loss.h"
#include "train/linear/prototypes.h"
#include "train/linear/ridge.h"
#include "train/shard.h"
#include "train/shard_codec.h"

/* The examples that are held out, or the rest. */
static struct span side(const struct examples *examples, bool held_out)
{
	return held_out ? examples->folds[0] :
			  (struct span){ examples->folds[0].end, examples->count };
}

int shard_sum(struct shard *shard, const struct message *question, struct message *answer,
	      struct error *err)
{
	const struct examples *examples = &shard->examples;
	struct sums sums = { 0 };
	int held_out, ret = fields_unpack(question->fields, err, "{sb}", "held_out", &held_out);

	ret = ret ?: sums_init(&sums, examples_width(examples), examples->head.class_count, err);
	ret = ret ?: sums_add_examples(&sums, examples, side(examples, held_out), shard->pool, err);
	ret = ret ?: sums_pack(&answer->data, &sums, err);
	sums_release(&sums);
	return ret;
}

int shard_step(struct shard *shard, const struct message *question, struct message *answer,
	       struct error *err)
{
	int ret = shard->sgd_worker ?
		0 :
		sgd_worker_create(&shard->sgd_worker, &shard->examples, shard->pool, err);

	return ret ?:
		     sgd_worker_answer(shard->sgd_worker, bytes_slice(&question->data), &answer->data,
				       err);
}

int shard_try(struct shard *shard, const struct message *question, struct message *answer,
	      struct error *err)
{
	const struct examples *examples = &shard->examples;
	size_t classes = examples->head.class_count, size = classes * examples_width(examples);
	struct slice in = bytes_slice(&question->data);
	float *trial = malloc(size * sizeof(*trial));
	int ret;

	shard->logits = calloc(examples_held_out(examples) * classes + 1, sizeof(*shard->logits));
	ret = trial && shard->logits ? delta_unpack(&in, trial, NULL, size, err) :
				       error_memory(err);
	ret = ret ?:
		    loss_logits(shard->logits, examples, examples->folds[0], trial, shard->pool, err);
	free(trial);
	return ret;
}

int shard_lose(struct shard *shard, const struct message *question, struct message *answer,
	       struct error *err)
{
	double gain, centre, doubt;
	struct weighted sum;
	int ret = fields_unpack(question->fields, err, "{sF sF sF}", "gain", &gain, "centre",
				&centre, "doubt", &doubt);

	if (!ret)
		ret = loss_held_out(&sum, &shard->examples, shard->logits, (float)gain,
				    (float)centre, (float)doubt, err);
	if (!ret)
		bytes_add(&answer->data, &sum, sizeof(sum));
	return ret;
}

/* Each class's summed directions: of the examples that are not held out, and then of those that are. */
int shard_point(struct shard *shard, const struct message *question, struct message *answer,
		struct error *err)
{
	const struct examples *examples = &shard->examples;
	size_t classes = examples->head.class_count, width = examples->feature_count;
	float *sums = calloc(2 * classes * width, sizeof(*sums));
	int ret = sums ? 0 : error_memory(err);

	for (int held_out = 0; !ret && held_out < 2; held_out++)
		ret = prototypes_add(sums + held_out * classes * width, examples,
				     side(examples, held_out), 1, err);
	ret = ret ?: directions_pack(&answer->data, sums, 2 * classes, width, err);
	free(sums);
	return ret;
}

static int add_likenesses(struct shard *shard, struct slice *in, size_t wanted,
			  struct message *answer, struct error *err)
{
	const struct examples *examples = &shard->examples;
	struct head head = { examples->feature_count, examples->head.class_count };
	size_t size = head.class_count * head.feature_count, count = 0;
	int ret;

	head.prototypes = calloc(size + examples_held_out(examples), sizeof(float));
	ret = head.prototypes ? delta_unpack(in, head.prototypes, NULL, size, err) :
				error_memory(err);
	if (!ret)
		ret = prototypes_compare(head.prototypes + size, &count, &head, examples,
					 examples->folds[0], shard->logits, err);
	if (!ret)
		bytes_add(&answer->data, head.prototypes + size,
			  MIN(count, wanted) * sizeof(float));
	free(head.prototypes);
	return ret ?: message_add(answer, json_pack("{sI}", "compared", (json_int_t)count), err);
}

int shard_judge(struct shard *shard, const struct message *question, struct message *answer,
		struct error *err)
{
	const struct examples *examples = &shard->examples;
	size_t classes = examples->head.class_count;
	struct slice in = bytes_slice(&question->data);
	struct contest contest = { 0 };
	struct serving_version serving_version = { 0 };
	struct tally tally = { 0 };
	double gain, centre;
	int lowest, ret;

	ret = fields_unpack(question->fields, err, "{sF sF si}", "gain", &gain, "centre", &centre,
			    "lowest", &lowest);
	if (ret)
		return ret;
	calibration_apply(shard->logits, examples_held_out(examples) * classes, 1,
			  (struct calibration){ (float)gain, (float)centre });
	ret = serving_version_unpack(&serving_version, &in, classes, examples->feature_count, err) ?:
		gate_assess(&tally, examples, shard->logits, err);
	ret = ret ?: gate_compete(&contest, examples, shard->logits, &serving_version, err);
	if (!ret) {
		tally_pack(&answer->data, &tally);
		contest_pack(&answer->data, &contest);
		ret = add_likenesses(shard, &in, lowest, answer, err);
	}
	tally_release(&tally);
	serving_version_release(&serving_version);
	contest_release(&contest);
	return ret;
}
