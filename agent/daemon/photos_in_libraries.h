/* SPDX-License-Identifier: MIT */
/*
 * The photos that the agent shows: those that a scan of its libraries would reach. The catalog may
 * hold others, from commands or from earlier settings. One scope serves one connection.
 *
 * Some paths in the libraries are hidden, though their names do not tell: folders with a cache's
 * marker, and links that the agent will not follow. Only the watcher may be able to see them, so
 * the worker keeps the list that it last got.
 */
#pragma once

#include "catalog/photos.h"
#include "daemon/agent_state.h"

struct library_scope {
	struct photo_scope scope;
	const struct word_list *libraries;
	struct filter filter;
	struct hidden_paths *hidden;

	/* Photos come folder by folder, so the answer for the last one is kept. */
	char folder[PATH_MAX];
	bool folder_is_reached;
};

/* Whether @path is hidden, or lies within a hidden path that is below @root. For any threads. */
bool hidden_paths_cover(struct hidden_paths *hidden, const char *root, const char *path);

/* Limit @catalog to the agent's libraries. @scope must last as long as the connection. */
void library_scope_apply(struct library_scope *scope, struct agent_state *agent_state,
			 struct catalog *catalog);

/*
 * Take up the hidden paths that the catalog last recorded. Returns 1 if they can serve until the
 * libraries have been listed, and 0 if they are of other settings.
 */
int library_scope_restore(struct agent_state *agent_state, struct catalog *catalog,
			  struct error *err);

/* List the hidden paths again. One thread calls this and the next function. */
int library_scope_list_hidden(struct agent_state *agent_state, struct error *err);

/* Record the hidden paths, and tell those who follow the catalog if the scope has changed. */
int library_scope_record(struct agent_state *agent_state, struct error *err);
