// SPDX-License-Identifier: MIT
/* ndpiped: splits into the watcher and the worker. When either ends, so does the other. */
#include <fcntl.h>
#include <pwd.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/privileges.h"
#include "base/text.h"
#include "catalog/catalog.h"
#include "image/format.h"
#include "source/file/watcher/watcher.h"
#include "daemon/worker.h"
#include "ingest/pipeline.h"

enum {
	EXIT_USAGE = 2
};

struct account {
	uid_t user;
	gid_t group;
};

static void print_message(enum log_level level, const char *message)
{
	char *clean = text_clean(message, TEXT_TERMINAL);

	fprintf(stderr, "ndpiped: %s%s\n", log_prefix(level), clean ?: "out of memory");
	free(clean);
}

/* Replace *@path with its absolute form, which @config owns. */
static int make_absolute(struct agent_config *config, const char **path, struct error *err)
{
	char absolute[PATH_MAX];
	int ret = path_absolute(absolute, *path, err);

	if (!ret)
		ret = word_list_add_copy(&config->strings, absolute, err);
	if (!ret)
		*path = config->strings.words[config->strings.count - 1];
	return ret;
}

static int complete_config(struct agent_config *config, struct error *err)
{
	char state[PATH_MAX];
	const char *found = state;
	int ret;

	ret = catalog_locate(state, config->state, err);
	if (!ret)
		ret = make_absolute(config, &found, err);
	if (!ret)
		config->state = found;
	for (size_t i = 0; !ret && i < config->libraries.count; i++)
		ret = make_absolute(config, (const char **)&config->libraries.words[i], err);
	return ret;
}

/* The user that was named, else the catalog's owner. A new catalog is made for whoever that is. */
static int choose_account(const struct agent_config *config, struct account *account,
			  struct error *err)
{
	struct stat info = { .st_uid = geteuid(), .st_gid = getegid() };
	const struct passwd *user = NULL;
	char database[PATH_MAX];
	int ret;

	*account = (struct account){ .user = info.st_uid, .group = info.st_gid };
	if (geteuid())
		return config->user ? error_set(err, -EPERM, "only root can use --user") : 0;
	if (config->user) {
		user = getpwnam(config->user);
		if (!user)
			return error_set(err, -ENOENT, "there is no user '%s'", config->user);
	}
	ret = path_format(database, err, "%s/" CATALOG_DATABASE, config->state);
	if (!ret)
		ret = file_make_folders(config->state, 0750, err);
	if (!ret &&
	    ((user && access(database, F_OK) && chown(config->state, user->pw_uid, user->pw_gid)) ||
	     stat(config->state, &info)))
		ret = error_errno(err, "%s", config->state);
	if (ret)
		return ret;
	if (user && user->pw_uid != info.st_uid)
		return error_set(err, -EPERM,
				 "the catalog in %s does not belong to %s: use chown -R",
				 config->state, config->user);
	if (!info.st_uid)
		log_warning(
			"the worker has no capabilities, but its user is still root: see --user");
	*account = (struct account){ .user = info.st_uid, .group = info.st_gid };
	return 0;
}

static int open_module(const struct agent_config *config)
{
	int module = config->no_module ? -1 : open(NDPIPE_DEVICE_PATH, O_RDONLY | O_CLOEXEC);

	if (module < 0 && !config->no_module && errno != ENOENT)
		log_warning("cannot open " NDPIPE_DEVICE_PATH " (%s): working without the module",
			    strerrordesc_np(errno));
	return module;
}

/* Both labelling threads have one, and the kernel frees the last batch's a little late. */
static void make_room_for_arenas(void)
{
	rlim_t wanted = 4 * (LARGEST_ARENA + MIB);
	struct rlimit limit;

	if (!getrlimit(RLIMIT_MEMLOCK, &limit) && limit.rlim_cur < wanted &&
	    setrlimit(RLIMIT_MEMLOCK,
		      &(struct rlimit){ .rlim_cur = wanted,
					.rlim_max = MAX(wanted, limit.rlim_max) }))
		setrlimit(
			RLIMIT_MEMLOCK,
			&(struct rlimit){ .rlim_cur = limit.rlim_max, .rlim_max = limit.rlim_max });
}

static int become_worker(const struct agent_config *config, struct account account,
			 struct worker_resources *resources, struct error *err)
{
	char cache[PATH_MAX];
	int ret = 0;

	make_room_for_arenas();

	/* Root's own cache of models would be out of its reach. */
	if (account.user != geteuid()) {
		ret = path_format(cache, err, "%s/" AGENT_CACHE, config->state);
		if (!ret)
			ret = setenv("XDG_CACHE_HOME", cache, true);
	}
	if (!ret)
		ret = privileges_drop(account.user, account.group, err);
	if (!ret && geteuid() != account.user)
		ret = error_set(
			err, -EPERM,
			"the worker cannot change its user without CAP_SETUID and CAP_SETGID");
	if (ret)
		return ret;
	return worker_main(config, resources, err);
}

static bool is_photo_name(const char *path)
{
	return format_judge_name(path) == NAME_PHOTO;
}

static bool is_sidecar_name(const char *path)
{
	return format_judge_name(path) == NAME_SIDECAR;
}

