// SPDX-License-Identifier: MIT
#include "catalog/crash_notes.h"

#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "catalog/db.h"
#include "catalog/photos.h"

#define NOTE_PREFIX "crashed-"
#define PREFIX_LENGTH (sizeof(NOTE_PREFIX) - 1)

static const int fatal_signals[] = { SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT };
static struct sigaction earlier_actions[NSIG];
static int folder_fd = -1;

/* The name of the note to leave, or empty. */
static _Thread_local char note[PREFIX_LENGTH + DIGEST_HEX_SIZE];

void crashes_suspect(const struct digest *digest)
{
	note[0] = '\0';
	if (digest)
		digest_to_hex(digest, mempcpy(note, NOTE_PREFIX, PREFIX_LENGTH));
}

static void on_fatal_signal(int number, siginfo_t *info, void *context)
{
	/* A signal from another process is not the photo's fault. */
	if (note[0] && (info->si_code > 0 || info->si_pid == getpid()))
		close(openat(folder_fd, note, O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
	sigaction(number, &earlier_actions[number], NULL);
	raise(number);
}

static int record_crash(struct catalog *catalog, struct content *content, struct error *err)
{
	int ret;

	text_copy(content->error,
		  "decoding it crashed the program, so it is not tried again (see --retry)");
	/*
	 * Here the error does override a success under another model, which it would crash again.
	 */
	ret = catalog_begin_write(catalog, err);
	if (!ret)
		ret = content_store(catalog, content, err);
	if (!ret)
		ret = db_run(catalog, err,
			     "UPDATE contents SET error = ?, error_codecs = ? WHERE id = ?",
			     DB_TEXT(content->error), DB_INT(CODECS_OF_NEXT_RUN),
			     DB_INT(content->id));
	if (!ret)
		ret = content_touch(catalog, content->id, err);
	return catalog_end(catalog, ret, err);
}

int crashes_collect(struct catalog *catalog, struct error *err)
{
	struct word_list notes = { 0 };
	char path[PATH_MAX];
	int ret = file_list_folder(&notes, catalog->folder, NOTE_PREFIX "*", err);

	for (size_t i = 0; !ret && i < notes.count; i++) {
		struct content content = { 0 };

		if (!digest_from_hex(&content.digest, notes.words[i] + PREFIX_LENGTH))
			continue;
		ret = record_crash(catalog, &content, err);
		if (!ret && !path_format(path, err, "%s/%s", catalog->folder, notes.words[i]))
			unlink(path);
	}
	word_list_release(&notes);
	return ret;
}

int crashes_arm(struct catalog *catalog, struct error *err)
{
	struct sigaction action = { .sa_sigaction = on_fatal_signal,
				    .sa_flags = SA_SIGINFO | SA_ONSTACK };
	bool armed = folder_fd >= 0;

	if (armed)
		close(folder_fd);
	folder_fd = open(catalog->folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (folder_fd < 0)
		return error_errno(err, "%s", catalog->folder);
	for (size_t i = 0; !armed && i < ARRAY_SIZE(fatal_signals); i++)
		sigaction(fatal_signals[i], &action, &earlier_actions[fatal_signals[i]]);
	return crashes_collect(catalog, err);
}
