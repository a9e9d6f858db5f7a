// SPDX-License-Identifier: MIT
/* The last stage: commit finished jobs in batches, then report them in the order of the scan. */
#include <stdlib.h>

#include "base/clock.h"
#include "base/text.h"
#include "catalog/features.h"
#include "catalog/forgotten.h"
#include "catalog/files/copy_pack.h"
#include "catalog/taught_labels.h"
#include "ingest/moved_photos.h"
#include "ingest/pipeline_internal.h"
#include "ingest/trained_heads.h"

/* The most work that a kill can lose, at the price of two syncs each time. */
#define COMMIT_SECONDS 0.5
#define IDLE_SECONDS 0.1

struct collector {
	struct pipeline *pipeline;
	struct catalog *catalog;
	struct view view;
	struct serving_heads serving;
	struct moves moves;
	struct label_counts *counts;
	struct error err;

	struct job *batch[WINDOW_JOBS]; /* finished, but not yet committed */
	size_t batch_size;
	double commit_time;
	bool ready[WINDOW_JOBS]; /* by job: it only waits for its turn to be reported */
	size_t next; /* the job whose turn it is */
	size_t held; /* jobs that have finished and are not yet reported */
	bool broken; /* the catalog or the output has failed */

	size_t top; /* of the base head's labels, to be reported */
};

static void fail(struct collector *collector, int status)
{
	collector->broken = true;
	pipeline_fail(collector->pipeline, status, &collector->err);
}

static int store_computed(struct collector *collector, const struct job *job)
{
	const struct labeller *labeller = collector->pipeline->labeller;
	int64_t content = job->photo.content.id;
	int ret;

	/* Another program may have got there first. Labels given without regions are given anew. */
	ret = features_store(collector->catalog, &labeller->backbone, content,
			     job->inference.features, &collector->err);
	if (!ret && labeller->regions.id) {
		ret = features_exist(collector->catalog, labeller->regions.id, content,
				     &collector->err);
		ret = ret < 0 ? ret : !ret;
	}
	if (ret <= 0)
		return ret;
	ret = content_touch(collector->catalog, content, &collector->err);
	for (size_t i = 0; !ret && i < collector->serving.count; i++) {
		const struct trained_head *trained = &collector->serving.heads[i];
		struct prediction prediction;

		ret = trained_predict(trained, &job->inference, &prediction, &collector->err);
		if (ret > 0)
			ret = predictions_replace(collector->catalog, &trained->stored, &content,
						  &prediction, 1, &collector->err);
	}
	if (ret || !labeller->base.class_count)
		return ret;
	return predictions_store(collector->catalog, &labeller->base, &content,
				 &job->inference.prediction, 1, &collector->err);
}

/* Within the transaction, since the photo may have been forgotten while it was on its way. */
static int apply_forgetting(struct collector *collector, struct job *job)
{
	struct pipeline *pipeline = collector->pipeline;
	struct picture_traits picture = { 0 };
	struct photo replaced;
	int ret;

	if (job->outcome == OUTCOME_COMPUTED && !job->was_labelled) {
		picture.fingerprint = job->photo.content.fingerprint;
		picture.features.data = (const uint8_t *)job->inference.features;
		picture.features.size = pipeline->labeller->backbone.feature_count * sizeof(half);
	}
	ret = forgotten_find_photo(collector->catalog, &job->photo, &picture, &collector->err);
	if (ret <= 0)
		return ret;
	if (revival_covers(pipeline->options->revives, job->photo.path)) {
		pipeline->revived++;
		ret = forgotten_remove_photo(collector->catalog, &job->photo, &picture,
					     &collector->err);
		return MIN(ret, 0);
	}

	/* A forgotten photo has come to a new path, where it may have replaced another. */
	job->outcome = OUTCOME_CANCELLED;
	pipeline->forgotten++;
	ret = photo_find(collector->catalog, &replaced, job->photo.path, &collector->err);
	if (ret > 0)
		ret = photo_mark_deleted(collector->catalog, replaced.id, &collector->err);
	if (ret)
		return ret;
	return forgotten_add_path(collector->catalog, job->photo.path, &collector->err);
}

static int store(struct collector *collector, struct job *job)
{
	struct photo *photo = &job->photo;
	int ret = 0;

	/* The catalog keeps what it has, and with that the link to any taught labels. */
	if (job->outcome == OUTCOME_CANCELLED || (photo->error_may_pass && job->was_labelled))
		return 0;
	collector->counts->replaced += job->was_labelled;
	if (!*photo->error)
		ret = content_store(collector->catalog, &photo->content, &collector->err);
	if (!ret && job->outcome == OUTCOME_COMPUTED)
		ret = store_computed(collector, job);
	if (!ret && job->copy_is_new) {
		ret = copy_store(collector->catalog, &collector->pipeline->kept, photo->content.id,
				 bytes_slice(&job->copy), &collector->err);
		job->copy_is_new = ret > 0;
		ret = MIN(ret, 0);
	}
	if (!ret && photo->content.id)
		ret = sweep_former_paths(collector->pipeline->options, collector->catalog, photo,
					 &collector->err);
	if (!ret && job->outcome == OUTCOME_COMPUTED)
		ret = moves_follow(&collector->moves, &photo->content, &collector->err);
	if (!ret)
		ret = taught_follow_path(collector->catalog,
					 &collector->pipeline->labeller->backbone, photo,
					 &collector->err);
	if (ret)
		return ret;
	return photo_store(collector->catalog, photo, &collector->err);
}

