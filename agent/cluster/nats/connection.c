// SPDX-License-Identifier: MIT
#include "cluster/nats/connection.h"

#include <math.h>
#include <nats/nats.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"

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
	int users; /* under the key-value store's lock */
	double made_at;
};

static int64_t milliseconds(double seconds)
{
	return (int64_t)fmax(seconds * 1000, 1);
}

/* With the lock held. Returns false once @deadline has passed. */
static bool await_change(struct kv_store *kv, double deadline)
{
	struct timespec when = { .tv_sec = (time_t)deadline,
				 .tv_nsec = (long)(fmod(deadline, 1) * 999999999) };

	return !pthread_cond_timedwait(&kv->changed, &kv->lock, &when);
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
	ret = natsOptions_SetExpectedHostname(options, NATS_HOST_NAME);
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

static void release(struct kv_store *kv, struct connection *connection)
{
	bool last;

	pthread_mutex_lock(&kv->lock);
	last = !--connection->users;
	pthread_mutex_unlock(&kv->lock);
	if (!last)
		return;
	natsSubscription_Destroy(connection->hints);
	natsConnection_Destroy(connection->nats);
	free(connection);
}

static int connect_once(struct kv_store *kv, struct connection **connection, struct error *err)
{
	const struct credentials *credentials = kv->credentials;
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
		release(kv, new);
	else
		*connection = new;
	return ret;
}

/* Returns false once the key-value store is closing. */
static bool set_state(struct kv_store *kv, struct connection *connection, int failure,
		      const struct error *cause)
{
	bool closing;

	pthread_mutex_lock(&kv->lock);
	kv->current = connection;
	kv->notifications += !!connection;
	kv->connection_number++;
	kv->failure = failure;
	if (failure)
		kv->cause = *cause;
	closing = kv->closing;
	pthread_cond_broadcast(&kv->changed);
	pthread_mutex_unlock(&kv->lock);
	return !closing;
}

static bool pause_for(struct kv_store *kv, double seconds)
{
	double deadline = clock_seconds() + seconds;
	bool closing;

	pthread_mutex_lock(&kv->lock);
	while (!kv->closing && await_change(kv, deadline))
		;
	closing = kv->closing;
	pthread_mutex_unlock(&kv->lock);
	return !closing;
}

/* Returns when either side closes the connection. */
static void follow_hints(struct kv_store *kv, struct connection *connection)
{
	for (;;) {
		natsMsg *hint = NULL;
		natsStatus status = natsSubscription_NextMsg(&hint, connection->hints, INT32_MAX);

		if (status && status != NATS_TIMEOUT && status != NATS_SLOW_CONSUMER)
			return;
		if (hint && !strcmp(natsMsg_GetSubject(hint), SWEEP_SUBJECT))
			kv_sweep_blank(kv, natsMsg_GetData(hint) ?: "");
		else
			kv_wake(kv);
		natsMsg_Destroy(hint);
	}
}

static void *stay_connected(void *argument)
{
	struct kv_store *kv = argument;
	double pause, usual_pause = RETRY_PAUSE * kv->credentials->lease_seconds;
	int refusals = 0;

	do {
		struct connection *connection;
		struct error err;
		int ret = connect_once(kv, &connection, &err);

		refusals = ret == -EKEYREJECTED ? MIN(refusals + 1, REFUSAL_LIMIT) : 0;
		pause = usual_pause;
		if (refusals && refusals < REFUSAL_LIMIT)
			pause = REFUSAL_PAUSE_SECONDS;
		else if (set_state(kv, connection, ret, &err) && connection)
			follow_hints(kv, connection);
		if (connection) {
			pause = connection->made_at + usual_pause - clock_seconds();
			set_state(kv, NULL, 0, NULL);
			release(kv, connection);
		}
	} while (pause_for(kv, fmax(pause, 0)));
	nats_ReleaseThreadMemory();
	return NULL;
}

/* Waits out only the first try at connecting, so that a change of server goes unnoticed. */
static int acquire(struct kv_store *kv, double deadline, struct connection **connection,
		   struct error *err)
{
	int ret = 0;

	pthread_mutex_lock(&kv->lock);
	while (!kv->current && !kv->failure && await_change(kv, deadline))
		;
	*connection = kv->current;
	if (*connection)
		(*connection)->users++;
	else if (kv->failure)
		ret = error_set(err, kv->failure, "%s", kv->cause.message);
	else
		ret = describe_failure(kv->credentials, NATS_TIMEOUT, err);
	pthread_mutex_unlock(&kv->lock);
	return *connection ? 0 : ret;
}

int kv_open(struct kv_store **result, const struct credentials *credentials, bool may_be_down,
	    struct error *err)
{
	struct kv_store *kv = malloc(sizeof(*kv));
	struct connection *connection;
	pthread_condattr_t monotonic;
	int ret;

	*result = kv;
	if (!kv)
		return error_memory(err);
	*kv = (struct kv_store){ .credentials = credentials, .connection_number = 1 };
	pthread_condattr_init(&monotonic);
	pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
	pthread_mutex_init(&kv->lock, NULL);
	pthread_cond_init(&kv->changed, &monotonic);
	pthread_condattr_destroy(&monotonic);

	ret = thread_start(&kv->thread, "nats", stay_connected, kv, err);
	if (ret || may_be_down)
		return ret;
	ret = acquire(kv, clock_seconds() + credentials->lease_seconds, &connection, err);
	if (!ret)
		release(kv, connection);
	return ret;
}

/* Close the connection, if it is older than @least_age seconds. */
static void disconnect(struct kv_store *kv, double least_age)
{
	struct connection *connection;

	if (acquire(kv, 0, &connection, &(struct error){ 0 }))
		return;
	if (clock_seconds() >= connection->made_at + least_age)
		natsConnection_Close(connection->nats);
	release(kv, connection);
}

void kv_close(struct kv_store *kv)
{
	if (!kv)
		return;
	pthread_mutex_lock(&kv->lock);
	kv->closing = true;
	pthread_cond_broadcast(&kv->changed);
	pthread_mutex_unlock(&kv->lock);
	disconnect(kv, 0);
	thread_join(&kv->thread);
	pthread_cond_destroy(&kv->changed);
	pthread_mutex_destroy(&kv->lock);
	free(kv);
}

void kv_switch_server(struct kv_store *kv)
{
	if (kv->credentials->server_count > 1)
		disconnect(kv, CONNECT_TIMEOUT * kv->credentials->lease_seconds);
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

int kv_send_request(struct kv_store *kv, const struct kv_request *request, double deadline,
		    json_t **reply, struct error *err)
{
	struct connection *connection;
	natsMsg *sent = NULL, *message = NULL;
	natsStatus status;
	int ret;

	*reply = NULL;
	if (acquire(kv, deadline, &connection, err))
		return ERROR_NO_KV;
	status = natsMsg_Create(&sent, request->subject, NULL, request->body,
				(int)strlen(request->body));
	for (size_t i = 0; !status && i < ARRAY_SIZE(request->headers); i++)
		if (request->headers[i][0])
			status = natsMsgHeader_Set(sent, request->headers[i][0],
						   request->headers[i][1]);
	if (!status)
		status = natsConnection_RequestMsg(&message, connection->nats, sent,
						   milliseconds(deadline - clock_seconds()));
	natsMsg_Destroy(sent);

	if (status == NATS_TIMEOUT && was_forbidden(connection->nats, request->subject)) {
		ret = error_set(err, -EACCES, "NATS does not let %s write %s",
				kv->credentials->self.name, request->subject);
	} else if (status == NATS_NO_RESPONDERS) {
		ret = 0;
	} else if (status) {
		ret = describe_failure(kv->credentials, status, err);
		if (natsConnection_IsClosed(connection->nats))
			ret = -ECONNRESET;
	} else {
		*reply = json_loadb(natsMsg_GetData(message), natsMsg_GetDataLength(message), 0,
				    NULL);
		ret = *reply ? 1 : error_set(err, ERROR_NO_KV, "NATS did not answer in JSON");
	}
	natsMsg_Destroy(message);
	release(kv, connection);
	return ret;
}

void kv_publish(struct kv_store *kv, const char *subject, const char *text)
{
	struct connection *connection;

	if (acquire(kv, 0, &connection, &(struct error){ 0 }))
		return;
	natsConnection_PublishString(connection->nats, subject, text);
	release(kv, connection);
}

bool kv_wait(struct kv_store *kv, uint64_t *seen, double seconds)
{
	double deadline = clock_seconds() + fmin(fmax(seconds, 0), INT32_MAX);
	bool notified;

	pthread_mutex_lock(&kv->lock);
	while (*seen == kv->notifications && seconds > 0 && await_change(kv, deadline))
		;
	notified = *seen != kv->notifications;
	*seen = kv->notifications;
	pthread_mutex_unlock(&kv->lock);
	return notified;
}

void kv_wake(struct kv_store *kv)
{
	pthread_mutex_lock(&kv->lock);
	kv->notifications++;
	pthread_cond_broadcast(&kv->changed);
	pthread_mutex_unlock(&kv->lock);
}

int kv_local_address(struct kv_store *kv, struct endpoint *endpoint, struct error *err)
{
	double deadline = clock_seconds() + CONNECT_TIMEOUT * kv->credentials->lease_seconds;
	char *host = NULL, text[ENDPOINT_TEXT_SIZE];
	struct connection *connection;
	natsStatus status;
	int port;

	if (acquire(kv, deadline, &connection, err))
		return ERROR_NO_KV;
	status = natsConnection_GetLocalIPAndPort(connection->nats, &host, &port);
	release(kv, connection);
	if (status)
		return describe_failure(kv->credentials, status, err);
	snprintf(text, sizeof(text), "[%s]:0", host);
	free(host);
	return endpoint_parse_numeric(endpoint, text, err);
}
