// SPDX-License-Identifier: MIT
#include "tests/gpu/emulator.h"

#include <assert.h>
#include <ucontext.h>

#define MOST_THREADS 256
#define STACK_SIZE 32768
#define WARP 32

struct fiber {
	ucontext_t context;
	bool finished;
	unsigned int barriers, shuffles;
	float offered[2]; /* to the last two shuffles */
	char stack[STACK_SIZE];
};

dim3 threadIdx, blockIdx, blockDim;

static struct fiber fibers[MOST_THREADS], *running;
static ucontext_t scheduler;
static void (*present_kernel)(struct cuda_call);
static const struct cuda_call *present_call;

static void become(unsigned int thread)
{
	threadIdx = (dim3){ thread % blockDim.x, thread / blockDim.x % blockDim.y,
			    thread / blockDim.x / blockDim.y };
}

static void yield(void)
{
	assert(running && "a thread reached a barrier that the block's first thread did not");
	swapcontext(&running->context, &scheduler);
}

void __syncthreads(void)
{
	yield();
	running->barriers++;
}

float __shfl_xor_sync(unsigned int lanes, float value, int distance)
{
	struct fiber *self = running, *other = &fibers[(self - fibers) ^ distance];
	unsigned int turn = self->shuffles++;

	assert(lanes == 0xffffffffU && distance < WARP);
	self->offered[turn % 2] = value;
	yield();
	assert(other->shuffles > turn && "a lane has left its warp");
	return other->offered[turn % 2];
}

static void enter(void)
{
	present_kernel(*present_call);
	running->finished = true;
}

static void start(struct fiber *fiber)
{
	getcontext(&fiber->context);
	fiber->context.uc_stack = (stack_t){ .ss_sp = fiber->stack, .ss_size = STACK_SIZE };
	fiber->context.uc_link = &scheduler;
	fiber->finished = false;
	fiber->barriers = 0;
	fiber->shuffles = 0;
	makecontext(&fiber->context, enter, 0);
}

/* Returns whether the thread has more to do. */
static bool resume(unsigned int thread)
{
	running = &fibers[thread];
	become(thread);
	if (!running->finished)
		swapcontext(&scheduler, &running->context);
	return !fibers[thread].finished;
}

/* Blocks take their threads in opposite orders, so that a missing barrier shows either way. */
static void run_block(unsigned int count, bool backwards)
{
	bool more;

	start(&fibers[0]);
	if (!resume(0)) {
		running = NULL;
		for (unsigned int i = 1; i < count; i++) {
			become(i);
			present_kernel(*present_call);
		}
		return;
	}
	for (unsigned int i = 1; i < count; i++) {
		start(&fibers[i]);
		resume(i);
	}
	do {
		more = false;
		for (unsigned int i = 0; i < count; i++)
			more |= resume(backwards ? count - 1 - i : i);
	} while (more);
	for (unsigned int i = 1; i < count; i++)
		assert(fibers[i].barriers == fibers[0].barriers);
}

void emulate(void (*kernel)(struct cuda_call), dim3 grid, dim3 block, const struct cuda_call *call)
{
	unsigned int count = block.x * block.y * block.z, number = 0;

	assert(grid.x && grid.y && grid.z && grid.y <= 65535 && grid.z <= 65535);
	assert(count && count <= MOST_THREADS);
	present_kernel = kernel;
	present_call = call;
	blockDim = block;
	for (blockIdx.z = 0; blockIdx.z < grid.z; blockIdx.z++)
		for (blockIdx.y = 0; blockIdx.y < grid.y; blockIdx.y++)
			for (blockIdx.x = 0; blockIdx.x < grid.x; blockIdx.x++)
				run_block(count, number++ % 2);
}
