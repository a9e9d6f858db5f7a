// SPDX-License-Identifier: MIT
#include "cluster/setup/setup.h"

#include <fcntl.h>
#include <openssl/pem.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/log.h"
#include "base/text.h"
#include "cluster/forgotten_mirror.h"
#include "cluster/setup/files.h"

/* While this exists, the other files are those of an init that did not finish. */
#define UNFINISHED_FILE SETTINGS_FILE ".new"

struct setup {
	char folder[PATH_MAX];
	int lock; /* the folder, or -1 */
	struct keypair authority;
	struct credentials *credentials;
	json_t *hosts, *revoked; /* within the settings */
};

static int setup_lock(struct setup *setup, struct error *err)
{
	setup->lock = open(setup->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (setup->lock < 0 || flock(setup->lock, LOCK_EX))
		return error_errno(err, "%s", setup->folder);
	return 0;
}

static void setup_release(struct setup *setup)
{
	credentials_free(setup->credentials);
	keypair_release(&setup->authority);
	if (setup->lock >= 0)
		close(setup->lock);
}

static bool has_file(const struct setup *setup, const char *name)
{
	return !faccessat(setup->lock, name, F_OK, AT_SYMLINK_NOFOLLOW);
}

/* If a library has not @printed all of its text, and the file is not at fault, memory ran out. */
static int commit_draft(struct draft *draft, bool printed, struct error *err)
{
	if (printed || ferror(draft->stream))
		return draft_commit(draft, err);
	draft_abandon(draft);
	return error_memory(err);
}

static int write_text(const char *folder, const char *name, const char *text, struct error *err)
{
	struct draft draft;
	int ret = setup_open_draft(&draft, folder, name, 0644, err);

	if (ret)
		return ret;
	fputs(text, draft.stream);
	return draft_commit(&draft, err);
}

static int write_settings(const char *folder, const char *name, const json_t *settings,
			  struct error *err)
{
	struct draft draft;
	bool printed;
	int ret = setup_open_draft(&draft, folder, name, 0644, err);

	if (ret)
		return ret;
	printed = !json_dumpf(settings, draft.stream, JSON_INDENT(2));
	fputc('\n', draft.stream);
	ret = commit_draft(&draft, printed, err);
	if (ret)
		return ret;
	return file_sync_folder(folder, err);
}

static int write_keypair(const char *folder, const struct keypair *pair,
			 const char *certificate_name, const char *key_name, struct error *err)
{
	struct draft draft;
	bool printed;
	int ret = setup_open_draft(&draft, folder, key_name, 0600, err);

	if (ret)
		return ret;
	printed = PEM_write_PrivateKey(draft.stream, pair->key, NULL, NULL, 0, NULL, NULL);
	ret = commit_draft(&draft, printed, err);
	if (ret)
		return ret;
	ret = setup_open_draft(&draft, folder, certificate_name, 0644, err);
	if (ret)
		return ret;
	return commit_draft(&draft, PEM_write_X509(draft.stream, pair->certificate), err);
}

/* Write a new certificate and key into @folder, and enter them among the hosts. */
static int enrol(struct setup *setup, const char *folder, const char *name, enum role role,
		 struct error *err)
{
	struct identity identity = { .role = role };
	struct keypair pair = { 0 };
	int ret;

	text_copy(identity.name, name);
	ret = keypair_make_host(&pair, &setup->authority, &identity, err);
	if (!ret)
		ret = write_keypair(folder, &pair, CERTIFICATE_FILE, KEY_FILE, err);
	keypair_release(&pair);
	if (!ret &&
	    json_object_set_new(
		    setup->hosts, name,
		    json_pack("{ss ss}", "role", role_name(role), "serial", identity.serial)))
		return error_memory(err);
	return ret;
}

int setup_check_servers(const struct word_list *servers, struct error *err)
{
	int highest = UINT16_MAX - (servers->count > 1 ? ROUTE_PORT_OFFSET : 0);
	char hosts[NATS_SERVER_LIMIT][NI_MAXHOST];
	int ports[NATS_SERVER_LIMIT];

	if (servers->count != 1 && servers->count != NATS_SERVER_LIMIT)
		return error_set(err, -EINVAL, "NATS needs one server or three, not %zu",
				 servers->count);
	for (size_t i = 0; i < servers->count; i++) {
		ports[i] = endpoint_split(hosts[i], servers->words[i], err);
		if (ports[i] < 0)
			return ports[i];
		if (!ports[i] || ports[i] > highest)
			return error_set(err, -EINVAL, "%s: the port must be from 1 to %d",
					 servers->words[i], highest);
		for (size_t j = 0; j < i; j++)
			if (!strcasecmp(hosts[i], hosts[j]) &&
			    (ports[i] == ports[j] || abs(ports[i] - ports[j]) == ROUTE_PORT_OFFSET))
				return error_set(
					err, -EINVAL,
					"%s and %s clash: each takes its port, and that plus %d",
					servers->words[j], servers->words[i], ROUTE_PORT_OFFSET);
	}
	return 0;
}

static int check_unused(const struct setup *setup, struct error *err)
{
	static const char *const names[] = {
		AUTHORITY_KEY_FILE,   AUTHORITY_FILE,	    KEY_FILE,
		CERTIFICATE_FILE,     NATS_KEY_FILE,	    NATS_CERTIFICATE_FILE,
		USERS_FILE,	      "nats-server.conf",   "nats-server-1.conf",
		"nats-server-2.conf", "nats-server-3.conf",
	};

	if (has_file(setup, SETTINGS_FILE))
		return error_set(err, -EEXIST, "%s already holds a cluster: choose another folder",
				 setup->folder);
	for (size_t i = 0; !has_file(setup, UNFINISHED_FILE) && i < ARRAY_SIZE(names); i++)
		if (has_file(setup, names[i]))
			return error_set(err, -EEXIST, "%s/%s is in the way: choose another folder",
					 setup->folder, names[i]);
	return 0;
}

/* The authority's own keys, those of the NATS servers, and the folder's certificate as an admin. */
static int write_keys(struct setup *setup, const struct word_list *servers, struct error *err)
{
	const char *folder = setup->folder;
	struct keypair nats = { 0 };
	int ret;

	ret = keypair_make_root(&setup->authority, "NDPipe authority", NULL, err);
	if (ret)
		return ret;
	ret = write_keypair(folder, &setup->authority, AUTHORITY_FILE, AUTHORITY_KEY_FILE, err);
	if (ret)
		return ret;
	ret = nats_make_keypair(&nats, servers, err);
	if (!ret)
		ret = write_keypair(folder, &nats, NATS_CERTIFICATE_FILE, NATS_KEY_FILE, err);
	keypair_release(&nats);
	if (ret)
		return ret;
	return enrol(setup, folder, AUTHORITY_NAME, ROLE_ADMIN, err);
}

static int write_cluster(struct setup *setup, const struct word_list *servers, json_t *settings,
			 struct error *err)
{
	const char *folder = setup->folder;
	char from[PATH_MAX], to[PATH_MAX];
	int ret;

	ret = path_format(from, err, "%s/" UNFINISHED_FILE, folder);
	if (ret)
		return ret;
	ret = path_format(to, err, "%s/" SETTINGS_FILE, folder);
	if (ret)
		return ret;
	ret = write_settings(folder, UNFINISHED_FILE, settings, err);
	if (ret)
		return ret;
	ret = write_keys(setup, servers, err);
	if (ret)
		return ret;
	ret = nats_write_users(folder, setup->hosts, err);
	if (ret)
		return ret;
	ret = nats_write_servers(folder, servers, err);
	if (ret)
		return ret;

	/* The settings now have the first host. */
	ret = write_settings(folder, UNFINISHED_FILE, settings, err);
	if (ret)
		return ret;
	if (rename(from, to))
		return error_errno(err, "cannot write %s", to);
	return file_sync_folder(folder, err);
}

int setup_init(const char *folder, const struct word_list *servers, int lease_seconds,
	       struct error *err)
{
	json_t *settings = json_pack("{si s[] si s{} s{}}", "format", CREDENTIALS_FORMAT, "nats",
				     "lease_seconds", lease_seconds, "hosts", "revoked");
	struct setup setup = { .lock = -1, .hosts = json_object_get(settings, "hosts") };
	int ret = setup_check_servers(servers, err);

	for (size_t i = 0; !ret && i < servers->count; i++)
		if (json_array_append_new(json_object_get(settings, "nats"),
					  json_string(servers->words[i])))
			ret = error_memory(err);
	if (ret)
		goto out;
	ret = path_absolute(setup.folder, folder, err);
	if (ret)
		goto out;
	ret = file_make_folders(setup.folder, 0700, err);
	if (ret)
		goto out;
	ret = setup_lock(&setup, err);
	if (ret)
		goto out;
	ret = check_unused(&setup, err);
	if (ret)
		goto out;
	ret = write_cluster(&setup, servers, settings, err);
	if (ret)
		goto out;
	for (size_t i = 0; i < servers->count; i++)
		log_note("start NATS on %s: nats-server -c %s/%s.conf", servers->words[i],
			 setup.folder, nats_file_stem(i, servers->count));
out:
	setup_release(&setup);
	json_decref(settings);
	return ret;
}

/* Names and serial numbers are printed into NATS's configuration, so they must be plain words. */
static bool hosts_valid(json_t *hosts)
{
	const char *name, *role, *serial;
	json_t *host;

	json_object_foreach(hosts, name, host)
		if (json_unpack(host, "{ss ss}", "role", &role, "serial", &serial) ||
		    !node_name_valid(name) || !role_from_name(role) || !node_name_valid(serial))
			return false;
	return json_object_get(hosts, AUTHORITY_NAME);
}

static int setup_open(struct setup *setup, const char *folder, const char *name, struct error *err)
{
	char path[PATH_MAX], *key;
	size_t size;
	int ret;

	ret = node_name_check(name, err);
	if (ret)
		return ret;
	ret = path_absolute(setup->folder, folder, err);
	if (ret)
		return ret;
	if (!strcmp(name, AUTHORITY_NAME))
		return error_set(err, -EINVAL, "'%s' is the name of the folder's own certificate",
				 name);
	ret = setup_lock(setup, err);
	if (ret)
		return ret;
	ret = credentials_load(&setup->credentials, folder, err);
	if (ret)
		return ret;
	if (!has_file(setup, AUTHORITY_KEY_FILE))
		return error_set(err, -ENOKEY,
				 "%s has no " AUTHORITY_KEY_FILE
				 ": name the folder that 'ndpipe cluster init' wrote",
				 setup->folder);
	setup->hosts = json_object_get(setup->credentials->settings, "hosts");
	setup->revoked = json_object_get(setup->credentials->settings, "revoked");
	if (!hosts_valid(setup->hosts) || !json_is_object(setup->revoked))
		return error_set(err, -EINVAL, "%s/" SETTINGS_FILE ": its list of hosts is damaged",
				 setup->folder);
	ret = path_format(path, err, "%s/" AUTHORITY_KEY_FILE, setup->folder);
	if (ret)
		return ret;
	ret = file_load(path, MIB, &key, &size, err);
	if (ret)
		return ret;
	ret = keypair_parse(&setup->authority, setup->credentials->authority_pem, key, err);
	free(key);
	return ret ? error_wrap(err, ret, "%s", path) : 0;
}

static bool was_removed(const struct setup *setup, const char *name)
{
	const char *serial;
	json_t *holder;

	json_object_foreach(setup->revoked, serial, holder)
		if (!strcmp(json_string_value(holder) ?: "", name))
			return true;
	return false;
}

/* Opening the cluster with its own folder is what puts the revocations in the key-value store. */
static int tell_cluster(const struct setup *setup, const char *removed, struct error *err)
{
	struct word_list deferred = { 0 };
	struct cluster *cluster;
	int ret = cluster_open(&cluster, &(struct cluster_options){ .folder = setup->folder }, err);

	if (ret)
		return ret;
	ret = kv_erase(cluster->kv, BUCKET_EXPIRING, kv_key(PRESENT_KEY, removed), err);
	if (ret)
		goto out;
	ret = kv_erase(cluster->kv, BUCKET_EXPIRING, kv_key(COMMAND_KEY, removed), err);
	if (ret)
		goto out;
	ret = kv_erase(cluster->kv, BUCKET_DURABLE, kv_key(MEMBER_KEY, removed), err);
	if (ret)
		goto out;
	ret = kv_list(cluster->kv, BUCKET_DURABLE, kv_key(DEFERRED_KEY, removed), &deferred, err);
	for (size_t i = 0; !ret && i < deferred.count; i++)
		ret = kv_erase(cluster->kv, BUCKET_DURABLE, deferred.words[i], err);
	if (!ret)
		ret = mirror_erase(cluster->kv, removed, err);
out:
	word_list_release(&deferred);
	kv_notify(cluster->kv);
	cluster_close(cluster);
	return ret;
}

static int update_users(const struct setup *setup, struct error *err)
{
	int ret = nats_write_users(setup->folder, setup->hosts, err);

	if (!ret)
		nats_reload(setup->folder, setup->credentials->server_count);
	return ret;
}

static int write_host(struct setup *setup, const char *name, enum role role, struct error *err)
{
	const struct credentials *own = setup->credentials;
	char folder[PATH_MAX];
	json_t *settings;
	int ret;

	ret = path_format(folder, err, "%s/" AUTHORITY_KEY_FILE, name);
	if (ret)
		return ret;
	if (has_file(setup, folder))
		return error_set(err, -EEXIST, "%s/%s holds another cluster", setup->folder, name);
	ret = path_format(folder, err, "%s/%s", setup->folder, name);
	if (ret)
		return ret;
	ret = file_make_folders(folder, 0700, err);
	if (ret)
		return ret;
	ret = enrol(setup, folder, name, role, err);
	if (ret)
		return ret;
	ret = write_text(folder, AUTHORITY_FILE, own->authority_pem, err);
	if (ret)
		return ret;
	ret = write_text(folder, NATS_CERTIFICATE_FILE, own->nats_pem, err);
	if (ret)
		return ret;

	settings = json_copy(own->settings);
	json_object_del(settings, "hosts");
	json_object_del(settings, "revoked");
	ret = write_settings(folder, SETTINGS_FILE, settings, err);
	json_decref(settings);
	return ret;
}

int setup_add(const char *folder, const char *name, enum role role, struct error *err)
{
	struct setup setup = { .lock = -1 };
	int ret;

	ret = setup_open(&setup, folder, name, err);
	if (ret)
		goto out;
	if (json_object_get(setup.hosts, name)) {
		ret = error_set(
			err, -EEXIST,
			"%s is already a host of %s: choose another name, or remove it first", name,
			setup.folder);
		goto out;
	}
	/* Its removal may not have reached NATS, and from now on cannot be run again. */
	if (was_removed(&setup, name))
		tell_cluster(&setup, name, err);
	ret = write_host(&setup, name, role, err);
	if (ret)
		goto out;
	ret = update_users(&setup, err);
	if (ret)
		goto out;
	ret = write_settings(setup.folder, SETTINGS_FILE, setup.credentials->settings, err);
out:
	setup_release(&setup);
	return ret;
}

static int revoke_host(struct setup *setup, const char *name, struct error *err)
{
	const json_t *serial = json_object_get(json_object_get(setup->hosts, name), "serial");

	if (!serial && !was_removed(setup, name))
		return error_set(err, -ENOENT, "%s has no host named %s", setup->folder, name);
	if (serial &&
	    json_object_set_new(setup->revoked, json_string_value(serial), json_string(name)))
		return error_memory(err);
	json_object_del(setup->hosts, name);
	return write_settings(setup->folder, SETTINGS_FILE, setup->credentials->settings, err);
}

int setup_remove(const char *folder, const char *name, struct error *err)
{
	struct setup setup = { .lock = -1 };
	int ret;

	ret = setup_open(&setup, folder, name, err);
	if (ret)
		goto out;
	ret = revoke_host(&setup, name, err);
	if (ret)
		goto out;
	ret = update_users(&setup, err);
	if (ret)
		goto out;
	ret = file_sync_folder(setup.folder, err);
	if (ret)
		goto out;
	ret = tell_cluster(&setup, name, err);
out:
	setup_release(&setup);
	return ret;
}
