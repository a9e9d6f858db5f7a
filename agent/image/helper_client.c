// SPDX-License-Identifier: MIT
#include "image/helper_client.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "image/helper_protocol.h"
#include "kernels/resample.h"

#define START_SECONDS 30

static int spawn(struct helper *helper, const char *program, int socket)
{
	/* Nothing else of ours reaches it: the environment may hold a token. */
	char *environment[] = {
		"OMP_NUM_THREADS=1",
		"VIPS_DISC_THRESHOLD=1000g", /* it cannot make temporary files */
		"VIPS_NOVECTOR=1", /* or executable memory */
		NULL, /* room for LD_LIBRARY_PATH */
		NULL,
	};
	int spare = MAX(MAX(socket, helper->photo), HELPER_PHOTO_FD) + 1, ret;
	posix_spawn_file_actions_t actions;
	posix_spawnattr_t attributes;
	sigset_t none;

	for (char **variable = environ; *variable; variable++)
		if (!strncmp(*variable, "LD_LIBRARY_PATH=", strlen("LD_LIBRARY_PATH=")))
			environment[ARRAY_SIZE(environment) - 2] = *variable;

	/* In a session of its own it has no terminal, and Ctrl-C does not look like a crash. */
	sigemptyset(&none);
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setsigmask(&attributes, &none);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK);

	posix_spawn_file_actions_init(&actions);
	ret = posix_spawn_file_actions_adddup2(&actions, helper->photo, spare);
	if (!ret)
		ret = posix_spawn_file_actions_adddup2(&actions, socket, HELPER_SOCKET_FD);
	if (!ret)
		ret = posix_spawn_file_actions_adddup2(&actions, spare, HELPER_PHOTO_FD);
	if (!ret)
		ret = posix_spawn_file_actions_addclosefrom_np(&actions, HELPER_PHOTO_FD + 1);
	for (int fd = 0; !ret && fd <= STDERR_FILENO; fd++)
		ret = posix_spawn_file_actions_addopen(&actions, fd, "/dev/null", O_RDWR, 0);
	if (!ret)
		ret = posix_spawn(&helper->pid, program, &actions, &attributes,
				  (char *[]){ HELPER_NAME, NDPIPE_VERSION, NULL }, environment);
	posix_spawn_file_actions_destroy(&actions);
	posix_spawnattr_destroy(&attributes);
	return -ret;
}

/* -ETIME past the deadline, and -EPIPE if the helper is gone. */
static int receive(struct helper *helper, void *data, size_t size, double deadline)
{
	for (size_t done = 0; done < size;) {
		struct pollfd watch = { .fd = helper->socket, .events = POLLIN };
		double left = deadline - clock_seconds();
		ssize_t got;

		if (!poll(&watch, 1, left > 0 ? (int)(left * 1000) + 1 : 0))
			return -ETIME;
		got = recv(helper->socket, (char *)data + done, size - done, MSG_DONTWAIT);
		if (got > 0)
			done += got;
		else if (!got || (errno != EINTR && errno != EAGAIN))
			return -EPIPE;
	}
	return 0;
}

static int receive_reply(struct helper *helper, struct helper_reply *reply, double deadline)
{
	int ret = receive(helper, reply, sizeof(*reply), deadline);

	reply->message[sizeof(reply->message) - 1] = '\0';
	reply->facts.taken[sizeof(reply->facts.taken) - 1] = '\0';
	reply->facts.warning[sizeof(reply->facts.warning) - 1] = '\0';
	return ret;
}

int helper_start(struct helper *helper, struct error *err)
{
	struct helper_reply reply;
	char program[PATH_MAX];
	int sockets[2], ret;

	ret = path_installed(program, HELPER_NAME, err);
	if (ret)
		return ret;
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets))
		return error_errno(err, "cannot start %s", program);
	helper->socket = sockets[0];
	helper->photo = memfd_create("photo", MFD_CLOEXEC);
	ret = helper->photo < 0 ? negative_errno() : spawn(helper, program, sockets[1]);
	close(sockets[1]);
	if (ret) {
		helper->pid = 0;
		close(helper->socket);
		close(helper->photo);
		return error_code(err, ret, "cannot start %s", program);
	}

	ret = receive_reply(helper, &reply, clock_seconds() + START_SECONDS);
	if (!ret && !reply.status) {
		helper->codecs = reply.codecs;
		return 0;
	}
	helper_stop(helper);
	return error_set(err, -ECHILD, "cannot start %s: %s", program,
			 ret ? "it did not answer (are libvips and LibRaw installed?)" :
			       reply.message);
}

