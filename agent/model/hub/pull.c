// SPDX-License-Identifier: MIT
/* hub_pull(): works out which files the cache lacks, says how large they are, and fetches them. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/array.h"
#include "base/file.h"
#include "base/log.h"
#include "base/privileges.h"
#include "base/size_text.h"
#include "base/text.h"
#include "model/config/config.h"
#include "model/hub/cache.h"
#include "model/hub/environment.h"
#include "model/hub/repository.h"

struct wanted_file {
	char name[NAME_MAX + 1];
	struct remote_file remote;
};

struct pull {
	const char *name, *cache;
	char *folder; /* of the snapshot, once the commit is known */
	char commit[DIGEST_HEX_SIZE];
	bool newest;
	struct repository repository;
	struct hub_token token;
	download_progress *progress;
	struct wanted_file *wanted; /* those that the snapshot lacks */
	size_t wanted_count;
	int64_t wanted_bytes;
};

static int make_url(char url[PATH_MAX], const struct pull *pull, const char *file,
		    struct error *err)
{
	const char *endpoint = hub_endpoint();
	int length = (int)strlen(endpoint);

	return path_format(url, err, "%.*s/%s/resolve/%s/%s",
			   length - (endpoint[length - 1] == '/'), endpoint, pull->name,
			   *pull->commit ? pull->commit : "main", file);
}

static int fetch_blob(struct pull *pull, const struct remote_file *remote, const char *url,
		      const char *blob, struct error *err)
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
		ret = download_fetch(fd, partial, url, remote->size, &pull->token, pull->progress,
				     err);
		if (!ret && fsync(fd))
			ret = error_errno(err, "cannot write %s", partial);
		close(fd);
		if (ret)
			return ret;
		if (!blob_matches(partial, remote->checksum))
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

	snprintf(target, sizeof(target), "../../blobs/%s", checksum);
	unlink(link);
	return symlink(target, link) ? error_errno(err, "cannot write %s", link) : 0;
}

