// SPDX-License-Identifier: MIT
#include "cluster/setup/files.h"

#include <arpa/inet.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>

#include "base/log.h"
#include "base/text.h"
#include "cluster/nats/keys.h"
#include "cluster/nats/kv_store.h"

#define HEADING "# Written by 'ndpipe cluster', in format %d."

int setup_open_draft(struct draft *draft, const char *folder, const char *name, mode_t mode,
		     struct error *err)
{
	char path[PATH_MAX];
	mode_t mask;
	int ret = path_format(path, err, "%s/%s", folder, name);

	if (ret)
		return ret;
	/* A later chmod would leave a moment in which anyone could open a key. */
	mask = umask(0777);
	umask(mask | (0777 & ~mode));
	ret = draft_open(draft, path, err);
	umask(mask);
	return ret;
}

static bool is_numeric(const char *host)
{
	struct in6_addr address;

	return inet_pton(AF_INET, host, &address) == 1 || inet_pton(AF_INET6, host, &address) == 1;
}

int nats_make_keypair(struct keypair *pair, const struct word_list *servers, struct error *err)
{
	char host[NI_MAXHOST], names[(NATS_SERVER_LIMIT + 1) * (NI_MAXHOST + 8)];
	char *end = stpcpy(names, "DNS:" NATS_HOST_NAME);

	for (size_t i = 0; i < servers->count; i++) {
		endpoint_split(host, servers->words[i], err);
		end += sprintf(end, ",%s:%s", is_numeric(host) ? "IP" : "DNS", host);
	}
	return keypair_make_root(pair, "NDPipe NATS", names, err);
}

const char *nats_file_stem(size_t index, size_t count)
{
	static const char *const stems[] = { "nats-server-1", "nats-server-2", "nats-server-3" };

	return count == 1 ? "nats-server" : stems[index % ARRAY_SIZE(stems)];
}

static void print_path(FILE *out, const char *key, const char *folder, const char *name,
		       const char *ending)
{
	fprintf(out, "%s: \"", key);
	for (; *folder; folder++)
		fprintf(out, *folder < ' ' || strchr("\"\\", *folder) ? "\\x%02x" : "%c",
			(uint8_t)*folder);
	fprintf(out, "/%s%s\"\n", name, ending);
}

/* A name may stand for a loopback address on the host itself, so a server then listens at all. */
static void print_address(FILE *out, const char *server, int offset, bool listening)
{
	char host[NI_MAXHOST];
	int port = endpoint_split(host, server, &(struct error){ 0 });

	if (listening && !is_numeric(host) && strcmp(host, "localhost") != 0)
		text_copy(host, "0.0.0.0");
	fprintf(out, strchr(host, ':') ? "[%s]:%d" : "%s:%d", host, port + offset);
}

static void print_tls(FILE *out, const char *folder, const char *trusted, const char *more)
{
	fputs("tls {\n", out);
	print_path(out, "\tcert_file", folder, NATS_CERTIFICATE_FILE, "");
	print_path(out, "\tkey_file", folder, NATS_KEY_FILE, "");
	print_path(out, "\tca_file", folder, trusted, "");
	fprintf(out, "\ttimeout: 10\n%s}\n", more);
}

static void print_routes(FILE *out, const char *folder, const struct word_list *servers,
			 size_t index)
{
	fputs("\ncluster {\nname: ndpipe\nlisten: \"", out);
	print_address(out, servers->words[index], ROUTE_PORT_OFFSET, true);
	fputs("\"\nroutes: [\n", out);
	for (size_t i = 0; i < servers->count; i++) {
		if (i == index)
			continue;
		fputs("\t\"nats-route://", out);
		print_address(out, servers->words[i], ROUTE_PORT_OFFSET, false);
		fputs("\"\n", out);
	}
	fputs("]\n", out);
	print_tls(out, folder, NATS_CERTIFICATE_FILE, "");
	fputs("}\n", out);
}

static void print_server(FILE *out, const char *folder, const struct word_list *servers,
			 size_t index)
{
	const char *stem = nats_file_stem(index, servers->count);

	fprintf(out, HEADING " It is yours to edit.\nserver_name: %s\nlisten: \"",
		CREDENTIALS_FORMAT, stem);
	print_address(out, servers->words[index], 0, true);
	fprintf(out, "\"\nmax_payload: %zu\n", 2 * KV_VALUE_LIMIT);
	print_path(out, "pid_file", folder, stem, ".pid");
	fputs("include \"" USERS_FILE "\"\n\njetstream {\n", out);
	print_path(out, "\tstore_dir", folder, stem, ".store");
	fputs("}\n\n", out);
	print_tls(out, folder, AUTHORITY_FILE, "\tverify_and_map: true\n");
	if (servers->count > 1)
		print_routes(out, folder, servers, index);
}

