// SPDX-License-Identifier: MIT
#include "cluster/nats/connection.h"

#include <math.h>
#include <nats/nats.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/text.h"
#include "base/thread.h"

/* These three are fractions of the lease's time. */
#define CONNECT_TIMEOUT 0.5
#define RETRY_PAUSE 0.1
#define PING_INTERVAL 0.4

/* A host that was added a moment ago may be ahead of the server's reload. */
#define REFUSAL_LIMIT 5
#define REFUSAL_PAUSE_SECONDS 0.1

struct connection {
	natsConnection *nats;
	natsSubscription *hints;
	int users; /* under the broker's lock */
	double made_at;
};

struct broker {
	const struct credentials *credentials;
	sweep_handler *sweep;
	void *context;
	struct thread thread;

	pthread_mutex_t lock; /* guards everything below */
	pthread_cond_t changed;
	struct connection *current; /* or NULL */
	int failure; /* why there is none, or 0 during the first try at a new one */
	struct error cause;
	uint64_t notifications; /* a new connection counts as one, since it may have missed some */
	uint64_t changes; /* of @current */
	bool closing;
};

static int64_t milliseconds(double seconds)
{
	return (int64_t)fmax(seconds * 1000, 1);
}

/* With the lock held. Returns false once @deadline has passed. */
static bool await_change(struct broker *broker, double deadline)
{
	struct timespec when = { .tv_sec = (time_t)deadline,
				 .tv_nsec = (long)(fmod(deadline, 1) * 999999999) };

	return !pthread_cond_timedwait(&broker->changed, &broker->lock, &when);
}

/* Without a handler, libnats prints. */
static void ignore_error(natsConnection *nats, natsSubscription *subscription, natsStatus status,
			 void *context)
{
}

static natsStatus configure_security(natsOptions *options, const struct credentials *credentials)
{
	char inbox[sizeof(INBOX_PREFIX) + NODE_NAME_SIZE];
	natsStatus ret;

	ret = natsOptions_SetSecure(options, true);
	if (ret)
		return ret;
	ret = natsOptions_SetCATrustedCertificates(options, credentials->nats_pem);
	if (ret)
		return ret;
	ret = natsOptions_SetExpectedHostname(options, BROKER_HOST_NAME);
	if (ret)
		return ret;
	ret = natsOptions_SetCertificatesChain(options, credentials->certificate_pem,
					       credentials->key_pem);
	if (ret)
		return ret;
	ret = natsOptions_SetName(options, credentials->self.name);
	if (ret)
		return ret;
	snprintf(inbox, sizeof(inbox), INBOX_PREFIX "%s", credentials->self.name);
	return natsOptions_SetCustomInboxPrefix(options, inbox);
}

static natsStatus configure(natsOptions *options, const struct credentials *credentials)
{
	double lease = credentials->lease_seconds, timeout = CONNECT_TIMEOUT * lease;
	int servers = (int)credentials->server_count;
	natsStatus ret;

	ret = natsOptions_SetServers(options, (const char **)credentials->servers, servers);
	if (ret)
		return ret;
	ret = configure_security(options, credentials);
	if (ret)
		return ret;
	ret = natsOptions_SetAllowReconnect(options, false);
	if (ret)
		return ret;
	ret = natsOptions_SetIgnoreDiscoveredServers(options, true);
	if (ret)
		return ret;
	ret = natsOptions_SetSendAsap(options, true);
	if (ret)
		return ret;
	ret = natsOptions_SetErrorHandler(options, ignore_error, NULL);
	if (ret)
		return ret;
	ret = natsOptions_SetMaxPingsOut(options, 2);
	if (ret)
		return ret;
	ret = natsOptions_SetPingInterval(options, milliseconds(PING_INTERVAL * lease));
	if (ret)
		return ret;
	ret = natsOptions_SetWriteDeadline(options, milliseconds(timeout));
	if (ret)
		return ret;
	return natsOptions_SetTimeout(options, milliseconds(timeout / servers));
}

