// SPDX-License-Identifier: MIT
/*
 * OpenBLAS maps a large buffer for each processor as it loads, and retries for ever if it cannot.
 * So the programs do not link to it, and it is loaded only once there is known to be room.
 *
 * Each call runs on the calling thread alone, since OpenBLAS's own threads would change the
 * rounding and could not be stopped. Its matrices are column-major, so it sees ours transposed.
 */
#include "train/algebra/lapack.h"

#include <cblas.h>
#include <dlfcn.h>
#include <lapacke.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* By its path, since the plain name may lead to the pthreads build, which starts idle threads. */
#define OPENBLAS_PATH "/usr/$LIB/openblas-openmp/libopenblas.so.0"
#define LAPACKE_NAME "liblapacke.so.3"

#define BUFFER_BYTES (128 * MIB) /* of address space; little of it is ever touched */
#define CALLER_LIMIT 32

/* Columns that are factored together, and rows in one piece of work. */
#define BLOCK ((size_t)192)
#define PIECE ((size_t)256)
#define SOLVED_AT_ONCE ((size_t)64)

/* From libgomp. Declared here because clang has no omp.h for that. */
void omp_set_num_threads(int count);

static struct {
	pthread_mutex_t lock; /* held while loading */
	bool loaded;
	sem_t buffers; /* that are mapped and free; each call takes one */
	__typeof__(cblas_dgemm) *dgemm;
	__typeof__(cblas_dtrsm) *dtrsm;
	__typeof__(LAPACKE_dpotrf_work) *dpotrf;
	__typeof__(LAPACKE_dpotrs_work) *dpotrs;
	__typeof__(LAPACKE_sgesvd) *sgesvd;
	__typeof__(LAPACKE_ssygvd) *ssygvd;
} lapack = { .lock = PTHREAD_MUTEX_INITIALIZER };

static int load(struct error *err)
{
	int processors = (int)sysconf(_SC_NPROCESSORS_CONF),
	    callers = MIN(processors, CALLER_LIMIT);
	size_t bytes = (processors + 2) * BUFFER_BYTES;
	void *room = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
			  MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	void (*set_thread_count)(int count);
	void *blas, *lapacke;

	if (room == MAP_FAILED)
		return error_set(err, -ENOMEM,
				 "training needs %zu MiB more address space for OpenBLAS: raise "
				 "the limits of 'ulimit -v' and 'ulimit -d'",
				 bytes / MIB);
	munmap(room, bytes);

	/* Being global and first, OpenBLAS serves LAPACKE whichever LAPACK the system prefers. */
	blas = dlopen(OPENBLAS_PATH, RTLD_LAZY | RTLD_GLOBAL);
	lapacke = blas ? dlopen(LAPACKE_NAME, RTLD_LAZY) : NULL;
	if (!lapacke)
		return error_set(
			err, -ELIBACC,
			"%s: training needs the packages libopenblas0-openmp and liblapacke",
			dlerror());
	set_thread_count = dlsym(blas, "openblas_set_num_threads");
	lapack.dgemm = dlsym(blas, "cblas_dgemm");
	lapack.dtrsm = dlsym(blas, "cblas_dtrsm");
	lapack.dpotrf = dlsym(lapacke, "LAPACKE_dpotrf_work");
	lapack.dpotrs = dlsym(lapacke, "LAPACKE_dpotrs_work");
	lapack.sgesvd = dlsym(lapacke, "LAPACKE_sgesvd");
	lapack.ssygvd = dlsym(lapacke, "LAPACKE_ssygvd");

	/* This maps a buffer for each thread, and then frees all but one for callers to take. */
	set_thread_count(callers + 1);
	set_thread_count(1);
	sem_init(&lapack.buffers, 0, callers);
	lapack.loaded = true;
	return 0;
}

/* Each success must be followed by leave(). */
static int enter(struct error *err)
{
	int ret;

	pthread_mutex_lock(&lapack.lock);
	ret = lapack.loaded ? 0 : load(err);
	pthread_mutex_unlock(&lapack.lock);
	if (ret)
		return ret;
	omp_set_num_threads(1);
	return (int)TEMP_FAILURE_RETRY(sem_wait(&lapack.buffers));
}

