// SPDX-License-Identifier: MIT
#include "infer/device.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"

int device_open(struct device *device, const char *name, enum precision precision,
		struct error *err)
{
	bool cuda = !strncmp(name, "cuda", strlen("cuda")), cpu = !strcmp(name, "cpu");
	long index = strchr(name, ':') ? strtol(strchr(name, ':') + 1, NULL, 10) : 0;
	int ret;

	*device = (struct device){ .required = cuda || precision == PRECISION_FP16 };
	if ((cpu && precision == PRECISION_FP16) ||
	    (cuda && (precision == PRECISION_FP32 || precision == PRECISION_INT8)))
		return error_set(err, -ENOTSUP,
				 "the CPU computes in fp32 or int8, and a GPU in fp16 only (see "
				 "--precision)");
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

/*
 * A file in the cache holds the routines that passed the check. Its name covers all else that the
 * check depends on.
 */
static int name_check_file(char path[PATH_MAX], const struct gpu *gpu, const struct model *model,
			   struct error *err)
{
	char text[PATH_MAX], cache[PATH_MAX], hex[DIGEST_HEX_SIZE];
	struct digest digest;
	int ret;

	ret = path_format(text, err, NDPIPE_VERSION "\n%s\n%s\n%s", digest_to_hex(&model->key, hex),
			  gpu->facts.card, gpu->facts.software);
	if (!ret)
		ret = digest_memory(&digest, text, strlen(text));
	if (!ret)
		ret = path_from_environment(cache, "XDG_CACHE_HOME", ".cache", err);
	if (!ret)
		ret = path_format(text, err, "%s/ndpipe/gpu-checked", cache);
	if (!ret)
		ret = file_make_folders(text, 0755, err);
	if (ret)
		return ret;
	return path_format(path, err, "%s/%s", text, digest_to_hex(&digest, hex));
}

/* A record that is lost or cut short only has the check run again. */
static void record_check(const char *path, struct slice choices)
{
	int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);

	if (fd < 0)
		return;
	file_write_at(fd, choices.data, choices.size, 0);
	close(fd);
}

int device_load(const struct device *device, struct gpu_engine **engine, const struct model *model,
		struct cpu_check_report *report, struct error *err)
{
	char path[PATH_MAX], *passed = NULL;
	struct bytes choices = { 0 };
	struct cpu_check_report unwanted;
	size_t size = 0;
	int ret;

	if (name_check_file(path, device->gpu, model, err))
		path[0] = '\0';
	if (report || file_load(path, MIB, &passed, &size, err))
		size = 0;
	ret = gpu_engine_create(engine, device->gpu, &model->graph, &model->config.preprocess,
				(struct slice){ .data = (const uint8_t *)passed, .size = size },
				err);
	if (ret) {
		error_prefix(err, "cannot load %s", model->name);
		goto out;
	}
	gpu_engine_save_choices(*engine, &choices);
	if (size && size == choices.size && !memcmp(passed, choices.data, size))
		goto out;

	log_note("comparing %s on this GPU with the CPU", model->name);
	ret = cpu_check_run(*engine, report ?: &unwanted, err);
	if (!ret) {
		record_check(path, bytes_slice(&choices));
		goto out;
	}
	unlink(path);
	gpu_engine_destroy(*engine);
	*engine = NULL;
	error_prefix(err, "%s fails its check", model->name);
out:
	bytes_release(&choices);
	free(passed);
	return ret;
}
