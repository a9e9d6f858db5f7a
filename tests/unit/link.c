// SPDX-License-Identifier: MIT
/*
 * Links on loopback. A peer that misbehaves is a bare stream, which sends only what it is told to.
 */
#include "tests/support/unit.h"

#include <openssl/ssl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/queue.h"
#include "cluster/setup/setup.h"
#include "rpc/link/frame.h"
#include "rpc/link/io_thread.h"
#include "rpc/crypto/signed_json.h"

#define SHORT_LEASE 1
#define LONG_LEASE 60 /* for tests in which nothing is to time out */
#define PATIENCE (clock_seconds() + 60)

static char folder[PATH_MAX];
static struct credentials *store, *tuner, *alien;
static struct acceptor *acceptor;
static struct endpoint endpoint;

/* The handler lends each link to the test, until that gives it back. */
static struct queue *calls, *returns, *warnings;

static void lend(void *context, struct link *link)
{
	queue_push(calls, link);
	queue_pop(returns);
}

static void keep_warning(enum log_level level, const char *message)
{
	if (level == LOG_LEVEL_WARNING)
		queue_push(warnings, strdup(message));
}

static struct credentials *enrol(const char *cluster, const char *name, enum role role, int lease)
{
	struct word_list servers = { .words = (char *[]){ "127.0.0.1:1" }, .count = 1 };
	struct credentials *credentials;
	char path[PATH_MAX];

	ok(path_format(path, &err, "%s/%s", folder, cluster));
	if (access(path, F_OK))
		ok(setup_init(path, &servers, lease, &err));
	ok(setup_add(path, name, role, &err));
	ok(path_format(path, &err, "%s/%s/%s", folder, cluster, name));
	ok(credentials_load(&credentials, path, &err));
	return credentials;
}

static void start(int lease)
{
	calls = queue_create(256);
	returns = queue_create(256);
	warnings = queue_create(256);
	log_set_sink(keep_warning);
	scratch_folder(folder);
	store = enrol("ours", "store", ROLE_STORE, lease);
	tuner = enrol("ours", "tuner", ROLE_TUNER, lease);
	alien = enrol("theirs", "store", ROLE_BOTH, lease);
	ok(endpoint_parse(&endpoint, "127.0.0.1:0", &err));
	endpoint.transport = TRANSPORT_TCP;
	ok(acceptor_open(&acceptor, store, &endpoint, lend, NULL, &err));
}

static void finish(void)
{
	queue_close(returns);
	acceptor_close(acceptor);
	assert_null(queue_pop_until(calls, 0));
	for (char *warning; (warning = queue_pop_until(warnings, 0));)
		free(warning);
	queue_destroy(calls);
	queue_destroy(returns);
	queue_destroy(warnings);
	credentials_free(store);
	credentials_free(tuner);
	credentials_free(alien);
	scratch_remove(folder);
}

static void assert_contains(const char *text, const char *part)
{
	if (!text || !strstr(text, part))
		fail_msg("'%s' lacks '%s'", text, part);
}

#define assert_fails(call, code, part)              \
	do {                                        \
		assert_int_equal(call, code);       \
		assert_contains(err.message, part); \
	} while (0)

static void expect_warning(const char *part)
{
	char *warning = queue_pop_until(warnings, PATIENCE);

	assert_contains(warning, part);
	free(warning);
}

static struct link *answer(void)
{
	struct link *link = queue_pop_until(calls, PATIENCE);

	assert_non_null(link);
	return link;
}

static struct link *dial(void)
{
	struct link *link;

	ok(link_dial(&link, tuner, "store", &endpoint, &err));
	return link;
}

static int send_bytes(struct link *link, const void *data, size_t size, struct error *error)
{
	return link_send(link, "test", (struct slice){ .data = data, .size = size }, error);
}

static void expect_bytes(struct link *link, const void *data, size_t size)
{
	struct message message;

	ok(link_receive(link, &message, MAX(size, KIB), &err));
	assert_string_equal(message.kind, "test");
	assert_int_equal(message.data.size, size);
	assert_true(!size || !memcmp(message.data.data, data, size));
	bytes_release(&message.data);
}

static int receive_and_drop(struct link *link, size_t most)
{
	struct message message;
	int ret = link_receive(link, &message, most, &err);

	assert_true(message.data.room < MIB);
	bytes_release(&message.data);
	return ret;
}

