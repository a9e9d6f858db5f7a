// SPDX-License-Identifier: MIT
/*
 * The methods that bring the examples to the solver: as features, or as photos. Ridge regression's
 * sums are made from each slice as it arrives, while the shards extract the next.
 */
#include <stdlib.h>
#include <string.h>

#include "image/picture.h"
#include "infer/inference_queue.h"
#include "train/training_run.h"
#include "train/shard_codec.h"

#define PHOTO_LIMIT (1024 * MIB)

/* A sum of fewer examples spends most of its time on adding up its result. */
#define FEWEST_SUMMED 2048

struct collection {
	struct training_run *training_run;
	half *rows;
	size_t summed;

	/* For photos, which the inference queue's threads bring in. */
	pthread_mutex_t lock;
	pthread_cond_t settled;
	size_t at_inference_queue;
	int status;
	struct error error;
};

static int sum_arrivals(struct collection *collection, size_t fewest, struct error *err)
{
	struct training_run *training_run = collection->training_run;
	struct examples *examples = &training_run->examples;
	struct span span = { collection->summed, examples->count };

	if (!training_run->sums.values || span.end - span.first < fewest)
		return 0;
	collection->summed = span.end;
	examples_weigh(examples, span, training_run->strata);
	return sums_add_examples(&training_run->sums, examples, span, &training_run->options->pool,
				 err);
}

/* No share can make more count than it announced. */
static int admit(struct training_run *training_run, size_t shard, uint64_t count, struct error *err)
{
	if (count > training_run->shard_counts[shard] || count > SLICE_LIMIT)
		return error_malformed(err, "there are more examples than were announced");
	training_run->shard_counts[shard] -= count;
	return 0;
}

static int take_slice(void *context, size_t shard, struct message *message, struct error *err)
{
	struct collection *collection = context;
	struct examples *examples = &collection->training_run->examples;
	size_t first = examples->count, width = examples->feature_count;
	struct slice in = bytes_slice(&message->data);
	uint64_t count;
	int ret = fields_unpack(message->fields, err, "{sI}", "count", &count) ?:
		admit(collection->training_run, shard, count, err);

	for (size_t i = 0; !ret && i < count; i++)
		ret = example_unpack(examples, &in, err);
	ret = ret ?: halves_unpack(&in, collection->rows, count * width, err);
	for (size_t i = 0; !ret && i < count; i++)
		ret = examples_keep_features(examples, first + i, collection->rows + i * width,
					     err);
	return ret ?: sum_arrivals(collection, FEWEST_SUMMED, err);
}

struct arrival {
	struct inference_request inference_request;
	struct collection *collection;
	size_t shard;
	struct bytes data; /* the example, and then its photo */
	half features[];
};

static int keep_photo(struct arrival *arrival, struct error *err)
{
	struct training_run *training_run = arrival->collection->training_run;
	struct examples *examples = &training_run->examples;
	struct slice in = bytes_slice(&arrival->data);
	int ret = arrival->inference_request.status ?: example_unpack(examples, &in, err);

	ret = ret ?: examples_keep_features(examples, examples->count - 1, arrival->features, err);
	if (ret && ret != ERROR_UNDECODABLE)
		training_run->session->blame(training_run->session,
					     ret == ERROR_MALFORMED ? arrival->shard :
								      training_run->session->count,
					     ret, err);
	return ret == ERROR_UNDECODABLE ? 0 : ret;
}

static void finish_photo(struct inference_request *inference_request)
{
	struct arrival *arrival =
		container_of(inference_request, struct arrival, inference_request);
	struct collection *collection = arrival->collection;

	pthread_mutex_lock(&collection->lock);
	if (!collection->status) {
		collection->status = keep_photo(arrival, &inference_request->err);
		collection->error = inference_request->err;
	}
	collection->at_inference_queue--;
	pthread_cond_signal(&collection->settled);
	pthread_mutex_unlock(&collection->lock);
	bytes_release(&arrival->data);
	free(arrival);
}

static int take_photo(void *context, size_t shard, struct message *message, struct error *err)
{
	struct collection *collection = context;
	struct training_run *training_run = collection->training_run;
	struct slice photo = bytes_slice(&message->data);
	struct arrival *arrival;
	int ret = example_skip(&photo) ? admit(training_run, shard, 1, err) :
					 error_malformed(err, "an example is cut short");

	if (ret)
		return ret;
	arrival = malloc(sizeof(*arrival) + training_run->examples.feature_count * sizeof(half));
	if (!arrival)
		return error_memory(err);
	*arrival = (struct arrival){
		{ photo, arrival->features, finish_photo }, collection, shard, message->data
	};
	message->data = (struct bytes){ 0 };

	pthread_mutex_lock(&collection->lock);
	collection->at_inference_queue++;
	pthread_mutex_unlock(&collection->lock);
	inference_queue_submit(training_run->options->inference_queue, &arrival->inference_request);
	return 0;
}

static int collect_photos(struct collection *collection)
{
	struct training_run *training_run = collection->training_run;
	int ret = training_run_ask(training_run,
				   (struct question){ json_pack("{ss}", "kind", "photos"),
						      .most = PHOTO_LIMIT, .take_early = take_photo,
						      collection, true });

	pthread_mutex_lock(&collection->lock);
	while (collection->at_inference_queue)
		pthread_cond_wait(&collection->settled, &collection->lock);
	pthread_mutex_unlock(&collection->lock);
	if (collection->status)
		*training_run->err = collection->error;
	return collection->status ?: ret;
}

static int collect_features(struct collection *collection)
{
	struct training_run *training_run = collection->training_run;
	const struct examples *examples = &training_run->examples;
	size_t size = SLICE_LIMIT * examples->feature_count * sizeof(half);
	int slices = training_run->options->recipe.split ? 1 : training_run->options->slices,
	    ret = 0;
	struct question question = { .most = size +
					     SLICE_LIMIT * (128 + 4 * examples->head.class_count),
				     .take_early = take_slice,
				     collection,
				     true };

	collection->rows = malloc(size);
	if (!collection->rows)
		return error_memory(training_run->err);
	if (slices > 1 && training_run->count > FEWEST_SUMMED)
		ret = sums_init(&training_run->sums, examples_width(examples),
				examples->head.class_count, training_run->err);
	if (ret)
		return ret;
	question.fields = json_pack("{ss si}", "kind", "examples", "slices", slices);
	return training_run_ask(training_run, question) ?:
		sum_arrivals(collection, 1, training_run->err);
}

int collect_examples(struct training_run *training_run)
{
	struct collection collection = { training_run, .lock = PTHREAD_MUTEX_INITIALIZER,
					 .settled = PTHREAD_COND_INITIALIZER };
	const struct train_options *options = training_run->options;
	struct examples *examples = &training_run->examples;
	size_t classes = examples->head.class_count, lost;
	bool independent = examples->head.independent;
	int ret = examples_reserve(examples, training_run->count, options->memory,
				   catalog_folder(training_run->catalog), training_run->err);

	if (!ret)
		ret = (options->method == METHOD_CENTRAL ? collect_photos :
							   collect_features)(&collection);
	free(collection.rows);
	if (ret)
		return ret;

	lost = MIN(training_run->count - examples->count, examples->taught);
	examples->lacking += lost;
	examples->taught -= lost;
	ret = examples_settle(examples, training_run->err);

	/* The sums were made with the weights and classes of all that was announced. */
	if (examples->count != training_run->count || examples->head.class_count != classes ||
	    examples->head.independent != independent)
		sums_release(&training_run->sums);
	training_run->count = examples->count;
	return ret;
}
