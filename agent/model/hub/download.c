// SPDX-License-Identifier: MIT
#include "model/hub/download.h"

#include <curl/curl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"

#define FRUITLESS_TRIES 3

struct request {
	CURL *curl;
	char problem[CURL_ERROR_SIZE];
	const char *name, *path;
	int fd, write_error;
	int64_t done, size;
	download_progress *progress;
};

static int request_open(struct request *request, const char *url, struct error *err)
{
	const char *authorities = getenv("CURL_CA_BUNDLE") ?: getenv("SSL_CERT_FILE");
	const char *token = getenv("HF_TOKEN");
	CURL *curl = curl_easy_init();

	if (!curl)
		return error_memory(err);
	*request = (struct request){ .curl = curl, .name = path_name(url) };
	curl_easy_setopt(curl, CURLOPT_URL, url);
	curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
	curl_easy_setopt(curl, CURLOPT_USERAGENT, "ndpipe/" NDPIPE_VERSION);
	curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, request->problem);
	curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
	curl_easy_setopt(curl, CURLOPT_MAXREDIRS, 10L);
	curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
	curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
	curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, 30L);
	curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
	curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, 120L);
	if (authorities && *authorities)
		curl_easy_setopt(curl, CURLOPT_CAINFO, authorities);
	if (token && *token) {
		/* libcurl withholds the token when a redirect leads to another host. */
		curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
		curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, token);
	}
	return 0;
}

static int request_error(struct request *request, CURLcode result, const char *url,
			 struct error *err)
{
	long status = 0;

	if (request->write_error)
		return error_code(err, request->write_error, "cannot write %s", request->path);
	curl_easy_getinfo(request->curl, CURLINFO_RESPONSE_CODE, &status);
	if (status == 404)
		return error_set(err, -ENOENT, "%s: not found", url);
	if (status == 401 || status == 403)
		return error_set(err, -EACCES,
				 "%s: refused (HTTP %ld): check the name, and set HF_TOKEN if the "
				 "model is private or gated",
				 url, status);
	return error_set(err, -EIO, "cannot download %s: %s", url,
			 *request->problem ? request->problem : curl_easy_strerror(result));
}

/* The header's value in the first response that has it, counting redirects. */
static const char *first_header(CURL *curl, const char *name)
{
	struct curl_header *header;

	for (int response = 0;; response++) {
		CURLHcode result = curl_easy_header(curl, name, 0, CURLH_HEADER, response, &header);

		if (result != CURLHE_MISSING)
			return result == CURLHE_OK ? header->value : NULL;
	}
}

static const char *last_header(CURL *curl, const char *name)
{
	struct curl_header *header;

	return curl_easy_header(curl, name, 0, CURLH_HEADER, -1, &header) ? NULL : header->value;
}

/* These values become file names, so anything but a hash is refused. */
static bool copy_hash(char hex[DIGEST_HEX_SIZE], const char *value)
{
	size_t length;

	if (!value)
		return false;
	value += strspn(value, "W/\"");
	length = strspn(value, "0123456789abcdef");
	if ((length != 40 && length != 64) || (value[length] && value[length] != '"'))
		return false;
	text_copy_sized(hex, length + 1, value);
	return true;
}

int download_describe(struct remote_file *remote, const char *url, struct error *err)
{
	const char *linked_size, *size, *checksum;
	struct request request;
	CURLcode result;
	CURL *curl;
	int ret = request_open(&request, url, err);

	if (ret)
		return ret;
	curl = request.curl;
	curl_easy_setopt(curl, CURLOPT_NOBODY, 1L);
	result = curl_easy_perform(curl);
	linked_size = first_header(curl, "X-Linked-Size");
	size = linked_size ?: last_header(curl, "Content-Length");
	remote->size = size ? strtoll(size, NULL, 10) : -1;
	checksum = first_header(curl, "X-Linked-ETag") ?: last_header(curl, "ETag");
	/* The first answer is enough, even if the storage that it points to refuses a HEAD. */
	if (result && !linked_size)
		ret = request_error(&request, result, url, err);
	else if (remote->size <= 0 || !copy_hash(remote->checksum, checksum) ||
		 !copy_hash(remote->commit, first_header(curl, "X-Repo-Commit")))
		ret = error_set(err, -EPROTO,
				"%s: the server gave no commit, size or checksum: "
				"is HF_ENDPOINT a model hub?",
				url);
	curl_easy_cleanup(curl);
	return ret;
}

static size_t receive(char *data, size_t one, size_t size, void *context)
{
	struct request *request = context;

	if ((int64_t)size > request->size - request->done)
		request->write_error = -EFBIG;
	else
		request->write_error = file_write_at(request->fd, data, size, request->done);
	if (request->write_error)
		return 0;
	request->done += (int64_t)size;
	if (request->progress)
		request->progress(request->name, request->done, request->size);
	return size;
}

int download_fetch(int fd, const char *path, const char *url, int64_t size,
		   download_progress *progress, struct error *err)
{
	struct request request;
	int64_t furthest;
	int ret;

	ret = request_open(&request, url, err);
	if (ret)
		return ret;
	request.fd = fd;
	request.path = path;
	request.size = size;
	request.progress = progress;
	request.done = lseek(fd, 0, SEEK_END);
	furthest = request.done;
	curl_easy_setopt(request.curl, CURLOPT_WRITEFUNCTION, receive);
	curl_easy_setopt(request.curl, CURLOPT_WRITEDATA, &request);

	for (int fruitless = 0; request.done < size && fruitless < FRUITLESS_TRIES;) {
		CURLcode result;

		usleep(fruitless * 300000);
		curl_easy_setopt(request.curl, CURLOPT_RESUME_FROM_LARGE, (curl_off_t)request.done);
		result = curl_easy_perform(request.curl) ?: CURLE_PARTIAL_FILE;
		ret = request_error(&request, result, url, err);
		if (ret != -EIO || request.write_error)
			break;
		fruitless = request.done > furthest ? 0 : fruitless + 1;
		furthest = MAX(furthest, request.done);
		if (result == CURLE_RANGE_ERROR) /* the server cannot resume */
			request.done = 0;
	}
	curl_easy_cleanup(request.curl);
	return request.done >= size ? 0 : ret;
}
