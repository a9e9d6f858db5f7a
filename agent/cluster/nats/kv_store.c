// SPDX-License-Identifier: MIT
/*
 * A bucket is a JetStream stream that keeps one message for each subject. It is no key-value
 * bucket, because any replica may answer a bucket's reads, and any writer may empty one with a
 * roll-up.
 *
 * NATS grants rights by subject alone, so whoever may delete a message may delete all. A store
 * therefore erases by writing a blank, which reads as no value, and which a tuner sweeps away.
 */
#include "cluster/nats/kv_store.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/encoding/base64.h"
#include "base/text.h"
#include "cluster/nats/connection.h"

#define CALL_TIMEOUT 0.75 /* of a lease */
#define RETRY_SECONDS 0.05
#define SUBJECT_SIZE 256
#define KEY_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-."

/* JetStream's own codes. */
enum {
	CLUSTER_NOT_READY = 10008,
	NO_SUCH_MESSAGE = 10037,
	NO_SUCH_SEQUENCE = 10043,
	DELETION_FAILED = 10057,
	NO_SUCH_STREAM = 10059,
	WRONG_LAST_SEQUENCE = 10071,
};

/* One call's subject, and the time by which all of its requests must be done. */
struct kv_call {
	struct kv_store *kv;
	enum bucket bucket;
	char subject[SUBJECT_SIZE];
	double deadline;
};

static const char *const streams[] = { EXPIRING_STREAM, DURABLE_STREAM };

static bool key_valid(const char *key)
{
	size_t length = strspn(key, KEY_CHARACTERS);

	return length && length < SUBJECT_SIZE - 16 && !key[length] && *key != '.' &&
		key[length - 1] != '.' && !strstr(key, "..");
}

static int start_call(struct kv_call *call, struct kv_store *kv, enum bucket bucket,
		      const char *key, struct error *err)
{
	*call = (struct kv_call){ .kv = kv, .bucket = bucket };
	call->deadline = clock_seconds() + CALL_TIMEOUT * kv->credentials->lease_seconds;
	snprintf(call->subject, sizeof(call->subject), "%s.%s", streams[bucket], key);
	return key_valid(key) ? 0 : error_set(err, -EINVAL, "'%s' cannot be a key", key);
}

static int reply_code(const json_t *reply)
{
	const json_t *problem = json_object_get(reply, "error");

	if (!problem)
		return 0;
	return (int)json_integer_value(json_object_get(problem, "err_code")) ?: -1;
}

static int refusal(const json_t *reply, struct error *err)
{
	const json_t *text = json_object_get(json_object_get(reply, "error"), "description");

	return error_set(err, ERROR_NO_KV, "NATS: %s",
			 json_string_value(text) ?: "JetStream is not ready");
}

/* Returns NATS's answer, if any. Should another host be making it too, both succeed. */
static json_t *make_bucket(const struct kv_call *call)
{
	const struct credentials *credentials = call->kv->credentials;
	const char *stream = streams[call->bucket];
	double age = call->bucket == BUCKET_EXPIRING ? credentials->lease_seconds : 0;
	char subject[SUBJECT_SIZE], body[512];
	json_t *reply;

	snprintf(subject, sizeof(subject), "$JS.API.STREAM.CREATE.%s", stream);
	snprintf(body, sizeof(body),
		 "{\"name\":\"%s\",\"subjects\":[\"%s.>\"],\"storage\":\"file\","
		 "\"max_msgs_per_subject\":1,\"max_age\":%" PRId64 ",\"num_replicas\":%zu}",
		 stream, stream, (int64_t)(age * 1e9), credentials->server_count);
	kv_send_request(call->kv, &(struct kv_request){ .subject = subject, .body = body },
			call->deadline, &reply, &(struct error){ 0 });
	return reply;
}

/* Returns -EAGAIN if it may be sent again: NATS did nothing, or doing it twice does no harm. */
static int ask_once(const struct kv_call *call, const struct kv_request *request, json_t **reply,
		    struct error *err)
{
	int ret = kv_send_request(call->kv, request, call->deadline, reply, err);