static int describe_failure(const struct credentials *credentials, natsStatus status,
			    struct error *err)
{
	const char *detail = nats_GetLastError(NULL) ?: "";
	const char *others = credentials->server_count > 1 ? " or the others" : "";

	if (status == NATS_CONNECTION_AUTH_FAILED)
		return error_set(err, -EKEYREJECTED,
				 "NATS refuses %s: it was removed, "
				 "or NATS was not reloaded since it was added",
				 credentials->self.name);
	if (status == NATS_SSL_ERROR && strstr(detail, "cert="))
		return error_set(err, ERROR_NO_KV, "the NATS server at %s%s is another cluster's",
				 credentials->servers[0], others);
	return error_set(err, ERROR_NO_KV, "cannot reach NATS at %s%s: %s", credentials->servers[0],
			 others, natsStatus_GetText(status));
}

static void release(struct broker *broker, struct connection *connection)
{
	bool last;

	pthread_mutex_lock(&broker->lock);
	last = !--connection->users;
	pthread_mutex_unlock(&broker->lock);
	if (!last)
		return;
	natsSubscription_Destroy(connection->hints);
	natsConnection_Destroy(connection->nats);
	free(connection);
}

static int connect_once(struct broker *broker, struct connection **connection, struct error *err)
{
	const struct credentials *credentials = broker->credentials;
	const char *hints = credentials->self.role == ROLE_STORE ? NOTIFY_SUBJECT : HINT_PREFIX "*";
	struct connection *new = calloc(1, sizeof(*new));
	natsOptions *options = NULL;
	natsStatus status;
	int ret;

	*connection = NULL;
	if (!new)
		return error_memory(err);
	status = natsOptions_Create(&options);
	if (status)
		goto out;
	status = configure(options, credentials);
	if (status)
		goto out;
	status = natsConnection_Connect(&new->nats, options);
	if (status)
		goto out;
	status = natsConnection_SubscribeSync(&new->hints, new->nats, hints);
out:
	ret = status ? describe_failure(credentials, status, err) : 0;
	natsOptions_Destroy(options);
	new->users = 1;
	new->made_at = clock_seconds();
	if (ret)
		release(broker, new);
	else
		*connection = new;
	return ret;
}

/* Returns false once the broker is closing. */
static bool set_state(struct broker *broker, struct connection *connection, int failure,
		      const struct error *cause)
{
	bool closing;

	pthread_mutex_lock(&broker->lock);
	broker->current = connection;
	broker->notifications += !!connection;
	broker->changes++;
	broker->failure = failure;
	if (failure)
		broker->cause = *cause;
	closing = broker->closing;
	pthread_cond_broadcast(&broker->changed);
	pthread_mutex_unlock(&broker->lock);
	return !closing;
}

static bool pause_for(struct broker *broker, double seconds)
{
	double deadline = clock_seconds() + seconds;
	bool closing;

	pthread_mutex_lock(&broker->lock);
	while (!broker->closing && await_change(broker, deadline))
		;
	closing = broker->closing;
	pthread_mutex_unlock(&broker->lock);
	return !closing;
}

/* Returns when either side closes the connection. */
static void follow_hints(struct broker *broker, struct connection *connection)
{
	for (;;) {
		natsMsg *hint = NULL;
		natsStatus status = natsSubscription_NextMsg(&hint, connection->hints, INT32_MAX);

		if (status && status != NATS_TIMEOUT && status != NATS_SLOW_CONSUMER)
			return;
		if (hint && !strcmp(natsMsg_GetSubject(hint), SWEEP_SUBJECT))
			broker->sweep(broker->context, natsMsg_GetData(hint) ?: "");
		else
			broker_wake(broker);
		natsMsg_Destroy(hint);
	}
}

