// SPDX-License-Identifier: MIT
#include "http/auth/sessions.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "http/auth/tokens.h"

#define SESSIONS_FOLDER "sessions"

/* For each token. One more ends the oldest. */
#define SESSION_LIMIT 1000

static char *format_session(char text[SESSION_SIZE], const struct session *session)
{
	char token[DIGEST_HEX_SIZE], secret[DIGEST_HEX_SIZE];

	snprintf(text, SESSION_SIZE, "%s.%lld.%s", digest_to_hex(&session->token, token),
		 (long long)session->end, digest_to_hex(&session->secret, secret));
	return text;
}

bool session_parse(struct session *session, const char *text)
{
	char copy[SESSION_SIZE], *rest = copy;
	const char *token, *end;

	text_copy(copy, text);
	token = strsep(&rest, ".");
	end = strsep(&rest, ".");
	if (!rest || !digest_from_hex(&session->token, token) ||
	    !digest_from_hex(&session->secret, rest))
		return false;
	session->end = strtoll(end, NULL, 10);
	return session->end > 0 && !strcmp(format_session(copy, session), text);
}

static int session_path(char path[PATH_MAX], const struct session *session, const char *state,
			struct error *err)
{
	struct session stored = *session;
	char name[SESSION_SIZE];

	if (digest_memory(&stored.secret, &session->secret, sizeof(session->secret)))
		return error_memory(err);
	return path_format(path, err, "%s/" SESSIONS_FOLDER "/%s", state,
			   format_session(name, &stored));
}

/* Delete those that have expired, and leave room for one more of @token's. */
static void prune(const char *path, const struct digest *token)
{
	struct session session, oldest = { 0 };
	DIR *folder = opendir(path);
	const struct dirent *entry;
	char name[SESSION_SIZE];
	size_t count = 0;

	if (!folder)
		return;
	while ((entry = readdir(folder))) {
		if (!session_parse(&session, entry->d_name))
			continue;
		if (session.end <= time(NULL)) {
			unlinkat(dirfd(folder), entry->d_name, 0);
		} else if (digest_equal(&session.token, token)) {
			if (!count || session.end < oldest.end)
				oldest = session;
			count++;
		}
	}
	if (count >= SESSION_LIMIT)
		unlinkat(dirfd(folder), format_session(name, &oldest), 0);
	closedir(folder);
}

int session_start(char cookie[SESSION_SIZE], const char *state, const struct digest *token,
		  struct error *err)
{
	struct session session = { .token = *token, .end = time(NULL) + SESSION_SECONDS };
	char secret[DIGEST_HEX_SIZE], path[PATH_MAX];
	int fd, ret;

	ret = path_format(path, err, "%s/" SESSIONS_FOLDER, state);
	if (ret)
		return ret;
	if (mkdir(path, 0700) && errno != EEXIST)
		return error_errno(err, "cannot make the folder %s", path);
	prune(path, token);

	ret = token_generate(secret, err);
	if (ret)
		return ret;
	digest_from_hex(&session.secret, secret);
	ret = session_path(path, &session, state, err);
	if (ret)
		return ret;
	fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (fd < 0)
		return error_errno(err, "cannot write in %s/" SESSIONS_FOLDER, state);
	close(fd);
	format_session(cookie, &session);
	return 0;
}

bool session_find(struct digest *token, const char *cookie, const char *state)
{
	struct session session;
	char path[PATH_MAX];
	struct error ignored;

	if (!cookie || !session_parse(&session, cookie) || session.end <= time(NULL))
		return false;
	*token = session.token;
	return !session_path(path, &session, state, &ignored) && !access(path, F_OK);
}

int session_end(const char *cookie, const char *state, struct error *err)
{
	struct session session;
	char path[PATH_MAX];
	int ret;

	if (!cookie || !session_parse(&session, cookie))
		return 0;
	ret = session_path(path, &session, state, err);
	if (ret)
		return ret;
	if (unlink(path))
		return errno == ENOENT ? 0 : error_errno(err, "cannot sign out in %s", state);
	path_to_parent(path);
	return file_sync_folder(path, err);
}
