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
	struct wire *wire = BIO_get_data(bio);
	ssize_t got = wire->sockets->receive(wire->fd, data, size, 0);

	BIO_clear_retry_flags(bio);
	if (got > 0) {
		wire->bytes += got;
		wire->heard_at = clock_seconds();
	} else if (got && (errno == EAGAIN || errno == EINTR)) {
		BIO_set_retry_read(bio);
	} else {
		wire->read_failure = got ? negative_errno() : -EPIPE;
	}
	return (int)got;
}

/* Many records then leave in one call, and a failure to send does not stop TLS from reading. */
static int bio_write(BIO *bio, const char *data, int size)
{
	struct wire *wire = BIO_get_data(bio);

	bytes_add(&wire->ciphertext, data, size);
	return wire->ciphertext.failed ? -1 : size;
}

static long bio_control(BIO *bio, int command, long number, void *pointer)
{
	return command == BIO_CTRL_FLUSH;
}

static void make_bio_method(void)
{
	bio_method = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "wire");
	if (!bio_method)
		return;
	BIO_meth_set_read(bio_method, bio_read);
	BIO_meth_set_write(bio_method, bio_write);
	BIO_meth_set_ctrl(bio_method, bio_control);
}

int wire_init(struct wire *wire, struct error *err)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	int ret;

	pthread_once(&once, make_bio_method);
	*wire = (struct wire){ .fd = -1 };
	ret = waiter_init(&wire->waiter, err);
	return ret || bio_method ? ret : error_memory(err);
}

void wire_disconnect(struct wire *wire)
{
	if (wire->fd >= 0)
		wire->sockets->close(wire->fd);
	wire->fd = -1;
}

void wire_release(struct wire *wire)
{
	wire_disconnect(wire);
	SSL_free(wire->tls);
	bytes_release(&wire->ciphertext);
	waiter_release(&wire->waiter);
}

static int finish_connecting(struct wire *wire, double deadline)
{
	struct pollfd ready = { .fd = wire->fd, .events = POLLOUT };
	int cause = 0;

	while (!ready.revents) {
		if (clock_seconds() >= deadline)
			return -ETIMEDOUT;
		waiter_wait(&wire->waiter, wire->sockets, &ready, 1, deadline);
	}
	wire->sockets->get_option(wire->fd, SOL_SOCKET, SO_ERROR, &cause,
				  &(socklen_t){ sizeof(cause) });
	if (cause)
		return -cause;
	return ready.revents & POLLERR ? -ECONNREFUSED : 0;
}

int wire_connect(struct wire *wire, const struct socket_operations *sockets,
		 const struct endpoint *endpoint, double deadline, struct error *err)
{
	const struct sockaddr *address = (const struct sockaddr *)&endpoint->address;
	int ret = 0;

	wire->sockets = sockets;
	wire->fd = sockets->open(address->sa_family);
	if (wire->fd < 0 || sockets->connect(wire->fd, address, endpoint_size(endpoint)))
		ret = errno == EINPROGRESS ? finish_connecting(wire, deadline) : negative_errno();
	if (!ret)
		return 0;
	wire_disconnect(wire);
	return error_code(err, ret, "cannot connect to %s over %s", endpoint_text(endpoint),
			  sockets->title);
}

/* Why a TLS call returned @result; zero if it only needs more bytes. */
static int explain(struct wire *wire, int result, struct error *err)
{
	int kind = SSL_get_error(wire->tls, result), cause = ERR_GET_REASON(ERR_peek_error());
	const char *reason;

	if (kind == SSL_ERROR_WANT_READ)
		return 0;
	reason = openssl_reason();
	if (kind == SSL_ERROR_ZERO_RETURN)
		return error_set(err, -EPIPE, "it closed the link");
	if (wire->read_failure == -EPIPE)
		return error_set(err, -EPIPE, "the link ended abruptly");
	if (wire->read_failure)
		return error_code(err, wire->read_failure, "the link broke");
	if (SSL_get_verify_result(wire->tls) != X509_V_OK)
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

int wire_shake_hands(struct wire *wire, const struct credentials *credentials, bool calling,
		     double deadline, struct identity *peer, struct error *err)
{
	BIO *bio;
	int ret;

	wire->tls = SSL_new(credentials->tls);
	bio = wire->tls ? BIO_new(bio_method) : NULL;
	if (!bio)
		return error_memory(err);
	BIO_set_data(bio, wire);
	BIO_set_init(bio, 1);
	SSL_set_bio(wire->tls, bio, bio);

	ERR_clear_error();
	while ((ret = calling ? SSL_connect(wire->tls) : SSL_accept(wire->tls)) != 1) {
		ret = explain(wire, ret, err);
		if (!ret)
			ret = wire_await(wire, deadline, err);
		if (ret) {
			wire_flush(wire); /* the alert that says why */
			return ret;
		}
	}
	return certificate_identify(SSL_get0_peer_certificate(wire->tls), peer, err);
}

ssize_t wire_read(struct wire *wire, void *data, size_t size, struct error *err)
{
	size_t got;

	return SSL_read_ex(wire->tls, data, size, &got) ? (ssize_t)got : explain(wire, 0, err);
}

int wire_write(struct wire *wire, struct slice data, struct error *err)
{
	size_t put;

	if (SSL_write_ex(wire->tls, data.data, data.size, &put))
		return 0;
	return error_set(err, -EIO, "TLS failed: %s", openssl_reason());
}

void wire_say_goodbye(struct wire *wire)
{
	if (!(SSL_get_shutdown(wire->tls) & SSL_SENT_SHUTDOWN))
		SSL_shutdown(wire->tls);
	ERR_clear_error();
}

bool wire_flush(struct wire *wire)
{
	while (wire->flushed < wire->ciphertext.size && !wire->write_failure) {
		ssize_t put =
			wire->sockets->send(wire->fd, wire->ciphertext.data + wire->flushed,
					    wire->ciphertext.size - wire->flushed, MSG_NOSIGNAL);

		if (put < 0 && errno != EAGAIN && errno != EINTR) {
			wire->write_failure = negative_errno();
		} else if (put <= 0) {
			return false;
		} else {
			wire->flushed += put;
			wire->bytes += put;
		}
	}
	wire->flushed = wire->ciphertext.size = 0;
	return true;
}

void wire_wait(struct wire *wire, bool reading, double deadline)
{
	struct pollfd ready = { .fd = wire->fd, .events = reading ? POLLIN : 0 };

	if (wire->ciphertext.size)
		ready.events |= POLLOUT;
	waiter_wait(&wire->waiter, wire->sockets, &ready, 1, deadline);
}

int wire_await(struct wire *wire, double deadline, struct error *err)
{
	if (wire->aborted)
		return error_aborted(err);
	if (clock_seconds() >= deadline)
		return error_set(err, -ETIMEDOUT, "it did not finish the handshake in time");
	wire_flush(wire);
	wire_wait(wire, true, deadline);
	return 0;
}
