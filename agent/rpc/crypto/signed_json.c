// SPDX-License-Identifier: MIT
/* A value travels as text, since two versions of Jansson may print a number differently. */
#include "rpc/crypto/signed_json.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <string.h>

#include "base/encoding/base64.h"
#include "rpc/crypto/certificate.h"

#define SIGNATURE_SIZE 64

/* The same key signs TLS handshakes, and what it signs there starts with 64 spaces. */
static const char domain[] = "ndpipe seal 1";

static struct bytes message_to_sign(const char *purpose, const char *text)
{
	struct bytes message = { 0 };

	bytes_add(&message, domain, sizeof(domain));
	bytes_add(&message, purpose, strlen(purpose) + 1);
	bytes_add(&message, text, strlen(text));
	return message;
}

static json_t *sign(EVP_PKEY *key, const char *purpose, const char *text)
{
	struct bytes message = message_to_sign(purpose, text);
	EVP_MD_CTX *context = EVP_MD_CTX_new();
	uint8_t signature[SIGNATURE_SIZE];
	size_t size = sizeof(signature);
	bool done = context && !message.failed &&
		EVP_DigestSignInit(context, NULL, NULL, NULL, key) == 1 &&
		EVP_DigestSign(context, signature, &size, message.data, message.size) == 1;

	EVP_MD_CTX_free(context);
	bytes_release(&message);
	return done ? base64_encode(signature, size) : NULL;
}

json_t *seal_make(const struct credentials *credentials, const char *purpose, const json_t *value)
{
	char *text = json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY);
	uint8_t *certificate = NULL;
	int size = i2d_X509(SSL_CTX_get0_certificate(credentials->tls), &certificate);
	json_t *sealed = NULL;

	if (text && size > 0)
		sealed = json_pack("{ss so so}", "text", text, "certificate",
				   base64_encode(certificate, size), "signature",
				   sign(SSL_CTX_get0_privatekey(credentials->tls), purpose, text));
	OPENSSL_free(certificate);
	free(text);
	return sealed;
}

static X509 *decode_certificate(const char *encoded)
{
	struct bytes bytes = { 0 };
	X509 *certificate = NULL;

	if (base64_decode(&bytes, encoded))
		certificate = d2i_X509(NULL, &(const uint8_t *){ bytes.data }, (long)bytes.size);
	bytes_release(&bytes);
	return certificate;
}

static bool has_signed(X509 *signer, const char *purpose, const char *text, const char *encoded)
{
	struct bytes message = message_to_sign(purpose, text), signature = { 0 };
	EVP_MD_CTX *context = EVP_MD_CTX_new();
	bool valid = context && !message.failed && base64_decode(&signature, encoded) &&
		EVP_DigestVerifyInit(context, NULL, NULL, NULL, X509_get0_pubkey(signer)) == 1 &&
		EVP_DigestVerify(context, signature.data, signature.size, message.data,
				 message.size) == 1;

	EVP_MD_CTX_free(context);
	bytes_release(&signature);
	bytes_release(&message);
	return valid;
}

int seal_open(const struct credentials *credentials, const char *purpose, const json_t *sealed,
	      enum role roles, json_t **value, struct identity *signer, struct error *err)
{
	const char *text, *encoded, *signature;
	X509 *certificate = NULL;
	int ret;

	*value = NULL;
	if (!json_unpack((json_t *)sealed, "{ss ss ss}", "text", &text, "certificate", &encoded,
			 "signature", &signature))
		certificate = decode_certificate(encoded);
	ret = certificate ? certificate_verify(certificate, credentials->tls, signer, err) :
			    error_set(err, -EKEYREJECTED, "it is not signed");
	if (!ret && !has_signed(certificate, purpose, text, signature))
		ret = error_set(err, -EKEYREJECTED, "its signature is false");
	X509_free(certificate);
	ERR_clear_error();
	if (ret)
		return ret;
	if (!(signer->role & roles))
		return error_set(err, -EKEYREJECTED, "it is signed by %s, whose role is only %s",
				 signer->name, role_name(signer->role));
	*value = json_loads(text, JSON_DECODE_ANY, NULL);
	return *value ? 0 :
			error_set(err, -EKEYREJECTED, "what %s signed is not JSON", signer->name);
}