static void stream_send(struct tls_stream *stream, const void *data, size_t size)
{
	ok(tls_stream_write(stream, (struct slice){ .data = data, .size = size }, &err));
	assert_true(tls_stream_flush(stream));
}

static void stream_open(struct tls_stream *stream)
{
	ok(tls_stream_init(stream, &err));
	ok(tls_stream_connect(stream, &tcp_sockets, &endpoint, PATIENCE, &err));
}

static int stream_greet(struct tls_stream *stream, const struct credentials *as,
			const struct hello *hello)
{
	struct identity peer;
	int ret;

	stream_open(stream);
	ret = tls_stream_handshake(stream, as, true, PATIENCE, &peer, &err);
	if (!ret)
		stream_send(stream, hello, sizeof(*hello));
	return ret;
}

/* Sends @count messages of @size bytes, and then closes the link if it is to. */
struct sender {
	struct link *link;
	const uint8_t *data;
	size_t size, count;
	bool closes;
	atomic_size_t sent;
	int result;
	struct thread thread;
};

static void *send_all(void *argument)
{
	struct sender *sender = argument;
	struct error error;

	while (sender->sent < sender->count &&
	       !(sender->result = send_bytes(sender->link, sender->data, sender->size, &error)))
		sender->sent++;
	if (sender->closes)
		link_close(sender->link);
	return NULL;
}

static void start_sending(struct sender *sender)
{
	ok(thread_start(&sender->thread, "sender", send_all, sender, &err));
}

static uint8_t *pattern(size_t size)
{
	uint64_t *words = malloc(size + sizeof(*words));

	for (size_t i = 0; i <= size / sizeof(*words); i++)
		words[i] = i * 0x9e3779b97f4a7c15;
	return (uint8_t *)words;
}

static void threads_exchange_messages_of_any_size(void **state)
{
	uint8_t *data = pattern(LINK_FRAME_LIMIT + MIB);
	struct link *near, *far;
	struct sender senders[2];

	start(LONG_LEASE);
	near = dial();
	far = answer();
	assert_memory_equal(link_peer(near), &store->self, sizeof(store->self));
	assert_memory_equal(link_peer(far), &tuner->self, sizeof(tuner->self));
	assert_int_equal(link_transport(far), TRANSPORT_TCP);
	for (size_t size = 0; size < 40; size++) {
		ok(send_bytes(near, data, size, &err));
		ok(send_bytes(far, data, LINK_QUEUE_SIZE - size, &err));
		expect_bytes(far, data, size);
		expect_bytes(near, data, LINK_QUEUE_SIZE - size);
	}

	senders[0] = (struct sender){
		.link = near, .data = data, .size = LINK_FRAME_LIMIT + MIB, .count = 1
	};
	senders[1] = (struct sender){ .link = far, .data = data + 1, .size = 3 * MIB, .count = 2 };
	start_sending(&senders[0]);
	start_sending(&senders[1]);
	expect_bytes(far, data, LINK_FRAME_LIMIT + MIB);
	expect_bytes(near, data + 1, 3 * MIB);
	expect_bytes(near, data + 1, 3 * MIB);
	thread_join(&senders[0].thread);
	thread_join(&senders[1].thread);
	assert_in_range(link_bytes(near), 80 * MIB, 82 * MIB);

	link_close(near);
	assert_fails(receive_and_drop(far, KIB), -EPIPE, "closed the link");
	assert_int_equal(send_bytes(far, "", 0, &err), -EPIPE);
	free(data);
	finish();
}

static void threads_wait_for_a_reader_that_lags_for_leases(void **state)
{
	struct sender sender = { .data = pattern(MIB), .size = MIB, .count = 100, .closes = true };
	struct link *far;

	start(SHORT_LEASE);
	sender.link = dial();
	far = answer();
	ok(send_bytes(far, "never read", 10, &err));
	start_sending(&sender);
	sleep(2 * SHORT_LEASE + 1);
	assert_true(sender.sent < sender.count / 2);
	for (size_t i = 0; i < sender.count; i++)
		expect_bytes(far, sender.data, MIB);
	assert_int_equal(receive_and_drop(far, KIB), -EPIPE);
	thread_join(&sender.thread);
	assert_int_equal(sender.result, 0);
	free((void *)sender.data);
	finish();
}

