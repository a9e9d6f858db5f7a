// SPDX-License-Identifier: MIT
#include "label/device.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/text.h"

int device_open(struct device *device, const char *name, enum precision precision,
		struct error *err)
{
	bool cuda = !strncmp(name, "cuda", strlen("cuda")), cpu = !strcmp(name, "cpu");
	long index = strchr(name, ':') ? strtol(strchr(name, ':') + 1, NULL, 10) : 0;
	int ret;

	*device = (struct device){ .required = cuda || precision == PRECISION_FP16 };
	if ((cpu && precision == PRECISION_FP16) ||
	    (cuda && (precision == PRECISION_FP32 || precision == PRECISION_INT8)))
		return error_set(
			err, -ENOTSUP,
			"the CPU computes in fp32 or int8, and a GPU in fp16 only (see --precision)");
	if (cpu || precision == PRECISION_INT8)
		return 0;
	if (precision == PRECISION_FP32)
		return error_set(&device->reason, 0, "fp32 was asked for");
	ret = gpu_open(&device->gpu, (int)MIN(index, INT_MAX), &device->reason);
	if (!ret || !device->required)
		return 0;
	return error_set(err, ret, "cannot use %s: %s", cuda ? name : "fp16, which needs a GPU",
			 device->reason.message);
}

void device_close(struct device *device)
{
	gpu_close(device->gpu);
	device->gpu = NULL;
}

int device_give_up(struct device *device, int status, struct error *err)
{
	error_prefix(err, "%s (%s)", device->gpu->facts.name, device->gpu->facts.card);
	if (device->required)
		return status;
	if (!atomic_exchange(&device->abandoned, true))
		log_warning("%s; using the CPU instead", err->message);
	return 0;
}

/* An empty file in the cache, named for all that a pass depends on. */
static int find_pass(char path[PATH_MAX], const struct gpu *gpu, const struct gpu_engine *engine,
		     const struct model *model, struct error *err)
{
	char text[PATH_MAX], cache[PATH_MAX], hex[DIGEST_HEX_SIZE];
	struct digest digest;
	int ret;

	ret = path_format(text, err, NDPIPE_VERSION "\n%s\n%s\n%s\n%zu", digest_to_hex(&model->key, hex),
			  gpu->facts.card, gpu->facts.software, gpu_engine_batch(engine)) ?:
	      digest_memory(&digest, text, strlen(text)) ?:
	      path_from_environment(cache, "XDG_CACHE_HOME", ".cache", err) ?:
	      path_format(text, err, "%s/ndpipe/gpu-checked", cache) ?: file_make_folders(text, 0755, err);
	return ret ?: path_format(path, err, "%s/%s", text, digest_to_hex(&digest, hex));
}

int device_load(const struct device *device, struct gpu_engine **engine, const struct model *model,
		struct guard_report *report, struct error *err)
{
	struct guard_report unwanted;
	char pass[PATH_MAX];
	bool remembers;
	int ret;

	ret = gpu_engine_create(engine, device->gpu, &model->graph, &model->config.preprocess, err);
	if (ret)
		return error_wrap(err, ret, "cannot load %s", model->name);
	remembers = !find_pass(pass, device->gpu, *engine, model, err);
	if (!report && remembers && !access(pass, F_OK))
		return 0;

	log_note("comparing %s on this GPU with the CPU", model->name);
	ret = guard_check(*engine, report ?: &unwanted, err);
	if (remembers && !ret)
		close(open(pass, O_WRONLY | O_CREAT | O_CLOEXEC, 0644));
	if (!ret)
		return 0;
	if (remembers)
		unlink(pass);
	gpu_engine_destroy(*engine);
	*engine = NULL;
	return error_wrap(err, ret, "%s fails its check", model->name);
}

void device_announce(const struct device *device, const char *model, int threads)
{
	const struct gpu *gpu = device_gpu(device);

	if (gpu)
		log_note("running %s on %s (%s) in fp16", model, gpu->facts.name, gpu->facts.card);
	else if (!device->gpu && *device->reason.message)
		log_note("running %s on the CPU with %d thread%s, as %s", model, threads,
			 text_plural(threads), device->reason.message);
}