static void receive(struct collector *collector, struct job *job)
{
	collector->held++;
	if (job->outcome == OUTCOME_KNOWN || job->outcome == OUTCOME_UNREADABLE) {
		collector->ready[job - collector->pipeline->jobs] = true;
		return;
	}
	if (!collector->batch_size)
		collector->commit_time = clock_seconds() + COMMIT_SECONDS;
	collector->batch[collector->batch_size++] = job;
}

/* Duplicates get their leader's outcome, and go into the next batch. */
static void release_duplicates(struct collector *collector, struct job *leader,
			       struct job **duplicates)
{
	for (struct job *duplicate = job_take_duplicates(collector->pipeline, leader), *next;
	     duplicate; duplicate = next) {
		next = duplicate->next_duplicate;
		duplicate->photo.content = leader->photo.content;
		text_copy(duplicate->photo.error, leader->photo.error);
		duplicate->photo.error_may_pass = leader->photo.error_may_pass;
		duplicate->outcome =
			leader->outcome == OUTCOME_COMPUTED ? OUTCOME_MATCHED : leader->outcome;
		duplicate->next_duplicate = *duplicates;
		*duplicates = duplicate;
	}
}

static int open_view(struct collector *collector)
{
	const struct pipeline *pipeline = collector->pipeline;

	view_close(&collector->view);
	return view_open(&collector->view, collector->catalog, &pipeline->labeller->backbone.key,
			 pipeline->options->head, &collector->err);
}

/* A cache at a time, since each change from one file of features to another costs a sync. */
static int fill_cache(struct collector *collector, const struct trained_head *trained,
		      bool features)
{
	const struct digest *key = features ? &trained->keys.features : &trained->keys.activations;
	struct catalog *catalog = collector->catalog;
	struct backbone cache = { 0 };
	int ret = 0;

	for (size_t i = 0; !ret && i < collector->batch_size; i++) {
		const struct job *job = collector->batch[i];
		const struct suffix_output *made =
			suffix_output_find(job->inference.suffix_output, &trained->keys);

		if (!made || job->outcome != OUTCOME_COMPUTED)
			continue;
		if (!cache.id)
			ret = cache_open(catalog, &cache, key,
					 features ? trained->head.feature_count : made->record_size,
					 &collector->err);
		if (!ret && (features || cache_has_room(catalog, &cache)))
			ret = cache_store(catalog, &cache, job->photo.content.id,
					  features ? made->features : made->record,
					  &collector->err);
	}
	return ret;
}

/* Also where the features were there already, since they are computed again for lost regions. */
static int store_regions(struct collector *collector)
{
	const struct backbone *cache = &collector->pipeline->labeller->regions;
	int ret = 0;

	for (size_t i = 0; ret >= 0 && cache->id && i < collector->batch_size; i++) {
		const struct job *job = collector->batch[i];

		if (job->outcome == OUTCOME_COMPUTED)
			ret = features_store(collector->catalog, cache, job->photo.content.id,
					     job->inference.regions, &collector->err);
	}
	return MIN(ret, 0);
}

static int store_batch(struct collector *collector)
{
	struct serving_heads *serving = &collector->serving;
	int64_t generation = serving->generation;
	int any_forgotten, ret = catalog_begin_write(collector->catalog, &collector->err);

	/*
	 * In the transaction, so that a head is either published before it or finds these photos.
	 */
	if (!ret)
		ret = serving_heads_refresh(serving, collector->catalog,
					    &collector->pipeline->labeller->backbone,
					    &collector->err);
	if (!ret && serving->generation != generation)
		ret = open_view(collector);
	if (ret)
		goto out;
	any_forgotten = forgotten_any(collector->catalog, &collector->err);
	ret = MIN(any_forgotten, 0);
	for (size_t i = 0; !ret && i < collector->batch_size; i++) {
		if (any_forgotten && collector->batch[i]->outcome != OUTCOME_CANCELLED)
			ret = apply_forgetting(collector, collector->batch[i]);
		if (!ret)
			ret = store(collector, collector->batch[i]);
	}
	if (!ret)
		ret = store_regions(collector);
	for (size_t i = 0; !ret && i < 2 * serving->count; i++)
		if (serving->heads[i / 2].deep)
			ret = fill_cache(collector, &serving->heads[i / 2], i % 2);
out:
	return catalog_end(collector->catalog, ret, &collector->err);
}

static void commit(struct collector *collector)
{
	struct job *duplicates = NULL;
	int ret = collector->broken ? 0 : store_batch(collector);

	if (ret)
		fail(collector, ret);
	for (size_t i = 0; i < collector->batch_size; i++) {
		release_duplicates(collector, collector->batch[i], &duplicates);
		collector->ready[collector->batch[i] - collector->pipeline->jobs] = true;
	}
	collector->batch_size = 0;
	for (; duplicates; duplicates = duplicates->next_duplicate)
		receive(collector, duplicates);
	collector->commit_time = 0; /* they have waited for one commit already */
}

