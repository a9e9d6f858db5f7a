/* SPDX-License-Identifier: MIT */
/*
 * The board: the JSON values that a cluster keeps in NATS JetStream, by key. Any member can tamper
 * with it, so whatever commands something is signed. Any threads may share one.
 */
#pragma once

#include <jansson.h>

#include "base/word_list.h"
#include "link/credentials.h"
#include "link/endpoint.h"

/* NATS cannot be reached just now. A change that fails so may have been made all the same. */
#define ERROR_NO_BOARD (-ENOTCONN)

/* Of one value, as JSON. */
#define BOARD_VALUE_LIMIT (2 * MIB)

enum shelf {
	SHELF_FLEETING, /* a value is gone once it has not been written for the lease's time */
	SHELF_LASTING,
};

struct board;

/*
 * A @patient one opens even while NATS is down. Both reconnect for ever, and make missing shelves.
 */
int board_open(struct board **board, const struct credentials *credentials, bool patient,
	       struct error *err);
void board_close(struct board *board);

/*
 * Returns 1, or 0 with a NULL *@value and a *@revision of 0. @revision may be NULL. What is not
 * JSON reads as null. A key is words of A-Z, a-z, 0-9, '_' and '-', with dots between.
 */
int board_get(struct board *board, enum shelf shelf, const char *key, json_t **value,
	      uint64_t *revision, struct error *err);
int board_put(struct board *board, enum shelf shelf, const char *key, const json_t *value,
	      struct error *err);

/* Only if the key is at *@revision, which is 0 for none, and is updated. Else -ESTALE. */
int board_swap(struct board *board, enum shelf shelf, const char *key, const json_t *value,
	       uint64_t *revision, struct error *err);

/* Leaves nothing of the value. A key that does not exist is no error. */
int board_erase(struct board *board, enum shelf shelf, const char *key, struct error *err);

/* The keys that start with @prefix and a dot, sorted. On failure too, call word_list_release(). */
int board_list(struct board *board, enum shelf shelf, const char *prefix, struct word_list *keys,
	       struct error *err);

/* Tell every host to look at the board now. It is a hint, and may be lost. */
void board_ring(struct board *board);

/*
 * Wait for at most @seconds, until the board has been rung, or NATS has come back, since *@heard
 * was last updated here. It starts as 0. Returns whether either has happened.
 */
bool board_wait(struct board *board, uint64_t *heard, double seconds);

/* End the waits of this process alone, as a ring would. */
void board_stir(struct board *board);

/* The address that this host reaches NATS from, with port 0. */
int board_local_address(struct board *board, struct endpoint *endpoint, struct error *err);
