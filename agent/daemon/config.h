/* SPDX-License-Identifier: MIT */
/* The agent's settings. Each option is also a key of the configuration file, and wins over it. */
#pragma once

#include "base/settings.h"
#include "http/listener.h"
#include "model/onnx/options.h"
#include "source/filter.h"

#define DEFAULT_CONFIG "/etc/ndpipe/ndpiped.conf"

struct agent_config {
	const char *file, *state, *user;
	struct word_list libraries;
	struct filter filter;

	const char *cluster, *listen;
	int role; /* one less than an enum role */
	struct word_list peers;

	struct http_listener_options http;

	const char *model, *device;
	struct onnx_options onnx_options;
	int copies;
	int fit; /* one less than an enum fit */
	int precision; /* an enum precision */
	int64_t threads, max_file_size, max_pixels;

	int64_t cpu_limit; /* percent of one core; 0 for none */
	int64_t read_limit; /* bytes a second; 0 for none */
	int64_t settle_seconds;
	int64_t rescan_seconds; /* 0 for the default */
	int64_t retrain_after;
	bool no_auto_train, no_module, no_fanotify, no_scan;
	bool help, version;

	struct word_list strings; /* read from the file, and owned here */
};

extern const struct setting agent_settings[];

/* On failure too, call agent_config_release(). */
int agent_config_load(struct agent_config *config, int argc, char **argv, struct error *err);

/* Apply a configuration file's text. Messages start with the line's number. */
int agent_config_parse(struct agent_config *config, const char *text, size_t size,
		       struct error *err);
void agent_config_release(struct agent_config *config);