static void *stay_connected(void *argument)
{
	struct broker *broker = argument;
	double pause, usual_pause = RETRY_PAUSE * broker->credentials->lease_seconds;
	int refusals = 0;

	do {
		struct connection *connection;
		struct error err;
		int ret = connect_once(broker, &connection, &err);

		refusals = ret == -EKEYREJECTED ? MIN(refusals + 1, REFUSAL_LIMIT) : 0;
		pause = usual_pause;
		if (refusals && refusals < REFUSAL_LIMIT)
			pause = REFUSAL_PAUSE_SECONDS;
		else if (set_state(broker, connection, ret, &err) && connection)
			follow_hints(broker, connection);
		if (connection) {
			pause = connection->made_at + usual_pause - clock_seconds();
			set_state(broker, NULL, 0, NULL);
			release(broker, connection);
		}
	} while (pause_for(broker, fmax(pause, 0)));
	nats_ReleaseThreadMemory();
	return NULL;
}

/* Waits out only the first try at connecting, so that a change of server goes unnoticed. */
static int acquire(struct broker *broker, double deadline, struct connection **connection,
		   struct error *err)
{
	int ret = 0;

	pthread_mutex_lock(&broker->lock);
	while (!broker->current && !broker->failure && await_change(broker, deadline))
		;
	*connection = broker->current;
	if (*connection)
		(*connection)->users++;
	else if (broker->failure)
		ret = error_set(err, broker->failure, "%s", broker->cause.message);
	else
		ret = describe_failure(broker->credentials, NATS_TIMEOUT, err);
	pthread_mutex_unlock(&broker->lock);
	return *connection ? 0 : ret;
}

int broker_open(struct broker **broker, const struct credentials *credentials, bool may_be_down,
		sweep_handler *sweep, void *context, struct error *err)
{
	struct broker *new = *broker = malloc(sizeof(*new));
	struct connection *connection;
	pthread_condattr_t monotonic;
	int ret;

	if (!new)
		return error_memory(err);
	*new = (struct broker){ .credentials = credentials, .sweep = sweep, .context = context };
	pthread_condattr_init(&monotonic);
	pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
	pthread_mutex_init(&new->lock, NULL);
	pthread_cond_init(&new->changed, &monotonic);
	pthread_condattr_destroy(&monotonic);

	ret = thread_start(&new->thread, "nats", stay_connected, new, err);
	if (ret || may_be_down)
		return ret;
	ret = acquire(new, clock_seconds() + credentials->lease_seconds, &connection, err);
	if (!ret)
		release(new, connection);
	return ret;
}

/* Close the connection, if it is older than @least_age seconds. */
static void disconnect(struct broker *broker, double least_age)
{
	struct connection *connection;

	if (acquire(broker, 0, &connection, &(struct error){ 0 }))
		return;
	if (clock_seconds() >= connection->made_at + least_age)
		natsConnection_Close(connection->nats);
	release(broker, connection);
}

void broker_close(struct broker *broker)
{
	if (!broker)
		return;
	pthread_mutex_lock(&broker->lock);
	broker->closing = true;
	pthread_cond_broadcast(&broker->changed);
	pthread_mutex_unlock(&broker->lock);
	disconnect(broker, 0);
	thread_join(&broker->thread);
	pthread_cond_destroy(&broker->changed);
	pthread_mutex_destroy(&broker->lock);
	free(broker);
}

void broker_switch_server(struct broker *broker)
{
	if (broker->credentials->server_count > 1)
		disconnect(broker, CONNECT_TIMEOUT * broker->credentials->lease_seconds);
}

