// SPDX-License-Identifier: MIT
/* The double's memory and queues. One lock guards everything. */
#include "tests/gpu/double.h"

#include <assert.h>
#include <malloc.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

/* No address with this bit can be used. */
#define ON_DEVICE ((uintptr_t)1 << 62)
#define PINNED_LIMIT 32
#define CHOICES 2

struct work {
	struct work *next;
	enum {
		COPY,
		KERNEL,
		ROUTINE,
		JPEG,
		FOLLOW
	} kind;
	void *to;
	const void *from;
	size_t size;
	struct cuda_call call;
	const struct gpu_routine *routine;
	struct gpu_operands operands;
	struct gpu_jpeg jpeg;
	uint64_t hash; /* of the JPEG when it was handed over */
	struct gpu_queue *leader;
	uint64_t place; /* in the leader */
};

struct gpu_routine {
	struct gpu_task task;
	bool wrong, recorded;
	struct work *first;
};

struct gpu_queue {
	struct work *first, **last;
	uint64_t queued, done;
	bool recording;
};

static struct gpu_device {
	pthread_mutex_t lock;
	size_t used;
	long recordings, objects;
	bool lost;
	struct {
		const char *start;
		size_t size;
	} pinned[PINNED_LIMIT];
	FILE *log;
} card = { PTHREAD_MUTEX_INITIALIZER };

#define note(...) (card.log ? fprintf(card.log, __VA_ARGS__) : 0)

long double_setting(const char *name)
{
	char variable[64];
	const char *value;

	snprintf(variable, sizeof(variable), "DOUBLE_%s", name);
	value = getenv(variable);
	return value ? strtol(value, NULL, 10) : 0;
}

static void *flip(const void *address)
{
	return (void *)((uintptr_t)address ^ ON_DEVICE); /* NOLINT(performance-no-int-to-ptr) */
}

void *double_reach(const void *address)
{
	assert(!address || (uintptr_t)address & ON_DEVICE);
	return address ? flip(address) : NULL;
}

static void *reach_either(const void *address)
{
	return (uintptr_t)address & ON_DEVICE ? flip(address) : (void *)address;
}

static void enter(void)
{
	pthread_mutex_lock(&card.lock);
}

static int leave(int status, struct error *err)
{
	if (card.lost && err)
		status = error_set(err, ERROR_GPU_LOST, "the device is lost");
	pthread_mutex_unlock(&card.lock);
	return status;
}

static int open_card(struct gpu_device **device, int index, struct gpu_facts *facts,
		     struct error *err)
{
	const char *log = getenv("DOUBLE_LOG");

	if (index)
		return error_set(err, -ENODEV, "there is no card %d", index);
	*device = &card;
	*facts = (struct gpu_facts){ .name = "double", .card = "a test double, not a GPU" };
	snprintf(facts->software, sizeof(facts->software), "version %ld",
		 double_setting("VERSION"));
	facts->shrinks = double_setting("SHRINKS");
	card.log = log ? fopen(log, "w") : NULL;
	return 0;
}

static void close_card(struct gpu_device *device)
{
	assert(!card.used && !card.objects);
	if (card.log)
		fclose(card.log);
}

static size_t memory_size(void)
{
	return (size_t)double_setting("MEMORY") ?: 256 * MIB;
}

static size_t free_memory(struct gpu_device *device)
{
	size_t size = (size_t)double_setting("CLAIMED") ?: memory_size();

	return size - MIN(size, card.used);
}

static double joules(struct gpu_device *device)
{
	return (double)card.recordings;
}

static int allocate(struct gpu_device *device, void **memory, size_t size, struct error *err)
{
	void *block = NULL;

	enter();
	if (!card.lost && card.used + size <= memory_size() && !posix_memalign(&block, 256, size)) {
		card.used += malloc_usable_size(block);
		memset(block, 0xff, size);
	}
	*memory = block ? flip(block) : NULL;
	if (!block)
		note("full\n");
	return leave(block ? 0 : error_set(err, -ENOMEM, "out of device memory"), err);
}

static void release(struct gpu_device *device, void *memory)
{
	enter();
	card.used -= malloc_usable_size(double_reach(memory));
	free(double_reach(memory));
	leave(0, NULL);
}

