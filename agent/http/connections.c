// SPDX-License-Identifier: MIT
#include "http/connections.h"

#include <stdlib.h>

struct guest {
	TAILQ_ENTRY(guest) place;
	struct guests *list; /* NULL while it is served, and once it has been sent away */
	bool sent_away;
	int socket;
};

void crowd_init(struct crowd *crowd, unsigned int most)
{
	*crowd = (struct crowd){ .most = most };
	TAILQ_INIT(&crowd->strangers);
	TAILQ_INIT(&crowd->friends);
}

static void move(struct guest *guest, struct guests *list)
{
	if (guest->list)
		TAILQ_REMOVE(guest->list, guest, place);
	guest->list = list;
	if (list)
		TAILQ_INSERT_TAIL(list, guest, place);
}

/* A few strangers are always borne with, since every friend starts as one. */
static void make_room(struct crowd *crowd)
{
	struct guest *guest = TAILQ_FIRST(&crowd->strangers);
	unsigned int strangers = 0;

	for (const struct guest *other = guest; other; other = TAILQ_NEXT(other, place))
		strangers++;
	if (strangers < crowd->most / 4 && !TAILQ_EMPTY(&crowd->friends))
		guest = TAILQ_FIRST(&crowd->friends);
	if (!guest)
		return;
	shutdown(guest->socket, SHUT_RDWR);
	move(guest, NULL);
	guest->sent_away = true;
	crowd->count--;
}

void crowd_notice(void *context, struct MHD_Connection *connection, void **slot,
		  enum MHD_ConnectionNotificationCode event)
{
	struct crowd *crowd = context;
	struct guest *guest = *slot;

	if (event == MHD_CONNECTION_NOTIFY_STARTED) {
		if (crowd->count >= crowd->most)
			make_room(crowd);
		*slot = guest = calloc(1, sizeof(*guest));
		if (!guest)
			return;
		guest->socket =
			MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)
				->connect_fd;
		move(guest, &crowd->strangers);
		crowd->count++;
	} else if (guest) {
		move(guest, NULL);
		crowd->count -= !guest->sent_away;
		free(guest);
	}
}

void crowd_befriend(struct crowd *crowd, struct MHD_Connection *connection, bool served)
{
	struct guest *guest =
		MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)
			->socket_context;

	if (guest && !guest->sent_away)
		move(guest, served ? NULL : &crowd->friends);
}
