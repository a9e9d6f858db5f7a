// SPDX-License-Identifier: MIT
#include "source/reader.h"

#include <stdlib.h>
#include <string.h>

#include "base/huge_pages.h"
#include "base/text.h"

struct reader *reader_create(const struct reader_settings *settings)
{
	struct reader *reader = calloc(1, sizeof(*reader));

	if (!reader)
		return NULL;
	reader->settings = *settings;
	reader->arena = arena_create(settings->arena_size);
	if (!reader->arena) {
		free(reader);
		return NULL;
	}
	return reader;
}

void reader_destroy(struct reader *reader)
{
	if (reader)
		arena_destroy(reader->arena);
	free(reader);
}

void reader_read(struct reader *reader, struct read_request *request)
{
	struct queue *requests = queue_create(1), *finished = queue_create(1);

	request->status = -ENOMEM;
	if (requests && finished) {
		queue_push(requests, request);
		queue_close(requests);
		reader_run(reader, requests, finished);
	}
	queue_destroy(requests);
	queue_destroy(finished);
}

static bool fits_arena(const struct reader *reader, const struct read_request *request)
{
	return read_request_room(request) <= arena_size(reader->arena);
}

/* A file too large for the arena gets its own buffer, and holds the arena to bound the total. */
int reader_take_memory(struct reader *reader, struct read_request *request, bool wait)
{
	size_t size = MIN(read_request_room(request), arena_size(reader->arena));
	void *piece = arena_take(reader->arena, size, wait);

	if (!piece)
		return -EWOULDBLOCK;
	request->data = fits_arena(reader, request) ? piece : pages_map(read_request_room(request));
	if (request->data)
		return 0;
	arena_give_back(reader->arena, piece, size);
	return -ENOMEM;
}

int reader_supply(struct reader *reader, struct read_request *request, const void *data,
		  size_t size)
{
	int ret;

	request->size = size;
	request->done = size;
	ret = reader_take_memory(reader, request, true);
	if (!ret)
		memcpy(request->data, data, size);
	return ret;
}

void reader_release(struct reader *reader, struct read_request *request)
{
	if (!request->data)
		return;
	if (fits_arena(reader, request)) {
		arena_give_back(reader->arena, request->data, read_request_room(request));
	} else {
		pages_unmap(request->data, read_request_room(request));
		arena_give_back(reader->arena, arena_base(reader->arena),
				arena_size(reader->arena));
	}
	request->data = NULL;
}

void reader_explain(const struct reader *reader, const struct read_request *request,
		    struct error *err)
{
	size_t limit = reader->settings.file_size_limit, unit = limit % MIB ? 1 : MIB;

	if (request->status == -EFBIG)
		error_format(err, "%s %s is over the limit of %s %s (see --max-file-size)",
			     text_number(DIV_ROUND_UP(request->size, unit)),
			     unit == MIB ? "MiB" : "bytes", text_number(limit / unit),
			     unit == MIB ? "MiB" : "bytes");
	else if (request->status == -EXDEV)
		error_format(err, "it is a link that leads out of the agent's libraries");
	else if (request->status == -ETXTBSY)
		error_format(err, "the file is still being written");
	else if (request->status == -EINPROGRESS)
		error_format(err, "the file kept changing while it was read");
	else
		error_format_code(err, request->status, "cannot read the file");
}
