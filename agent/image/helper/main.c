// SPDX-License-Identifier: MIT
/* ndpipe-decode: answers one decoder's requests, as image/helper_protocol.h describes. */
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"
#include "image/helper/helper.h"
#include "image/helper_protocol.h"
#include "kernels/resample.h"

/* The decoder enforces the time limit. This ends a helper that hangs after its decoder died. */
#define ORPHAN_GRACE_SECONDS 5

static bool send_all(const void *data, size_t size)
{
	for (size_t done = 0; done < size;) {
		ssize_t sent = send(HELPER_SOCKET_FD, (const char *)data + done, size - done, 0);

		if (sent < 0)
			return false;
		done += sent;
	}
	return true;
}

/* The sizes and times of the loaded files stand for their versions, which few codecs tell. */
static int hash_library(struct dl_phdr_info *library, size_t size, void *context)
{
	uint64_t *hash = context;
	struct stat info;

	if (!stat(*library->dlpi_name ? library->dlpi_name : "/proc/self/exe", &info))
		*hash += (uint64_t)info.st_size * 1000003 + info.st_mtime;
	return 0;
}

static bool send_reply(int status, const struct picture *picture, const struct error *err)
{
	struct helper_reply reply = {
		.status = status,
		.width = picture->width,
		.height = picture->height,
		.orientation = picture->orientation,
		.facts = picture->facts,
	};

	if (status)
		text_copy(reply.message, err->message);
	return send_all(&reply, sizeof(reply)) &&
		(status ||
		 send_all(picture->pixels, PIXEL_BYTES * picture->width * picture->height));
}

static int decode(struct task *task, struct error *err)
{
	enum image_format format = format_sniff(task->data, task->size);

	/* Most RAW files are TIFFs too, of which libvips would show only the tiny thumbnail. */
	if (format == FORMAT_RAW || format == FORMAT_TIFF) {
		int ret = raw_decode(task, err);

		if (ret != -ENOTSUP || format == FORMAT_RAW)
			return ret;
	}
	return libvips_decode(task, format, err);
}

/* Codecs report an allocation that failed in many ways, and some of them as damage. */
static int explain_memory(int status, const struct task *task, struct error *err)
{
	bool seems_damaged =
		status ? status != ERROR_TOO_MANY_PIXELS : *task->picture.facts.warning;

	if (status == ERROR_OVER_MEMORY_LIMIT)
		return picture_refuse_memory(err);
	if (status == -ENOMEM || (seems_damaged && picture_memory_is_short()))
		return error_set(err, -ENOMEM,
				 "memory is short, or decoding it needs more than the limit of %zu "
				 "MiB of memory",
				 DECODE_MEMORY_LIMIT / MIB);
	return status;
}

static bool serve(const struct helper_request *request, struct colour_converter *colour)
{
	const struct preprocess *preprocess = &request->settings.preprocess;
	struct task task = {
		.data = mmap(NULL, request->size, PROT_READ, MAP_SHARED, HELPER_PHOTO_FD, 0),
		.size = request->size,
		.settings = &request->settings,
		.colour = colour,
		.picture.pixels = calloc(PIXEL_BYTES * preprocess->width, preprocess->height),
	};
	struct error err;
	bool sent;
	int ret;

	alarm(request->settings.seconds_limit + ORPHAN_GRACE_SECONDS);
	ret = task.data == MAP_FAILED || !task.picture.pixels ? -ENOMEM : decode(&task, &err);
	alarm(0);
	ret = explain_memory(ret, &task, &err);
	if (task.data != MAP_FAILED)
		munmap((void *)task.data, task.size);
	sent = send_reply(ret, &task.picture, &err);
	free(task.picture.pixels);
	return sent;
}

int main(int argc, char **argv)
{
	struct colour_converter colour = { 0 };
	struct helper_reply greeting = { 0 };
	struct helper_request request;
	struct error err;
	int ret;

	if (argc != 2) {
		fputs(HELPER_NAME " is a part of ndpipe, and of no use on its own.\n", stderr);
		return 2;
	}
	if (strcmp(argv[1], NDPIPE_VERSION) != 0)
		ret = error_set(&err, -EPROTO, "it belongs to version " NDPIPE_VERSION);
	else
		ret = libvips_start(&err);
	if (!ret) {
		dl_iterate_phdr(hash_library, &greeting.codecs);
		ret = sandbox_enter(&err);
	}
	greeting.status = ret;
	if (ret)
		text_copy(greeting.message, err.message);
	if (!send_all(&greeting, sizeof(greeting)) || ret)
		return 1;
	while (recv(HELPER_SOCKET_FD, &request, sizeof(request), MSG_WAITALL) == sizeof(request))
		if (!serve(&request, &colour))
			return 1;
	return 0;
}
