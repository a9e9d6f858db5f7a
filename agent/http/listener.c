// SPDX-License-Identifier: MIT
#include "http/listener.h"

#include <netinet/in.h>
#include <openssl/pem.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "http/auth/tokens.h"

#define BLANKS " \t\r\n"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define SHORT_TOKEN 16
#define BACKLOG 1024

int http_listener_parse_token(struct digest *token, const char *text, size_t size,
			      struct error *err)
{
	size_t length = 0;

	if (strlen(text) != size)
		return error_set(err, -EINVAL,
				 "this is not plain text: save it as UTF-8, not as UTF-16");
	if (!strncmp(text, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)))
		text += strlen(BYTE_ORDER_MARK);
	text += strspn(text, BLANKS);
	if (!*text)
		return error_set(err, -EINVAL,
				 "it holds no token: 'openssl rand -hex 32' makes one");

	while (text[length] > ' ' && text[length] <= '~')
		length++;
	if (text[length + strspn(text + length, BLANKS)] || length > TOKEN_LIMIT)
		return error_set(err, -EINVAL,
				 "a token is one word of up to %d letters, digits and other ASCII "
				 "signs, with nothing else in its file",
				 TOKEN_LIMIT);
	return digest_memory(token, text, length) ? error_memory(err) : (int)length;
}

static int load_token(struct http_listener *listener, const char *path, struct error *err)
{
	size_t size;
	char *text;
	int ret = file_load(path, MIB, &text, &size, err);

	if (ret)
		return ret;
	ret = http_listener_parse_token(&listener->token, text, size, err);
	free(text);
	if (ret < 0)
		return error_wrap(err, ret, "%s", path);
	if (ret < SHORT_TOKEN)
		log_warning("the token in %s is short enough to be guessed: "
			    "'openssl rand -hex 32' makes a good one",
			    path);
	return 0;
}

static int make_token(const char *path, struct error *err)
{
	char hex[DIGEST_HEX_SIZE];
	struct draft draft;
	int ret;

	ret = token_generate(hex, err);
	if (ret)
		return ret;
	ret = draft_open(&draft, path, err);
	if (!ret && fchmod(fileno(draft.stream), 0600))
		ret = error_errno(err, "cannot write %s", path);
	if (!ret) {
		fprintf(draft.stream, "%s\n", hex);
		ret = draft_commit(&draft, err);
	}
	draft_abandon(&draft);
	return ret;
}

int http_listener_find_token(struct http_listener *listener, const char *state, struct error *err)
{
	char path[PATH_MAX];
	int ret;

	if (!digest_equal(&listener->token, &(struct digest){ 0 }))
		return 0;
	ret = path_format(path, err, "%s/" TOKEN_FILE, state);
	if (!ret && access(path, F_OK))
		ret = make_token(path, err);
	if (ret)
		return ret;
	ret = load_token(listener, path, err);
	if (!ret)
		log_note("the token for HTTP is in %s", path);
	return ret;
}

/* libmicrohttpd would only say that it cannot start. */
static int check_pair(const struct http_listener *listener,
		      const struct http_listener_options *options, struct error *err)
{
	BIO *certificate_text = BIO_new_mem_buf(listener->certificate, -1),
	    *key_text = BIO_new_mem_buf(listener->key, -1);
	X509 *certificate = PEM_read_bio_X509(certificate_text, NULL, NULL, "");
	EVP_PKEY *key = PEM_read_bio_PrivateKey(key_text, NULL, NULL, "");
	int ret = 0;

	if (!certificate)
		ret = error_set(err, -EINVAL, "%s holds no certificate in PEM form",
				options->certificate);
	else if (!key)
		ret = error_set(err, -EINVAL,
				"%s holds no private key in PEM form, or one with a passphrase",
				options->key);
	else if (!X509_check_private_key(certificate, key))
		ret = error_set(err, -EINVAL, "%s is not the key of %s", options->key,
				options->certificate);
	EVP_PKEY_free(key);
	X509_free(certificate);
	BIO_free(key_text);
	BIO_free(certificate_text);
	return ret;
}

static int load_pair(struct http_listener *listener, const struct http_listener_options *options,
		     struct error *err)
{
	size_t size;
	int ret;

	if (!options->certificate != !options->key)
		return error_set(err, -EINVAL, "--tls-cert and --tls-key go together");
	if (!options->key)
		return 0;
	ret = file_load(options->certificate, MIB, &listener->certificate, &size, err);
	if (ret)
		return ret;
	ret = file_load(options->key, MIB, &listener->key, &size, err);
	if (ret)
		return ret;
	return check_pair(listener, options, err);
}

static int parse_address(struct endpoint *endpoint, const char *text, struct error *err)
{
	const char *port = text + (*text == ':');
	char whole[32];

	if (!*port || strlen(port) > strlen("65535") || port[strspn(port, "0123456789")])
		return endpoint_parse(endpoint, text, err);
	snprintf(whole, sizeof(whole), "127.0.0.1:%.5s", port);
	return endpoint_parse(endpoint, whole, err);
}

static bool is_loopback(const struct endpoint *endpoint)
{
	const struct sockaddr_in *four = (const void *)&endpoint->address;
	const struct sockaddr_in6 *six = (const void *)&endpoint->address;

	if (endpoint->address.ss_family == AF_INET6)
		return IN6_IS_ADDR_LOOPBACK(&six->sin6_addr);
	return ntohl(four->sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

static int start_listening(struct http_listener *listener, struct error *err)
{
	struct sockaddr *address = (struct sockaddr *)&listener->endpoint.address;
	int ret, fd = socket(address->sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	socklen_t size = endpoint_size(&listener->endpoint);

	if (fd >= 0 && !setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)) &&
	    !bind(fd, address, size) && !listen(fd, BACKLOG) && !getsockname(fd, address, &size)) {
		listener->socket = fd;
		return 0;
	}
	ret = error_errno(err, "cannot listen for HTTP on %s", endpoint_text(&listener->endpoint));
	if (fd >= 0)
		close(fd);
	return ret;
}

int http_listener_open(struct http_listener *listener, const struct http_listener_options *options,
		       struct error *err)
{
	int ret;

	*listener = (struct http_listener){ .socket = -1 };
	if (options->shut)
		return 0;
	ret = parse_address(&listener->endpoint, options->address ?: DEFAULT_HTTP_ADDRESS, err);
	if (ret)
		return ret;
	ret = load_pair(listener, options, err);
	if (!ret && options->token_file)
		ret = load_token(listener, options->token_file, err);
	if (ret)
		return ret;

	ret = start_listening(listener, err);
	if (ret && !options->address) {
		log_warning("%s; going on without (see --http and --no-http)", err->message);
		return 0;
	}
	if (!ret && !listener->key && !is_loopback(&listener->endpoint))
		log_warning("without --tls-cert, the token and the photos "
			    "cross the network unencrypted");
	return ret;
}

void http_listener_close(struct http_listener *listener)
{
	if (listener->socket >= 0)
		close(listener->socket);
	free(listener->certificate);
	free(listener->key);
	*listener = (struct http_listener){ .socket = -1 };
}
