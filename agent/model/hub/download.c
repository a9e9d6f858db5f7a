// SPDX-License-Identifier: MIT
#include "model/hub/download.h"

#include <curl/curl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "model/hub/environment.h"

#define RETRY_LIMIT 5 /* in a row that bring nothing; they wait 1, 2, 4, 8 and 16 seconds */
#define LONGEST_WAIT 600 /* seconds; the hub counts requests over five minutes */
#define LARGEST_FILE (INT64_C(1) << 44) /* so that sizes can be added up */

struct request {
	CURL *curl;
	char problem[CURL_ERROR_SIZE];
	const char *name, *path;
	struct hub_token *token;
	int fd, write_error, retries;
	int64_t done, size;
	download_progress *progress;
};

static int request_open(struct request *request, const char *url, struct hub_token *token,
			struct error *err)
{
	const char *authorities = getenv("CURL_CA_BUNDLE") ?: getenv("SSL_CERT_FILE");
	CURL *curl = curl_easy_init();

	if (!curl)
		return error_memory(err);
	*request = (struct request){ .curl = curl, .name = path_name(url), .token = token };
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
	if (*token->text) {
		/* libcurl withholds the token when a redirect leads to another host. */
		curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
		curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, token->text);
	}
	return 0;
}

static long response_status(const struct request *request)
{
	long status = 0;

	curl_easy_getinfo(request->curl, CURLINFO_RESPONSE_CODE, &status);
	return status;
}

static bool is_unreachable(CURLcode result)
{
	return result == CURLE_COULDNT_RESOLVE_HOST || result == CURLE_COULDNT_RESOLVE_PROXY ||
		result == CURLE_COULDNT_CONNECT;
}

static int request_error(struct request *request, CURLcode result, const char *url,
			 struct error *err)
{
	long status = response_status(request);

	if (request->write_error)
		return error_code(err, request->write_error, "cannot write %s", request->path);
	if (status == 404)
		return error_set(err, -ENOENT, "%s: not found", url);
	if (status == 401 || status == 403)
		return error_set(err, -EACCES,
				 "%s: refused (HTTP %ld): check the name, and set HF_TOKEN or run "
				 "'hf auth login' if the model is private or gated",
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

static bool may_pass(CURLcode result, long status)
{
	switch (result) {
	case CURLE_HTTP_RETURNED_ERROR:
		return status == 408 || status == 429 || (status >= 500 && status != 501);
	case CURLE_PARTIAL_FILE:
	case CURLE_GOT_NOTHING:
	case CURLE_SEND_ERROR:
	case CURLE_RECV_ERROR:
	case CURLE_OPERATION_TIMEDOUT:
	case CURLE_SSL_CONNECT_ERROR:
	case CURLE_HTTP2:
	case CURLE_HTTP2_STREAM:
		return true;
	default:
		return is_unreachable(result);
	}
}

/* From Retry-After, or from the hub's own header: RateLimit: "resolvers";r=0;t=55 */
static int64_t seconds_asked(const struct request *request)
{
	const char *limit = last_header(request->curl, "RateLimit") ?: "";
	const char *reset = strstr(limit, "t=");
	curl_off_t seconds = 0;

	curl_easy_getinfo(request->curl, CURLINFO_RETRY_AFTER, &seconds);
	if (seconds <= 0 && reset && response_status(request) == 429)
		return strtoll(reset + strlen("t="), NULL, 10);
	return seconds;
}

/* The request has failed. Returns 0 once it is time to try again, or else the error. */
static int await_retry(struct request *request, CURLcode result, const char *url, struct error *err)
{
	int ret = request_error(request, result, url, err);
	long status = response_status(request);
	struct error cause = *err;
	int64_t seconds;

	/* The hub refuses a token that has expired even for a public model. */
	if (status == 401 && request->token->from_login) {
		log_note("the token of 'hf auth login' was refused: going on without it");
		*request->token = (struct hub_token){ 0 };
		curl_easy_setopt(request->curl, CURLOPT_XOAUTH2_BEARER, NULL);
		return 0;
	}
	if (request->write_error || !may_pass(result, status) || request->retries == RETRY_LIMIT)
		return ret;
	seconds = seconds_asked(request);
	if (seconds > LONGEST_WAIT)
		return error_set(err, ret, "%s; the server asks for a wait of %s minutes",
				 cause.message, text_number((seconds - 1) / 60 + 1));
	seconds = MAX(seconds, INT64_C(1) << request->retries);
	request->retries++;
	log_note("%s; trying again in %d s", cause.message, (int)seconds);
	sleep((unsigned int)seconds);
	return 0;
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

static int request_headers(struct request *request, const char *url, struct error *err)
{
	int ret = 0;

	curl_easy_setopt(request->curl, CURLOPT_NOBODY, 1L);
	while (!ret) {
		CURLcode result = curl_easy_perform(request->curl);
		curl_off_t connected = 0;

		/* The first answer is enough, even if the storage that it names refuses a HEAD. */
		if (!result || first_header(request->curl, "X-Linked-Size"))
			return 0;
		/* A machine with no internet is told so at once. */
		curl_easy_getinfo(request->curl, CURLINFO_CONNECT_TIME_T, &connected);
		if (is_unreachable(result) || (result == CURLE_OPERATION_TIMEDOUT && !connected)) {
			request_error(request, result, url, err);
			return -EHOSTUNREACH;
		}
		ret = await_retry(request, result, url, err);
	}
	return ret;
}

static bool read_description(struct remote_file *remote, CURL *curl)
{
	const char *size =
		first_header(curl, "X-Linked-Size") ?: last_header(curl, "Content-Length");

	remote->size = size ? strtoll(size, NULL, 10) : -1;
	return remote->size > 0 && remote->size < LARGEST_FILE &&
		copy_hash(remote->checksum,
			  first_header(curl, "X-Linked-ETag") ?: last_header(curl, "ETag")) &&
		copy_hash(remote->commit, first_header(curl, "X-Repo-Commit"));
}

int download_describe(struct remote_file *remote, const char *url, struct hub_token *token,
		      struct error *err)
{
	struct request request;
	int ret = request_open(&request, url, token, err);

	if (ret)
		return ret;
	ret = request_headers(&request, url, err);
	if (!ret && !read_description(remote, request.curl))
		ret = error_set(err, -EPROTO,
				"%s: the server gave no commit, size or checksum: "
				"is HF_ENDPOINT a model hub?",
				url);
	curl_easy_cleanup(request.curl);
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

int download_fetch(int fd, const char *path, const char *url, int64_t size, struct hub_token *token,
		   download_progress *progress, struct error *err)
{
	struct request request;
	int64_t furthest;
	int ret;

	ret = request_open(&request, url, token, err);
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

	while (!ret && request.done < size) {
		CURLcode result;

		curl_easy_setopt(request.curl, CURLOPT_RESUME_FROM_LARGE, (curl_off_t)request.done);
		result = curl_easy_perform(request.curl) ?: CURLE_PARTIAL_FILE;
		if (request.done > furthest)
			request.retries = 0;
		furthest = MAX(furthest, request.done);
		if (result == CURLE_RANGE_ERROR && request.done) /* the server cannot resume */
			request.done = 0;
		else if (request.done < size)
			ret = await_retry(&request, result, url, err);
	}
	curl_easy_cleanup(request.curl);
	return ret;
}
