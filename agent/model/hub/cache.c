// SPDX-License-Identifier: MIT
#include "model/hub/cache.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "model/config/config.h"

#define FOLDER_PREFIX "models--"
#define HEX_DIGITS "0123456789abcdef"

struct repository {
	const char *name;
	char folder[PATH_MAX], snapshots[PATH_MAX], locks[PATH_MAX];
	char commit[DIGEST_HEX_SIZE];
	download_progress *progress;
};

static const char *environment(const char *variable)
{
	const char *value = getenv(variable);

	return value && *value ? value : NULL;
}

static int cache_folder(char cache[PATH_MAX], struct error *err)
{
	char base[PATH_MAX];
	int ret;

	if (environment("HF_HUB_CACHE"))
		return path_format(cache, err, "%s", environment("HF_HUB_CACHE"));
	if (environment("HF_HOME"))
		return path_format(cache, err, "%s/hub", environment("HF_HOME"));
	ret = path_from_environment(base, "XDG_CACHE_HOME", ".cache", err);
	if (ret)
		return ret;
	return path_format(cache, err, "%s/huggingface/hub", base);
}

bool hub_is_name(const char *name)
{
	return strlen(name) < 200 && !strstr(name, "--") && !strstr(name, "..") &&
		!fnmatch("[[:alnum:]_]*([[:alnum:]_.-])/[[:alnum:]_]*([[:alnum:]_.-])", name,
			 FNM_EXTMATCH);
}

bool hub_is_commit(const char *text)
{
	return *text && !text[strspn(text, HEX_DIGITS)];
}

static int repository_locate(struct repository *repository, const char *name, const char *commit,
			     struct error *err)
{
	int owner = (int)strcspn(name, "/");
	char cache[PATH_MAX];
	int ret;

	*repository = (struct repository){ .name = name };
	text_copy(repository->commit, commit ?: "");
	ret = cache_folder(cache, err);
	if (ret)
		return ret;
	ret = path_format(repository->folder, err, "%s/" FOLDER_PREFIX "%.*s--%s", cache, owner,
			  name, name + owner + 1);
	if (ret)
		return ret;
	ret = path_format(repository->snapshots, err, "%s/snapshots", repository->folder);
	if (ret)
		return ret;
	return path_format(repository->locks, err, "%s/.locks", cache);
}

static bool has_file(const char *folder, const char *file)
{
	char path[PATH_MAX];
	struct error ignored;

	return !path_format(path, &ignored, "%s/%s", folder, file) && !access(path, F_OK);
}

/* Whether the model in @folder needs a preprocessor file. Fails if it cannot run at all. */
static int check_config(const char *folder, bool *preprocessor, struct error *err)
{
	struct model_config config = { 0 };
	char path[PATH_MAX], *text = NULL;
	size_t size;
	int ret;

	ret = path_format(path, err, "%s/" CONFIG_FILE, folder);
	if (!ret)
		ret = file_load(path, MODEL_HEADER_LIMIT, &text, &size, err);
	if (!ret)
		ret = config_parse(&config, text, size, err);
	*preprocessor = !ret && !config.timm;
	config_release(&config);
	free(text);
	return ret;
}

static int read_main(struct repository *repository, struct error *err)
{
	char path[PATH_MAX], *text;
	size_t size;
	int ret = path_format(path, err, "%s/refs/main", repository->folder);

	if (ret)
		return ret;
	ret = file_load(path, KIB, &text, &size, err);
	if (ret)
		return ret;
	text[strspn(text, HEX_DIGITS)] = '\0';
	text_copy(repository->commit, text);
	free(text);
	return 0;
}

int hub_find_commit(char folder[PATH_MAX], const char *name, const char *commit, struct error *err)
{
	struct repository repository;
	bool preprocessor;
	int ret = repository_locate(&repository, name, commit, err);

	if (!ret && !commit)
		ret = read_main(&repository, err);
	if (ret)
		return ret;
	ret = path_format(folder, err, "%s/%s", repository.snapshots, repository.commit);
	if (ret)
		return ret;
	/* A configuration that does not parse is for the loader to explain. */
	check_config(folder, &preprocessor, err);
	if (!has_file(folder, CONFIG_FILE) || !has_file(folder, WEIGHTS_FILE) ||
	    (preprocessor && !has_file(folder, PREPROCESSOR_FILE)))
		return error_set(err, -ENOENT, "%s is only partly downloaded", name);
	return 0;
}