int nats_write_servers(const char *folder, const struct word_list *servers, struct error *err)
{
	int ret = 0;

	for (size_t i = 0; !ret && i < servers->count; i++) {
		struct draft draft;
		char name[32];

		snprintf(name, sizeof(name), "%s.conf", nats_file_stem(i, servers->count));
		ret = setup_open_draft(&draft, folder, name, 0644, err);
		if (ret)
			break;
		print_server(draft.stream, folder, servers, i);
		ret = draft_commit(&draft, err);
	}
	return ret;
}

static void print_user(FILE *out, const char *name, const char *serial, enum role role)
{
	fprintf(out, "\t{user: \"%s@%s\", permissions: {\n", name, serial);
	fprintf(out, "\t\tsubscribe: [\"" INBOX_PREFIX "%s.>\", \"" HINT_PREFIX "*\"]\n", name);
	fputs("\t\tpublish: [\"" HINT_PREFIX "*\", \"$JS.API.STREAM.MSG.GET.*\", "
	      "\"$JS.API.STREAM.INFO.*\",\n\t\t\t\"$JS.API.STREAM.CREATE." EXPIRING_STREAM
	      "\", \"$JS.API.STREAM.CREATE." DURABLE_STREAM "\",\n\t\t\t",
	      out);
	if (role == ROLE_STORE)
		fprintf(out,
			"\"" EXPIRING_STREAM "." PRESENT_KEY ".%s\", \"" EXPIRING_STREAM
			"." COMMAND_KEY ".%s\", \"" DURABLE_STREAM "." MEMBER_KEY
			".%s\", \"" DURABLE_STREAM "." DEFERRED_KEY ".%s.*\"",
			name, name, name, name);
	else
		fputs("\"$JS.API.STREAM.MSG.DELETE.*\", \"" EXPIRING_STREAM
		      ".>\", \"" DURABLE_STREAM ".>\"",
		      out);
	fputs("]\n\t}}\n", out);
}

int nats_write_users(const char *folder, const json_t *hosts, struct error *err)
{
	const char *name, *role, *serial;
	struct draft draft;
	json_t *host;
	int ret = setup_open_draft(&draft, folder, USERS_FILE, 0644, err);

	if (ret)
		return ret;
	fprintf(draft.stream, HEADING " 'add' and 'remove' replace it.\n", CREDENTIALS_FORMAT);
	fputs("authorization {\ntimeout: 10\nusers: [\n", draft.stream);
	json_object_foreach((json_t *)hosts, name, host)
		if (!json_unpack(host, "{ss ss}", "role", &role, "serial", &serial))
			print_user(draft.stream, name, serial, role_from_name(role));
	fputs("]\n}\n", draft.stream);
	return draft_commit(&draft, err);
}

/* Whether @word, an argument of process @pid, names the file @wanted. */
static bool names_file(long pid, const char *word, const struct stat *wanted)
{
	char path[PATH_MAX];
	struct stat info;

	if (*word == '-' && strchr(word, '='))
		word = strchr(word, '=') + 1;
	return !path_format(path, &(struct error){ 0 }, "/proc/%ld/%s/%s", pid,
			    *word == '/' ? "root" : "cwd", word) &&
		!stat(path, &info) && info.st_dev == wanted->st_dev &&
		info.st_ino == wanted->st_ino;
}

/* A server that was killed leaves its pid file, and the number may be another process's by now. */
static bool runs_from(long pid, const char *configuration)
{
	char path[64], *word = NULL;
	bool server, found = false;
	struct stat wanted;
	size_t room = 0;
	FILE *file;

	snprintf(path, sizeof(path), "/proc/%ld/cmdline", pid);
	file = stat(configuration, &wanted) ? NULL : fopen(path, "re");
	if (!file)
		return false;
	server = getdelim(&word, &room, '\0', file) > 0 && !strcmp(path_name(word), "nats-server");
	while (server && !found && getdelim(&word, &room, '\0', file) > 0)
		found = names_file(pid, word, &wanted);
	free(word);
	fclose(file);
	return found;
}

static bool reload(const char *folder, const char *stem)
{
	char path[PATH_MAX], *text;
	struct error err;
	size_t size;
	long pid;

	if (path_format(path, &err, "%s/%s.pid", folder, stem) ||
	    file_load(path, KIB, &text, &size, &err))
		return false;
	pid = strtol(text, NULL, 10);
	free(text);
	return pid > 0 && !path_format(path, &err, "%s/%s.conf", folder, stem) &&
		runs_from(pid, path) && !kill((pid_t)pid, SIGHUP);
}

void nats_reload(const char *folder, size_t count)
{
	const char *which = count > 1 ? "each" : "the";
	size_t reloaded = 0;

	for (size_t i = 0; i < count; i++)
		reloaded += reload(folder, nats_file_stem(i, count));
	if (reloaded < count)
		log_note("if NATS is running, give %s server %s/" USERS_FILE
			 " and reload it: nats-server --signal reload",
			 reloaded ? "each other" : which, folder);
}
