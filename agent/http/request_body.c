// SPDX-License-Identifier: MIT
#include "http/request_body.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"

#define SMALL_BODY (32 * KIB)

/* A parsed value takes up to a hundred times the room of its text. */
#define VALUE_LIMIT 100000

static int start_spool(struct body *body, const char *folder)
{
	int ret;

	body->file = open(folder, O_TMPFILE | O_RDWR | O_EXCL | O_CLOEXEC, 0600);
	if (body->file < 0)
		body->file = memfd_create("body", MFD_CLOEXEC);
	if (body->file < 0)
		return negative_errno();
	body->spooled = true;
	ret = file_write_at(body->file, body->bytes.data, body->bytes.size, 0);
	bytes_release(&body->bytes);
	return ret;
}

int body_add(struct body *body, const char *folder, const void *data, size_t size,
	     struct error *err)
{
	int ret = 0;

	if (body->size + size <= SMALL_BODY) {
		bytes_add(&body->bytes, data, size);
		ret = body->bytes.failed ? -ENOMEM : 0;
	} else {
		ret = body->spooled ? 0 : start_spool(body, folder);
		if (!ret)
			ret = file_write_at(body->file, data, size, (off_t)body->size);
	}
	body->size += size;
	return ret ? error_code(err, ret, "cannot hold the request's body in %s", folder) : 0;
}

int body_read(struct body *body, struct slice *data, struct error *err)
{
	void *mapping;

	*data = body->size ? bytes_slice(&body->bytes) :
			     (struct slice){ .data = (const uint8_t *)"" };
	if (!body->spooled)
		return 0;
	mapping = mmap(NULL, body->size, PROT_READ, MAP_PRIVATE | MAP_POPULATE, body->file, 0);
	if (mapping == MAP_FAILED)
		return error_errno(err, "cannot read the request's body");
	body->mapping = mapping;
	*data = (struct slice){ .data = mapping, .size = body->size };
	return 0;
}

void body_release(struct body *body)
{
	if (body->mapping)
		munmap(body->mapping, body->size);
	if (body->spooled)
		close(body->file);
	bytes_release(&body->bytes);
	*body = (struct body){ 0 };
}

int body_parse_object(json_t **object, struct slice data, struct error *err)
{
	json_error_t problem;
	size_t values = 0;

	*object = NULL;
	for (size_t i = 0; i < data.size; i++)
		values += data.data[i] == ',' || data.data[i] == '[' || data.data[i] == '{';
	if (values > VALUE_LIMIT)
		return error_set(err, -EINVAL, "the body is over the limit of %s JSON values",
				 text_number(VALUE_LIMIT));

	*object = json_loadb((const char *)data.data, data.size, JSON_DECODE_ANY, &problem);
	if (!*object)
		return error_set(err, -EINVAL, "the body is not JSON: %s, at byte %d", problem.text,
				 problem.position);
	if (!json_is_object(*object))
		return error_set(err, -EINVAL, "the body must be a JSON object");
	return 0;
}
