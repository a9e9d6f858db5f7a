// SPDX-License-Identifier: MIT
/*
 * The agent's configuration file, its command line, and what the watcher accepts from the worker.
 */
#include "tests/fuzz/fuzz.h"

#include <sys/socket.h>
#include <unistd.h>

#include "source/file/watcher/channel.h"
#include "daemon/config.h"

static void parse_settings(const uint8_t *data, size_t size)
{
	char *text = memcpy(calloc(1, size + 1), data, size), *words[16] = { "ndpiped" },
	     *rest = text;
	struct agent_config config = { 0 };
	struct word_list arguments;
	struct error err;
	int count = 1;

	if (!agent_config_parse(&config, text, size, &err))
		require(config.threads >= 0 && config.threads <= 1024);
	while (count < (int)ARRAY_SIZE(words) && rest)
		words[count++] = strsep(&rest, " ");
	if (!settings_parse(agent_settings, ~0U, &config, count, words, &arguments, &err))
		require(arguments.count < (size_t)count);
	agent_config_release(&config);
	free(text);
}

static void receive_message(const uint8_t *data, size_t size)
{
	struct watcher_message message;
	int sockets[2], fd;

	memset(&message, 'x', sizeof(message));
	require(!socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets));
	send(sockets[0], data, size, MSG_DONTWAIT);
	close(sockets[0]);
	if (!channel_receive(sockets[1], &message, &fd))
		require(fd < 0 && strlen(message.path) < size &&
			strlen(message.problem) < sizeof(message.problem));
	close(sockets[1]);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	parse_settings(data, size);
	receive_message(data, size);
	return 0;
}
