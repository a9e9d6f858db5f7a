// SPDX-License-Identifier: MIT
#include "rpc/crypto/certificate.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/rand.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <string.h>

#define SERIAL_BYTES (SERIAL_SIZE / 2)

const char *openssl_reason(void)
{
	const char *reason = ERR_reason_error_string(ERR_peek_error());

	ERR_clear_error();
	return reason ?: "no reason was given";
}

static bool add_to_subject(X509 *certificate, int field, const char *text)
{
	return X509_NAME_add_entry_by_NID(X509_get_subject_name(certificate), field, MBSTRING_ASC,
					  (const uint8_t *)text, -1, -1, 0);
}

static bool add_extension(X509 *certificate, int kind, const char *text)
{
	X509_EXTENSION *extension = X509V3_EXT_nconf_nid(NULL, NULL, kind, text);
	bool added = extension && X509_add_ext(certificate, extension, -1);

	X509_EXTENSION_free(extension);
	return added;
}

/* It is valid at any date, so that a host whose clock is wrong can still take part. */
static bool begin(struct keypair *pair, const char *name)
{
	X509 *certificate = pair->certificate = X509_new();
	uint8_t serial[SERIAL_BYTES];

	pair->key = EVP_PKEY_Q_keygen(NULL, NULL, "ED25519");
	if (!certificate || !pair->key || RAND_bytes(serial, sizeof(serial)) != 1)
		return false;
	serial[0] = (serial[0] & 0x3f) | 0x40; /* positive, and of full length */
	return X509_set_version(certificate, X509_VERSION_3) &&
		ASN1_STRING_set(X509_get_serialNumber(certificate), serial, sizeof(serial)) &&
		ASN1_TIME_set_string_X509(X509_getm_notBefore(certificate), "19700101000000Z") &&
		ASN1_TIME_set_string_X509(X509_getm_notAfter(certificate), "99991231235959Z") &&
		X509_set_pubkey(certificate, pair->key) &&
		add_to_subject(certificate, NID_commonName, name);
}

static bool sign(X509 *certificate, const struct keypair *issuer)
{
	return X509_set_issuer_name(certificate, X509_get_subject_name(issuer->certificate)) &&
		X509_sign(certificate, issuer->key, NULL);
}

static int cannot_make(struct error *err)
{
	return error_set(err, -EIO, "cannot make a certificate: %s", openssl_reason());
}

int keypair_make_root(struct keypair *pair, const char *title, const char *other_names,
		      struct error *err)
{
	if (!begin(pair, title) ||
	    !add_extension(pair->certificate, NID_basic_constraints,
			   "critical,CA:TRUE,pathlen:0") ||
	    (other_names && !add_extension(pair->certificate, NID_subject_alt_name, other_names)) ||
	    !sign(pair->certificate, pair))
		return cannot_make(err);
	return 0;
}

int keypair_make_host(struct keypair *pair, const struct keypair *authority,
		      struct identity *identity, struct error *err)
{
	char user[sizeof("email:@") + NODE_NAME_SIZE + SERIAL_SIZE];

	if (!begin(pair, identity->name) ||
	    !add_to_subject(pair->certificate, NID_organizationalUnitName,
			    role_name(identity->role)) ||
	    certificate_identify(pair->certificate, identity, err))
		return cannot_make(err);

	/* NATS finds its user by this, and so tells two certificates of one name apart. */
	snprintf(user, sizeof(user), "email:%s@%s", identity->name, identity->serial);
	if (!add_extension(pair->certificate, NID_subject_alt_name, user) ||
	    !sign(pair->certificate, authority))
		return cannot_make(err);
	return 0;
}

X509 *certificate_parse(const char *pem)
{
	BIO *text = BIO_new_mem_buf(pem, -1);
	X509 *certificate = text ? PEM_read_bio_X509(text, NULL, NULL, "") : NULL;

	BIO_free(text);
	ERR_clear_error();
	return certificate;
}

int keypair_parse(struct keypair *pair, const char *certificate_pem, const char *key_pem,
		  struct error *err)
{
	BIO *text = BIO_new_mem_buf(key_pem, -1);
	bool matched;

	/* The empty password keeps OpenSSL from asking for one. */
	pair->key = text ? PEM_read_bio_PrivateKey(text, NULL, NULL, "") : NULL;
	pair->certificate = certificate_parse(certificate_pem);
	BIO_free(text);
	if (!pair->key || !pair->certificate)
		return error_set(err, -EINVAL, "the %s is damaged",
				 pair->key ? "certificate" : "key");
	matched = X509_check_private_key(pair->certificate, pair->key);
	ERR_clear_error();
	return matched ? 0 : error_set(err, -EINVAL, "the key is not that of the certificate");
}

void keypair_release(struct keypair *pair)
{
	X509_free(pair->certificate);
	EVP_PKEY_free(pair->key);
}

int certificate_identify(const X509 *certificate, struct identity *identity, struct error *err)
{
	const ASN1_INTEGER *serial = X509_get0_serialNumber(certificate);
	const X509_NAME *subject = X509_get_subject_name(certificate);
	char role[16] = "";

	*identity = (struct identity){ 0 };
	X509_NAME_get_text_by_NID(subject, NID_commonName, identity->name, sizeof(identity->name));
	X509_NAME_get_text_by_NID(subject, NID_organizationalUnitName, role, sizeof(role));
	identity->role = role_from_name(role);
	if (!identity->role || !node_name_valid(identity->name) ||
	    ASN1_STRING_length(serial) != SERIAL_BYTES)
		return error_set(err, -EKEYREJECTED, "the certificate is not a host's");
	for (size_t i = 0; i < SERIAL_BYTES; i++)
		sprintf(identity->serial + 2 * i, "%02x", ASN1_STRING_get0_data(serial)[i]);
	return 0;
}

int certificate_verify(X509 *certificate, SSL_CTX *tls, struct identity *identity,
		       struct error *err)
{
	X509_STORE_CTX *check = X509_STORE_CTX_new();
	bool trusted = check &&
		X509_STORE_CTX_init(check, SSL_CTX_get_cert_store(tls), certificate, NULL) &&
		X509_verify_cert(check) == 1;

	X509_STORE_CTX_free(check);
	ERR_clear_error();
	if (!trusted)
		return error_set(err, -EKEYREJECTED, "the certificate is not of this cluster");
	return certificate_identify(certificate, identity, err);
}