	if (ret == -ECONNRESET)
		return request->only_once ? ERROR_NO_KV : -EAGAIN;
	if (ret < 0)
		return ret;
	ret = ret ? reply_code(*reply) : NO_SUCH_STREAM;
	if (ret == NO_SUCH_STREAM) {
		json_decref(*reply);
		*reply = make_bucket(call);
	} else if (ret != CLUSTER_NOT_READY) {
		return ret < 0 ? refusal(*reply, err) : ret;
	}
	refusal(*reply, err);
	return -EAGAIN;
}

/* Returns JetStream's code for the outcome. Either way, the caller releases *@reply. */
static int ask(const struct kv_call *call, const struct kv_request *request, json_t **reply,
	       struct error *err)
{
	int ret;

	while ((ret = ask_once(call, request, reply, err)) == -EAGAIN &&
	       clock_seconds() + 2 * RETRY_SECONDS < call->deadline) {
		json_decref(*reply);
		usleep(RETRY_SECONDS * 1e6);
	}
	if (ret != -EAGAIN && ret != ERROR_NO_KV)
		return ret;
	kv_switch_server(call->kv);
	return ERROR_NO_KV;
}

/*
 * A lone server of NATS 2.9 crashes if a stream is read while another host is making it. A write
 * has no responder until the stream is whole, so each connection first tries one that must fail.
 */
static int await_bucket(const struct kv_call *call, struct error *err)
{
	struct kv_store *kv = call->kv;
	uint64_t connection = kv->connection_number;
	char subject[SUBJECT_SIZE];
	struct kv_request request = {
		.subject = subject,
		.body = "",
		.headers = { { "Nats-Expected-Stream", "none" } },
	};
	json_t *reply;
	int ret;

	if (kv->credentials->server_count > 1 || kv->tried[call->bucket] == connection)
		return 0;
	snprintf(subject, sizeof(subject), "%s.%s.%s", streams[call->bucket],
		 call->bucket == BUCKET_EXPIRING ? COMMAND_KEY : MEMBER_KEY,
		 kv->credentials->self.name);
	ret = ask(call, &request, &reply, err);
	json_decref(reply);
	if (ret >= 0)
		kv->tried[call->bucket] = connection;
	return MIN(ret, 0);
}

/* Only the stream's leader answers these. It takes over @body. */
static int ask_stream(const struct kv_call *call, const char *operation, json_t *body,
		      json_t **reply, struct error *err)
{
	char subject[SUBJECT_SIZE], *text = json_dumps(body, JSON_COMPACT);
	int ret;

	*reply = NULL;
	json_decref(body);
	snprintf(subject, sizeof(subject), "$JS.API.STREAM.%s.%s", operation,
		 streams[call->bucket]);
	if (!text)
		return error_memory(err);
	ret = await_bucket(call, err);
	if (!ret)
		ret = ask(call, &(struct kv_request){ .subject = subject, .body = text }, reply,
			  err);
	free(text);
	return ret;
}

static json_t *decode_value(const char *encoded)
{
	struct bytes text = { 0 };
	json_t *value = NULL;

	if (base64_decode(&text, encoded))
		value = json_loadb((char *)text.data, text.size, JSON_DECODE_ANY, NULL);
	bytes_release(&text);
	return value ?: json_null();
}

/* Returns whether there is a value. A blank is none, but has a *@sequence. @value may be NULL. */
static int fetch(const struct kv_call *call, json_t **value, uint64_t *sequence, struct error *err)
{
	const char *encoded = "";
	json_int_t number = 0;
	json_t *reply;
	int ret = ask_stream(call, "MSG.GET", json_pack("{ss}", "last_by_subj", call->subject),
			     &reply, err);

	if (ret == NO_SUCH_MESSAGE)
		ret = 0;
	else if (ret >= 0 &&
		 json_unpack(reply, "{s{sI s?s}}", "message", "seq", &number, "data", &encoded))
		ret = refusal(reply, err);
	else if (ret >= 0)
		ret = !!*encoded;
	if (ret > 0 && value)
		*value = decode_value(encoded);
	*sequence = number;
	json_decref(reply);
	return ret;
}