static void threads_keep_an_idle_link_and_drop_a_silent_one(void **state)
{
	struct sender sender = { .data = pattern(MIB), .size = MIB, .count = SIZE_MAX };
	struct link *near, *far, *abandoned;
	struct tls_stream mute[2];

	start(SHORT_LEASE);
	near = dial();
	far = answer();
	ok(stream_greet(&mute[0], tuner, &our_hello));
	abandoned = answer();
	ok(stream_greet(&mute[1], tuner, &our_hello));
	sender.link = answer();
	start_sending(&sender);
	assert_fails(receive_and_drop(abandoned, KIB), -ETIMEDOUT, "silent for 1 s");
	thread_join(&sender.thread);
	assert_int_equal(sender.result, -ETIMEDOUT);

	sleep(SHORT_LEASE);
	ok(send_bytes(near, "still", 5, &err));
	expect_bytes(far, "still", 5);
	link_close(near);
	tls_stream_release(&mute[0]);
	tls_stream_release(&mute[1]);
	free((void *)sender.data);
	finish();
}

static void *abort_soon(void *link)
{
	usleep(200000);
	link_abort(link);
	return NULL;
}

static void threads_that_wait_are_freed_by_an_abort(void **state)
{
	struct sender sender = { .data = pattern(MIB), .size = MIB, .count = SIZE_MAX };
	struct thread aborter;
	struct link *far;

	start(LONG_LEASE);
	sender.link = dial();
	far = answer();
	start_sending(&sender);
	ok(thread_start(&aborter, "aborter", abort_soon, sender.link, &err));
	assert_int_equal(receive_and_drop(sender.link, KIB), -ECANCELED);
	thread_join(&sender.thread);
	thread_join(&aborter);
	assert_int_equal(sender.result, -ECANCELED);
	link_close(sender.link);
	link_abort(far);
	assert_int_equal(receive_and_drop(far, MIB), -ECANCELED);
	free((void *)sender.data);
	finish();
}

static void flood(void *data, struct link *link)
{
	send_all(&(struct sender){ .link = link, .data = data, .size = MIB, .count = SIZE_MAX });
}

static void threads_end_when_the_acceptor_closes(void **state)
{
	uint8_t *data = pattern(MIB);
	struct tls_stream stranger;
	struct link *near;

	start(LONG_LEASE);
	acceptor_close(acceptor);
	ok(acceptor_open(&acceptor, store, &endpoint, flood, data, &err));
	assert_fails(acceptor_open(&(struct acceptor *){ 0 }, store, &endpoint, flood, data, &err),
		     -EADDRINUSE, "cannot listen at 127.0.0.1:");
	stream_open(&stranger);
	near = dial();
	expect_bytes(near, data, MIB);
	acceptor_close(acceptor);
	acceptor = NULL;
	link_close(near);
	assert_fails(link_dial(&near, tuner, "store", &endpoint, &err), -ECONNREFUSED, "over TCP");
	tls_stream_release(&stranger);
	free(data);
	finish();
}

static void threads_refuse_callers_from_outside(void **state)
{
	struct credentials bare = { .tls = SSL_CTX_new(TLS_client_method()) };
	struct link *link;
	struct tls_stream stream;

	start(LONG_LEASE);
	ok(stream_greet(&stream, &bare, &our_hello));
	expect_warning("it showed no certificate");
	tls_stream_release(&stream);
	SSL_CTX_free(bare.tls);

	assert_fails(link_dial(&link, alien, "store", &endpoint, &err), -EKEYREJECTED,
		     "not of this cluster");
	expect_warning("it refused our certificate");
	SSL_CTX_set_verify(alien->tls, SSL_VERIFY_NONE, NULL);
	assert_true(link_dial(&link, alien, "store", &endpoint, &err) < 0);
	expect_warning("its certificate is not of this cluster");

	assert_fails(link_dial(&link, tuner, "other", &endpoint, &err), -EKEYREJECTED,
		     "the host at its address is store");
	assert_null(link);
	expect_warning("refused a caller at 127.0.0.1:");

	SSL_CTX_set_min_proto_version(tuner->tls, TLS1_2_VERSION);
	SSL_CTX_set_max_proto_version(tuner->tls, TLS1_2_VERSION);
	assert_int_equal(link_dial(&link, tuner, "store", &endpoint, &err), -EPROTONOSUPPORT);
	expect_warning("it does not speak TLS 1.3");
	finish();
}

