// SPDX-License-Identifier: MIT
#include "rpc/link/io_thread.h"

#include <math.h>

#include "base/clock.h"
#include "rpc/link/frame.h"

#define HEARTBEATS_PER_LEASE 4
#define RECORD_SIZE (16 * KIB) /* the most that TLS gives at once */

struct pump {
	struct link *link;
	struct frame_parser parser;
	struct bytes frames;
	double sent_at;
	bool said_goodbye;
	bool paused; /* the incoming queue is full */
	bool busy; /* there may be more to do without waiting */
};

static double next_heartbeat(const struct pump *pump)
{
	if (pump->said_goodbye || pump->link->wire.ciphertext.size)
		return INFINITY;
	return pump->sent_at + pump->link->credentials->lease_seconds / HEARTBEATS_PER_LEASE;
}

static int send_some(struct pump *pump, struct error *err)
{
	static const struct frame_header heartbeat = { .type = FRAME_HEARTBEAT };
	struct link *link = pump->link;
	bool closing;
	int ret = 0;

	if (!wire_flush(&link->wire) || pump->said_goodbye)
		return 0;
	pthread_mutex_lock(&link->lock);
	swap_queue(&link->outgoing, &pump->frames);
	closing = link->closing;
	pthread_mutex_unlock(&link->lock);
	pthread_cond_signal(&link->has_room);

	if (!pump->frames.size && !closing && clock_seconds() >= next_heartbeat(pump))
		bytes_add(&pump->frames, &heartbeat, sizeof(heartbeat));
	if (pump->frames.failed)
		return error_memory(err);
	if (pump->frames.size) {
		ret = wire_write(&link->wire, bytes_slice(&pump->frames), err);
		pump->sent_at = clock_seconds();
	}
	if (closing)
		wire_say_goodbye(&link->wire);
	pump->said_goodbye = closing;
	wire_flush(&link->wire);
	return ret;
}

/* A link that is being closed throws away what comes, so that the peer's goodbye gets through. */
static int deliver(struct pump *pump, struct slice input, struct error *err)
{
	struct link *link = pump->link;
	int ret;

	pthread_mutex_lock(&link->lock);
	ret = frame_parse(&pump->parser, input, &link->incoming, err);
	if (link->closing)
		link->incoming.size = 0;
	pump->paused = link->incoming.size >= LINK_QUEUE_SIZE;
	pthread_mutex_unlock(&link->lock);
	return ret;
}

static int receive_some(struct pump *pump, struct error *err)
{
	struct link *link = pump->link;
	uint8_t record[RECORD_SIZE];
	size_t total = 0;
	int ret = 0;

	/* Silence counts only from when we listen again. */
	if (pump->paused) {
		link->wire.heard_at = clock_seconds();
		ret = deliver(pump, (struct slice){ 0 }, err);
	}
	while (!ret && !pump->paused && total < LINK_QUEUE_SIZE) {
		ssize_t got = wire_read(&link->wire, record, sizeof(record), err);

		if (got <= 0) {
			ret = (int)got;
			break;
		}
		total += got;
		ret = deliver(pump, (struct slice){ .data = record, .size = got }, err);
	}
	if (total)
		pthread_cond_signal(&link->has_data);
	pump->busy = total >= LINK_QUEUE_SIZE;
	return ret;
}

static int await_work(struct pump *pump, struct error *err)
{
	struct wire *wire = &pump->link->wire;
	double lease = pump->link->credentials->lease_seconds;
	double silent_at = pump->paused ? INFINITY : wire->heard_at + lease;

	if (wire->aborted)
		return error_aborted(err);
	if (clock_seconds() >= silent_at)
		return error_set(err, -ETIMEDOUT, "it has been silent for %g s", lease);
	if (!pump->busy)
		wire_wait(wire, !pump->paused, fmin(silent_at, next_heartbeat(pump)));
	return 0;
}

void *pump_run(void *argument)
{
	struct pump pump = { .link = argument, .sent_at = clock_seconds() };
	struct link *link = argument;
	struct error err;
	int ret;

	do {
		ret = send_some(&pump, &err);
		if (!ret)
			ret = receive_some(&pump, &err);
		if (!ret)
			ret = await_work(&pump, &err);
	} while (!ret);

	if (ret == -EPIPE) {
		wire_say_goodbye(&link->wire);
		wire_flush(&link->wire);
		if (pump.parser.header_bytes || pump.parser.body_left)
			ret = error_set(&err, -ECONNRESET, "it closed the link within a frame");
	}
	link_fail(link, ret, &err);
	wire_disconnect(&link->wire);
	bytes_release(&pump.frames);
	return NULL;
}
