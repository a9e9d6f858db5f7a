// SPDX-License-Identifier: MIT
/*
 * Bringing the examples to the solver, as features or as photos. Ridge regression's sums are made
 * from each slice as it arrives, while the shards extract the next.
 */
#include <stdlib.h>
#include <string.h>

#include "catalog/features.h"
#include "head/delta.h"
#include "image/picture.h"
#include "infer/inference_queue.h"
#include "ingest/photo_bytes.h"
#include "train/data/example_codec.h"
#include "train/training_run.h"

/* In one part: examples with features, or bytes of a photo. */
#define SLICE_LIMIT 512
#define PHOTO_LIMIT (1024 * MIB)

/* A sum of fewer examples spends most of its time on adding up its result. */
#define FEWEST_SUMMED 2048

struct features_request {
	int slices; /* with one, nothing is sent until all features have been extracted */
};

struct example_part {
	size_t count;
	struct slice examples; /* packed */
	struct slice inputs; /* their features, packed; or the photo of a single example */
};

static const struct struct_field features_fields[] = {
	FIELD_INT(struct features_request, slices, 0, INT32_MAX),
};

static const struct struct_field part_fields[] = {
	FIELD_INT(struct example_part, count, 1, SLICE_LIMIT),
	FIELD_BYTES(struct example_part, examples),
	FIELD_BYTES(struct example_part, inputs),
};
static const struct struct_type part_type = STRUCT_TYPE(struct example_part, part_fields);

struct send_queue {
	struct shard *shard;
	struct example *items[SLICE_LIMIT];
	size_t count, slice; /* it is sent once the count reaches the slice's size */
};

/* The snapshot ends before anything is sent, since sending may have to wait. */
static int send_queued(struct send_queue *queue, struct error *err)
{
	struct shard *shard = queue->shard;
	size_t width = shard->backbone->feature_count;
	struct bytes packed = { 0 }, rows = { 0 }, inputs = { 0 };
	struct example_part part = { 0 };
	int ret = catalog_begin_read(shard->ctx->catalog, err);

	for (size_t i = 0; ret >= 0 && i < queue->count; i++) {
		struct example *example = queue->items[i];
		const half *features;

		ret = features_read(shard->ctx->catalog, shard->backbone, example->content,
				    &features, err);
		example->transfer = ret > 0 ? TRANSFER_DONE : TRANSFER_PENDING;
		if (ret > 0) {
			example_pack(&packed, &shard->examples, example);
			bytes_add(&rows, features, width * sizeof(*features));
			part.count++;
		} else if (ret == ERROR_DAMAGED_FEATURES) {
			ret = 0;
		}
	}
	queue->count = 0;
	ret = catalog_end(shard->ctx->catalog, MIN(ret, 0), err);
	if (!ret && (packed.failed || rows.failed))
		ret = error_memory(err);
	if (!ret && part.count)
		ret = halves_pack(&inputs, (half *)rows.data, part.count * width, err);
	part.examples = bytes_slice(&packed);
	part.inputs = bytes_slice(&inputs);
	if (!ret && part.count)
		ret = shard->send_part(shard->part_context, &part, err);
	bytes_release(&inputs);
	bytes_release(&rows);
	bytes_release(&packed);
	return ret;
}

static int enqueue(struct send_queue *queue, struct example *example, struct error *err)
{
	if (!example || example->transfer != TRANSFER_PENDING)
		return 0;
	example->transfer = TRANSFER_QUEUED;
	queue->items[queue->count++] = example;
	return queue->count < queue->slice ? 0 : send_queued(queue, err);
}

/* Send every example that has features by now. */
static int send_available(struct send_queue *queue, struct error *err)
{
	struct examples *examples = &queue->shard->examples;
	int ret = send_queued(queue, err);

	queue->slice = SLICE_LIMIT;
	for (size_t i = 0; !ret && i < examples->count; i++)
		ret = enqueue(queue, &examples->items[i], err);
	if (ret)
		return ret;
	return send_queued(queue, err);
}

static int compare_content(const void *content, const void *example)
{
	return ORDER(*(const int64_t *)content, ((const struct example *)example)->content);
}

static int enqueue_extracted(void *context, const struct row *row, struct error *err)
{
	struct send_queue *queue = context;
	const struct examples *examples = &queue->shard->examples;
	struct example *example = bsearch(&row->photo->content.id, examples->items,
					  examples->taught, sizeof(*example), compare_content);

	return enqueue(queue, example, err);
}