static void versions_must_overlap(void **state)
{
	struct hello hello = our_hello;
	struct tls_stream stream;

	start(LONG_LEASE);
	hello.newest = 9;
	ok(stream_greet(&stream, tuner, &hello));
	answer();
	tls_stream_release(&stream);

	hello.oldest = 7;
	ok(stream_greet(&stream, tuner, &hello));
	expect_warning("versions 7 to 9 of the link protocol, and this host 2 to 2: upgrade this");
	tls_stream_release(&stream);

	hello.header.type = FRAME_DATA;
	ok(stream_greet(&stream, tuner, &hello));
	expect_warning("refused tuner at");
	tls_stream_release(&stream);
	finish();
}

static void bad_frames_are_refused(void **state)
{
	static const struct {
		struct {
			struct frame_header frame;
			struct message_header message;
			char text[8];
		} bytes;
		size_t most;
		int code;
		const char *message;
	} cases[] = {
		{ { { FRAME_DATA, LINK_FRAME_LIMIT + 1 } },
		  MIB,
		  ERROR_MALFORMED,
		  "oversized frame" },
		{ { { 99, 24 } }, MIB, ERROR_MALFORMED, "of type 99" },
		{ { { FRAME_HELLO, 8 } }, MIB, ERROR_MALFORMED, "malformed frame" },
		{ { { FRAME_HEARTBEAT, 24 } }, MIB, ERROR_MALFORMED, "malformed frame" },
		{ { { FRAME_DATA, 24 }, { 2, MIB + 1 } },
		  MIB,
		  ERROR_MALFORMED,
		  "limit of 1,048,576" },
		{ { { FRAME_DATA, 24 }, { UINT64_MAX, 1 } },
		  SIZE_MAX,
		  ERROR_MALFORMED,
		  "oversized" },
		{ { { FRAME_DATA, 24 }, { 0, 8 } }, MIB, ERROR_MALFORMED, "no name" },
		{ { { FRAME_DATA, 24 }, { MESSAGE_KIND_SIZE } },
		  MIB,
		  ERROR_MALFORMED,
		  "oversized" },
		{ { { FRAME_DATA, 24 }, { 8 }, "a\x1b[2Jbcd" }, MIB, ERROR_MALFORMED, "no name" },
		{ { { FRAME_DATA, 24 }, { 8 }, "ab\0cdefg" }, MIB, ERROR_MALFORMED, "no name" },
		{ { { FRAME_DATA, 24 }, { 2, 1ULL << 40 }, "ab" },
		  SIZE_MAX,
		  -ECONNRESET,
		  "within a message" },
		{ { { FRAME_DATA, 25 }, { 2, 7 }, "ab" }, MIB, -ECONNRESET, "within a frame" },
	};

	start(LONG_LEASE);
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct tls_stream stream;
		struct link *far;

		ok(stream_greet(&stream, tuner, &our_hello));
		far = answer();
		stream_send(&stream, &cases[i].bytes, sizeof(cases[i].bytes));
		shutdown(stream.fd, SHUT_WR);
		assert_fails(receive_and_drop(far, cases[i].most), cases[i].code, cases[i].message);
		assert_true(send_bytes(far, "", 0, &err) < 0);
		tls_stream_release(&stream);
	}
	finish();
}

static void a_callee_that_never_answers_is_given_up(void **state)
{
	struct link *link;
	int listener;

	start(SHORT_LEASE);
	acceptor_close(acceptor);
	acceptor = NULL;
	listener = ok(sockets_listen(&tcp_sockets, &endpoint, &err));
	assert_fails(link_dial(&link, tuner, "store", &endpoint, &err), -ETIMEDOUT, "handshake");
	close(listener);
	finish();
}

static void threads_for_idle_strangers_are_few_and_keep_no_member_out(void **state)
{
	static struct tls_stream strangers[80];
	struct link *near;

	start(20 * SHORT_LEASE);
	for (size_t i = 0; i < ARRAY_SIZE(strangers); i++)
		stream_open(&strangers[i]);
	near = dial();
	answer();
	expect_warning("too many callers");
	link_close(near);
	for (size_t i = 0; i < ARRAY_SIZE(strangers); i++)
		tls_stream_release(&strangers[i]);
	finish();
}

