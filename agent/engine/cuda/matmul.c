// SPDX-License-Identifier: MIT
/*
 * Matrix products through cuBLASLt. Its matrices are column-major, so it sees the transpose of
 * each of ours, and is asked for out' = weights' * in'. Its bias then runs along our columns.
 */
#include <stdio.h>

#include "engine/cuda/plugin.h"

#define ALGORITHMS 8

#define set_operation(product, name, type, value)                                         \
	cublasLtMatmulDescSetAttribute((product)->operation, CUBLASLT_MATMUL_DESC_##name, \
				       &(type){ value }, sizeof(type))
#define set_layout(layout, name, type, value)                                                     \
	cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_##name, &(type){ value }, \
					 sizeof(type))
#define set_preference(preference, name, type, value)                                 \
	cublasLtMatmulPreferenceSetAttribute(preference, CUBLASLT_MATMUL_PREF_##name, \
					     &(type){ value }, sizeof(type))

static int check(cublasStatus_t status, struct error *err)
{
	if (status)
		return runtime_library_error(status == CUBLAS_STATUS_ALLOC_FAILED ? -ENOMEM : -EIO,
					     "cuBLASLt", cublasLtGetStatusString(status), err);
	return 0;
}

/* @rows and @columns are those of our row-major matrix. */
static cublasStatus_t lay_out(cublasLtMatrixLayout_t *layout, cudaDataType type, int rows,
			      int columns, struct gpu_matrix matrix, int batch)
{
	cublasStatus_t status;

	status = cublasLtMatrixLayoutCreate(layout, type, columns, rows, matrix.row_stride);
	if (status || batch == 1)
		return status;
	status = set_layout(*layout, BATCH_COUNT, int32_t, batch);
	if (status)
		return status;
	return set_layout(*layout, STRIDED_BATCH_OFFSET, int64_t, matrix.item_stride);
}

int product_describe(struct product *product, const struct gpu_task *task, struct error *err)
{
	/* Its GELU is the approximation by tanh, which is within 0.0005 of the real one. */
	static const cublasLtEpilogue_t epilogues[] = {
		[CUDA_IDENTITY] = CUBLASLT_EPILOGUE_BIAS,
		[CUDA_RELU] = CUBLASLT_EPILOGUE_RELU_BIAS,
		[CUDA_GELU] = CUBLASLT_EPILOGUE_GELU_BIAS,
	};
	int weight_rows = task->transposed ? task->columns : task->depth;
	int weight_columns = task->transposed ? task->depth : task->columns;
	cublasStatus_t status =
		cublasLtMatmulDescCreate(&product->operation, CUBLAS_COMPUTE_32F, CUDA_R_32F);

	if (!status && task->transposed)
		status = set_operation(product, TRANSA, int32_t, CUBLAS_OP_T);
	if (!status && task->fused)
		status = set_operation(product, EPILOGUE, uint32_t, epilogues[task->activation]);
	if (!status)
		status = lay_out(&product->weights, CUDA_R_16F, weight_rows, weight_columns,
				 task->weights, task->batch);
	if (!status)
		status = lay_out(&product->in, CUDA_R_16F, task->rows, task->depth, task->in,
				 task->batch);
	if (!status)
		status = lay_out(&product->out, task->f32_output ? CUDA_R_32F : CUDA_R_16F,
				 task->rows, task->columns, task->out, task->batch);
	if (status)
		return error_set(err, -EINVAL, "cuBLASLt: %s", cublasLtGetStatusString(status));
	return 0;
}