static int send_features(struct shard *shard, const void *request, void *result, struct error *err)
{
	int slices = ((const struct features_request *)request)->slices;
	struct send_queue queue = { .shard = shard };
	int ret = 0;

	if (slices > 1) {
		ret = send_available(&queue, err);
		queue.slice = MIN(DIV_ROUND_UP(shard->examples.count, slices), SLICE_LIMIT);
	}
	if (!ret)
		ret = shard_extract(shard, slices > 1 ? enqueue_extracted : NULL, &queue, err);
	if (!ret)
		ret = send_available(&queue, err);
	examples_end_transfer(&shard->examples, shard->examples.count);
	return ret;
}

const struct shard_op send_features_op = {
	.name = "send_features",
	.request = &(const struct struct_type)STRUCT_TYPE(struct features_request, features_fields),
	.part = &part_type,
	.run = send_features,
	.state = SHARD_CLASSIFIED,
	.next = SHARD_DELIVERED,
};

/* A photo that cannot be read, or is no longer the one that was taught, is left out. */
static int send_photo(struct shard *shard, struct example *example, struct error *err)
{
	struct example_part part = { .count = 1 };
	struct bytes packed = { 0 }, photo = { 0 };
	struct word_list paths = { 0 };
	struct digest digest;
	int ret = shard_find_photo(shard, example, &paths, err);

	if (ret || !paths.count || photo_read(&photo, shard->ctx, paths.words[0], NULL, err) ||
	    digest_memory(&digest, photo.data, photo.size))
		goto out;
	if (example->positives && memcmp(&digest, &example->hash, sizeof(example->hash)) != 0)
		goto out;
	example->transfer = TRANSFER_DONE;
	example_pack(&packed, &shard->examples, example);
	part.examples = bytes_slice(&packed);
	part.inputs = bytes_slice(&photo);
	ret = packed.failed ? error_memory(err) : shard->send_part(shard->part_context, &part, err);
out:
	word_list_release(&paths);
	bytes_release(&photo);
	bytes_release(&packed);
	return ret;
}

static int send_photos(struct shard *shard, const void *request, void *result, struct error *err)
{
	int ret = 0;

	for (size_t i = 0; !ret && i < shard->examples.count; i++)
		ret = send_photo(shard, &shard->examples.items[i], err);
	examples_end_transfer(&shard->examples, shard->examples.count);
	return ret;
}

const struct shard_op send_photos_op = {
	.name = "send_photos",
	.part = &part_type,
	.run = send_photos,
	.state = SHARD_CLASSIFIED,
	.next = SHARD_DELIVERED,
};

/* Append the part's examples. No shard may send more than it has announced. */
static int add_examples(struct training_run *run, size_t shard, const struct example_part *part,
			struct error *err)
{
	struct slice in = part->examples;
	int ret = 0;

	if (part->count > run->shard_counts[shard])
		return error_malformed(err, "there are more examples than were announced");
	run->shard_counts[shard] -= part->count;
	for (size_t i = 0; !ret && i < part->count; i++)
		ret = example_unpack(&run->examples, &in, err);
	return ret;
}

struct feature_intake {
	struct training_run *run;
	half *rows; /* room for one part */
	size_t summed; /* examples that are in the run's sums */
};

static int sum_arrivals(struct feature_intake *intake, size_t fewest, struct error *err)
{
	struct training_run *run = intake->run;
	struct span span = { .first = intake->summed, .end = run->examples.count };

	if (!run->sums.values || span.end - span.first < fewest)
		return 0;
	intake->summed = span.end;
	examples_weigh(&run->examples, span, run->strata);
	return sums_add_examples(&run->sums, &run->examples, span, &run->options->pool, err);
}

static int take_features(void *context, size_t shard, const void *value, struct error *err)
{
	const struct example_part *part = value;
	struct feature_intake *intake = context;
	struct examples *examples = &intake->run->examples;
	size_t first = examples->count, width = examples->feature_count;
	struct slice in = part->inputs;
	int ret = add_examples(intake->run, shard, part, err);

	if (!ret)
		ret = halves_unpack(&in, intake->rows, part->count * width, err);
	for (size_t i = 0; !ret && i < part->count; i++) {
		examples->items[first + i].transfer = TRANSFER_DONE;
		ret = examples_keep_features(examples, first + i, intake->rows + i * width, err);
	}
	if (ret)
		return ret;
	return sum_arrivals(intake, FEWEST_SUMMED, err);
}

static int gather_features(struct training_run *run)
{
	const struct examples *examples = &run->examples;
	size_t size = SLICE_LIMIT * examples->feature_count * sizeof(half);
	struct features_request request = {
		.slices = run->options->recipe.split ? 1 : run->options->slices,
	};
	struct feature_intake intake = { .run = run, .rows = malloc(size) };
	struct shard_call call = {
		.op = &send_features_op,
		.request = &request,
		.most = size + SLICE_LIMIT * (128 + 4 * examples->head.class_count),
		.take_part = take_features,
		.context = &intake,
		.in_any_order = true,
	};
	int ret = intake.rows ? 0 : error_memory(run->err);

	if (!ret && request.slices > 1 && run->count > FEWEST_SUMMED)
		ret = sums_init(&run->sums, examples, run->err);
	if (!ret)
		ret = session_call(run->session, &call, run->err);
	if (!ret)
		ret = sum_arrivals(&intake, 1, run->err);
	free(intake.rows);
	return ret;
}