static natsStatus exchange(natsConnection *nats, const struct broker_request *request,
			   double deadline, natsMsg **reply)
{
	natsMsg *message = NULL;
	natsStatus status = natsMsg_Create(&message, request->subject, NULL, request->body,
					   (int)strlen(request->body));

	for (size_t i = 0; !status && i < ARRAY_SIZE(request->headers); i++)
		if (request->headers[i][0])
			status = natsMsgHeader_Set(message, request->headers[i][0],
						   request->headers[i][1]);
	if (!status)
		status = natsConnection_RequestMsg(reply, nats, message,
						   milliseconds(deadline - clock_seconds()));
	natsMsg_Destroy(message);
	return status;
}

/* The server does not answer a request that it forbids, but reports an error separately. */
static bool was_forbidden(natsConnection *nats, const char *subject)
{
	const char *message = NULL;

	if (natsConnection_GetLastError(nats, &message) != NATS_NOT_PERMITTED || !message)
		return false;
	message = strstr(message, subject);
	return message && message[strlen(subject)] == '"';
}

int broker_send_request(struct broker *broker, const struct broker_request *request,
			double deadline, json_t **reply, struct error *err)
{
	struct connection *connection;
	natsMsg *message = NULL;
	natsStatus status;
	int ret;

	*reply = NULL;
	if (acquire(broker, deadline, &connection, err))
		return ERROR_NO_KV;
	status = exchange(connection->nats, request, deadline, &message);
	if (status == NATS_TIMEOUT && was_forbidden(connection->nats, request->subject)) {
		ret = error_set(err, -EACCES, "NATS does not let %s write %s",
				broker->credentials->self.name, request->subject);
	} else if (status) {
		ret = status == NATS_NO_RESPONDERS ?
			0 :
			describe_failure(broker->credentials, status, err);
		if (ret && natsConnection_IsClosed(connection->nats))
			ret = -ECONNRESET;
	} else {
		*reply = json_loadb(natsMsg_GetData(message), natsMsg_GetDataLength(message), 0,
				    NULL);
		ret = *reply ? 1 : error_set(err, ERROR_NO_KV, "NATS did not answer in JSON");
	}
	natsMsg_Destroy(message);
	release(broker, connection);
	return ret;
}

void broker_publish(struct broker *broker, const char *subject, const char *text)
{
	struct connection *connection;

	if (acquire(broker, 0, &connection, &(struct error){ 0 }))
		return;
	natsConnection_PublishString(connection->nats, subject, text);
	release(broker, connection);
}

bool broker_wait(struct broker *broker, uint64_t *seen, double seconds)
{
	double deadline = clock_seconds() + fmin(fmax(seconds, 0), INT32_MAX);
	bool notified;

	pthread_mutex_lock(&broker->lock);
	while (*seen == broker->notifications && seconds > 0 && await_change(broker, deadline))
		;
	notified = *seen != broker->notifications;
	*seen = broker->notifications;
	pthread_mutex_unlock(&broker->lock);
	return notified;
}

uint64_t broker_connection_number(struct broker *broker)
{
	uint64_t number;

	pthread_mutex_lock(&broker->lock);
	number = broker->changes + 1;
	pthread_mutex_unlock(&broker->lock);
	return number;
}

void broker_wake(struct broker *broker)
{
	pthread_mutex_lock(&broker->lock);
	broker->notifications++;
	pthread_cond_broadcast(&broker->changed);
	pthread_mutex_unlock(&broker->lock);
}

int broker_local_address(struct broker *broker, struct endpoint *endpoint, struct error *err)
{
	double deadline = clock_seconds() + CONNECT_TIMEOUT * broker->credentials->lease_seconds;
	char *host = NULL, text[ENDPOINT_TEXT_SIZE];
	struct connection *connection;
	natsStatus status;
	int port;

	if (acquire(broker, deadline, &connection, err))
		return ERROR_NO_KV;
	status = natsConnection_GetLocalIPAndPort(connection->nats, &host, &port);
	release(broker, connection);
	if (status)
		return describe_failure(broker->credentials, status, err);
	snprintf(text, sizeof(text), "[%s]:0", host);
	free(host);
	return endpoint_parse_numeric(endpoint, text, err);
}