static int fetch_file(struct pull *pull, const struct wanted_file *file, struct error *err)
{
	char url[PATH_MAX], blob[PATH_MAX], link[PATH_MAX], lock[PATH_MAX], lock_name[NAME_MAX];
	const struct repository *repository = &pull->repository;
	const char *checksum = file->remote.checksum;
	int fd, ret;

	snprintf(lock_name, sizeof(lock_name), "%s.lock", checksum);
	ret = make_url(url, pull, file->name, err);
	if (!ret)
		ret = prepare_path(blob, repository->folder, "blobs", checksum, err);
	if (!ret)
		ret = prepare_path(link, repository->snapshots, pull->commit, file->name, err);
	if (!ret)
		ret = prepare_path(lock, repository->locks, path_name(repository->folder),
				   lock_name, err);
	if (ret)
		return ret;

	fd = open(lock, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
	if (fd < 0)
		return error_errno(err, "cannot write %s", lock);
	if (flock(fd, LOCK_EX | LOCK_NB) && errno == EWOULDBLOCK) {
		log_note("waiting for another program that is downloading %s", file->name);
		flock(fd, LOCK_EX);
	}
	/* That program may be reading through the link by now. */
	if (!blob_matches(link, checksum)) {
		if (!blob_matches(blob, checksum))
			ret = fetch_blob(pull, &file->remote, url, blob, err);
		if (!ret)
			ret = link_blob(link, checksum, err);
	}
	close(fd);
	return ret;
}

/* Less what a broken download has left. Another commit may have the very same file. */
static int64_t bytes_to_fetch(const struct pull *pull, const struct remote_file *remote)
{
	const char *folder = pull->repository.folder;
	char path[PATH_MAX];
	struct error ignored;
	struct stat info;

	if (!path_format(path, &ignored, "%s/blobs/%s", folder, remote->checksum) &&
	    blob_matches(path, remote->checksum))
		return 0;
	if (path_format(path, &ignored, "%s/blobs/%s.incomplete", folder, remote->checksum) ||
	    stat(path, &info))
		return remote->size;
	return MAX(remote->size - info.st_size, 0);
}

/* Ask the hub about a file, and note it as wanted unless the snapshot has it. Or -ENOENT. */
static int want(struct pull *pull, const char *name, struct error *err)
{
	struct wanted_file *file;
	struct remote_file remote;
	char path[PATH_MAX];
	int ret = make_url(path, pull, name, err);

	if (!ret)
		ret = download_describe(&remote, path, &pull->token, err);
	if (ret)
		return ret;
	if (!*pull->commit)
		text_copy(pull->commit, remote.commit);
	ret = path_format(pull->folder, err, "%s/%s", pull->repository.snapshots, pull->commit);
	if (!ret)
		ret = path_format(path, err, "%s/%s", pull->folder, name);
	if (ret || blob_matches(path, remote.checksum))
		return ret;
	file = array_append(pull->wanted, pull->wanted_count);
	if (!file)
		return error_memory(err);
	*file = (struct wanted_file){ .remote = remote };
	text_copy(file->name, name);
	pull->wanted_bytes += bytes_to_fetch(pull, &remote);
	return 0;
}

/* For a small file that tells which others there are. It is left out of the total. */
static int fetch_now(struct pull *pull, const char *name, struct error *err)
{
	int64_t bytes = pull->wanted_bytes;
	size_t count = pull->wanted_count;
	int ret = want(pull, name, err);

	if (!ret && pull->wanted_count > count)
		ret = fetch_file(pull, &pull->wanted[count], err);
	pull->wanted_bytes = bytes;
	pull->wanted_count = count;
	return ret;
}

static int want_tokenizer(struct pull *pull, struct error *err)
{
	int ret = want(pull, SIGLIP_TOKENIZER_FILE, err);

	if (ret == -ENOENT)
		ret = want(pull, GEMMA_TOKENIZER_FILE, err);
	if (ret == -ENOENT)
		return error_set(err, ret,
				 "it has no tokenizer: neither " GEMMA_TOKENIZER_FILE
				 " nor " SIGLIP_TOKENIZER_FILE);
	return ret;
}

static int want_weights(struct pull *pull, struct error *err)
{
	struct word_list shards = { 0 };
	int ret = want(pull, WEIGHTS_FILE, err);

	if (ret != -ENOENT)
		return ret;
	ret = fetch_now(pull, SHARD_INDEX_FILE, err);
	if (ret == -ENOENT)
		return error_set(err, ret,
				 "only weights in safetensors files are supported, and it has "
				 "neither " WEIGHTS_FILE " nor " SHARD_INDEX_FILE);
	if (!ret)
		ret = snapshot_read_shards(&shards, pull->folder, err);
	for (size_t i = 0; !ret && i < shards.count; i++)
		ret = want(pull, shards.words[i], err);
	word_list_release(&shards);
	return ret;
}

static int write_main(const struct pull *pull, struct error *err)
{
	char path[PATH_MAX];
	struct draft draft;
	int ret = prepare_path(path, pull->repository.folder, "refs", "main", err);

	if (!ret)
		ret = draft_open(&draft, path, err);
	if (ret)
		return ret;
	fputs(pull->commit, draft.stream);
	return draft_commit(&draft, err);
}

static int fetch_model(void *context, struct error *err)
{
	struct pull *pull = context;
	struct model_needs needs;
	int ret = fetch_now(pull, CONFIG_FILE, err);

	if (!ret)
		ret = snapshot_read_needs(&needs, pull->folder, err);
	if (!ret && needs.preprocessor)
		ret = want(pull, PREPROCESSOR_FILE, err);
	if (!ret && needs.tokenizer)
		ret = want_tokenizer(pull, err);
	if (!ret)
		ret = want_weights(pull, err);
	if (!ret && pull->wanted_bytes)
		log_note("%s needs a download of %s, into %s", pull->name,
			 bytes_text(pull->wanted_bytes), pull->cache);
	for (size_t i = 0; !ret && i < pull->wanted_count; i++)
		ret = fetch_file(pull, &pull->wanted[i], err);
	if (ret || !pull->newest)
		return ret;
	return write_main(pull, err);
}

/* Whoever has to bring the model by other means needs to know what it lacks. */
static int explain_absence(const char *name, const char *commit, int status, struct error *err)
{
	struct error lack, cause = *err;
	char folder[PATH_MAX];

	if (hub_find_commit(folder, name, commit, &lack) != -ENOENT)
		return status;
	return error_set(err, status, "%s, and %s (see 'Without the internet' in models.md)",
			 lack.message, cause.message);
}

int hub_pull(char folder[PATH_MAX], const char *name, const char *commit,
	     download_progress *progress, struct error *err)
{
	struct hub_cache caches[CACHE_LIMIT];
	struct pull pull = { .name = name,
			     .cache = caches->folder,
			     .folder = folder,
			     .newest = !commit,
			     .progress = progress };
	int ret;

	if (hub_is_offline()) {
		error_format(err, "HF_HUB_OFFLINE is set");
		return explain_absence(name, commit, -ENETDOWN, err);
	}
	ret = hub_caches(caches, err);
	if (ret > 0)
		ret = repository_locate(&pull.repository, pull.cache, name, err);
	if (ret)
		return ret;
	text_copy(pull.commit, commit ?: "");
	hub_token_load(&pull.token);

	/* The agent's user can put links anywhere in its cache, so root never writes there. */
	if (caches->is_agents && !geteuid())
		ret = privileges_run_as(caches->user, caches->group, fetch_model, &pull, err);
	else
		ret = fetch_model(&pull, err);
	free(pull.wanted);
	/* Callers take -EIO for a failure that may pass. */
	return ret == -EHOSTUNREACH ? explain_absence(name, commit, -EIO, err) : ret;
}
