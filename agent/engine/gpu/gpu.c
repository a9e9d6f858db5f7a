// SPDX-License-Identifier: MIT
#include "engine/gpu/gpu.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/path.h"

static int find_plug_in(char path[PATH_MAX], struct error *err)
{
	const char *chosen = secure_getenv("NDPIPE_GPU_PLUGIN");
	int ret;

	if (chosen && *chosen)
		return path_format(path, err, "%s", chosen);
	/* Look for the driver first, since the plug-in's libraries take a while to load. */
	if (!dlopen("libcuda.so.1", RTLD_LAZY))
		return error_set(err, -ENODEV, "there is no NVIDIA driver");
	ret = path_installed(path, "ndpipe-cuda.so", err);
	if (!ret && access(path, F_OK))
		ret = error_set(err, -ENODEV, "%s is missing: build with nvcc on the PATH", path);
	return ret;
}

int gpu_open(struct gpu **result, int index, struct error *err)
{
	const struct gpu_operations *operations;
	char path[PATH_MAX];
	struct gpu *gpu;
	void *plug_in;
	int ret;

	*result = NULL;
	ret = find_plug_in(path, err);
	if (ret)
		return ret;
	/* It is never unloaded, since CUDA's threads and exit handlers outlive any device. */
	plug_in = dlopen(path, RTLD_NOW);
	operations = plug_in ? dlsym(plug_in, GPU_OPERATIONS_SYMBOL) : NULL;
	if (!operations)
		return error_set(err, -ENODEV, "the plug-in does not load: %s", dlerror());
	if (strcmp(operations->version, NDPIPE_VERSION) != 0)
		return error_set(err, -ENODEV, "%s is for version %s, and this is " NDPIPE_VERSION,
				 path, operations->version);
	gpu = calloc(1, sizeof(*gpu));
	if (!gpu)
		return error_memory(err);
	gpu->operations = operations;
	ret = operations->open(&gpu->device, index, &gpu->facts, err);
	if (ret)
		free(gpu);
	else
		*result = gpu;
	return ret;
}

void gpu_close(struct gpu *gpu)
{
	if (gpu)
		gpu->operations->close(gpu->device);
	free(gpu);
}

int gpu_upload(const struct gpu *gpu, struct gpu_queue *queue, void **device, const void *host,
	       size_t size, struct error *err)
{
	int ret = gpu->operations->allocate(gpu->device, device, size, err);
	if (ret)
		return ret;
	ret = gpu->operations->copy(queue, *device, host, size, err);
	if (ret)
		return ret;
	return gpu->operations->wait(queue, err);
}

int gpu_download(const struct gpu *gpu, struct gpu_queue *queue, void *host, const void *device,
		 size_t size, struct error *err)
{
	int ret;

	ret = gpu->operations->copy(queue, host, device, size, err);
	if (ret)
		return ret;
	return gpu->operations->wait(queue, err);
}
