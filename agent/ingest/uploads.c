// SPDX-License-Identifier: MIT
#include "ingest/uploads.h"

#include <stdlib.h>

#include "infer/inference_queue.h"
#include "ingest/trained_heads.h"

struct uploads {
	struct labeller *labeller;
	struct inference_queue *inference_queue;
	pthread_mutex_t lock; /* guards the roster */
	struct roster roster;
};

int uploads_open(struct uploads **uploads, struct labeller *labeller,
		 const struct decode_settings *limits, int threads, struct error *err)
{
	int ret;

	*uploads = malloc(sizeof(**uploads));
	if (!*uploads)
		return error_memory(err);
	**uploads = (struct uploads){ .labeller = labeller, .lock = PTHREAD_MUTEX_INITIALIZER };
	ret = inference_queue_open(&(*uploads)->inference_queue, &labeller->loaded, limits, threads,
				   err);
	if (ret) {
		free(*uploads);
		*uploads = NULL;
	}
	return ret;
}

void uploads_close(struct uploads *uploads)
{
	if (!uploads)
		return;
	inference_queue_close(uploads->inference_queue);
	roster_release(&uploads->roster);
	free(uploads);
}

/* Returns how many labels it has put in @labels. */
static size_t name_labels(struct row_label *labels, const struct stored_head *head,
			  const struct prediction *prediction, size_t top)
{
	size_t count = MIN(prediction->count, top);

	for (size_t i = 0; i < count; i++)
		labels[i] = row_label_of(head, prediction->labels[i]);
	return count;
}

static bool is_asked(const struct upload *upload, const struct stored_head *head)
{
	return head->class_count && (!upload->head || !strcmp(upload->head, head->name));
}

/* Under the lock, since the row's names are the roster's. */
static int report(const struct uploads *uploads, const struct upload *upload,
		  const struct photo *photo, const struct inference_request *inference_request,
		  struct error *err)
{
	const struct labeller *labeller = uploads->labeller;
	const struct roster *roster = &uploads->roster;
	struct row_label *labels = calloc((roster->count + 1) * LABELS_KEPT, sizeof(*labels));
	struct row row = { .photo = photo, .model = labeller->backbone.model, .labels = labels };
	bool answered = is_asked(upload, &labeller->base);
	int ret = 0;

	if (!labels)
		return error_memory(err);
	if (answered)
		row.label_count = name_labels(labels, &labeller->base,
					      &inference_request->prediction, upload->top);
	for (size_t i = 0; !ret && i < roster->count; i++) {
		const struct trained_head *trained = &roster->heads[i];
		struct prediction prediction = { 0 };

		if (!is_asked(upload, &trained->stored))
			continue;
		answered = true;
		ret = trained_predict(trained, inference_request, &prediction, err);
		ret = MIN(ret, 0);
		row.label_count += name_labels(labels + row.label_count, &trained->stored,
					       &prediction, upload->top);
	}
	if (upload->head && !answered)
		ret = error_set(err, -ENOENT, "no head named '%s' has been trained on %s",
				upload->head, row.model);
	if (!ret)
		ret = upload->report(upload->context, &row, err);
	free(labels);
	return ret;
}

int uploads_label(struct uploads *uploads, struct catalog *catalog, const struct upload *upload,
		  struct error *err)
{
	const struct backbone *backbone = &uploads->labeller->backbone;
	struct inference_request inference_request = {
		.photo = upload->photo, .features = calloc(backbone->feature_count, sizeof(half))
	};
	struct photo photo = { 0 };
	struct serving_suffixes *suffixes = NULL;
	int ret = suffixes_follow(&suffixes, uploads->labeller, catalog, err);

	inference_request.suffixes = suffixes;
	if (!inference_request.features ||
	    digest_memory(&photo.content.digest, upload->photo.data, upload->photo.size))
		ret = error_memory(err);
	if (!ret && inference_queue_label(uploads->inference_queue, &inference_request))
		ret = error_set(err, inference_request.status, "%s", inference_request.err.message);
	if (!ret)
		ret = catalog_begin_read(catalog, err);
	suffixes_return(suffixes);
	photo.content.facts = inference_request.facts;

	pthread_mutex_lock(&uploads->lock);
	if (!ret)
		ret = roster_refresh(&uploads->roster, catalog, backbone, err);
	ret = catalog_end(catalog, ret, err);
	if (!ret)
		ret = report(uploads, upload, &photo, &inference_request, err);
	pthread_mutex_unlock(&uploads->lock);
	free(inference_request.suffix_output);
	free(inference_request.features);
	return ret;
}