/* The place of the pinned range that holds @address, or with NULL a free one. */
static int find_pinned(const void *address)
{
	for (int i = 0; i < PINNED_LIMIT; i++)
		if (address ? (uintptr_t)address - (uintptr_t)card.pinned[i].start <
				    card.pinned[i].size :
			      !card.pinned[i].size)
			return i;
	return -1;
}

static int pin(struct gpu_device *device, void *pages, size_t size, struct error *err)
{
	int at;

	enter();
	at = find_pinned(NULL);
	assert(at >= 0 && find_pinned(pages) < 0 && ((uintptr_t)pages | size) % 4096 == 0);
	card.pinned[at].start = pages;
	card.pinned[at].size = size;
	card.objects++;
	return leave(0, NULL);
}

static void unpin(struct gpu_device *device, void *pages)
{
	int at;

	enter();
	at = find_pinned(pages);
	assert(at >= 0 && card.pinned[at].start == pages);
	card.pinned[at].size = 0;
	card.objects--;
	leave(0, NULL);
}

static void *make_object(size_t size)
{
	enter();
	card.objects++;
	leave(0, NULL);
	return calloc(1, size);
}

static void drop_object(void *object)
{
	enter();
	card.objects--;
	leave(0, NULL);
	free(object);
}

static int queue_create(struct gpu_device *device, struct gpu_queue **queue, struct error *err)
{
	*queue = make_object(sizeof(**queue));
	(*queue)->last = &(*queue)->first;
	note("queue\n");
	return 0;
}

static void queue_destroy(struct gpu_queue *queue)
{
	assert(!queue->first);
	drop_object(queue);
}

static void run_simple(const struct work *work)
{
	if (work->kind == KERNEL)
		double_run_kernel(work->call);
	else
		double_run_task(&work->routine->task, work->operands, work->routine->wrong);
}

static void run(const struct work *work)
{
	if (work->kind == COPY) {
		if (!((uintptr_t)work->to & ON_DEVICE))
			note("download %zu\n", work->size);
		memcpy(reach_either(work->to), reach_either(work->from), work->size);
	} else if (work->kind == JPEG) {
		int at = find_pinned(work->jpeg.data);

		assert(XXH3_64bits(work->jpeg.data, work->jpeg.size) == work->hash);
		note("jpeg %zu\n", at < 0 ? 0 : card.pinned[at].size);
		double_run_decoder(&work->jpeg);
	} else if (work->kind == ROUTINE && work->routine->recorded) {
		card.lost = ++card.recordings == double_setting("LOST_AFTER");
		note("pass %d\n", work->routine->first->routine->task.batch);
		for (const struct work *part = work->routine->first; part; part = part->next)
			run_simple(part);
	} else {
		run_simple(work);
	}
}

static void run_until(struct gpu_queue *queue, uint64_t place) /* NOLINT(misc-no-recursion) */
{
	while (queue->first && queue->done < place) {
		struct work *work = queue->first;

		queue->first = work->next;
		if (!queue->first)
			queue->last = &queue->first;
		queue->done++;
		if (work->kind == FOLLOW)
			run_until(work->leader, work->place);
		else if (!card.lost)
			run(work);
		free(work);
	}
}

static int wait_for(struct gpu_queue *queue, struct error *err)
{
	enter();
	assert(!queue->recording);
	run_until(queue, queue->queued);
	return leave(0, err);
}

static int add(struct gpu_queue *queue, const struct work *work, struct error *err)
{
	enter();
	assert(!queue->recording || work->kind == KERNEL || work->kind == ROUTINE);
	*queue->last = memcpy(malloc(sizeof(*work)), work, sizeof(*work));
	queue->last = &(*queue->last)->next;
	queue->queued += !queue->recording;
	return leave(0, err);
}

static int prepare(struct gpu_queue *queue, struct gpu_routine **routine,
		   const struct gpu_task *task, int rank, struct error *err)
{
	long wrong = task->groups ? double_setting("WRONG") : 0;

	*routine = NULL;
	if (rank >= (wrong == WRONG_FIRST_CHOICE ? CHOICES : 1) ||
	    (task->fused && double_setting("UNFUSED")))
		return error_set(err, -ENOENT, "no further choice");
	*routine = make_object(sizeof(**routine));
	(*routine)->task = *task;
	(*routine)->wrong = wrong == WRONG_FILTERS || (wrong == WRONG_FIRST_CHOICE && !rank) ||
		(wrong == WRONG_ATTENTION && task->kind == GPU_ATTENTION) ||
		(wrong == WRONG_CLASSIFIER && task->f32_output);
	note("%s\n", task->fused ? "fused" : "unfused");
	return 0;
}