int hub_list_commits(struct word_list *commits, const char *name, struct error *err)
{
	struct repository repository;
	struct word_list names = { 0 };
	char folder[PATH_MAX];
	int ret = repository_locate(&repository, name, NULL, err);

	if (!ret)
		ret = file_list_folder(&names, repository.snapshots, "*", err);
	for (size_t i = 0; !ret && i < names.count; i++)
		if (hub_is_commit(names.words[i]) &&
		    !hub_find_commit(folder, name, names.words[i], err))
			ret = word_list_add_copy(commits, names.words[i], err);
	word_list_release(&names);
	word_list_sort(commits);
	return ret;
}

static bool file_matches(const char *path, const char *checksum)
{
	int ret, fd = open(path, O_RDONLY | O_CLOEXEC);
	char hex[DIGEST_HEX_SIZE];
	struct digest digest = { 0 };

	if (fd < 0)
		return false;
	if (strlen(checksum) == DIGEST_HEX_SIZE - 1) {
		ret = digest_file(&digest, fd);
		digest_to_hex(&digest, hex);
	} else {
		ret = digest_git_blob(hex, fd);
	}
	close(fd);
	return !ret && !strcmp(hex, checksum);
}

int hub_verify(const char *path, const struct digest *known, struct error *err)
{
	char target[PATH_MAX] = "";
	struct digest wanted;
	const char *checksum;
	bool matches;

	if (readlink(path, target, sizeof(target) - 1) < 0 ||
	    fnmatch("../../blobs/+([0-9a-f])", target, FNM_EXTMATCH))
		return 0;
	checksum = path_name(target);
	if (known && digest_from_hex(&wanted, checksum))
		matches = digest_equal(known, &wanted);
	else
		matches = file_matches(path, checksum);
	if (matches)
		return 0;
	return error_set(err, -EBADMSG,
			 "the file is damaged: it does not match its checksum ('ndpipe model pull' "
			 "fetches it again)");
}

