// SPDX-License-Identifier: MIT
/* The first stage: find the photos, and tell from the outside which ones need reading. */
#include <stdlib.h>

#include "base/array.h"
#include "base/text.h"
#include "catalog/features.h"
#include "catalog/forgotten.h"
#include "image/codecs_version.h"
#include "catalog/taught_labels.h"
#include "image/format.h"
#include "ingest/pipeline_internal.h"

#define PATHS_AT_ONCE 1000

struct scanner {
	struct walk walk;
	struct pipeline *pipeline;
	struct catalog *catalog;
	struct scanned_root root; /* the one being walked */
	uint64_t photos;
	struct bytes copy; /* the last that was loaded */
	struct word_list paths; /* for a scan of the whole catalog: the batch in hand */

	/* For a complete scan: the marks of forgotten paths, and which of them it has met. */
	int64_t *marks;
	bool *met;
	size_t mark_count;
	bool has_gaps; /* some of the libraries could not be seen */

	struct error err;
};

int64_t pipeline_codecs(struct pipeline *pipeline)
{
	if (!pipeline->codecs)
		pipeline->codecs = codecs_version();
	return pipeline->codecs;
}

int content_needs(struct pipeline *pipeline, struct catalog *catalog, const struct content *content,
		  int wants, struct error *err)
{
	const struct label_options *options = pipeline->options;
	int has_features = 1, has_copy = 1, needs_fingerprint = 0;

	if (*content->error) {
		/*
		 * A failure is tried again on request, and under another limit or other decoders.
		 */
		bool retry = options->retry ||
			(content->error_pixel_limit &&
			 content->error_pixel_limit != options->limits.pixel_limit) ||
			(content->error_codecs != CODECS_OF_NEXT_RUN &&
			 content->error_codecs != pipeline_codecs(pipeline));

		return retry ? wants : 0;
	}
	if (wants & NEEDS_FEATURES)
		has_features =
			features_exist(catalog, pipeline->labeller->backbone.id, content->id, err);
	if (has_features > 0 && (wants & NEEDS_FEATURES) && pipeline->labeller->regions.id)
		has_features =
			features_exist(catalog, pipeline->labeller->regions.id, content->id, err);
	if (has_features >= 0 && (wants & NEEDS_COPY))
		has_copy = copy_exists(catalog, &pipeline->kept, content->id, err);
	if (has_features < 0 || has_copy < 0)
		return MIN(has_features, has_copy);
	/* Only a file that is still there can give what will recognise it after an edit. */
	if (!content->fingerprint)
		needs_fingerprint = taught_exist(catalog, content->id, err);
	if (needs_fingerprint < 0)
		return needs_fingerprint;
	return (has_features ? 0 : NEEDS_FEATURES) | (has_copy ? 0 : NEEDS_COPY) |
		(needs_fingerprint ? NEEDS_FINGERPRINT : 0);
}

/* Only features tell whether an edited photo keeps its taught labels, so it always gets them. */
static int find_wants(struct scanner *scanner, const struct job *job, bool unchanged)
{
	const struct pipeline *pipeline = scanner->pipeline;
	enum copying copying = pipeline->options->copying;
	int features = copying != COPYING_ONLY;

	if (!features && !unchanged && job->photo.content.id)
		features = features_exist(scanner->catalog, pipeline->labeller->backbone.id,
					  job->photo.content.id, &scanner->err);
	if (features < 0)
		return features;
	return (features ? NEEDS_FEATURES : 0) | (copying && pipeline->kept.id ? NEEDS_COPY : 0);
}

/* Returns whether the job now holds its stored copy. If that does not load, the photo is read. */
static bool take_copy(struct scanner *scanner, struct job *job)
{
	struct pipeline *pipeline = scanner->pipeline;

	scanner->copy.size = 0;
	job->from_copy = pipeline->readable.id && !pipeline->options->remote_encoder &&
		copy_load(scanner->catalog, &pipeline->readable, job->photo.content.id,
			  &scanner->copy, &scanner->err) > 0 &&
		!reader_supply(pipeline->reader, &job->read, scanner->copy.data,
			       scanner->copy.size);
	job->read.stamp = job->photo.stamp;
	return job->from_copy;
}

static bool starts_like_photo(struct source *source, const char *path)
{
	uint8_t start[FORMAT_SNIFF_SIZE];
	ssize_t size = source_read_start(source, path, start, sizeof(start));

	return size > 0 && format_sniff(start, size) != FORMAT_NONE;
}