static int start_recording(struct gpu_queue *queue, struct error *err)
{
	assert(!queue->first);
	queue->recording = true;
	return 0;
}

static int end_recording(struct gpu_queue *queue, struct gpu_routine **routine, struct error *err)
{
	*routine = make_object(sizeof(**routine));
	(*routine)->recorded = true;
	(*routine)->first = queue->first;
	*queue = (struct gpu_queue){
		.first = NULL, .last = &queue->first, .queued = queue->queued, .done = queue->done
	};
	return 0;
}

static void discard(struct gpu_routine *routine)
{
	if (!routine)
		return;
	for (struct work *work = routine->first, *next; work; work = next) {
		next = work->next;
		free(work);
	}
	drop_object(routine);
}

static const char *name_of(const struct gpu_routine *routine)
{
	return "the double's";
}

/* Nothing is run. Each part takes a microsecond, so that the fewest parts win. */
static int time_recording(struct gpu_queue *queue, const struct gpu_routine *recording,
			  double *seconds, struct error *err)
{
	assert(recording->recorded);
	note("time\n");
	*seconds = 0;
	for (const struct work *part = recording->first; part; part = part->next)
		*seconds += 1e-6;
	return wait_for(queue, err);
}

static int copy(struct gpu_queue *queue, void *to, const void *from, size_t size, struct error *err)
{
	assert(((uintptr_t)to | (uintptr_t)from) & ON_DEVICE);
	return add(queue, &(struct work){ .kind = COPY, .to = to, .from = from, .size = size },
		   err);
}

static int launch(struct gpu_queue *queue, const struct cuda_call *call, struct error *err)
{
	return add(queue, &(struct work){ .kind = KERNEL, .call = *call }, err);
}

static int perform(struct gpu_queue *queue, const struct gpu_routine *routine,
		   const struct gpu_operands *operands, struct error *err)
{
	struct work work = { .kind = ROUTINE, .routine = routine };

	assert(routine->recorded == !operands);
	if (operands)
		work.operands = *operands;
	return add(queue, &work, err);
}

static int decode(struct gpu_queue *queue, const struct gpu_jpeg *jpegs, size_t count,
		  struct error *err)
{
	int ret = 0;

	note("decode %zu\n", count);
	if (count > (size_t)(double_setting("DECODE_MOST") ?: INT32_MAX))
		return error_set(err, -ENOMEM, "out of device memory");
	for (const struct gpu_jpeg *jpeg = jpegs; !ret && jpeg < jpegs + count; jpeg++) {
		struct work work = { .kind = JPEG,
				     .jpeg = *jpeg,
				     .hash = XXH3_64bits(jpeg->data, jpeg->size) };

		if (jpeg->width == double_setting("REFUSED_WIDTH"))
			ret = error_set(err, -EBADMSG, "refused");
		else
			ret = add(queue, &work, err);
	}
	return ret;
}

static int follow(struct gpu_queue *queue, struct gpu_queue *leader, struct error *err)
{
	return add(queue,
		   &(struct work){ .kind = FOLLOW, .leader = leader, .place = leader->queued },
		   err);
}

__attribute__((visibility("default"))) const struct gpu_operations ndpipe_gpu_operations = {
	.version = NDPIPE_VERSION,
	.open = open_card,
	.close = close_card,
	.free_memory = free_memory,
	.joules = joules,
	.allocate = allocate,
	.release = release,
	.pin = pin,
	.unpin = unpin,
	.queue_create = queue_create,
	.queue_destroy = queue_destroy,
	.wait = wait_for,
	.prepare = prepare,
	.start_recording = start_recording,
	.end_recording = end_recording,
	.discard = discard,
	.name = name_of,
	.time = time_recording,
	.copy = copy,
	.launch = launch,
	.perform = perform,
	.decode = decode,
	.follow = follow,
};
