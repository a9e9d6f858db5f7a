/* SPDX-License-Identifier: MIT */
/* Ed25519 certificates. A host's has its name in CN and its role in OU. None expires. */
#pragma once

#include <openssl/x509.h>

#include "rpc/crypto/credentials.h"

/* Starts zeroed. After a failure too, call keypair_release(). */
struct keypair {
	X509 *certificate;
	EVP_PKEY *key;
};

/* One that signs itself. @other_names is NULL, or a list such as "DNS:a,IP:10.0.0.1". */
int keypair_make_root(struct keypair *pair, const char *title, const char *other_names,
		      struct error *err);

/* For the name and role in @identity, whose serial is filled in. */
int keypair_make_host(struct keypair *pair, const struct keypair *authority,
		      struct identity *identity, struct error *err);

int keypair_parse(struct keypair *pair, const char *certificate_pem, const char *key_pem,
		  struct error *err);
void keypair_release(struct keypair *pair);

/* NULL unless @pem holds one. */
X509 *certificate_parse(const char *pem);

/* Fails with -EKEYREJECTED unless it is a host's. It does not check the signature. */
int certificate_identify(const X509 *certificate, struct identity *identity, struct error *err);

/* The same, but it must also come from the authority that @tls trusts. */
int certificate_verify(X509 *certificate, SSL_CTX *tls, struct identity *identity,
		       struct error *err);

/* Why OpenSSL has just failed on this thread. It clears the thread's errors. */
const char *openssl_reason(void);
