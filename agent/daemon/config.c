// SPDX-License-Identifier: MIT
#include "daemon/config.h"

#include <ctype.h>
#include <ini.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/array.h"
#include "base/file.h"
#include "base/text.h"
#include "cluster/peer_addresses.h"
#include "image/picture.h"
#include "ingest/labeller.h"
#include "source/reader.h"

enum {
	ANYWHERE = 1 << 0,
	COMMAND_LINE = 1 << 1
};

static int setting_peer(void *field, const struct setting *setting, const char *text,
			struct error *err)
{
	int ret = peer_check(text, err);

	if (ret)
		return ret;
	return setting_list(field, setting, text, err);
}

#define AT(member) offsetof(struct agent_config, member)

/* clang-format off */
const struct setting agent_settings[] = {
	{ COMMAND_LINE, "config", "FILE", setting_text, AT(file), "Default " DEFAULT_CONFIG },
	{ ANYWHERE, "library", "DIR", setting_list, AT(libraries),
	  "A folder of photos to keep labelled; may be repeated" },
	{ ANYWHERE, "state", "DIR", setting_text, AT(state), "The catalog's folder" },
	{ ANYWHERE, "user", "NAME", setting_text, AT(user),
	  "Who the worker runs as (default: the catalog's owner)" },
	{ ANYWHERE, "exclude", "PATTERN", setting_list, AT(filter.excluded),
	  "Leave out files and folders that match" },
	{ ANYWHERE, "include", "PATTERN", setting_list, AT(filter.included),
	  "Take in what would be left out" },
	{ ANYWHERE, "model", "M", setting_text, AT(model), "Default: the catalog's" },
	ONNX_OPTION_SETTINGS(ANYWHERE, AT(onnx_options)),
	{ ANYWHERE, "fit", "crop|pad|squash", setting_choice, AT(fit), "Default: the catalog's" },
	{ ANYWHERE, "copies", COPIES_CHOICES, setting_choice, AT(copies),
	  "Whether the model reads compact copies (default auto)" },
	{ ANYWHERE, "device", "auto|cpu|cuda", setting_device, AT(device),
	  "Where to compute; cuda:N picks a card (default auto)" },
	{ ANYWHERE, "precision", "fp32|fp16|int8", setting_choice, AT(precision),
	  "The arithmetic: fp32 or int8 on the CPU, fp16 on a GPU" },
	{ ANYWHERE, "threads", "N", setting_number, AT(threads), "Compute threads", 1, 1024 },
	{ ANYWHERE, "max-file-size", "BYTES", setting_bytes, AT(max_file_size),
	  "The largest file to read (default 512M)", 1, INT64_MAX },
	{ ANYWHERE, "max-pixels", "N", setting_pixels, AT(max_pixels),
	  "The most pixels in a photo (default 1000M)", 1, INT64_MAX },
	{ ANYWHERE, "cpu-limit", "PERCENT", setting_number, AT(cpu_limit),
	  "Of one core, on average (default 0: no limit)", 0, 102400 },
	{ ANYWHERE, "read-limit", "BYTES", setting_bytes, AT(read_limit),
	  "A second, on average (default 0: no limit)", 0, INT64_MAX },
	{ ANYWHERE, "settle", "SECONDS", setting_number, AT(settle_seconds),
	  "How long a file held open must lie still (default 10)", 0, 86400 },
	{ ANYWHERE, "rescan", "SECONDS", setting_number, AT(rescan_seconds),
	  "Between scans (default a day; without fanotify, 60)", 1, INT32_MAX },
	{ ANYWHERE, "retrain-after", "N", setting_number, AT(retrain_after),
	  "New taught labels that start a training (default 20)", 1, INT64_MAX },
	{ ANYWHERE, "cluster", "DIR", setting_text, AT(cluster),
	  "Join a cluster, with the credentials in DIR" },
	{ ANYWHERE, "role", "store|tuner|both", setting_choice, AT(role),
	  "In the cluster (default: what the credentials allow)" },
	{ ANYWHERE, "listen", "ADDR:PORT", setting_text, AT(listen),
	  "For other members (default: port 7433 of every address)" },
	{ ANYWHERE, "peer", "'NAME ADDR:PORT [auto|tcp|rdma]'", setting_peer, AT(peers),
	  "How to reach a member; may be repeated" },
	{ ANYWHERE, "http", "ADDR:PORT", setting_text, AT(http.address),
	  "For the review page and the API (default " DEFAULT_HTTP_ADDRESS ")" },
	{ ANYWHERE, "token-file", "FILE", setting_text, AT(http.token_file),
	  "Their token (default: " TOKEN_FILE " in the catalog's folder)" },
	{ ANYWHERE, "tls-cert", "FILE", setting_text, AT(http.certificate),
	  "Serve them over TLS, with this certificate chain" },
	{ ANYWHERE, "tls-key", "FILE", setting_text, AT(http.key), "Its private key" },
	{ ANYWHERE, "no-http", NULL, setting_flag, AT(http.shut), "Do not serve them" },
	{ ANYWHERE, "no-auto-train", NULL, setting_flag, AT(no_auto_train), "Never train unasked" },
	{ ANYWHERE, "no-module", NULL, setting_flag, AT(no_module), "Do not use ndpipe.ko" },
	{ ANYWHERE, "no-fanotify", NULL, setting_flag, AT(no_fanotify), "Do not use fanotify" },
	{ ANYWHERE, "no-scan", NULL, setting_flag, AT(no_scan), "Never scan the libraries" },
	{ COMMAND_LINE, "version", NULL, setting_flag, AT(version), "Show the version" },
	{ COMMAND_LINE, "help", NULL, setting_flag, AT(help), "Show this help" },
	{ 0 },
};
/* clang-format on */

