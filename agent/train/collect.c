// SPDX-License-Identifier: MIT
/*
 * The methods that bring the examples to the solver: as features, or as photos. Ridge regression's sums
 * are made from each slice as it arrives, while the shares extract the next.
 */
#include <stdlib.h>
#include <string.h>

#include "image/picture.h"
#include "label/desk.h"
#include "train/schooling.h"
#include "train/transit.h"

#define PHOTO_LIMIT (1024 * MIB)

/* A sum of fewer examples spends most of its time on adding up its result. */
#define FEWEST_SUMMED 2048

struct collection {
	struct schooling *schooling;
	half *rows;
	size_t summed;

	/* For photos, which the desk's threads bring in. */
	pthread_mutex_t lock;
	pthread_cond_t settled;
	size_t at_desk;
	int status;
	struct error error;
};

static int sum_arrivals(struct collection *collection, size_t fewest, struct error *err)
{
	struct schooling *schooling = collection->schooling;
	struct examples *examples = &schooling->examples;
	struct span span = { collection->summed, examples->count };

	if (!schooling->sums.values || span.end - span.first < fewest)
		return 0;
	collection->summed = span.end;
	examples_weigh(examples, span, schooling->strata);
	return sums_add_examples(&schooling->sums, examples, span, &schooling->options->crew, err);
}

/* No share can make more count than it announced. */
static int admit(struct schooling *schooling, size_t share, uint64_t count, struct error *err)
{
	if (count > schooling->share_counts[share] || count > SLICE_LIMIT)
		return error_malformed(err, "there are more examples than were announced");
	schooling->share_counts[share] -= count;
	return 0;
}

static int take_slice(void *context, size_t share, struct parcel *parcel, struct error *err)
{
	struct collection *collection = context;
	struct examples *examples = &collection->schooling->examples;
	size_t first = examples->count, width = examples->feature_count;
	struct slice in = bytes_slice(&parcel->data);
	uint64_t count;
	int ret = fields_unpack(parcel->fields, err, "{sI}", "count", &count) ?:
		admit(collection->schooling, share, count, err);

	for (size_t i = 0; !ret && i < count; i++)
		ret = example_unpack(examples, &in, err);
	ret = ret ?: halves_unpack(&in, collection->rows, count * width, err);
	for (size_t i = 0; !ret && i < count; i++)
		ret = examples_keep_features(examples, first + i, collection->rows + i * width,
					     err);
	return ret ?: sum_arrivals(collection, FEWEST_SUMMED, err);
}

struct arrival {
	struct ticket ticket;
	struct collection *collection;
	size_t share;
	struct bytes data; /* the example, and then its photo */
	half features[];
};

static int keep_photo(struct arrival *arrival, struct error *err)
{
	struct schooling *schooling = arrival->collection->schooling;
	struct examples *examples = &schooling->examples;
	struct slice in = bytes_slice(&arrival->data);
	int ret = arrival->ticket.status ?: example_unpack(examples, &in, err);

	ret = ret ?: examples_keep_features(examples, examples->count - 1, arrival->features, err);
	if (ret && ret != ERROR_UNDECODABLE)
		schooling->circle->blame(schooling->circle,
					 ret == ERROR_MALFORMED ? arrival->share :
								  schooling->circle->count,
					 ret, err);
	return ret == ERROR_UNDECODABLE ? 0 : ret;
}

static void finish_photo(struct ticket *ticket)
{
	struct arrival *arrival = container_of(ticket, struct arrival, ticket);
	struct collection *collection = arrival->collection;

	pthread_mutex_lock(&collection->lock);
	if (!collection->status) {
		collection->status = keep_photo(arrival, &ticket->err);
		collection->error = ticket->err;
	}
	collection->at_desk--;
	pthread_cond_signal(&collection->settled);
	pthread_mutex_unlock(&collection->lock);
	bytes_release(&arrival->data);
	free(arrival);
}

static int take_photo(void *context, size_t share, struct parcel *parcel, struct error *err)
{
	struct collection *collection = context;
	struct schooling *schooling = collection->schooling;
	struct slice photo = bytes_slice(&parcel->data);
	struct arrival *arrival;
	int ret = example_skip(&photo) ? admit(schooling, share, 1, err) :
					 error_malformed(err, "an example is cut short");

	if (ret)
		return ret;
	arrival = malloc(sizeof(*arrival) + schooling->examples.feature_count * sizeof(half));
	if (!arrival)
		return error_memory(err);
	*arrival = (struct arrival){
		{ photo, arrival->features, finish_photo }, collection, share, parcel->data
	};
	parcel->data = (struct bytes){ 0 };

	pthread_mutex_lock(&collection->lock);
	collection->at_desk++;
	pthread_mutex_unlock(&collection->lock);
	desk_submit(schooling->options->desk, &arrival->ticket);
	return 0;
}

static int collect_photos(struct collection *collection)
{
	struct schooling *schooling = collection->schooling;
	int ret = schooling_ask(schooling,
				(struct question){ json_pack("{ss}", "kind", "photos"),
						   .most = PHOTO_LIMIT, .take_early = take_photo,
						   collection, true });

	pthread_mutex_lock(&collection->lock);
	while (collection->at_desk)
		pthread_cond_wait(&collection->settled, &collection->lock);
	pthread_mutex_unlock(&collection->lock);
	if (collection->status)
		*schooling->err = collection->error;
	return collection->status ?: ret;
}

static int collect_features(struct collection *collection)
{
	struct schooling *schooling = collection->schooling;
	const struct examples *examples = &schooling->examples;
	size_t size = SLICE_LIMIT * examples->feature_count * sizeof(half);
	int slices = schooling->options->recipe.split ? 1 : schooling->options->slices, ret = 0;
	struct question question = { .most = size +
					     SLICE_LIMIT * (128 + 4 * examples->head.class_count),
				     .take_early = take_slice,
				     collection,
				     true };

	collection->rows = malloc(size);
	if (!collection->rows)
		return error_memory(schooling->err);
	if (slices > 1 && schooling->count > FEWEST_SUMMED)
		ret = sums_init(&schooling->sums, examples_width(examples),
				examples->head.class_count, schooling->err);
	if (ret)
		return ret;
	question.fields = json_pack("{ss si}", "kind", "examples", "slices", slices);
	return schooling_ask(schooling, question) ?: sum_arrivals(collection, 1, schooling->err);
}

int collect_examples(struct schooling *schooling)
{
	struct collection collection = { schooling, .lock = PTHREAD_MUTEX_INITIALIZER,
					 .settled = PTHREAD_COND_INITIALIZER };
	const struct train_options *options = schooling->options;
	struct examples *examples = &schooling->examples;
	size_t classes = examples->head.class_count, lost;
	bool independent = examples->head.independent;
	int ret = examples_reserve(examples, schooling->count, options->memory,
				   catalog_folder(schooling->catalog), schooling->err);

	if (!ret)
		ret = (options->method == METHOD_CENTRAL ? collect_photos :
							   collect_features)(&collection);
	free(collection.rows);
	if (ret)
		return ret;

	lost = MIN(schooling->count - examples->count, examples->taught);
	examples->lacking += lost;
	examples->taught -= lost;
	ret = examples_settle(examples, schooling->err);

	/* The sums were made with the weights and classes of all that was announced. */
	if (examples->count != schooling->count || examples->head.class_count != classes ||
	    examples->head.independent != independent)
		sums_release(&schooling->sums);
	schooling->count = examples->count;
	return ret;
}
