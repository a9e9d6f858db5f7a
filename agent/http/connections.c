// SPDX-License-Identifier: MIT
#include "http/connections.h"

#include <stdlib.h>

struct client {
	TAILQ_ENTRY(client) place;
	struct client_list *list; /* NULL while it is served, and once it is closed */
	bool closed;
	int socket;
};

void connections_init(struct connections *connections, unsigned int most)
{
	*connections = (struct connections){ .most = most };
	TAILQ_INIT(&connections->anonymous);
	TAILQ_INIT(&connections->authenticated);
}

static void move(struct client *client, struct client_list *list)
{
	if (client->list)
		TAILQ_REMOVE(client->list, client, place);
	client->list = list;
	if (list)
		TAILQ_INSERT_TAIL(list, client, place);
}

/* A quarter may always be anonymous, since every connection starts so. */
static void make_room(struct connections *connections)
{
	struct client *client = TAILQ_FIRST(&connections->anonymous);
	unsigned int anonymous = 0;

	for (const struct client *other = client; other; other = TAILQ_NEXT(other, place))
		anonymous++;
	if (anonymous < connections->most / 4 && !TAILQ_EMPTY(&connections->authenticated))
		client = TAILQ_FIRST(&connections->authenticated);
	if (!client)
		return;
	shutdown(client->socket, SHUT_RDWR);
	move(client, NULL);
	client->closed = true;
	connections->count--;
}

void connections_notify(void *context, struct MHD_Connection *connection, void **slot,
			enum MHD_ConnectionNotificationCode event)
{
	struct connections *connections = context;
	struct client *client = *slot;

	if (event == MHD_CONNECTION_NOTIFY_STARTED) {
		if (connections->count >= connections->most)
			make_room(connections);
		*slot = client = calloc(1, sizeof(*client));
		if (!client)
			return;
		client->socket =
			MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)
				->connect_fd;
		move(client, &connections->anonymous);
		connections->count++;
	} else if (client) {
		move(client, NULL);
		connections->count -= !client->closed;
		free(client);
	}
}

void connections_mark_authenticated(struct connections *connections,
				    struct MHD_Connection *connection, bool served)
{
	struct client *client =
		MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)
			->socket_context;

	if (client && !client->closed)
		move(client, served ? NULL : &connections->authenticated);
}
