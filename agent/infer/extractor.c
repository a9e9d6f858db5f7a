// SPDX-License-Identifier: MIT
#include "infer/extractor.h"

#include <stdlib.h>

#include "image/format.h"

_Static_assert(LABELS_KEPT == GPU_LABELS, "the device keeps as many labels as the catalog");

struct gpu_request {
	struct gpu_photo photo;
	struct inference_request *request;
};

int request_make_room(struct inference_request *request, const struct loaded_model *loaded,
		      struct error *err)
{
	size_t width = model_feature_count(loaded->model);

	request->regions_size = loaded_model_regions_size(loaded);
	request->features = calloc(width + request->regions_size, sizeof(half));
	if (!request->features)
		return error_memory(err);
	request->regions = request->features + width;
	return 0;
}

struct extractor extractor_make(struct loaded_model *loaded, const struct decode_settings *limits,
				int threads)
{
	return (struct extractor){
		.loaded = loaded,
		.image = { .encoder = &loaded->encoders[ENCODER_IMAGE], .limits = limits },
		.threads = threads,
	};
}

void extractor_release(struct extractor *extractor)
{
	encoder_runner_release(&extractor->image);
}

static void note_decoding(const struct extractor *extractor,
			  const struct inference_request *request)
{
	if (extractor->decoding)
		extractor->decoding(request);
}

static struct decodable photo_of(const struct inference_request *request)
{
	return (struct decodable){ .bytes = request->photo, .is_copy = request->is_copy };
}

void extractor_make_copy(struct extractor *extractor, struct bytes *copy,
			 struct inference_request *request, const struct copy_design *design)
{
	request->status = encoder_runner_prepare(&extractor->image, INPUT_IMAGE, &request->err);
	if (request->status)
		return;
	note_decoding(extractor, request);
	request->status = decoder_make_copy(extractor->image.decoder, copy, &request->facts, design,
					    request->photo, &request->err);
	note_decoding(extractor, NULL);
}

/* Returns whether the photo now has pixels for the GPU. */
static bool decode_on_host(struct extractor *extractor, struct gpu_request *item)
{
	const struct preprocess *preprocess = extractor->image.encoder->preprocess;
	struct picture *picture = &item->photo.jpeg.picture;
	struct inference_request *request = item->request;

	jpeg_outline_release(&item->photo.jpeg);
	picture->pixels = malloc(PIXEL_BYTES * preprocess->width * preprocess->height);
	note_decoding(extractor, request);
	if (picture->pixels)
		request->status = decoder_make_picture(extractor->image.decoder, picture,
						       photo_of(request), &request->err);
	else
		request->status = error_memory(&request->err);
	note_decoding(extractor, NULL);
	return !request->status;
}

/*
 * Put in @photos those that are ready for the GPU, and return how many. A core shrinks a large
 * photo faster than a card's decoder does, so the card gets those only from threads with no free
 * core.
 */
static size_t prepare_for_gpu(struct extractor *extractor, struct gpu_photo **photos,
			      struct gpu_request *items, size_t count)
{
	struct decode_settings settings = *extractor->image.limits;
	struct device *device = extractor->loaded->device;
	bool shrinks = device->gpu->facts.shrinks;
	bool has_core = ++device->host_decoders <= extractor->threads || !shrinks;
	unsigned int flags = (shrinks ? OUTLINE_SHRINKS : 0) | (has_core ? 0 : OUTLINE_LARGE);
	size_t ready = 0;

	settings.preprocess = *extractor->image.encoder->preprocess;
	device->host_decoders -= !has_core;
	for (struct gpu_request *item = items; item < items + count; item++) {
		const struct inference_request *request = item->request;
		struct slice bytes = request->photo;
		bool outlined = request->pinned &&
			(request->is_copy || !settings.preprocess.copies.side) &&
			format_sniff(bytes.data, bytes.size) == FORMAT_JPEG;

		note_decoding(extractor, request);
		outlined = outlined &&
			jpeg_outline(&item->photo.jpeg, bytes.data, bytes.size, &settings, flags);
		note_decoding(extractor, NULL);
		if (outlined || decode_on_host(extractor, item))
			photos[ready++] = &item->photo;
	}
	device->host_decoders -= has_core;
	return ready;
}