/* Returns the queue that the job goes to. */
static struct queue *route(struct scanner *scanner, struct job *job, const struct walk_entry *entry,
			   bool known, int *status)
{
	struct pipeline *pipeline = scanner->pipeline;
	struct photo *photo = &job->photo;
	bool unchanged = known && !pipeline->options->reread && photo->content.id &&
		stamp_equal(&entry->stamp, &photo->stamp);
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
	*status = job->wants = find_wants(scanner, job, unchanged);
	if (*status >= 0 && unchanged)
		*status = content_needs(pipeline, scanner->catalog, &photo->content, job->wants,
					&scanner->err);
	if (*status > 0 || (!*status && !unchanged)) {
		bool copied = unchanged && *status == NEEDS_FEATURES && take_copy(scanner, job);

		*status = 0;
		if (!copied)
			photo->content = (struct content){ 0 };
		return copied ? pipeline->to_compute : pipeline->to_read;
	}
	if (*photo->content.error && photo->content.error_codecs == CODECS_OF_NEXT_RUN) {
		photo->content.error_codecs = pipeline_codecs(pipeline);
		same_place = false;
	}
	job->outcome = same_place ? OUTCOME_KNOWN : OUTCOME_MATCHED;
	if (*status < 0)
		job->outcome = OUTCOME_CANCELLED;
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
	queue_push(next, next == pipeline->finished ? (void *)job : &job->read);
	return ret;
}

static int compare_marks(const void *a, const void *b)
{
	return ORDER(*(const int64_t *)a, *(const int64_t *)b);
}

/* Returns 1 if @entry is at the path of a forgotten photo, or 0. */
static int is_forgotten(struct scanner *scanner, const struct walk_entry *entry)
{
	const struct label_options *options = scanner->pipeline->options;
	const int64_t *listed = NULL;
	int64_t mark;
	int ret;

	if (entry->folder)
		return 0;
	ret = forgotten_find_path(scanner->catalog, entry->path, &mark, &scanner->err);
	if (ret <= 0)
		return ret;
	if (revival_covers(options->revives, entry->path))
		return 0;
	/* The file has been deleted, so the next one there is another photo, or has other marks. */
	if (options->roots_changed && entry->problem &&
	    source_presence(options->source, entry->path, 0) == PRESENCE_DELETED) {
		ret = forgotten_free_paths(scanner->catalog, &mark, 1, &scanner->err);
		return ret ?: 1;
	}

	if (scanner->mark_count)
		listed = bsearch(&mark, scanner->marks, scanner->mark_count, sizeof(mark),
				 compare_marks);
	if (listed)
		scanner->met[listed - scanner->marks] = true;
	scanner->pipeline->forgotten += !options->complete && !options->roots_changed;
	return 1;
}

static int visit(struct walk *walk, const struct walk_entry *entry)
{
	struct scanner *scanner = container_of(walk, struct scanner, walk);
	enum name_kind kind = format_judge_name(entry->path);
	struct photo photo = { 0 };
	int known = 0, forgotten = 0;

	if (scanner->pipeline->stopping)
		return -ECANCELED;
	if (!entry->problem &&
	    catalog_locks_file(
		    scanner->catalog,
		    &(struct stat){ .st_dev = entry->device, .st_ino = entry->stamp.inode }))
		kind = NAME_SIDECAR;
	if (kind != NAME_SIDECAR)
		known = photo_find(scanner->catalog, &photo, entry->path, &scanner->err);
	if (known < 0)
		return known;
	if (kind != NAME_SIDECAR && (!known || photo.deleted))
		forgotten = is_forgotten(scanner, entry);
	if (forgotten) {
		scanner->root.files += !entry->problem;
		return MIN(forgotten, 0);
	}
	scanner->has_gaps |= entry->folder;
	if (entry->named && entry->problem) {
		/* A root that cannot be opened, but held photos, is for the sweep to report. */
		int64_t count = 0;
		int ret = photos_count_within(scanner->catalog, entry->path, &count, &scanner->err);

		if (ret || (count && !known))
			return ret;
		return dispatch(scanner, entry, &photo, known);
	}

	scanner->root.files++;
	if (kind == NAME_PHOTO || entry->folder || (known && !photo.deleted) ||
	    (kind == NAME_UNKNOWN && !entry->problem &&
	     starts_like_photo(scanner->pipeline->options->source, entry->path)))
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
	scanner->has_gaps |= !root->files;
	scanner->root = (struct scanned_root){ 0 };
	return 0;
}

