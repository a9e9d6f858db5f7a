// SPDX-License-Identifier: MIT
/* What a peer sends within TLS. The outcome may not depend on how it is cut into portions. */
#include "tests/fuzz/fuzz.h"

#include "rpc/link/frame.h"

#define MOST (1ULL << 40)

struct outcome {
	size_t messages, data_bytes;
	int frame_error, message_error;
};

static void parse_messages(struct slice bodies, size_t step, struct outcome *outcome)
{
	size_t total = bodies.size;
	struct error err;
	int ret = 1;

	while (ret > 0) {
		struct message_parser parser = { 0 };
		struct message message = { 0 };

		for (ret = 0; !ret && bodies.size;) {
			struct slice portion = { bodies.data, MIN(step, bodies.size) };

			ret = message_parse(&parser, &portion, MOST, &message, &err);
			require(ret || !portion.size);
			slice_take(&bodies, NULL, portion.data - bodies.data);
		}
		require(message.data.room <= 2 * total + 256);
		if (ret > 0) {
			require(*message.kind && strlen(message.kind) == parser.header.kind_size);
			require(message.data.size == parser.header.data_size);
			outcome->messages++;
			outcome->data_bytes += message.data.size;
		}
		bytes_release(&message.data);
	}
	outcome->message_error = ret;
}

static struct outcome parse(struct slice input, size_t step)
{
	struct frame_parser parser = { 0 };
	struct outcome outcome = { 0 };
	struct bytes bodies = { 0 };
	struct error err;

	while (!outcome.frame_error && input.size) {
		struct slice portion = { input.data, MIN(step, input.size) };

		outcome.frame_error = frame_parse(&parser, portion, &bodies, &err);
		slice_take(&input, NULL, portion.size);
	}
	parse_messages(bytes_slice(&bodies), step, &outcome);
	bytes_release(&bodies);
	return outcome;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct slice input = { data, size };
	struct outcome whole, cut;
	struct hello hello;
	struct error err;

	if (!slice_take(&input, &hello, sizeof(hello)) || hello_check(&hello, &err))
		return 0;
	whole = parse(input, size);
	cut = parse(input, 1 + size % 13);
	require(!memcmp(&whole, &cut, sizeof(cut)));
	require(!whole.frame_error || whole.frame_error == ERROR_MALFORMED);
	require(!whole.message_error || whole.message_error == ERROR_MALFORMED);
	return 0;
}
