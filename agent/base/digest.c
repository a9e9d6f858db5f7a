// SPDX-License-Identifier: MIT
#include "base/digest.h"

#include <openssl/evp.h>
#include <string.h>
#include <sys/stat.h>

#include "base/file.h"

#define SHA1_SIZE ((size_t)20)

static const char hex_digits[] = "0123456789abcdef";

int digest_memory(struct digest *digest, const void *data, size_t size)
{
	return EVP_Digest(data, size, digest->bytes, NULL, EVP_sha256(), NULL) ? 0 : -ENOMEM;
}

static int hash_file(struct digest *digest, const EVP_MD *kind, bool as_git_blob, int fd)
{
	char chunk[64 * KIB];
	EVP_MD_CTX *context;
	struct stat info;
	int ret = 0;

	if (fstat(fd, &info))
		return negative_errno();
	context = EVP_MD_CTX_new();
	if (!context || !EVP_DigestInit(context, kind)) {
		EVP_MD_CTX_free(context);
		return -ENOMEM;
	}
	if (as_git_blob)
		EVP_DigestUpdate(
			context, chunk,
			snprintf(chunk, sizeof(chunk), "blob %jd", (intmax_t)info.st_size) + 1);
	for (off_t at = 0; !ret && at < info.st_size; at += sizeof(chunk)) {
		size_t size = MIN(sizeof(chunk), (size_t)(info.st_size - at));

		ret = file_read_at(fd, chunk, size, at);
		EVP_DigestUpdate(context, chunk, size);
	}
	EVP_DigestFinal(context, digest->bytes, NULL);
	EVP_MD_CTX_free(context);
	return ret;
}

int digest_file(struct digest *digest, int fd)
{
	return hash_file(digest, EVP_sha256(), false, fd);
}

int digest_git_blob(char hex[DIGEST_HEX_SIZE], int fd)
{
	struct digest digest = { 0 };
	int ret = hash_file(&digest, EVP_sha1(), true, fd);

	digest_to_hex(&digest, hex)[2 * SHA1_SIZE] = '\0';
	return ret;
}

char *digest_to_hex(const struct digest *digest, char hex[DIGEST_HEX_SIZE])
{
	for (size_t i = 0; i < DIGEST_SIZE; i++) {
		hex[2 * i] = hex_digits[digest->bytes[i] >> 4];
		hex[2 * i + 1] = hex_digits[digest->bytes[i] & 15];
	}
	hex[DIGEST_HEX_SIZE - 1] = '\0';
	return hex;
}

bool digest_from_hex(struct digest *digest, const char *hex)
{
	if (strspn(hex, hex_digits) != DIGEST_HEX_SIZE - 1 || hex[DIGEST_HEX_SIZE - 1])
		return false;
	for (size_t i = 0; i < DIGEST_SIZE; i++)
		digest->bytes[i] = (strchr(hex_digits, hex[2 * i]) - hex_digits) << 4 |
			(strchr(hex_digits, hex[2 * i + 1]) - hex_digits);
	return true;
}

bool digest_equal(const struct digest *a, const struct digest *b)
{
	return !memcmp(a->bytes, b->bytes, DIGEST_SIZE);
}
