// SPDX-License-Identifier: MIT
/* ndpctl: controls ndpipe.ko through netlink. */
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/settings.h"
#include "base/text.h"
#include "rpc/net/endpoint.h"
#include "show.h"

enum {
	EXIT_USAGE = 2
};
enum {
	FOR_ALL = 1 << 0,
	FOR_NODE = 1 << 1,
	FOR_PEER = 1 << 2
};

struct options {
	const char *name;
	int format, role, transport; /* positions among the choices; -1 for a role not given */
	bool help;
	struct word_list arguments;
};

#define AT(member) offsetof(struct options, member)

/* clang-format off */
static const struct setting option_table[] = {
	{ FOR_NODE, "name", "NAME", setting_text, AT(name), "With set: this node's name" },
	{ FOR_NODE, "role", "store|tuner|both", setting_choice, AT(role), "With set: its role" },
	{ FOR_PEER, "transport", "auto|tcp|rdma", setting_choice, AT(transport),
	  "With peer add: how to reach it (default auto)" },
	{ FOR_ALL, "format", "table|jsonl|json", setting_choice, AT(format),
	  "The form of the status and of changes" },
	{ FOR_ALL, "help", NULL, setting_flag, AT(help), "Show this help" },
	{ 0 },
};
/* clang-format on */

/* Each of these fills in a request from the command line. */
static int name_device(struct control_message *request, const struct options *options,
		       struct error *err)
{
	const char *path = options->arguments.words[0];
	struct stat info;

	if (stat(path, &info))
		return error_errno(err, "%s", path);
	if (!S_ISBLK(info.st_mode))
		return error_set(
			err, -ENOTBLK,
			"%s is not a block device; 'findmnt -T %s' names the one that it is on",
			path, path);
	control_set_number(request, NDPIPE_A_DEVICE, info.st_rdev);
	return 0;
}

static int set_name(struct control_message *request, const char *name, struct error *err)
{
	if (strlen(name) >= sizeof(request->name))
		return error_set(err, -ENAMETOOLONG, "a name is at most %zu characters",
				 sizeof(request->name) - 1);
	text_copy(request->name, name);
	request->present |= 1U << NDPIPE_A_NAME;
	return 0;
}

static int describe_node(struct control_message *request, const struct options *options,
			 struct error *err)
{
	if (options->role >= 0)
		control_set_number(request, NDPIPE_A_ROLE, NDPIPE_ROLE_STORE + options->role);
	else if (!options->name)
		return error_set(err, EXIT_USAGE, "set needs --name or --role");
	return options->name ? set_name(request, options->name, err) : 0;
}

static int name_peer(struct control_message *request, const struct options *options,
		     struct error *err)
{
	return set_name(request, options->arguments.words[0], err);
}

static int resolve(struct sockaddr_storage *address, const char *text, struct error *err)
{
	struct endpoint endpoint;
	int ret = endpoint_parse(&endpoint, text, err);

	if (ret)
		return ret == -EINVAL ? EXIT_USAGE : ret;
	*address = endpoint.address;
	if (endpoint_port(&endpoint))
		return 0;
	return error_set(err, EXIT_USAGE, "a peer's port cannot be 0");
}

static int describe_peer(struct control_message *request, const struct options *options,
			 struct error *err)
{
	int ret;

	control_set_number(request, NDPIPE_A_TRANSPORT, options->transport);
	request->present |= 1U << NDPIPE_A_ADDRESS;
	ret = name_peer(request, options, err);
	if (ret)
		return ret;
	return resolve(&request->address, options->arguments.words[1], err);
}

static const struct command {
	const char *words[2], *arguments;
	size_t argument_count;
	unsigned int options;
	const char *summary;
	/* It either changes something, or shows something. */
	enum ndpipe_command change;
	int (*describe)(struct control_message *, const struct options *, struct error *);
	int (*show)(struct control *control, bool json, struct error *err);
} commands[] = {
	{ .words = { "status" },
	  .arguments = "",
	  .summary = "Show the node, devices and peers; the default",
	  .show = show_status },
	{ .words = { "attach" },
	  .arguments = "DEVICE",
	  .argument_count = 1,
	  .summary = "Tag the photos written to a block device",
	  .change = NDPIPE_CMD_ATTACH,
	  .describe = name_device },
	{ .words = { "detach" },
	  .arguments = "DEVICE",
	  .argument_count = 1,
	  .summary = "Stop that, and drop its tags",
	  .change = NDPIPE_CMD_DETACH,
	  .describe = name_device },
	{ .words = { "set" },
	  .arguments = "",
	  .options = FOR_NODE,
	  .summary = "Set this node's name or role",
	  .change = NDPIPE_CMD_SET_NODE,
	  .describe = describe_node },
	{ .words = { "peer", "add" },
	  .arguments = "NAME HOST:PORT",
	  .argument_count = 2,
	  .options = FOR_PEER,
	  .summary = "Add a peer, or change one",
	  .change = NDPIPE_CMD_ADD_PEER,
	  .describe = describe_peer },
	{ .words = { "peer", "remove" },
	  .arguments = "NAME",
	  .argument_count = 1,
	  .summary = "Remove a peer",
	  .change = NDPIPE_CMD_REMOVE_PEER,
	  .describe = name_peer },
	{ .words = { "monitor" },
	  .arguments = "",
	  .summary = "Show changes as they are made",
	  .show = show_changes },
};

