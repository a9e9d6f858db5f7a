// SPDX-License-Identifier: MIT
#include "rpc/link/tls_stream.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <pthread.h>

#include "base/clock.h"
#include "rpc/crypto/certificate.h"

static BIO_METHOD *bio_method;

static int bio_read(BIO *bio, char *data, int size)
{
	struct tls_stream *stream = BIO_get_data(bio);
	ssize_t got = stream->sockets->receive(stream->fd, data, size, 0);

	BIO_clear_retry_flags(bio);
	if (got > 0) {
		stream->bytes += got;
		stream->heard_at = clock_seconds();
	} else if (got && (errno == EAGAIN || errno == EINTR)) {
		BIO_set_retry_read(bio);
	} else {
		stream->read_failure = got ? negative_errno() : -EPIPE;
	}
	return (int)got;
}

/* Many records then leave in one call, and a failure to send does not stop TLS from reading. */
static int bio_write(BIO *bio, const char *data, int size)
{
	struct tls_stream *stream = BIO_get_data(bio);

	bytes_add(&stream->ciphertext, data, size);
	return stream->ciphertext.failed ? -1 : size;
}

static long bio_control(BIO *bio, int command, long number, void *pointer)
{
	return command == BIO_CTRL_FLUSH;
}

static void make_bio_method(void)
{
	bio_method = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "stream");
	if (!bio_method)
		return;
	BIO_meth_set_read(bio_method, bio_read);
	BIO_meth_set_write(bio_method, bio_write);
	BIO_meth_set_ctrl(bio_method, bio_control);
}

int tls_stream_init(struct tls_stream *stream, struct error *err)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	int ret;

	pthread_once(&once, make_bio_method);
	*stream = (struct tls_stream){ .fd = -1 };
	ret = waiter_init(&stream->waiter, err);
	return ret || bio_method ? ret : error_memory(err);
}

void tls_stream_disconnect(struct tls_stream *stream)
{
	if (stream->fd >= 0)
		stream->sockets->close(stream->fd);
	stream->fd = -1;
}

void tls_stream_release(struct tls_stream *stream)
{
	tls_stream_disconnect(stream);
	SSL_free(stream->tls);
	bytes_release(&stream->ciphertext);
	waiter_release(&stream->waiter);
}

static int finish_connecting(struct tls_stream *stream, double deadline)
{
	struct pollfd ready = { .fd = stream->fd, .events = POLLOUT };
	int cause = 0;

	while (!ready.revents) {
		if (clock_seconds() >= deadline)
			return -ETIMEDOUT;
		waiter_wait(&stream->waiter, stream->sockets, &ready, 1, deadline);
	}
	stream->sockets->get_option(stream->fd, SOL_SOCKET, SO_ERROR, &cause,
				    &(socklen_t){ sizeof(cause) });
	if (cause)
		return -cause;
	return ready.revents & POLLERR ? -ECONNREFUSED : 0;
}

int tls_stream_connect(struct tls_stream *stream, const struct socket_operations *sockets,
		       const struct endpoint *endpoint, double deadline, struct error *err)
{
	const struct sockaddr *address = (const struct sockaddr *)&endpoint->address;
	int ret = 0;

	stream->sockets = sockets;
	stream->fd = sockets->open(address->sa_family);
	if (stream->fd < 0 || sockets->connect(stream->fd, address, endpoint_size(endpoint)))
		ret = errno == EINPROGRESS ? finish_connecting(stream, deadline) : negative_errno();
	if (!ret)
		return 0;
	tls_stream_disconnect(stream);
	return error_code(err, ret, "cannot connect to %s over %s", endpoint_text(endpoint),
			  sockets->title);
}

