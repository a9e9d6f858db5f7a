/* SPDX-License-Identifier: MIT */
/*
 * Models in the Hugging Face cache, laid out and locked as huggingface_hub does it, so that
 * both can share one copy. A file enters the cache only whole and verified.
 */
#pragma once

#include "base/path.h"
#include "model/download.h"

#define CONFIG_FILE "config.json"
#define PREPROCESSOR_FILE "preprocessor_config.json"
#define WEIGHTS_FILE "model.safetensors"

/* Whether @name has the form "owner/model". */
bool hub_is_name(const char *name);

/* Find a model's folder in the cache, with no use of the network. -ENOENT if it is not whole. */
int hub_find(char folder[PATH_MAX], const char *name, struct error *err);

/* Fetch the newest revision, replacing damaged files. Models that cannot run are refused early. */
int hub_pull(char folder[PATH_MAX], const char *name, download_progress *progress,
	     struct error *err);

/* Check a file in a model's folder against its checksum in the cache, if it has one. */
int hub_verify(const char *path, const struct digest *known, struct error *err);

/* Call @visit for each cached model that has weights, in order of name. */
int hub_each(int (*visit)(void *context, const char *name, const char *folder), void *context,
	     struct error *err);