/* @info is what LAPACKE returned. */
static int leave(int info, struct error *err)
{
	sem_post(&lapack.buffers);
	if (info == LAPACK_WORK_MEMORY_ERROR)
		return error_memory(err);
	if (info)
		return error_set(err, -EDOM,
				 "the examples' features are too nearly alike to solve for");
	return 0;
}

/* The block of @width columns from @column on, in the rows from @first on. */
struct factor_step {
	double *matrix;
	size_t size, column, width, first;
};

static int factor_piece(void *context, size_t index, int thread, struct error *err)
{
	const struct factor_step *step = context;
	size_t first = step->first + index * PIECE;
	bool on_diagonal = first == step->column;
	int size = (int)step->size, column = (int)step->column, width = (int)step->width;
	int count = on_diagonal ? width : (int)MIN(PIECE, step->size - first);
	double *rows = step->matrix + first * size, *pivots = step->matrix + step->column * size;
	int ret = enter(err);

	if (ret)
		return ret;
	lapack.dgemm(CblasRowMajor, CblasNoTrans, CblasTrans, count, width, column, -1, rows, size,
		     pivots, size, 1, rows + column, size);
	if (on_diagonal)
		return leave(lapack.dpotrf(LAPACK_COL_MAJOR, 'U', width, rows + column, size), err);
	lapack.dtrsm(CblasRowMajor, CblasRight, CblasLower, CblasTrans, CblasNonUnit, count, width,
		     1, pivots + column, size, rows + column, size);
	return leave(0, err);
}

/* In blocks, so that the pool can share the work, slow it and stop it. */
int lapack_factor(double *matrix, size_t size, const struct thread_pool *pool, struct error *err)
{
	struct factor_step step = { .matrix = matrix, .size = size };

	for (; step.column < size; step.column += BLOCK) {
		int ret;

		step.width = MIN(BLOCK, size - step.column);
		step.first = step.column;
		ret = factor_piece(&step, 0, 0, err);
		if (ret)
			return ret;
		step.first += step.width;
		ret = thread_pool_run(pool, DIV_ROUND_UP(size - step.first, PIECE), factor_piece,
				      &step, err);
		if (ret)
			return ret;
	}
	return 0;
}

struct system {
	const double *factor;
	double *rows;
	size_t size, count, pieces;
};

static int solve_piece(void *context, size_t index, int thread, struct error *err)
{
	const struct system *system = context;
	size_t first = system->count * index / system->pieces;
	size_t end = system->count * (index + 1) / system->pieces;
	int size = (int)system->size, ret = enter(err);

	if (ret)
		return ret;
	return leave(lapack.dpotrs(LAPACK_COL_MAJOR, 'U', size, (int)(end - first), system->factor,
				   size, system->rows + first * size, size),
		     err);
}

int lapack_solve(const double *factor, size_t size, double *rows, size_t count,
		 const struct thread_pool *pool, struct error *err)
{
	struct system system = { .factor = factor, .rows = rows, .size = size, .count = count };

	system.pieces = DIV_ROUND_UP(count, SOLVED_AT_ONCE);
	return thread_pool_run(pool, system.pieces, solve_piece, &system, err);
}

int lapack_singular_vectors(float *rows, float *values, size_t count, size_t length,
			    struct error *err)
{
	float *scratch = malloc(count * sizeof(*scratch));
	int ret = scratch ? enter(err) : error_memory(err);

	if (!ret)
		ret = leave(lapack.sgesvd(LAPACK_COL_MAJOR, 'O', 'N', (int)length, (int)count, rows,
					  (int)length, values, NULL, 1, NULL, 1, scratch),
			    err);
	free(scratch);
	return ret;
}

int lapack_eigenvectors(float *a, float *b, float *values, size_t size, struct error *err)
{
	const int a_times_b = 2;
	int order = (int)size, ret = enter(err);

	if (ret)
		return ret;
	return leave(lapack.ssygvd(LAPACK_COL_MAJOR, a_times_b, 'V', 'U', order, a, order, b, order,
				   values),
		     err);
}