struct photo_intake {
	struct training_run *run;
	pthread_mutex_t lock; /* guards the run's examples, and the rest */
	pthread_cond_t finished;
	size_t in_queue;
	int status; /* the first failure of inference */
	struct error error;
};

struct queued_photo {
	struct inference_request request;
	struct photo_intake *intake;
	size_t example;
	half features[]; /* and then the photo */
};

/* On a thread of the inference queue. */
static void finish_photo(struct inference_request *request)
{
	struct queued_photo *photo = container_of(request, struct queued_photo, request);
	struct photo_intake *intake = photo->intake;
	struct examples *examples = &intake->run->examples;
	int ret = request->status;

	pthread_mutex_lock(&intake->lock);
	if (!ret) {
		examples->items[photo->example].transfer = TRANSFER_DONE;
		ret = examples_keep_features(examples, photo->example, photo->features,
					     &request->err);
	}
	if (ret && ret != ERROR_UNDECODABLE && !intake->status) {
		intake->status = ret;
		intake->error = request->err;
	}
	intake->in_queue--;
	pthread_cond_signal(&intake->finished);
	pthread_mutex_unlock(&intake->lock);
	free(photo);
}

static int take_photo(void *context, size_t shard, const void *value, struct error *err)
{
	const struct example_part *part = value;
	struct photo_intake *intake = context;
	struct training_run *run = intake->run;
	size_t width = run->examples.feature_count;
	struct queued_photo *photo =
		malloc(sizeof(*photo) + width * sizeof(half) + part->inputs.size);
	int ret;

	if (!photo)
		return error_memory(err);
	pthread_mutex_lock(&intake->lock);
	*photo = (struct queued_photo){ .intake = intake, .example = run->examples.count };
	if (intake->status)
		ret = error_set(err, intake->status, "%s", intake->error.message);
	else
		ret = add_examples(run, shard, part, err);
	intake->in_queue += !ret;
	pthread_mutex_unlock(&intake->lock);
	if (ret) {
		free(photo);
		return ret;
	}
	photo->request.photo.data =
		memcpy(photo->features + width, part->inputs.data, part->inputs.size);
	photo->request.photo.size = part->inputs.size;
	photo->request.features = photo->features;
	photo->request.done = finish_photo;
	inference_queue_submit(run->options->inference_queue, &photo->request);
	return 0;
}

static int gather_photos(struct training_run *run)
{
	struct photo_intake intake = {
		.run = run,
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.finished = PTHREAD_COND_INITIALIZER,
	};
	struct shard_call call = {
		.op = &send_photos_op,
		.most = PHOTO_LIMIT,
		.take_part = take_photo,
		.context = &intake,
		.in_any_order = true,
	};
	int ret = session_call(run->session, &call, run->err);

	pthread_mutex_lock(&intake.lock);
	while (intake.in_queue)
		pthread_cond_wait(&intake.finished, &intake.lock);
	pthread_mutex_unlock(&intake.lock);
	if (intake.status)
		return error_set(run->err, intake.status, "%s", intake.error.message);
	return ret;
}

/* Meanwhile the shard keeps the solver's, which have the same classes and counts and no items. */
static void swap_examples(struct training_run *run)
{
	struct examples own = run->examples;

	run->examples = run->session->local->examples;
	run->session->local->examples = own;
}

int gather_examples(struct training_run *run)
{
	struct examples *examples = &run->examples;
	size_t classes = examples->head.class_count;
	bool independent = examples->head.independent;
	int ret;

	if (borrows_examples(run)) {
		swap_examples(run);
		return head_choose_kind(&examples->head, examples->taught, examples->several,
					run->err);
	}
	ret = examples_reserve(examples, run->count, run->options->memory,
			       catalog_folder(run->catalog), run->err);
	if (ret)
		return ret;
	ret = run->options->method == METHOD_CENTRAL ? gather_photos(run) : gather_features(run);
	if (ret)
		return ret;

	examples_end_transfer(examples, run->count);
	ret = examples_drop_empty_classes(examples, run->err);

	/* The sums were made with the weights and classes of all that was announced. */
	if (examples->count != run->count || examples->head.class_count != classes ||
	    examples->head.independent != independent)
		sums_release(&run->sums);
	run->count = examples->count;
	return ret;
}

void return_examples(struct training_run *run)
{
	if (!borrows_examples(run))
		return;
	swap_examples(run);
	run->session->local->state = SHARD_DELIVERED;
}
