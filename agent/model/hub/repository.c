// SPDX-License-Identifier: MIT
#include "model/hub/repository.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "model/config/config.h"
#include "model/hub/cache.h"
#include "model/hub/environment.h"

static struct hub_cache agents_cache;

void hub_share_agents_cache(const char *state)
{
	struct error ignored;
	struct stat info;

	if (hub_cache_is_chosen() || stat(state, &info) || !info.st_uid ||
	    path_format(agents_cache.folder, &ignored, "%s/" AGENT_CACHE "/huggingface/hub", state))
		return;
	agents_cache.is_agents = true;
	agents_cache.user = info.st_uid;
	agents_cache.group = info.st_gid;
}

int hub_caches(struct hub_cache caches[CACHE_LIMIT], struct error *err)
{
	bool may_fill = agents_cache.is_agents && (!geteuid() || geteuid() == agents_cache.user);
	struct hub_cache *own = &caches[may_fill];
	int ret;

	caches[!may_fill] = agents_cache;
	*own = (struct hub_cache){ 0 };
	ret = hub_own_cache(own->folder, err);
	if (ret)
		return may_fill ? 1 : ret;
	return 1 + agents_cache.is_agents;
}

int repository_locate(struct repository *repository, const char *cache, const char *name,
		      struct error *err)
{
	int ret, owner = (int)strcspn(name, "/");

	ret = path_format(repository->folder, err, "%s/" REPOSITORY_PREFIX "%.*s--%s", cache, owner,
			  name, name + owner + 1);
	if (ret)
		return ret;
	ret = path_format(repository->snapshots, err, "%s/snapshots", repository->folder);
	if (ret)
		return ret;
	return path_format(repository->locks, err, "%s/.locks", cache);
}

static int load_file(char **text, size_t *size, const char *folder, const char *file,
		     struct error *err)
{
	char path[PATH_MAX];
	int ret = path_format(path, err, "%s/%s", folder, file);

	if (ret)
		return ret;
	return file_load(path, MODEL_HEADER_LIMIT, text, size, err);
}

int snapshot_read_needs(struct model_needs *needs, const char *folder, struct error *err)
{
	struct model_config config = { 0 };
	char *text = NULL;
	size_t size;
	int ret = load_file(&text, &size, folder, CONFIG_FILE, err);

	if (!ret)
		ret = config_parse(&config, text, size, err);
	needs->preprocessor = !ret && !config.timm;
	needs->tokenizer = !ret && config_has_text(&config);
	config_release(&config);
	free(text);
	return ret;
}

int snapshot_read_shards(struct word_list *shards, const char *folder, struct error *err)
{
	size_t size;
	char *text;
	int ret = load_file(&text, &size, folder, SHARD_INDEX_FILE, err);

	if (ret)
		return ret;
	ret = config_parse_shards(shards, text, size, err);
	free(text);
	return ret ? error_wrap(err, ret, SHARD_INDEX_FILE) : 0;
}

static bool has_file(const char *folder, const char *file)
{
	char path[PATH_MAX];
	struct error ignored;

	return !path_format(path, &ignored, "%s/%s", folder, file) && !access(path, F_OK);
}

bool snapshot_find_missing(char file[NAME_MAX + 1], const char *folder)
{
	struct word_list shards = { 0 };
	const char *missing = NULL;
	struct model_needs needs;
	struct error ignored;

	/* A configuration or an index that does not parse is for the loader to explain. */
	snapshot_read_needs(&needs, folder, &ignored);
	if (!has_file(folder, CONFIG_FILE))
		missing = CONFIG_FILE;
	else if (!has_file(folder, WEIGHTS_FILE) && !has_file(folder, SHARD_INDEX_FILE))
		missing = WEIGHTS_FILE;
	else if (needs.preprocessor && !has_file(folder, PREPROCESSOR_FILE))
		missing = PREPROCESSOR_FILE;
	else if (needs.tokenizer && !has_file(folder, GEMMA_TOKENIZER_FILE) &&
		 !has_file(folder, SIGLIP_TOKENIZER_FILE))
		missing = GEMMA_TOKENIZER_FILE " or " SIGLIP_TOKENIZER_FILE;
	else if (!has_file(folder, WEIGHTS_FILE))
		snapshot_read_shards(&shards, folder, &ignored);
	for (size_t i = 0; !missing && i < shards.count; i++)
		if (!has_file(folder, shards.words[i]))
			missing = shards.words[i];
	text_copy_sized(file, NAME_MAX + 1, missing ?: "");
	word_list_release(&shards);
	return *file;
}

bool blob_matches(const char *path, const char *checksum)
{
	char hex[DIGEST_HEX_SIZE];
	struct digest digest = { 0 };
	size_t size;
	int ret, fd = file_open_regular(path, &size, &(struct error){ 0 });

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
