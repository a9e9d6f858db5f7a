// SPDX-License-Identifier: MIT
#include "rpc/link/frame.h"

#include <string.h>

#include "base/text.h"

#define KIND_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789 _"

const struct hello our_hello = {
	.header = { .type = FRAME_HELLO,
		    .size = sizeof(struct hello) - sizeof(struct frame_header) },
	.oldest = LINK_VERSION_OLDEST,
	.newest = LINK_VERSION_NEWEST,
};

int hello_check(const struct hello *theirs, struct error *err)
{
	if (theirs->header.type != FRAME_HELLO || theirs->header.size != our_hello.header.size ||
	    theirs->oldest > theirs->newest)
		return error_malformed(err, "the first frame is no hello");
	if (theirs->oldest <= our_hello.newest && theirs->newest >= our_hello.oldest)
		return 0;
	return error_set(err, -EPROTONOSUPPORT,
			 "it speaks versions %u to %u of the link protocol, "
			 "and this host %u to %u: upgrade %s",
			 theirs->oldest, theirs->newest, our_hello.oldest, our_hello.newest,
			 theirs->oldest > our_hello.newest ? "this host" : "it");
}

/* These two move bytes out of @input until there are @size, and return whether there are. */
static bool fill(void *buffer, size_t *filled, size_t size, struct slice *input)
{
	size_t count = MIN(size - *filled, input->size);

	slice_take(input, (char *)buffer + *filled, count);
	*filled += count;
	return *filled == size;
}

static bool grow(struct bytes *bytes, size_t size, struct slice *input)
{
	size_t count = MIN(size - bytes->size, input->size);

	if (count)
		bytes_add(bytes, input->data, count);
	slice_take(input, NULL, count);
	return bytes->size == size;
}

static int check_size(const char *what, uint64_t size, size_t limit, struct error *err)
{
	if (size <= limit)
		return 0;
	return error_set(err, ERROR_MALFORMED, "an oversized %s: %s bytes is over the limit of %s",
			 what, text_number(size), text_number(limit));
}

static int check_frame(const struct frame_header *header, struct error *err)
{
	if (header->type == FRAME_DATA)
		return check_size("frame", header->size, LINK_FRAME_LIMIT, err);
	if (header->type == FRAME_HEARTBEAT && !header->size)
		return 0;
	return error_set(err, ERROR_MALFORMED, "a malformed frame, of type %u and %s bytes",
			 header->type, text_number(header->size));
}

int frame_parse(struct frame_parser *parser, struct slice input, struct bytes *bodies,
		struct error *err)
{
	while (input.size) {
		size_t count = MIN(parser->body_left, input.size);

		if (count) {
			parser->body_left -= count;
			if (!grow(bodies, bodies->size + count, &input))
				return error_memory(err);
		} else if (fill(&parser->header, &parser->header_bytes, sizeof(parser->header),
				&input)) {
			if (check_frame(&parser->header, err))
				return ERROR_MALFORMED;
			parser->body_left = parser->header.size;
			parser->header_bytes = 0;
		}
	}
	return 0;
}

int message_parse(struct message_parser *parser, struct slice *input, size_t most,
		  struct message *message, struct error *err)
{
	const struct message_header *header = &parser->header;

	if (!fill(&parser->header, &parser->header_bytes, sizeof(*header), input))
		return 0;
	if (check_size("message", header->kind_size, sizeof(message->kind) - 1, err) ||
	    check_size("message", header->data_size, most, err))
		return ERROR_MALFORMED;
	if (!fill(message->kind, &parser->kind_bytes, header->kind_size, input))
		return 0;
	if (!header->kind_size || strspn(message->kind, KIND_CHARACTERS) != header->kind_size)
		return error_malformed(err, "its kind is no name");
	if (grow(&message->data, header->data_size, input))
		return 1;
	return message->data.failed ? error_memory(err) : 0;
}