static struct walk pipeline_walk(const struct pipeline *pipeline,
				 int (*visitor)(struct walk *, const struct walk_entry *))
{
	return (struct walk){ .roots = pipeline->options->roots,
			      .root_count = pipeline->options->root_count,
			      .filter = &pipeline->options->filter,
			      .visit = visitor };
}

static int add_path(void *context, const struct photo *photo)
{
	struct scanner *scanner = context;

	return word_list_add_copy(&scanner->paths, photo->path, &scanner->err);
}

/* Those that are not there are left to the sweep, which tells a missing mount from a deletion. */
static int scan_paths(struct scanner *scanner)
{
	struct source *source = scanner->pipeline->options->source;
	char *present[PATHS_AT_ONCE];
	int ret;

	scanner->walk.roots = present;
	for (size_t i = 0; i < scanner->paths.count; i++)
		if (source_presence(source, scanner->paths.words[i], 0) == PRESENCE_THERE)
			present[scanner->walk.root_count++] = scanner->paths.words[i];
	ret = source_list(source, &scanner->walk, &scanner->err);
	scanner->walk.roots = NULL;
	scanner->walk.root_count = 0;
	return ret;
}

/* In batches, so that no snapshot stays open while photos are computed. */
static int scan_catalog(struct scanner *scanner)
{
	char last[PATH_MAX] = "";
	int64_t total;
	size_t count;
	int ret = photos_count_within(scanner->catalog, "/", &total, &scanner->err);

	if (ret)
		return ret;
	scanner->pipeline->expected = total;
	do {
		ret = photos_visit_following(scanner->catalog, last, PATHS_AT_ONCE, add_path,
					     scanner, &scanner->err);
		count = scanner->paths.count;
		if (!ret && count) {
			text_copy(last, scanner->paths.words[count - 1]);
			ret = scanner->pipeline->stopping ? -ECANCELED : scan_paths(scanner);
		}
		word_list_release(&scanner->paths);
	} while (!ret && count);
	if (ret)
		return ret;
	return finish_root(&scanner->walk, "/");
}

static int scan_roots(struct scanner *scanner)
{
	scanner->walk.finish_root = finish_root;
	return source_list(scanner->pipeline->options->source, &scanner->walk, &scanner->err);
}

static int list_forgotten_paths(struct scanner *scanner)
{
	int64_t now;
	int ret = photos_cursor(scanner->catalog, &now, &scanner->err);

	if (ret)
		return ret;
	ret = forgotten_list_paths(scanner->catalog, now, &scanner->marks, &scanner->mark_count,
				   &scanner->err);
	if (ret)
		return ret;
	scanner->met = calloc(scanner->mark_count + 1, sizeof(*scanner->met));
	return scanner->met ? 0 : error_memory(&scanner->err);
}

/* Without this, a camera that starts its numbers again would have its new photos left out. */
static int free_vacant_paths(struct scanner *scanner)
{
	size_t vacant = 0;

	for (size_t i = 0; !scanner->has_gaps && i < scanner->mark_count; i++)
		if (!scanner->met[i])
			scanner->marks[vacant++] = scanner->marks[i];
	return forgotten_free_paths(scanner->catalog, scanner->marks, vacant, &scanner->err);
}

void *scanner_run(void *argument)
{
	struct pipeline *pipeline = argument;
	struct scanner scanner = { .walk = pipeline_walk(pipeline, visit), .pipeline = pipeline };
	int ret;

	ret = catalog_open(&scanner.catalog, pipeline->catalog_folder, CATALOG_PEEK, &scanner.err);
	if (!ret && pipeline->options->complete)
		ret = list_forgotten_paths(&scanner);
	if (!ret)
		ret = pipeline->options->whole_catalog ? scan_catalog(&scanner) :
							 scan_roots(&scanner);
	if (!ret)
		ret = free_vacant_paths(&scanner);
	if (ret)
		pipeline_fail(pipeline, ret, &scanner.err);
	pipeline->excluded = scanner.walk.excluded;
	catalog_close(scanner.catalog);
	bytes_release(&scanner.copy);
	free(scanner.met);
	free(scanner.marks);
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
	struct scanner scanner = { .walk = pipeline_walk(pipeline, count_by_name),
				   .pipeline = pipeline };

	scanner.walk.names_only = true;
	if (!source_list(pipeline->options->source, &scanner.walk, &scanner.err))
		pipeline->expected = scanner.photos;
	return NULL;
}
