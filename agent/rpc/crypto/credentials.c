// SPDX-License-Identifier: MIT
#include "rpc/crypto/credentials.h"

#include <openssl/ssl.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "rpc/crypto/certificate.h"
#include "rpc/net/endpoint.h"

#define NAME_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-"
#define FILE_LIMIT (16 * MIB)

static const char *const role_names[] = { NULL, "store", "tuner", "both", "admin" };

const char *role_name(enum role role)
{
	return role && role < ARRAY_SIZE(role_names) ? role_names[role] : "none";
}

enum role role_from_name(const char *name)
{
	for (enum role role = ROLE_STORE; name && role <= ROLE_ADMIN; role++)
		if (!strcmp(name, role_names[role]))
			return role;
	return 0;
}

bool node_name_valid(const char *name)
{
	size_t length = strspn(name, NAME_CHARACTERS);

	return length && length < NODE_NAME_SIZE && !name[length];
}

int node_name_check(const char *name, struct error *err)
{
	if (node_name_valid(name))
		return 0;
	return error_set(err, -EINVAL,
			 "'%s' cannot be a host's name: use 1 to %d of A-Z, a-z, 0-9, '_' and '-'",
			 name, NODE_NAME_SIZE - 1);
}

static int load(const char *folder, const char *name, char **text, struct error *err)
{
	char path[PATH_MAX];
	size_t size;
	int ret;

	ret = path_format(path, err, "%s/%s", folder, name);
	if (ret)
		return ret;
	return file_load(path, FILE_LIMIT, text, &size, err);
}

static int read_servers(struct credentials *credentials, const json_t *list, struct error *err)
{
	char host[NI_MAXHOST];

	credentials->server_count = json_array_size(list);
	if (!credentials->server_count || credentials->server_count > NATS_SERVER_LIMIT)
		return error_set(err, -EINVAL, "'nats' must list 1 to %d servers",
				 NATS_SERVER_LIMIT);
	for (size_t i = 0; i < credentials->server_count; i++) {
		credentials->servers[i] = json_string_value(json_array_get(list, i)) ?: "";
		if (endpoint_split(host, credentials->servers[i], err) < 0)
			return -EINVAL;
	}
	return 0;
}

static int read_settings(struct credentials *credentials, const char *text, struct error *err)
{
	json_error_t problem;
	json_t *settings = json_loads(text, JSON_REJECT_DUPLICATES, &problem);
	double format = json_number_value(json_object_get(settings, "format"));

	credentials->settings = settings;
	credentials->lease_seconds = json_number_value(json_object_get(settings, "lease_seconds"));
	if (!settings)
		return error_set(err, -EINVAL, "line %d: %s", problem.line, problem.text);
	if (format > CREDENTIALS_FORMAT)
		return error_set(err, -EINVAL,
				 "it has format %g, and this version reads %d: upgrade NDPipe",
				 format, CREDENTIALS_FORMAT);
	if (format != CREDENTIALS_FORMAT)
		return error_set(err, -EINVAL, "'format' must be the number %d",
				 CREDENTIALS_FORMAT);
	if (credentials->lease_seconds < 0.1 || credentials->lease_seconds > LEASE_SECONDS_LIMIT)
		return error_set(err, -EINVAL, "'lease_seconds' must be a number from 0.1 to %d",
				 LEASE_SECONDS_LIMIT);
	return read_servers(credentials, json_object_get(settings, "nats"), err);
}

static int load_settings(struct credentials *credentials, struct error *err)
{
	char *text = NULL;
	int ret = load(credentials->folder, SETTINGS_FILE, &text, err);

	if (ret == -ENOENT || ret == -ENOTDIR)
		return error_set(err, ret,
				 "%s has no " SETTINGS_FILE
				 ": name a folder that 'ndpipe cluster init' or 'add' wrote",
				 credentials->folder);
	if (ret)
		return ret;
	ret = read_settings(credentials, text, err);
	free(text);
	return ret ? error_wrap(err, ret, "%s/" SETTINGS_FILE, credentials->folder) : 0;
}

static int configure_tls(SSL_CTX *tls, const struct keypair *pair, X509 *authority,
			 struct error *err)
{
	if (!tls || !SSL_CTX_set_min_proto_version(tls, TLS1_3_VERSION) ||
	    !SSL_CTX_set_num_tickets(tls, 0) || !SSL_CTX_use_certificate(tls, pair->certificate) ||
	    !SSL_CTX_use_PrivateKey(tls, pair->key) ||
	    !X509_STORE_add_cert(SSL_CTX_get_cert_store(tls), authority))
		return error_set(err, -EIO, "cannot set up TLS: %s", openssl_reason());
	SSL_CTX_set_verify(tls, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, NULL);
	SSL_CTX_set_session_cache_mode(tls, SSL_SESS_CACHE_OFF);
	SSL_CTX_set_mode(tls, SSL_MODE_NO_AUTO_CHAIN);
	SSL_CTX_set_read_ahead(tls, 1);
	SSL_CTX_set_default_read_buffer_len(tls, 64 * KIB);
	return 0;
}

static int start_tls(struct credentials *credentials, struct error *err)
{
	X509 *authority = certificate_parse(credentials->authority_pem);
	struct keypair pair = { 0 };
	int ret = authority ? 0 : error_set(err, -EINVAL, AUTHORITY_FILE " is damaged");

	credentials->tls = SSL_CTX_new(TLS_method());
	if (!ret)
		ret = keypair_parse(&pair, credentials->certificate_pem, credentials->key_pem, err);
	if (!ret)
		ret = configure_tls(credentials->tls, &pair, authority, err);
	if (!ret)
		ret = certificate_verify(pair.certificate, credentials->tls, &credentials->self,
					 err);
	keypair_release(&pair);
	X509_free(authority);
	return ret ? error_wrap(err, ret, "%s", credentials->folder) : 0;
}

int credentials_load(struct credentials **credentials, const char *folder, struct error *err)
{
	struct credentials *new = calloc(1, sizeof(*new));
	int ret;

	*credentials = NULL;
	if (!new)
		return error_memory(err);
	ret = path_absolute(new->folder, folder, err);
	if (!ret)
		ret = load_settings(new, err);
	if (!ret)
		ret = load(new->folder, AUTHORITY_FILE, &new->authority_pem, err);
	if (!ret)
		ret = load(new->folder, NATS_CERTIFICATE_FILE, &new->nats_pem, err);
	if (!ret)
		ret = load(new->folder, CERTIFICATE_FILE, &new->certificate_pem, err);
	if (!ret)
		ret = load(new->folder, KEY_FILE, &new->key_pem, err);
	if (!ret)
		ret = start_tls(new, err);
	if (ret)
		credentials_free(new);
	else
		*credentials = new;
	return ret;
}

void credentials_free(struct credentials *credentials)
{
	if (!credentials)
		return;
	SSL_CTX_free(credentials->tls);
	json_decref(credentials->settings);
	free(credentials->authority_pem);
	free(credentials->nats_pem);
	free(credentials->certificate_pem);
	free(credentials->key_pem);
	free(credentials);
}
