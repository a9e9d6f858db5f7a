// SPDX-License-Identifier: MIT
#include "engine/cuda/plugin.h"

/* Reading the last error clears it, unless it corrupted the context: then every call fails. */
int runtime_library_error(int code, const char *library, const char *cause, struct error *err)
{
	cudaError_t status;

	cudaGetLastError();
	status = cudaMemGetInfo(&(size_t){ 0 }, &(size_t){ 0 });
	cudaGetLastError();
	if (status == cudaSuccess || status == cudaErrorMemoryAllocation ||
	    status == cudaErrorStreamCaptureUnsupported)
		return error_set(err, code, "%s: %s", library, cause);
	return error_set(err, ERROR_GPU_LOST, "the device is lost (%s: %s)", library, cause);
}

int runtime_check(cudaError_t status, const char *doing, struct error *err)
{
	if (status == cudaSuccess)
		return 0;
	return runtime_library_error(status == cudaErrorMemoryAllocation ? -ENOMEM : -EIO, doing,
				     cudaGetErrorString(status), err);
}