/*
 * With a @sequence, only if the subject's message has that number. Three servers of NATS 2.9 check
 * that before they agree on the order of writes, so two writers can both pass. Their identical IDs
 * are checked after, and stop the second.
 */
static int store(const struct kv_call *call, const char *text, uint64_t *sequence,
		 struct error *err)
{
	struct kv_request request = {
		.subject = call->subject,
		.body = text,
		.only_once = sequence,
	};
	char expected[TEXT_NUMBER_SIZE];
	json_t *reply;
	int ret;

	if (sequence) {
		snprintf(expected, sizeof(expected), "%" PRIu64, *sequence);
		request.headers[0][0] = "Nats-Expected-Last-Subject-Sequence";
		request.headers[1][0] = *sequence ? "Nats-Msg-Id" : NULL;
		request.headers[0][1] = request.headers[1][1] = expected;
	}
	ret = ask(call, &request, &reply, err);
	if (ret == WRONG_LAST_SEQUENCE || json_is_true(json_object_get(reply, "duplicate")))
		ret = error_set(err, -ESTALE, "another host changed %s meanwhile", call->subject);
	else if (ret > 0)
		ret = refusal(reply, err);
	else if (!ret && sequence)
		*sequence = json_integer_value(json_object_get(reply, "seq"));
	json_decref(reply);
	return ret;
}

static int delete_message(const struct kv_call *call, uint64_t sequence, struct error *err)
{
	json_t *reply, *body = json_pack("{sI sb}", "seq", (json_int_t)sequence, "no_erase", true);
	int ret = ask_stream(call, "MSG.DELETE", body, &reply, err);

	/* Each of these can mean that it has gone meanwhile. */
	if (ret == NO_SUCH_SEQUENCE || ret == DELETION_FAILED)
		ret = fetch(call, NULL, &(uint64_t){ 0 }, err) ? refusal(reply, err) : 0;
	else if (ret > 0)
		ret = refusal(reply, err);
	json_decref(reply);
	return ret;
}

void kv_sweep_blank(struct kv_store *kv, const char *key)
{
	struct kv_call call;
	uint64_t sequence;
	struct error err;

	if (!start_call(&call, kv, BUCKET_DURABLE, key, &err) &&
	    !fetch(&call, NULL, &sequence, &err) && sequence)
		delete_message(&call, sequence, &err);
}

int kv_get(struct kv_store *kv, enum bucket bucket, const char *key, json_t **value,
	   uint64_t *revision, struct error *err)
{
	uint64_t sequence = 0;
	struct kv_call call;
	int ret;

	*value = NULL;
	ret = start_call(&call, kv, bucket, key, err);
	if (!ret)
		ret = fetch(&call, value, &sequence, err);
	if (revision)
		*revision = ret > 0 ? sequence : 0;
	return ret;
}

int kv_swap(struct kv_store *kv, enum bucket bucket, const char *key, const json_t *value,
	    uint64_t *revision, struct error *err)
{
	struct kv_call call;
	char *text;
	int ret;

	ret = start_call(&call, kv, bucket, key, err);
	if (ret)
		return ret;
	text = json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY);
	if (!text)
		return error_memory(err);
	if (strlen(text) > KV_VALUE_LIMIT)
		ret = error_set(err, -EMSGSIZE, "%s: %s bytes is over NATS's limit of %zu MiB", key,
				text_number(strlen(text)), KV_VALUE_LIMIT / MIB);
	else
		ret = store(&call, text, revision, err);

	/* A key that a store has erased has no value, but its blank has a number to swap from. */
	if (ret == -ESTALE && revision && !*revision) {
		uint64_t sequence;

		ret = fetch(&call, NULL, &sequence, err);
		if (ret > 0)
			ret = -ESTALE;
		else if (!ret)
			ret = store(&call, text, &sequence, err);
		if (!ret)
			*revision = sequence;
	}
	free(text);
	return ret;
}