/* Why a TLS call returned @result; zero if it only needs more bytes. */
static int explain(struct tls_stream *stream, int result, struct error *err)
{
	int kind = SSL_get_error(stream->tls, result), cause = ERR_GET_REASON(ERR_peek_error());
	const char *reason;

	if (kind == SSL_ERROR_WANT_READ)
		return 0;
	reason = openssl_reason();
	if (kind == SSL_ERROR_ZERO_RETURN)
		return error_set(err, -EPIPE, "it closed the link");
	if (stream->read_failure == -EPIPE)
		return error_set(err, -EPIPE, "the link ended abruptly");
	if (stream->read_failure)
		return error_code(err, stream->read_failure, "the link broke");
	if (SSL_get_verify_result(stream->tls) != X509_V_OK)
		return error_set(err, -EKEYREJECTED, "its certificate is not of this cluster");
	switch (cause) {
	case SSL_R_PEER_DID_NOT_RETURN_A_CERTIFICATE:
		return error_set(err, -EKEYREJECTED, "it showed no certificate");
	case SSL_R_TLSV1_ALERT_UNKNOWN_CA:
	case SSL_R_TLSV1_ALERT_DECRYPT_ERROR:
	case SSL_R_SSLV3_ALERT_BAD_CERTIFICATE:
		return error_set(err, -EKEYREJECTED, "it refused our certificate");
	case SSL_R_UNSUPPORTED_PROTOCOL:
	case SSL_R_TLSV1_ALERT_PROTOCOL_VERSION:
	case SSL_R_WRONG_VERSION_NUMBER:
		return error_set(err, -EPROTONOSUPPORT, "it does not speak TLS 1.3");
	default:
		return error_set(err, -ECONNABORTED, "TLS failed: %s", reason);
	}
}

int tls_stream_handshake(struct tls_stream *stream, const struct credentials *credentials,
			 bool calling, double deadline, struct identity *peer, struct error *err)
{
	BIO *bio;
	int ret;

	stream->tls = SSL_new(credentials->tls);
	bio = stream->tls ? BIO_new(bio_method) : NULL;
	if (!bio)
		return error_memory(err);
	BIO_set_data(bio, stream);
	BIO_set_init(bio, 1);
	SSL_set_bio(stream->tls, bio, bio);

	ERR_clear_error();
	while ((ret = calling ? SSL_connect(stream->tls) : SSL_accept(stream->tls)) != 1) {
		ret = explain(stream, ret, err);
		if (!ret)
			ret = tls_stream_await(stream, deadline, err);
		if (ret) {
			tls_stream_flush(stream); /* the alert that says why */
			return ret;
		}
	}
	return certificate_identify(SSL_get0_peer_certificate(stream->tls), peer, err);
}

ssize_t tls_stream_read(struct tls_stream *stream, void *data, size_t size, struct error *err)
{
	size_t got;

	return SSL_read_ex(stream->tls, data, size, &got) ? (ssize_t)got : explain(stream, 0, err);
}

int tls_stream_write(struct tls_stream *stream, struct slice data, struct error *err)
{
	size_t put;

	if (SSL_write_ex(stream->tls, data.data, data.size, &put))
		return 0;
	return error_set(err, -EIO, "TLS failed: %s", openssl_reason());
}

void tls_stream_shut_down(struct tls_stream *stream)
{
	if (!(SSL_get_shutdown(stream->tls) & SSL_SENT_SHUTDOWN))
		SSL_shutdown(stream->tls);
	ERR_clear_error();
}

bool tls_stream_flush(struct tls_stream *stream)
{
	while (stream->flushed < stream->ciphertext.size && !stream->write_failure) {
		ssize_t put = stream->sockets->send(
			stream->fd, stream->ciphertext.data + stream->flushed,
			stream->ciphertext.size - stream->flushed, MSG_NOSIGNAL);

		if (put < 0 && errno != EAGAIN && errno != EINTR) {
			stream->write_failure = negative_errno();
		} else if (put <= 0) {
			return false;
		} else {
			stream->flushed += put;
			stream->bytes += put;
		}
	}
	stream->flushed = stream->ciphertext.size = 0;
	return true;
}

void tls_stream_wait(struct tls_stream *stream, bool reading, double deadline)
{
	struct pollfd ready = { .fd = stream->fd, .events = reading ? POLLIN : 0 };

	if (stream->ciphertext.size)
		ready.events |= POLLOUT;
	waiter_wait(&stream->waiter, stream->sockets, &ready, 1, deadline);
}

int tls_stream_await(struct tls_stream *stream, double deadline, struct error *err)
{
	if (stream->aborted)
		return error_aborted(err);
	if (clock_seconds() >= deadline)
		return error_set(err, -ETIMEDOUT, "it did not finish the handshake in time");
	tls_stream_flush(stream);
	tls_stream_wait(stream, true, deadline);
	return 0;
}
