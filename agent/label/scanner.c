// SPDX-License-Identifier: MIT
/* The first stage: find the photos, and tell from the outside which ones need reading. */
#include <stdlib.h>
#include <unistd.h>

#include "base/array.h"
#include "base/text.h"
#include "catalog/features.h"
#include "image/format.h"
#include "label/stages.h"
#include "source/walk.h"

struct scanner {
	struct walk walk;
	struct pipeline *pipeline;
	struct catalog *catalog;
	struct scanned_root root; /* the one being walked */
	uint64_t photos;
	struct error err;
};

int content_is_settled(const struct pipeline *pipeline, struct catalog *catalog,
		       const struct content *content, struct error *err)
{
	const struct label_options *options = pipeline->options;

	if (!*content->error)
		return features_exist(catalog, pipeline->labeller->backbone.id, content->id, err);
	return !options->retry &&
		(!content->error_pixel_limit ||
		 content->error_pixel_limit == options->limits.pixel_limit);
}

static bool starts_like_photo(struct access *access, const char *path)
{
	int fd = access->open(access, path, NULL);
	bool photo;

	if (fd < 0)
		return false;
	photo = format_sniff_file(fd) != FORMAT_NONE;
	close(fd);
	return photo;
}

/* Returns the queue that the job goes to. */
static struct queue *route(struct scanner *scanner, struct job *job, const struct walk_entry *entry,
			   bool known, int *status)
{
	struct pipeline *pipeline = scanner->pipeline;
	struct photo *photo = &job->photo;
	struct stamp stamp = stamp_from_stat(&entry->info);
	bool unchanged = known && !pipeline->options->reread && photo->content.id &&
		stamp_equal(&stamp, &photo->stamp);
	bool same_place = known && !photo->deleted && photo->mount_length == entry->mount_length;

	job->was_labelled = known && !photo->deleted && photo->content.id;
	photo->mount_length = entry->mount_length;
	photo->deleted = false;
	text_copy(photo->error, entry->problem);
	if (entry->problem) {
		/* Neither a folder nor a mistyped argument is a photo to remember. */
		job->outcome = job->was_labelled || entry->folder || entry->named ?
			OUTCOME_UNREADABLE :
			OUTCOME_FAILED;
		photo->content = (struct content){ 0 };
		return pipeline->finished;
	}
	*status = unchanged ?
		content_is_settled(pipeline, scanner->catalog, &photo->content, &scanner->err) :
		0;
	if (!*status) {
		photo->content = (struct content){ 0 };
		return pipeline->to_read;
	}
	job->outcome = *status < 0 ? OUTCOME_CANCELLED :
		same_place	   ? OUTCOME_KNOWN :
				     OUTCOME_MATCHED;
	*status = MIN(*status, 0);
	return pipeline->finished;
}

static int dispatch(struct scanner *scanner, const struct walk_entry *entry,
		    const struct photo *photo, bool known)
{
	struct pipeline *pipeline = scanner->pipeline;
	char *path = strdup(entry->path);
	struct queue *next;
	struct job *job;
	int ret = 0;

	if (!path)
		return error_memory(&scanner->err);
	job = queue_pop(pipeline->free_jobs);
	*job = (struct job){ .read.path = path, .photo = *photo };
	job->photo.path = path;
	next = route(scanner, job, entry, known, &ret);
	scanner->root.cataloged += job->outcome != OUTCOME_UNREADABLE;
	queue_push(next, next == pipeline->to_read ? (void *)&job->read : job);
	return ret;
}

/* A root that cannot be opened, but held photos, is for the sweep to report as missing. */
static int visit_failed_root(struct scanner *scanner, const struct walk_entry *entry,
			     const struct photo *photo, bool known)
{
	int64_t count = 0;
	int ret = photos_count_within(scanner->catalog, entry->path, &count, &scanner->err);

	return ret || (count && !known) ? ret : dispatch(scanner, entry, photo, known);
}

static int visit(struct walk *walk, const struct walk_entry *entry)
{
	struct scanner *scanner = container_of(walk, struct scanner, walk);
	enum name_kind kind = format_judge_name(entry->path);
	struct photo photo = { 0 };
	int known = 0;

	if (scanner->pipeline->stopping)
		return -ECANCELED;
	if (!entry->problem && catalog_locks_file(scanner->catalog, &entry->info))
		kind = NAME_SIDECAR;
	if (kind != NAME_SIDECAR)
		known = photo_find(scanner->catalog, &photo, entry->path, &scanner->err);
	if (known < 0)
		return known;
	if (entry->named && entry->problem)
		return visit_failed_root(scanner, entry, &photo, known);

	scanner->root.files++;
	if (kind == NAME_PHOTO || entry->folder || (known && !photo.deleted) ||
	    (kind == NAME_UNKNOWN && !entry->problem &&
	     starts_like_photo(scanner->pipeline->options->access, entry->path)))
		return dispatch(scanner, entry, &photo, known);
	scanner->pipeline->other_files++;
	return 0;
}

static int finish_root(struct walk *walk, const char *path)
{
	struct scanner *scanner = container_of(walk, struct scanner, walk);
	struct scanned_root *root =
		array_append(scanner->pipeline->scanned, scanner->pipeline->scanned_count);

	if (!root)
		return error_memory(&scanner->err);
	*root = scanner->root;
	root->path = path;
	scanner->root = (struct scanned_root){ 0 };
	return 0;
}

static void scanner_init(struct scanner *scanner, struct pipeline *pipeline)
{
	const struct label_options *options = pipeline->options;

	*scanner = (struct scanner){
		.walk = { .roots = options->roots,
			  .root_count = options->root_count,
			  .filter = &options->filter },
		.pipeline = pipeline,
	};
}

void *scanner_run(void *argument)
{
	struct pipeline *pipeline = argument;
	struct scanner scanner;
	int ret;

	scanner_init(&scanner, pipeline);
	scanner.walk.visit = visit;
	scanner.walk.finish_root = finish_root;
	ret = catalog_open(&scanner.catalog, pipeline->catalog_folder, CATALOG_PEEK, &scanner.err);
	if (!ret)
		ret = pipeline->options->access->walk(pipeline->options->access, &scanner.walk,
						      &scanner.err);
	if (ret)
		pipeline_fail(pipeline, ret, &scanner.err);
	pipeline->excluded = scanner.walk.excluded;
	catalog_close(scanner.catalog);
	queue_close(pipeline->to_read);
	return NULL;
}

static int count_by_name(struct walk *walk, const struct walk_entry *entry)
{
	struct scanner *scanner = container_of(walk, struct scanner, walk);

	scanner->photos += format_judge_name(entry->path) == NAME_PHOTO;
	return scanner->pipeline->stopping ? -ECANCELED : 0;
}

/* The scan keeps just ahead of the work, so the total needs a quicker walk of its own. */
void *estimator_run(void *argument)
{
	struct pipeline *pipeline = argument;
	struct scanner scanner;

	scanner_init(&scanner, pipeline);
	scanner.walk.visit = count_by_name;
	scanner.walk.names_only = true;
	if (!pipeline->options->access->walk(pipeline->options->access, &scanner.walk,
					     &scanner.err))
		pipeline->expected = scanner.photos;
	return NULL;
}