int kv_put(struct kv_store *kv, enum bucket bucket, const char *key, const json_t *value,
	   struct error *err)
{
	return kv_swap(kv, bucket, key, value, NULL, err);
}

/* Blanks on the expiring bucket go by themselves. */
static void ask_for_sweep(struct kv_store *kv, enum bucket bucket, const char *key)
{
	if (bucket == BUCKET_DURABLE)
		kv_publish(kv, SWEEP_SUBJECT, key);
}

int kv_erase(struct kv_store *kv, enum bucket bucket, const char *key, struct error *err)
{
	uint64_t sequence = 0;
	struct kv_call call;
	int ret;

	ret = start_call(&call, kv, bucket, key, err);
	if (ret)
		return ret;
	ret = fetch(&call, NULL, &sequence, err);
	if (ret < 0 || !sequence)
		return ret;
	if (kv->credentials->self.role != ROLE_STORE)
		return delete_message(&call, sequence, err);
	ret = ret ? store(&call, "", NULL, err) : 0;
	ask_for_sweep(kv, bucket, key);
	return ret;
}

static int list_key(struct kv_store *kv, enum bucket bucket, const char *key,
		    struct word_list *keys, struct error *err)
{
	bool may_be_blank = bucket == BUCKET_EXPIRING ||
		!strncmp(key, DEFERRED_KEY ".", strlen(DEFERRED_KEY "."));
	struct kv_call call;
	int ret;

	if (start_call(&call, kv, bucket, key, err))
		return 0;
	ret = may_be_blank ? fetch(&call, NULL, &(uint64_t){ 0 }, err) : 1;
	if (!ret)
		ask_for_sweep(kv, bucket, key);
	return ret > 0 ? word_list_add_copy(keys, key, err) : ret;
}

/* Returns how many subjects the page had, or 0 if it was the last. */
static int list_page(const struct kv_call *call, int offset, struct word_list *keys,
		     struct error *err)
{
	json_t *body =
		json_pack("{ss+ si}", "subjects_filter", call->subject, ".>", "offset", offset);
	size_t skip = strlen(streams[call->bucket]) + 1;
	json_t *reply, *subjects, *count, *group;
	const char *subject;
	int ret = ask_stream(call, "INFO", body, &reply, err);

	/* While a stream has no leader, a replica that may lag answers this one request. */
	group = json_object_get(reply, "cluster");
	if (ret > 0 || (!ret && group && !json_object_get(group, "leader")))
		ret = refusal(reply, err);
	subjects = json_object_get(json_object_get(reply, "state"), "subjects");
	json_object_foreach(subjects, subject, count)
		if (!ret && strlen(subject) > skip)
			ret = list_key(call->kv, call->bucket, subject + skip, keys, err);
	if (!ret &&
	    offset + (json_int_t)json_object_size(subjects) <
		    json_integer_value(json_object_get(reply, "total")))
		ret = (int)json_object_size(subjects);
	json_decref(reply);
	return ret;
}

int kv_list(struct kv_store *kv, enum bucket bucket, const char *prefix, struct word_list *keys,
	    struct error *err)
{
	struct kv_call call;
	int ret, offset = 0;

	*keys = (struct word_list){ 0 };
	do {
		/* Each page gets a deadline of its own. */
		ret = start_call(&call, kv, bucket, prefix, err);
		if (ret)
			return ret;
		ret = list_page(&call, offset, keys, err);
		offset += ret;
	} while (ret > 0);
	if (!ret)
		word_list_sort(keys);
	return ret;
}

void kv_notify(struct kv_store *kv)
{
	kv_publish(kv, NOTIFY_SUBJECT, "");
}
