// SPDX-License-Identifier: MIT
#include "ingest/uploads.h"

#include <stdlib.h>

#include "infer/inference_queue.h"
#include "ingest/trained_heads.h"

struct uploads {
	struct labeller *labeller;
	struct inference_queue *queue;
	pthread_mutex_t lock; /* guards @serving */
	struct serving_heads serving;
};

int uploads_open(struct uploads **uploads, struct labeller *labeller,
		 const struct decode_settings *limits, int threads, struct error *err)
{
	int ret;

	*uploads = malloc(sizeof(**uploads));
	if (!*uploads)
		return error_memory(err);
	**uploads = (struct uploads){ .labeller = labeller, .lock = PTHREAD_MUTEX_INITIALIZER };
	ret = inference_queue_open(&(*uploads)->queue, &labeller->loaded, limits, threads, err);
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
	inference_queue_close(uploads->queue);
	serving_heads_release(&uploads->serving);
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

/* Under the lock, since the row's names are the serving heads'. */
static int report(const struct uploads *uploads, const struct upload *upload,
		  const struct photo *photo, const struct inference_request *request,
		  struct error *err)
{
	const struct labeller *labeller = uploads->labeller;
	const struct serving_heads *serving = &uploads->serving;
	struct row_label *labels = calloc((serving->count + 1) * LABELS_KEPT, sizeof(*labels));
	struct row row = { .photo = photo, .model = labeller->backbone.model, .labels = labels };
	bool answered = is_asked(upload, &labeller->base);
	int ret = 0;

	if (!labels)
		return error_memory(err);
	if (answered)
		row.label_count =
			name_labels(labels, &labeller->base, &request->prediction, upload->top);
	for (size_t i = 0; !ret && i < serving->count; i++) {
		const struct trained_head *trained = &serving->heads[i];
		struct prediction prediction = { 0 };

		if (!is_asked(upload, &trained->stored))
			continue;
		answered = true;
		ret = trained_predict(trained, request, &prediction, err);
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
	struct inference_request request = { .photo = upload->photo };
	struct photo photo = { 0 };
	int ret = suffixes_follow(&request.suffixes, uploads->labeller, catalog, err);

	if (!ret)
		ret = request_make_room(&request, &uploads->labeller->loaded, err);
	if (!ret && digest_memory(&photo.content.digest, upload->photo.data, upload->photo.size))
		ret = error_memory(err);
	if (!ret && inference_queue_label(uploads->queue, &request))
		ret = error_set(err, request.status, "%s", request.err.message);
	if (!ret)
		ret = catalog_begin_read(catalog, err);
	suffixes_return(request.suffixes);
	photo.content.facts = request.facts;

	pthread_mutex_lock(&uploads->lock);
	if (!ret)
		ret = serving_heads_refresh(&uploads->serving, catalog, backbone, err);
	ret = catalog_end(catalog, ret, err);
	if (!ret)
		ret = report(uploads, upload, &photo, &request, err);
	pthread_mutex_unlock(&uploads->lock);
	free(request.suffix_output);
	free(request.features);
	return ret;
}