/* Leaves in @photos those that the card could not decode and the host now has, for another run. */
static int run_gpu_batch(struct extractor *extractor, struct gpu_photo **photos, size_t *count,
			 struct error *err)
{
	struct gpu_engine *engine = extractor->loaded->gpu_engine;
	size_t again = 0;
	int ret = gpu_engine_run(engine, photos, *count, err);

	for (size_t i = 0; !ret && i < *count; i++) {
		struct gpu_request *item = container_of(photos[i], struct gpu_request, photo);
		struct inference_request *request = item->request;

		if (item->photo.result == GPU_UNDECODED && decode_on_host(extractor, item))
			photos[again++] = &item->photo;
		if (item->photo.result != GPU_DONE)
			continue;
		if (!request->is_copy)
			request->facts = item->photo.jpeg.picture.facts;
		request->prediction.count = gpu_engine_kept(engine);
		request->computed = request->gpu_computed = true;
		request->gpu_decoded = item->photo.jpeg.data;
	}
	*count = again;
	return ret;
}

/* Whatever the GPU cannot do is left for the CPU. */
static int run_on_gpu(struct extractor *extractor, struct inference_request *const *requests,
		      size_t count, struct error *err)
{
	struct gpu_request *items = calloc(count, sizeof(*items));
	struct gpu_photo *photos[GPU_BATCH_LIMIT];
	size_t taken = 0, waiting;
	int ret = 0;

	if (!items)
		return error_memory(err);
	for (size_t i = 0; i < count; i++)
		if (!requests[i]->computed && !requests[i]->status)
			items[taken++] = (struct gpu_request){
				.photo.features = requests[i]->features,
				.photo.labels = requests[i]->prediction.labels,
				.request = requests[i],
			};
	waiting = prepare_for_gpu(extractor, photos, items, taken);
	while (!ret && waiting)
		ret = run_gpu_batch(extractor, photos, &waiting, err);
	for (size_t i = 0; i < taken; i++) {
		free(items[i].photo.jpeg.picture.pixels);
		jpeg_outline_release(&items[i].photo.jpeg);
	}
	free(items);
	return ret ? device_give_up(extractor->loaded->device, ret, err) : 0;
}

static int run_on_cpu(struct extractor *extractor, struct inference_request *request,
		      struct error *err)
{
	struct encoder_runner *image = &extractor->image;
	/* Tuned suffixes branch off a pass in fp32, which then gives the features too. */
	bool one_pass = request->suffixes && !request->computed && !extractor->loaded->int8;
	int ret = 0;

	note_decoding(extractor, request);
	request->status =
		encoder_load_photo(image, &request->facts, photo_of(request), &request->err);
	note_decoding(extractor, NULL);
	if (!request->suffixes && extractor->release_photo)
		extractor->release_photo(extractor, request);
	if (request->status)
		return 0;

	if (!request->computed && !one_pass)
		ret = encoder_compute(image, request->features, err);
	if (!ret && request->suffixes)
		ret = suffixes_compute(request->suffixes, &request->suffix_output, image,
				       request->photo, one_pass, err);
	if (!ret && one_pass)
		ret = encoder_finish(image, request->features, err);
	if (!ret && !request->computed && request->regions_size)
		regions_encode(request->regions, image->output, image->encoder->region_count,
			       model_feature_count(extractor->loaded->model));
	if (!ret && !request->computed)
		ret = predict_labels(&request->prediction, &extractor->loaded->head, LABELS_KEPT,
				     request->features, request_regions(request), err);
	request->computed = !ret;
	return ret;
}

int extractor_run(struct extractor *extractor, struct inference_request *const *requests,
		  size_t count, struct error *err)
{
	const struct loaded_model *loaded = extractor->loaded;
	int ret;

	if (loaded->int8 && !loaded->packed_calibration.size)
		return error_set(err, -ENODATA, "%s: it has no int8 calibration",
				 loaded->model->name);
	ret = encoder_runner_prepare(&extractor->image, INPUT_IMAGE, err);
	if (!ret && loaded_model_gpu(loaded))
		ret = run_on_gpu(extractor, requests, count, err);
	for (size_t i = 0; !ret && i < count; i++)
		if (!requests[i]->status && (!requests[i]->computed || requests[i]->suffixes))
			ret = run_on_cpu(extractor, requests[i], err);
	return ret;
}