/* By default cuBLASLt assumes 256-byte alignment, and may add partial sums in fp16. */
static cublasStatus_t state_preferences(cublasLtMatmulPreference_t preference,
					const struct gpu_task *task)
{
	uint32_t out_alignment = task->f32_output ? 16 : task->alignment;
	cublasStatus_t status;

	status = set_preference(preference, MAX_WORKSPACE_BYTES, uint64_t, task->workspace_size);
	if (status)
		return status;
	status = set_preference(preference, REDUCTION_SCHEME_MASK, uint32_t,
				CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
	if (status)
		return status;
	status = set_preference(preference, MIN_ALIGNMENT_A_BYTES, uint32_t, task->alignment);
	if (status)
		return status;
	status = set_preference(preference, MIN_ALIGNMENT_B_BYTES, uint32_t, task->alignment);
	if (status)
		return status;
	status = set_preference(preference, MIN_ALIGNMENT_C_BYTES, uint32_t, out_alignment);
	if (status)
		return status;
	return set_preference(preference, MIN_ALIGNMENT_D_BYTES, uint32_t, out_alignment);
}

static int32_t setting_of(const cublasLtMatmulAlgo_t *algorithm,
			  cublasLtMatmulAlgoConfigAttributes_t setting)
{
	int32_t value = 0;
	size_t written;

	cublasLtMatmulAlgoConfigGetAttribute(algorithm, setting, &value, sizeof(value), &written);
	return value;
}

int product_prepare(struct gpu_queue *queue, struct gpu_routine *routine, int rank,
		    struct error *err)
{
	cublasLtMatmulHeuristicResult_t results[ALGORITHMS];
	struct product *product = &routine->product;
	cublasLtMatmulPreference_t preference;
	cublasStatus_t status;
	int ret, split, count = 0;

	ret = check(queue->cublas ? CUBLAS_STATUS_SUCCESS : cublasLtCreate(&queue->cublas), err);
	if (ret)
		return ret;
	ret = product_describe(product, &routine->task, err);
	if (ret)
		return ret;
	ret = check(cublasLtMatmulPreferenceCreate(&preference), err);
	if (ret)
		return ret;
	status = state_preferences(preference, &routine->task);
	if (!status)
		status = cublasLtMatmulAlgoGetHeuristic(
			queue->cublas, product->operation, product->weights, product->in,
			product->out, product->out, preference, ALGORITHMS, results, &count);
	cublasLtMatmulPreferenceDestroy(preference);
	if (status && status != CUBLAS_STATUS_NOT_SUPPORTED)
		return check(status, err);
	if (status || rank >= count || results[rank].state)
		return error_set(err, -ENOENT, "cuBLASLt: no further algorithm can run it");
	product->algorithm = results[rank].algo;
	snprintf(routine->name, sizeof(routine->name), "cuBLASLt algorithm %d",
		 setting_of(&product->algorithm, CUBLASLT_ALGO_CONFIG_ID));
	/* From 12.6.3 until CUDA 13.4 Update 1, such an algorithm can be wrong on sm_90. */
	split = setting_of(&product->algorithm, CUBLASLT_ALGO_CONFIG_SPLITK_NUM);
	if (split > 1 && routine->task.depth % split)
		return error_set(err, -ENOTSUP, "%s: it splits the sums unevenly", routine->name);
	return 0;
}

int product_perform(struct gpu_queue *queue, const struct gpu_routine *routine,
		    const struct gpu_operands *operands, struct error *err)
{
	const struct product *product = &routine->product;
	const struct gpu_task *task = &routine->task;
	cublasStatus_t status = CUBLAS_STATUS_SUCCESS;
	float kept = task->accumulates;

	if (task->fused)
		status = set_operation(product, BIAS_POINTER, const void *, operands->bias);
	if (!status)
		status = cublasLtMatmul(queue->cublas, product->operation, &task->gain,
					operands->weights, product->weights, operands->in,
					product->in, &kept, operands->out, product->out,
					operands->out, product->out, &product->algorithm,
					operands->workspace, task->workspace_size, queue->stream);
	return check(status, err);
}

void product_release(struct product *product)
{
	cublasLtMatrixLayout_t layouts[] = { product->weights, product->in, product->out };

	for (size_t i = 0; i < ARRAY_SIZE(layouts); i++)
		if (layouts[i])
			cublasLtMatrixLayoutDestroy(layouts[i]);
	if (product->operation)
		cublasLtMatmulDescDestroy(product->operation);
}