static int fetch_blob(const struct repository *repository, const struct remote_file *remote,
		      const char *url, const char *blob, struct error *err)
{
	char partial[PATH_MAX];
	bool resumed;
	int fd, ret;

	ret = path_format(partial, err, "%s.incomplete", blob);
	if (ret)
		return ret;
	/* If what an earlier try left turns out to be bad, start once more from nothing. */
	do {
		fd = open(partial, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
		if (fd < 0)
			return error_errno(err, "cannot write %s", partial);
		resumed = lseek(fd, 0, SEEK_END) > 0;
		ret = download_fetch(fd, partial, url, remote->size, repository->progress, err);
		if (!ret && fsync(fd))
			ret = error_errno(err, "cannot write %s", partial);
		close(fd);
		if (ret)
			return ret;
		if (!file_matches(partial, remote->checksum))
			continue;
		return rename(partial, blob) ? error_errno(err, "cannot write %s", blob) : 0;
	} while (!unlink(partial) && resumed);
	return error_set(err, -EBADMSG, "%s: the download does not match its checksum", url);
}

/* Name the file @parent/@folder/@file, and make its folder. */
static int prepare_path(char path[PATH_MAX], const char *parent, const char *folder,
			const char *file, struct error *err)
{
	int ret = path_format(path, err, "%s/%s", parent, folder);

	if (!ret)
		ret = file_make_folders(path, 0777, err);
	if (ret)
		return ret;
	return path_format(path, err, "%s/%s/%s", parent, folder, file);
}

static int link_blob(const char *link, const char *checksum, struct error *err)
{
	char target[PATH_MAX];

	if (file_matches(link, checksum))
		return 0;
	snprintf(target, sizeof(target), "../../blobs/%s", checksum);
	unlink(link);
	return symlink(target, link) ? error_errno(err, "cannot write %s", link) : 0;
}

static int pull_file(struct repository *repository, const char *file, struct error *err)
{
	const char *endpoint = environment("HF_ENDPOINT") ?: "https://huggingface.co";
	char url[PATH_MAX], blob[PATH_MAX], link[PATH_MAX], lock[PATH_MAX], lock_name[NAME_MAX];
	int fd, ret, length = (int)strlen(endpoint);
	struct remote_file remote;

	ret = path_format(url, err, "%.*s/%s/resolve/%s/%s", length - (endpoint[length - 1] == '/'),
			  endpoint, repository->name,
			  *repository->commit ? repository->commit : "main", file);
	if (ret)
		return ret;
	ret = download_describe(&remote, url, err);
	if (ret)
		return ret;
	if (!*repository->commit)
		text_copy(repository->commit, remote.commit);
	ret = prepare_path(blob, repository->folder, "blobs", remote.checksum, err);
	if (ret)
		return ret;
	ret = prepare_path(link, repository->snapshots, repository->commit, file, err);
	if (ret)
		return ret;
	snprintf(lock_name, sizeof(lock_name), "%s.lock", remote.checksum);
	ret = prepare_path(lock, repository->locks, path_name(repository->folder), lock_name, err);
	if (ret)
		return ret;

	fd = open(lock, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
	if (fd < 0)
		return error_errno(err, "cannot write %s", lock);
	if (flock(fd, LOCK_EX | LOCK_NB) && errno == EWOULDBLOCK) {
		log_note("waiting for another program that is downloading %s", file);
		flock(fd, LOCK_EX);
	}
	if (!file_matches(blob, remote.checksum))
		ret = fetch_blob(repository, &remote, url, blob, err);
	if (!ret)
		ret = link_blob(link, remote.checksum, err);
	close(fd);
	return ret;
}

int hub_pull(char folder[PATH_MAX], const char *name, const char *commit,
	     download_progress *progress, struct error *err)
{
	struct repository repository;
	bool preprocessor = false;
	char path[PATH_MAX];
	struct draft draft;
	int ret;

	if (!fnmatch("@(1|on|yes|true)", environment("HF_HUB_OFFLINE") ?: "",
		     FNM_EXTMATCH | FNM_CASEFOLD))
		return error_set(err, -ENETDOWN,
				 "it would have to be downloaded, and HF_HUB_OFFLINE is set");
	ret = repository_locate(&repository, name, commit, err);
	if (ret)
		return ret;
	repository.progress = progress;

	ret = pull_file(&repository, CONFIG_FILE, err);
	if (ret)
		return ret;
	ret = path_format(folder, err, "%s/%s", repository.snapshots, repository.commit);
	if (ret)
		return ret;
	ret = check_config(folder, &preprocessor, err);
	if (!ret && preprocessor)
		ret = pull_file(&repository, PREPROCESSOR_FILE, err);
	if (ret)
		return ret;
	ret = pull_file(&repository, WEIGHTS_FILE, err);
	if (ret == -ENOENT)
		return error_wrap(err, ret,
				  "only weights in one " WEIGHTS_FILE " file are supported");
	if (ret || commit)
		return ret;

	ret = prepare_path(path, repository.folder, "refs", "main", err);
	if (ret)
		return ret;
	ret = draft_open(&draft, path, err);
	if (ret)
		return ret;
	fputs(repository.commit, draft.stream);
	return draft_commit(&draft, err);
}

int hub_each(int (*visit)(void *context, const char *name, const char *folder), void *context,
	     struct error *err)
{
	char cache[PATH_MAX], pattern[PATH_MAX], folder[PATH_MAX], name[NAME_MAX];
	glob_t found;
	int ret;

	ret = cache_folder(cache, err);
	if (!ret)
		ret = path_format(pattern, err, "%s/" FOLDER_PREFIX "*--*", cache);
	if (ret || glob(pattern, 0, NULL, &found))
		return ret;
	for (size_t i = 0; !ret && i < found.gl_pathc; i++) {
		const char *owner = path_name(found.gl_pathv[i]) + strlen(FOLDER_PREFIX);
		const char *dashes = strstr(owner, "--");

		snprintf(name, sizeof(name), "%.*s/%s", (int)(dashes - owner), owner, dashes + 2);
		if (hub_is_name(name) && !hub_find(folder, name, err))
			ret = visit(context, name, folder);
	}
	globfree(&found);
	return ret;
}
