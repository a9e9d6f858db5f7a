// SPDX-License-Identifier: MIT
/* The card's energy and the driver's version, from NVML. */
#include <dlfcn.h>
#include <math.h>
#include <nvml.h>

#include "engine/cuda/plugin.h"

#define call(device, function, ...)                                              \
	({                                                                       \
		__typeof__(function) *found_ = dlsym((device)->nvml, #function); \
		found_ ? found_(__VA_ARGS__) : NVML_ERROR_FUNCTION_NOT_FOUND;    \
	})

void monitor_open(struct gpu_device *device, char *driver, size_t size)
{
	char address[NVML_DEVICE_PCI_BUS_ID_BUFFER_SIZE];
	nvmlDevice_t card;

	device->nvml = dlopen("libnvidia-ml.so.1", RTLD_LAZY);
	if (device->nvml && call(device, nvmlInit_v2))
		device->nvml = NULL;
	if (!device->nvml)
		return;
	call(device, nvmlSystemGetDriverVersion, driver, size);
	/* NVML and CUDA number cards differently. */
	if (!cudaDeviceGetPCIBusId(address, sizeof(address), device->index) &&
	    !call(device, nvmlDeviceGetHandleByPciBusId_v2, address, &card))
		device->nvml_device = card;
}

void monitor_close(struct gpu_device *device)
{
	if (device->nvml)
		call(device, nvmlShutdown);
}

double monitor_joules(struct gpu_device *device)
{
	unsigned long long millijoules = 0;

	if (!device->nvml_device ||
	    call(device, nvmlDeviceGetTotalEnergyConsumption, device->nvml_device, &millijoules))
		return NAN;
	return (double)millijoules / 1000;
}