int helper_stop(struct helper *helper)
{
	int status = 0;

	if (!helper->pid)
		return 0;
	kill(helper->pid, SIGKILL);
	while (waitpid(helper->pid, &status, 0) < 0 && errno == EINTR)
		continue;
	close(helper->socket);
	close(helper->photo);
	*helper = (struct helper){ 0 };
	return status;
}

static double cpu_seconds(const struct helper *helper)
{
	clockid_t clock;

	return clock_getcpuclockid(helper->pid, &clock) ? 0 : clock_read(clock);
}

/* Stop a helper that failed after @seconds of CPU time, and say whether the photo is at fault. */
static int explain_loss(struct helper *helper, int cause, const struct decode_settings *settings,
			double seconds, struct error *err)
{
	int status = helper_stop(helper), signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
	bool photos_fault;

	if (cause == -ETIME || signal == SIGALRM) {
		int ret = picture_refuse_time(settings, err);

		return picture_used_its_time(settings, seconds) ? ERROR_UNDECODABLE : ret;
	}
	if (cause == -EPROTO)
		return error_set(err, ERROR_UNDECODABLE,
				 "the decoding helper gave a malformed answer");
	/* Somebody else's doing, so the photo deserves another try. */
	if (signal == SIGKILL || signal == SIGTERM)
		return error_set(err, -ECHILD, "the decoding helper was killed");
	/* When memory runs out, some libraries go on to use a null pointer. */
	photos_fault = (signal == SIGSEGV || signal == SIGFPE || signal == SIGILL) &&
		!picture_memory_is_short();
	return error_set(err, photos_fault ? ERROR_UNDECODABLE : -ECHILD,
			 "the decoding helper crashed (%s): the file is damaged, memory is short, "
			 "or it needs more than the limit of %zu MiB of memory",
			 signal ? sigdescr_np(signal) : "it exited", DECODE_MEMORY_LIMIT / MIB);
}

static int exchange(struct helper *helper, const struct helper_request *request,
		    struct helper_reply *reply, struct picture *picture)
{
	double deadline = clock_seconds() + request->settings.seconds_limit;
	int ret;

	if (send(helper->socket, request, sizeof(*request), MSG_NOSIGNAL | MSG_DONTWAIT) !=
	    sizeof(*request))
		return -EPIPE;
	ret = receive_reply(helper, reply, deadline);
	if (ret || reply->status)
		return ret;
	picture->width = reply->width;
	picture->height = reply->height;
	picture->orientation = reply->orientation;
	picture->facts = reply->facts;
	if (!picture_fits(picture, &request->settings.preprocess))
		return -EPROTO;
	return receive(helper, picture->pixels, PIXEL_BYTES * picture->width * picture->height,
		       deadline);
}

int helper_decode(struct helper *helper, struct picture *picture, const uint8_t *data, size_t size,
		  const struct decode_settings *settings, struct error *err)
{
	struct helper_request request = { .settings = *settings, .size = size };
	struct helper_reply reply;
	double start;
	int ret;

	/* An idle helper has nothing to say: if its socket is readable, it has died. */
	if (helper->pid &&
	    poll(&(struct pollfd){ .fd = helper->socket, .events = POLLIN }, 1, 0) > 0)
		helper_stop(helper);
	ret = helper->pid ? 0 : helper_start(helper, err);
	if (ret)
		return ret;
	if (ftruncate(helper->photo, (off_t)size))
		ret = negative_errno();
	else
		ret = file_write_at(helper->photo, data, size, 0);
	if (ret)
		return error_set(err, -ENOMEM, "cannot pass the photo to the decoding helper: %s",
				 strerrordesc_np(-ret));

	start = cpu_seconds(helper);
	ret = exchange(helper, &request, &reply, picture);
	if (ret)
		return explain_loss(helper, ret, settings, cpu_seconds(helper) - start, err);
	if (!reply.status)
		return 0;
	error_format(err, "%s", reply.message);
	if (reply.status == ERROR_TOO_MANY_PIXELS)
		return ERROR_TOO_MANY_PIXELS;
	if (reply.status != -ENOMEM)
		return ERROR_UNDECODABLE;
	helper_stop(helper); /* its libraries may have been left in any state */
	return -ENOMEM;
}