static int unseal(const json_t *sealed, const char *purpose, enum role roles, json_t *expected)
{
	struct identity signer;
	json_t *value;
	int ret = seal_open(store, purpose, sealed, roles, &value, &signer, &err);

	assert_true(ret ? !value : json_equal(value, expected) && !strcmp(signer.name, "tuner"));
	json_decref(value);
	return ret;
}

static void a_seal_holds_for_one_value_purpose_role_and_cluster(void **state)
{
	static const char *const fields[] = { "text", "certificate", "signature" };
	json_t *value = json_pack("{s[fis]}", "a", 0.1, 2, "é\n"), *sealed, *foreign;

	start(LONG_LEASE);
	sealed = seal_make(tuner, "ledger", value);
	foreign = seal_make(alien, "ledger", value);
	ok(unseal(sealed, "ledger", ROLE_TUNER | ROLE_ADMIN, value));
	assert_fails(unseal(sealed, "job", ROLE_TUNER, value), -EKEYREJECTED, "false");
	assert_fails(unseal(sealed, "ledger", ROLE_ADMIN, value), -EKEYREJECTED, "only tuner");
	assert_fails(unseal(foreign, "ledger", ROLE_TUNER, value), -EKEYREJECTED, "this cluster");
	assert_fails(unseal(value, "ledger", ROLE_TUNER, value), -EKEYREJECTED, "not signed");
	assert_int_equal(unseal(NULL, "ledger", ROLE_TUNER, value), -EKEYREJECTED);

	/* The last characters of base64 have bits that mean nothing. */
	for (size_t i = 0; i < ARRAY_SIZE(fields); i++) {
		char *text = (char *)json_string_value(json_object_get(sealed, fields[i]));

		for (; text[3]; text++) {
			char original = *text;

			*text = original == 'A' ? 'B' : 'A';
			assert_int_equal(unseal(sealed, "ledger", ROLE_TUNER, value),
					 -EKEYREJECTED);
			*text = original;
		}
	}
	json_decref(foreign);
	json_decref(sealed);
	json_decref(value);
	finish();
}

static void endpoints_are_read_and_written(void **state)
{
	static const char *const good[] = { "10.1.2.3:7433", "0.0.0.0:0", "[::]:65535",
					    "[fd00::1]:1" };
	static const char *const bad[] = { "",	    "a",    "a:",    ":1",    "a:65536",
					   "a:-1",  "a:1x", "::1:1", "[::1]", "[::1:1",
					   "a b:1", "a: 1", "[]:1" };

	for (size_t i = 0; i < ARRAY_SIZE(good); i++) {
		ok(endpoint_parse_numeric(&endpoint, good[i], &err));
		assert_string_equal(endpoint_text(&endpoint), good[i]);
		assert_int_equal(endpoint_is_wildcard(&endpoint), i == 1 || i == 2);
	}
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
		assert_int_equal(endpoint_parse(&endpoint, bad[i], &err), -EINVAL);
	ok(endpoint_parse(&endpoint, "localhost:1", &err));
	assert_int_equal(endpoint_parse_numeric(&endpoint, "localhost:1", &err), -EHOSTUNREACH);
}

RUN_TESTS(cmocka_unit_test(threads_exchange_messages_of_any_size),
	  cmocka_unit_test(threads_wait_for_a_reader_that_lags_for_leases),
	  cmocka_unit_test(threads_keep_an_idle_link_and_drop_a_silent_one),
	  cmocka_unit_test(threads_that_wait_are_freed_by_an_abort),
	  cmocka_unit_test(threads_end_when_the_acceptor_closes),
	  cmocka_unit_test(threads_refuse_callers_from_outside),
	  cmocka_unit_test(threads_for_idle_strangers_are_few_and_keep_no_member_out),
	  cmocka_unit_test(versions_must_overlap), cmocka_unit_test(bad_frames_are_refused),
	  cmocka_unit_test(a_callee_that_never_answers_is_given_up),
	  cmocka_unit_test(a_seal_holds_for_one_value_purpose_role_and_cluster),
	  cmocka_unit_test(endpoints_are_read_and_written))