static bool sniff(int fd, enum ndpipe_format *format)
{
	static const enum ndpipe_format formats[FORMAT_JPEG_2000 + 1] = {
		[FORMAT_JPEG] = NDPIPE_FORMAT_JPEG, [FORMAT_PNG] = NDPIPE_FORMAT_PNG,
		[FORMAT_WEBP] = NDPIPE_FORMAT_WEBP, [FORMAT_HEIF] = NDPIPE_FORMAT_HEIF,
		[FORMAT_TIFF] = NDPIPE_FORMAT_TIFF,
	};
	enum image_format found = format_sniff_file(fd);

	*format = formats[found];
	return found != FORMAT_NONE;
}

static int start_watcher(const struct agent_config *config, int socket, int module,
			 struct error *err)
{
	static struct watcher_config settings; /* the watcher's threads outlive this function */
	static struct watcher watcher;

	settings = (struct watcher_config){
		.libraries = config->libraries,
		.filter = config->filter,
		.state = config->state,
		.settle_seconds = config->settle_seconds,
		.rescan_seconds = config->rescan_seconds,
		.no_fanotify = config->no_fanotify,
		.no_scan = config->no_scan,
		.is_photo_name = is_photo_name,
		.is_sidecar_name = is_sidecar_name,
		.sniff = sniff,
	};
	watcher = (struct watcher){ .config = &settings, .socket = socket, .module = module };
	return watcher_start(&watcher, err);
}

/* Pass on requests to stop; a second Ctrl-C does not wait. Returns the exit code. */
static int supervise(pid_t worker, const sigset_t *signals)
{
	bool stopping = false;
	int status;

	while (waitpid(worker, &status, WNOHANG) != worker) {
		int number = sigwaitinfo(signals, NULL); /* fails if we are stopped and continued */

		if (number < 0 || number == SIGCHLD)
			continue;
		kill(worker, stopping && number == SIGINT ? SIGKILL : SIGTERM);
		stopping = true;
	}
	if (WIFEXITED(status))
		return WEXITSTATUS(status);
	log_error("the worker died: %s", sigdescr_np(WTERMSIG(status)));
	return EXIT_FAILURE;
}

static int run(struct agent_config *config, struct error *err)
{
	static struct worker_resources resources;
	struct account account;
	int sockets[2], ret;
	sigset_t signals;
	pid_t worker;

	ret = complete_config(config, err);
	if (!ret)
		ret = libraries_check(&config->libraries, &config->filter, err);
	if (!ret)
		ret = choose_account(config, &account, err);
	if (!ret)
		ret = http_listener_open(&resources.http_listener, &config->http, err);
	if (ret) {
		log_error("%s", err->message);
		return ret == -EADDRINUSE || ret == -EADDRNOTAVAIL ? EXIT_FAILURE : EXIT_USAGE;
	}
	resources.module = open_module(config);
	/* Before the fork, since systemd names the process that it started. */
	if (sd_watchdog_enabled(false, &resources.watchdog_microseconds) <= 0)
		resources.watchdog_microseconds = 0;

	signal(SIGIO, SIG_IGN); /* of a lease that is broken in the instant that we hold it */
	signal(SIGXFSZ, SIG_IGN);
	sigemptyset(&signals);
	sigaddset(&signals, SIGTERM);
	sigaddset(&signals, SIGINT);
	sigaddset(&signals, SIGHUP);
	sigaddset(&signals, SIGCHLD);
	sigprocmask(SIG_BLOCK, &signals, NULL);

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets))
		return error_errno(err, "cannot start the worker");
	worker = fork();
	if (worker < 0)
		return error_errno(err, "cannot start the worker");
	close(sockets[!!worker]);
	resources.socket = sockets[1];
	if (!worker)
		return become_worker(config, account, &resources, err);

	http_listener_close(&resources.http_listener);
	ret = start_watcher(config, sockets[0], resources.module, err);
	if (ret)
		return ret;
	return supervise(worker, &signals);
}

int main(int argc, char **argv)
{
	static struct agent_config config;
	struct error err;
	int ret;

	log_set_sink(print_message);
	if (argc > 1 && !strcmp(argv[1], "--complete")) {
		settings_print_completions(agent_settings, ~0U, argv[argc - 1], stdout);
		return 0;
	}
	ret = agent_config_load(&config, argc, argv, &err);
	if (!ret && config.version)
		return puts("ndpiped " NDPIPE_VERSION) < 0;
	if (!ret && config.help) {
		puts("Keep the photos in some folders labelled.\n\nUsage: ndpiped [OPTION...]\n");
		settings_print_help(agent_settings, ~0U, stdout);
		return 0;
	}
	if (!ret)
		ret = onnx_options_attach(&config.onnx_options, &config.model, &err);
	if (!ret && !config.cluster && (config.role >= 0 || config.listen || config.peers.count))
		ret = error_set(&err, -EINVAL, "--role, --listen and --peer need --cluster");
	if (!ret && !config.libraries.count && !config.cluster)
		ret = error_set(&err, -EINVAL,
				"there is no library to watch: give --library, or set one "
				"in " DEFAULT_CONFIG);
	if (ret) {
		log_error("%s", err.message);
		return EXIT_USAGE;
	}
	ret = run(&config, &err);
	if (ret < 0)
		log_error("%s", err.message);
	return ret < 0 ? EXIT_FAILURE : ret;
}
