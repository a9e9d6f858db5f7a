// SPDX-License-Identifier: MIT
/* AES-256-GCM, under an HMAC of the purpose by the host's key. A value is nonce, text and tag. */
#include "rpc/crypto/encrypt_stored_values.h"

#include <openssl/err.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>
#include <openssl/ssl.h>
#include <string.h>

#include "base/encoding/base64.h"

#define KEY_BYTES 32
#define NONCE_BYTES 12
#define TAG_BYTES 16

/* NULL on failure. */
static EVP_CIPHER_CTX *start(const struct credentials *credentials, const char *purpose,
			     const uint8_t *nonce, bool encrypt)
{
	EVP_PKEY *own = SSL_CTX_get0_privatekey(credentials->tls);
	EVP_CIPHER_CTX *context = EVP_CIPHER_CTX_new();
	uint8_t secret[KEY_BYTES], key[KEY_BYTES];
	size_t size = sizeof(secret);
	bool started = context && EVP_PKEY_get_raw_private_key(own, secret, &size) == 1 &&
		HMAC(EVP_sha256(), secret, (int)size, (const uint8_t *)purpose, strlen(purpose),
		     key, NULL) &&
		EVP_CipherInit_ex(context, EVP_aes_256_gcm(), NULL, key, nonce, encrypt) == 1;

	OPENSSL_cleanse(secret, sizeof(secret));
	OPENSSL_cleanse(key, sizeof(key));
	if (started)
		return context;
	EVP_CIPHER_CTX_free(context);
	return NULL;
}

json_t *cipher_encrypt(const struct credentials *credentials, const char *purpose,
		       struct slice plain)
{
	size_t size = NONCE_BYTES + plain.size + TAG_BYTES;
	EVP_CIPHER_CTX *context = NULL;
	uint8_t *whole = malloc(size), *text, *tag;
	json_t *value = NULL;
	int written;

	if (!whole || RAND_bytes(whole, NONCE_BYTES) != 1)
		goto out;
	text = whole + NONCE_BYTES;
	tag = text + plain.size;
	context = start(credentials, purpose, whole, true);
	if (context &&
	    EVP_EncryptUpdate(context, text, &written, plain.data, (int)plain.size) == 1 &&
	    EVP_EncryptFinal_ex(context, tag, &written) == 1 &&
	    EVP_CIPHER_CTX_ctrl(context, EVP_CTRL_AEAD_GET_TAG, TAG_BYTES, tag) == 1)
		value = base64_encode(whole, size);
out:
	EVP_CIPHER_CTX_free(context);
	free(whole);
	return value;
}

int cipher_decrypt(const struct credentials *credentials, const char *purpose, const json_t *value,
		   struct bytes *plain, struct error *err)
{
	EVP_CIPHER_CTX *context = NULL;
	struct bytes whole = { 0 };
	int size, written, ret = 0;
	uint8_t *text;

	if (!base64_decode(&whole, json_string_value(value) ?: "") ||
	    whole.size < NONCE_BYTES + TAG_BYTES) {
		ret = whole.failed ? error_memory(err) : 0;
		goto out;
	}
	text = whole.data + NONCE_BYTES;
	size = (int)whole.size - NONCE_BYTES - TAG_BYTES;
	context = start(credentials, purpose, whole.data, false);
	if (!context) {
		ret = error_memory(err);
		goto out;
	}
	if (EVP_DecryptUpdate(context, text, &written, text, size) != 1 ||
	    EVP_CIPHER_CTX_ctrl(context, EVP_CTRL_AEAD_SET_TAG, TAG_BYTES, text + size) != 1 ||
	    EVP_DecryptFinal_ex(context, text + size, &written) != 1)
		goto out;
	bytes_add(plain, text, size);
	ret = plain->failed ? error_memory(err) : 1;
out:
	ERR_clear_error();
	EVP_CIPHER_CTX_free(context);
	bytes_release(&whole);
	return ret;
}