/*
 * For more labels than the catalog keeps. If the features are gone, the stored labels have to do.
 */
static int rank_from_features(struct collector *collector, struct row *row)
{
	const struct labeller *labeller = collector->pipeline->labeller;
	float *features = malloc(labeller->backbone.feature_count * sizeof(*features));
	struct label *labels = malloc(collector->top * sizeof(*labels));
	struct error *err = &collector->err;
	int found = 0,
	    ret = features && labels ? catalog_begin_read(collector->catalog, err) :
				       error_memory(err);

	if (!ret)
		found = features_load(collector->catalog, &labeller->backbone,
				      row->photo->content.id, features, err);
	ret = catalog_end(collector->catalog, MIN(ret, found), err);
	if (!ret && found)
		ret = loaded_model_classify(&labeller->loaded, labels, collector->top, features,
					    err);
	if (ret > 0)
		ret = view_replace_base(&collector->view, row, &labeller->base, labels, ret, err);
	free(labels);
	free(features);
	return ret;
}

static int report(struct collector *collector, const struct job *job)
{
	const struct label_options *options = collector->pipeline->options;
	struct label_counts *counts = collector->counts;
	struct row row;
	int ret;

	/* Only now, so that a crash before the commit leaves the tag stale. */
	if (!*job->photo.error)
		source_acknowledge(options->source, &job->read);

	counts->photos++;
	counts->bytes_read += job->read.done;
	counts->gpu_computed += job->inference.gpu_computed;
	counts->gpu_decoded += job->inference.gpu_decoded;
	counts->copies_read += job->from_copy;
	counts->copies_written += job->copy_is_new;
	counts->bytes_written += job->copy_is_new ? job->copy.size + PACK_RECORD_OVERHEAD : 0;
	if (photo_problem(&job->photo))
		counts->skipped++;
	else if (job->outcome == OUTCOME_COMPUTED)
		counts->computed++;
	else
		counts->reused++;

	ret = view_row(&collector->view, &row, &job->photo, options->top, &collector->err);
	if (!ret && row.model && collector->top > LABELS_KEPT)
		ret = rank_from_features(collector, &row);
	if (row.model) /* the same weights may be in the catalog under another name */
		row.model = collector->pipeline->labeller->backbone.model;
	if (ret)
		return ret;
	return options->report(options->context, &row, &collector->err);
}

static void report_in_turn(struct collector *collector)
{
	struct pipeline *pipeline = collector->pipeline;

	while (collector->ready[collector->next]) {
		struct job *job = &pipeline->jobs[collector->next];
		int ret = 0;

		if (!collector->broken && job->outcome != OUTCOME_CANCELLED)
			ret = report(collector, job);
		if (ret)
			fail(collector, ret);
		collector->ready[collector->next] = false;
		collector->next = (collector->next + 1) % WINDOW_JOBS;
		collector->held--;
		free((char *)job->photo.path);
		free(job->inference.features);
		free(job->inference.suffix_output);
		bytes_release(&job->copy);
		queue_push(pipeline->free_jobs, job);
	}
}

static void idle(struct collector *collector)
{
	struct pipeline *pipeline = collector->pipeline;
	const struct label_options *options = pipeline->options;
	int ret = 0;

	collector->counts->expected = pipeline->expected;
	if (!collector->broken)
		ret = options->observer->progress(options->observer, collector->counts,
						  &collector->err);
	if (ret)
		fail(collector, ret);
	pipeline_check_stop(pipeline);
}

/* Even after a failure it takes in every job, since the other stages wait for it to. */
void collector_run(struct pipeline *pipeline, struct catalog *catalog, struct label_counts *counts)
{
	struct collector collector = {
		.pipeline = pipeline,
		.catalog = catalog,
		.moves = { .catalog = catalog,
			   .backbone = &pipeline->labeller->backbone,
			   .source = pipeline->options->source },
		.counts = counts,
		.top = MIN(pipeline->options->top, pipeline->labeller->base.class_count),
	};
	double idle_time = 0;
	int ret = open_view(&collector);

	if (ret)
		fail(&collector, ret);
	for (bool last = false; !last || collector.batch_size;) {
		struct job *job = queue_pop_until(
			pipeline->finished,
			collector.batch_size ? MIN(idle_time, collector.commit_time) : idle_time);
		double now = clock_seconds();

		if (job)
			receive(&collector, job);
		else
			last = queue_finished(pipeline->finished);
		if (collector.batch_size &&
		    (last || now >= collector.commit_time || collector.held >= WINDOW_JOBS / 2))
			commit(&collector);
		report_in_turn(&collector);
		if (now >= idle_time) {
			idle(&collector);
			idle_time = now + IDLE_SECONDS;
		}
	}
	view_close(&collector.view);
	serving_heads_release(&collector.serving);
	moves_release(&collector.moves);
}
