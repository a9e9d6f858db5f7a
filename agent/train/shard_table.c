// SPDX-License-Identifier: MIT
#include "train/shard_table.h"

#include <string.h>

#include "catalog/taught_labels.h"
#include "train/finetune/finetune_worker.h"
#include "train/finetune/messages.h"
#include "train/linear/sgd_worker.h"
#include "train/plan/facts.h"
#include "train/tags/tag_shard.h"
#include "train/training_run.h"

/* In the order in which a training may call them. */
/* clang-format off */
static const struct shard_op *const shard_ops[] = {
	/* plan/facts.c */
	&measure_op, &probe_op,

	/* survey.c: which examples and classes there are. */
	&list_hashes_op, &drop_examples_op, &fetch_features_op, &list_labels_op, &set_classes_op,

	/* tags/tag_shard.c: for tags, which need no other step but the last. */
	&open_tags_op, &sum_tags_op, &score_tags_op,

	/* gather.c: for the methods that bring the examples to the solver. */
	&send_features_op, &send_photos_op,

	/* hold_out.c, statistics.c, linear/sgd_worker.c, evaluate.c: for those that leave them. */
	&hold_out_op, &sum_examples_op,
	&sgd_open_op, &sgd_sketch_op, &sgd_begin_op, &sgd_step_op,
	&score_held_out_op, &measure_loss_op, &sum_directions_op, &evaluate_op,

	/* finetune/messages.h */
	&finetune_start_op, &create_stage_op, &read_records_op, &observe_op, &replica_step_op,
	&stage_write_op, &stage_read_op, &stage_forward_op, &stage_backward_op, &stage_apply_op,
	&load_suffix_op,

	/* hold_out.c */
	&finish_op,
};
/* clang-format on */

const struct shard_op *shard_find_op(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(shard_ops); i++)
		if (!strcmp(shard_ops[i]->name, name))
			return shard_ops[i];
	return NULL;
}

int shard_open(struct shard *shard, const char *head, struct error *err)
{
	struct catalog *catalog = shard->ctx->catalog;
	struct head_state head_state = { 0 };
	int ret;

	examples_init(&shard->examples, 0);
	ret = catalog_begin_read(catalog, err);
	if (!ret)
		ret = head_state_find(catalog, &head_state, head, err);
	shard->provenance.changes = head_state.changes;
	shard->kind = head_state.kind;
	shard->kind_chosen = head_state.kind_chosen;
	if (!ret)
		ret = photos_cursor(catalog, &shard->provenance.sequence, err);
	if (!ret)
		ret = examples_list(&shard->examples, catalog, shard->backbone, head, err);
	return catalog_end(catalog, ret, err);
}

void shard_release(struct shard *shard)
{
	if (!shard->ctx)
		return;
	finetune_worker_release(shard);
	pool_release(&shard->own_memory);
	provenance_release(&shard->provenance);
	word_list_release(&shard->expected);
	examples_release(&shard->examples);
	bytes_release(&shard->packed);
	pool_release(&shard->result_memory);
	*shard = (struct shard){ 0 };
}