static void print_help(FILE *out)
{
	fputs("Control the ndpipe kernel module.\n\nUsage: ndpctl [COMMAND] [OPTION...]\n\n", out);
	for (const struct command *command = commands; command < commands + ARRAY_SIZE(commands);
	     command++) {
		char usage[64];

		snprintf(usage, sizeof(usage), "%s %s%s%s", command->words[0],
			 command->words[1] ?: "", command->words[1] ? " " : "", command->arguments);
		fprintf(out, "  %-27s %s\n", usage, command->summary);
	}
	fputc('\n', out);
	settings_print_help(option_table, ~0U, out);
}

/* Returns the command that @argv names, and through @length how many words that took. */
static const struct command *find_command(int argc, char **argv, int *length)
{
	*length = 0;
	if (argc < 2 || argv[1][0] == '-')
		return commands;
	for (const struct command *command = commands; command < commands + ARRAY_SIZE(commands);
	     command++) {
		*length = command->words[1] ? 2 : 1;
		if (argc > *length && !strcmp(argv[1], command->words[0]) &&
		    (*length == 1 || !strcmp(argv[2], command->words[1])))
			return command;
	}
	return NULL;
}

/* For completion.bash: what may follow @argv's words. */
static void print_completions(int argc, char **argv)
{
	int length;
	const struct command *command = argc > 1 ? find_command(argc, argv, &length) : NULL;

	if (command) {
		settings_print_completions(option_table, command->options | FOR_ALL, argv[argc - 1],
					   stdout);
		return;
	}
	for (command = commands; command < commands + ARRAY_SIZE(commands); command++)
		if (argc == 1 || (command->words[1] && !strcmp(argv[1], command->words[0])))
			puts(command->words[argc > 1]);
}

static int execute(const struct command *command, const struct options *options, struct error *err)
{
	struct control_message request = { .command = command->change };
	struct control *control = NULL;
	int ret;

	if (options->arguments.count != command->argument_count)
		return error_set(err, EXIT_USAGE, "%s takes %s",
				 command->words[!!command->words[1]],
				 *command->arguments ? command->arguments : "no arguments");
	ret = command->describe ? command->describe(&request, options, err) : 0;
	if (ret)
		return ret;
	ret = control_open(&control, err);
	if (ret)
		return ret;
	if (command->show)
		ret = command->show(control, options->format, err);
	else
		ret = control_request(control, &request, NULL, NULL, err);
	control_close(control);
	if (ret && options->arguments.count)
		return error_wrap(err, ret, "%s", options->arguments.words[0]);
	return ret;
}

int main(int argc, char **argv)
{
	struct options options = { .role = -1 };
	int length, ret = EXIT_USAGE;
	const struct command *command = find_command(argc, argv, &length);
	struct error err;
	char *message;

	if (argc > 1 && !strcmp(argv[1], "--complete")) {
		print_completions(argc - 1, argv + 1);
		return 0;
	}
	if (!command)
		error_format(&err, "unknown command '%s'", argv[1]);
	else if (!settings_parse(option_table, command->options | FOR_ALL, &options, argc - length,
				 argv + length, &options.arguments, &err))
		ret = options.help ? 0 : execute(command, &options, &err);
	if (options.help && !ret)
		print_help(stdout);
	if (!ret)
		return 0;
	message = text_clean(err.message, TEXT_TERMINAL);
	fprintf(stderr, "ndpctl: %s%s\n", message ?: "out of memory",
		ret == EXIT_USAGE ? "; see 'ndpctl --help'" : "");
	free(message);
	return ret == EXIT_USAGE ? EXIT_USAGE : 1;
}