struct parsing {
	struct agent_config *config;
	struct error *err;
	int status;
};

/* People put quotes around paths, which INI does not know. */
static char *copy_unquoted(const char *value)
{
	size_t length = strlen(value);
	bool quoted = length >= 2 && strchr("\"'", *value) && value[length - 1] == *value;

	return quoted ? strndup(value + 1, length - 2) : strdup(value);
}

static int apply_key(struct agent_config *config, const char *key, const char *value,
		     struct error *err)
{
	char name[32], **copy = array_append(config->strings.words, config->strings.count);
	const struct setting *setting;

	if (copy)
		*copy = copy_unquoted(text_trim(strdupa(value)));
	if (!copy || !*copy)
		return error_memory(err);
	text_copy(name, key);
	for (char *at = name; *at; at++)
		*at = (char)(*at == '_' ? '-' : tolower((unsigned char)*at));
	setting = settings_find(agent_settings, name);
	if (!setting || setting->group != ANYWHERE)
		return error_set(err, -EINVAL, "unknown key '%s'", key);
	return setting->parse((char *)config + setting->field, setting, *copy, err);
}

static int on_key(void *context, const char *section, const char *key, const char *value)
{
	struct parsing *parsing = context;

	if (!parsing->status)
		parsing->status = apply_key(parsing->config, key, value, parsing->err);
	return !parsing->status;
}

int agent_config_parse(struct agent_config *config, const char *text, size_t size,
		       struct error *err)
{
	struct parsing parsing = { .config = config, .err = err };
	int line;

	if (strchr(text, '\r') && !strchr(text, '\n'))
		return error_set(err, -EINVAL,
				 "1: its lines end in CR alone: save it with LF or CRLF");
	if (strlen(text) != size)
		return error_set(err, -EINVAL,
				 "1: this is not UTF-8 text: save it as that, not as UTF-16");

	/* Debian's inih takes these at run time. An indented line is a key like any other. */
	ini_allow_multiline = false;
	ini_allow_inline_comments = true;
	ini_inline_comment_prefixes = "#";
	ini_stop_on_first_error = true;
	ini_use_stack = false;
	ini_max_line = (int)size + 3;
	ini_initial_alloc = ini_max_line;
	line = ini_parse_string(text, on_key, &parsing);
	if (!line)
		return 0;
	if (!parsing.status)
		error_format(err, "expected 'key = value'");
	return error_wrap(err, -EINVAL, "%d", line);
}

static int parse_command_line(struct agent_config *config, int argc, char **argv, struct error *err)
{
	struct word_list arguments;
	int ret = settings_parse(agent_settings, ~0U, config, argc, argv, &arguments, err);

	if (!ret && arguments.count)
		return error_set(err, -EINVAL,
				 "unexpected argument '%s': name a folder with --library",
				 arguments.words[0]);
	return ret;
}

static void reset(struct agent_config *config)
{
	*config = (struct agent_config){
		.device = "auto",
		.role = -1,
		.fit = -1,
		.precision = PRECISION_DEFAULT,
		.max_file_size = DEFAULT_FILE_SIZE_LIMIT,
		.max_pixels = DEFAULT_PIXEL_LIMIT,
		.settle_seconds = 10,
		.retrain_after = 20,
	};
}

/* The command line names the file and also overrides it, so it is read before and after. */
int agent_config_load(struct agent_config *config, int argc, char **argv, struct error *err)
{
	bool has_libraries;
	const char *file;
	size_t size;
	char *text;
	int ret;

	reset(config);
	ret = parse_command_line(config, argc, argv, err);
	file = config->file;
	if (!file && !access(DEFAULT_CONFIG, F_OK))
		file = DEFAULT_CONFIG;
	if (ret || !file || config->help || config->version)
		return ret;

	has_libraries = config->libraries.count;
	agent_config_release(config);
	ret = file_load(file, MIB, &text, &size, err);
	if (ret)
		return ret;
	ret = agent_config_parse(config, text, size, err);
	free(text);
	if (ret)
		return error_wrap(err, ret, "%s", file);
	if (has_libraries)
		config->libraries.count = 0;
	return parse_command_line(config, argc, argv, err);
}

void agent_config_release(struct agent_config *config)
{
	word_list_release(&config->strings);
	free(config->libraries.words);
	free(config->peers.words);
	free(config->filter.excluded.words);
	free(config->filter.included.words);
	reset(config);
}
