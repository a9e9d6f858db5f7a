// SPDX-License-Identifier: MIT
#include "cluster/job_queue.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "catalog/heads.h"
#include "cluster/leader_call.h"
#include "exchange/records.h"
#include "rpc/codec.h"

#define JOB "job"
#define RESULT "result"

/* How many leases a command waits for the leader's successor, or for NATS. */
#define PATIENCE 6

#define RESULT_SECONDS 86400

/* They sort by time. */
static void make_id(char id[JOB_ID_SIZE], int64_t seconds_ago)
{
	struct timespec now;
	uint32_t chance = 0;

	clock_gettime(CLOCK_REALTIME, &now);
	if (getrandom(&chance, sizeof(chance), 0) < 0)
		chance = now.tv_nsec;
	snprintf(id, JOB_ID_SIZE, "%016" PRIx64 "%08" PRIx32,
		 (uint64_t)(now.tv_sec - seconds_ago) * 1000000000 + now.tv_nsec, chance);
}

#define RECIPE_FORMAT(real) "{ss si si si sI sI s" real " s" real " sI sI sI sI sI}"

/* NOLINTBEGIN(bugprone-macro-parentheses): &recipe must give the addresses of its members */
#define RECIPE_FIELDS(at)                                                                 \
	"split", at->split, "coding", at->coding, "optimizer", at->optimizer, "schedule", \
		at->schedule, "epochs", at->epochs, "batch", at->batch, "weight_decay",   \
		at->weight_decay, "learning_rate", at->learning_rate, "steps", at->steps, \
		"micro_batch", at->micro_batch, "stages", at->stages, "checkpoint_steps", \
		at->checkpoint_steps, "memory", at->memory
/* NOLINTEND(bugprone-macro-parentheses) */

json_t *job_describe_training(const struct train_options *options, bool planned)
{
	const struct recipe *recipe = &options->recipe;
	json_t *packed =
		recipe->split ? json_pack(RECIPE_FORMAT("f"), RECIPE_FIELDS(recipe)) : NULL;

	if (recipe->split && !packed)
		return NULL;
	return json_pack("{ss ss si sb si si sI sI sb sb so*}", "kind", "train", "head",
			 options->head, "method", options->method, "planned", planned,
			 "compression", options->compression, "slices", options->slices, "seed",
			 (json_int_t)options->seed, "memory", (json_int_t)options->memory,
			 "publish", options->publish, "force", options->force, "recipe", packed);
}

int job_read_training(struct train_options *options, const json_t *request, struct error *err)
{
	const json_t *packed = json_object_get(request, "recipe");
	struct recipe *recipe = &options->recipe;
	int planned, publish, force;
	int ret = fields_unpack(request, err, "{ss si sb si si sI sI sb sb}", "head",
				&options->head, "method", &options->method, "planned", &planned,
				"compression", &options->compression, "slices", &options->slices,
				"seed", &options->seed, "memory", &options->memory, "publish",
				&publish, "force", &force);

	if (!ret && packed)
		ret = fields_unpack(packed, err, RECIPE_FORMAT("F"), RECIPE_FIELDS(&recipe));
	if (!ret && packed)
		ret = codec_check(&recipe_type, recipe, err);
	if (ret)
		return ret;
	if (options->method >= METHOD_COUNT || options->compression >= COMPRESSION_COUNT)
		return error_set(err, -EOPNOTSUPP,
				 "the tuner does not know that method: upgrade it");
	options->publish = publish;
	options->force = force;
	ret = train_check_method(options->method, recipe, err);
	if (!ret)
		ret = head_check_name(options->head, err);
	return ret ? ret : planned;
}

/* Returns 1 once the job is done. If NATS has lost it, it is queued again. */
static int look_at_job(struct cluster *cluster, const char *id, const json_t *request,
		       json_t **result, struct error *err)
{
	json_t *queued;
	int ret = kv_get(cluster->kv, BUCKET_DURABLE, kv_key(JOB, id), &queued, NULL, err);

	json_decref(queued);
	if (ret)
		return MIN(ret, 0);
	ret = cluster_get_sealed(cluster, kv_key(RESULT, id), ROLE_TUNER, result, NULL, err);
	if (!ret)
		ret = cluster_put_sealed(cluster, kv_key(JOB, id), request, err);
	if (!ret)
		kv_notify(cluster->kv);
	return ret;
}

static int await(struct cluster *cluster, const char *id, const json_t *request, json_t **result,
		 struct error *err)
{
	double lease = cluster->credentials->lease_seconds, led = clock_seconds();
	char leader[NODE_NAME_SIZE];
	uint64_t heard = 0;
	int ret;

	while (!(ret = look_at_job(cluster, id, request, result, err)) || ret == ERROR_NO_KV) {
		if (cluster->stop && *cluster->stop)
			return error_set(err, -ECANCELED,
					 "the agent is stopping; the job stays in the queue");
		if (!ret && clock_seconds() > led + lease) {
			ret = leader_look(cluster, leader, err);
			led = *leader ? clock_seconds() : led;
		}
		if (clock_seconds() < led + PATIENCE * lease) {
			kv_wait(cluster->kv, &heard, lease / 2);
			continue;
		}
		if (ret < 0)
			return error_wrap(err, ret, "the job may still be done once NATS is back");
		kv_erase(cluster->kv, BUCKET_DURABLE, kv_key(JOB, id), err);
		return error_set(
			err, -EHOSTDOWN,
			"the tuner has gone, and no other has taken over: the job is withdrawn");
	}
	return MIN(ret, 0);
}

int job_run(struct cluster *cluster, json_t *request, json_t **result, struct error *err)
{
	const struct credentials *credentials = cluster->credentials;
	char id[JOB_ID_SIZE], leader[NODE_NAME_SIZE];
	int ret = 0;

	*result = NULL;
	make_id(id, 0);
	if (credentials->self.role == ROLE_STORE)
		ret = error_set(
			err, -EACCES,
			"the credentials in %s are a store's: this takes an admin's or a tuner's",
			credentials->folder);
	else
		ret = leader_find(cluster, leader, err);
	if (!ret)
		ret = await(cluster, id, request, result, err);
	json_decref(request);
	if (ret)
		return ret;
	kv_erase(cluster->kv, BUCKET_DURABLE, kv_key(RESULT, id), err);
	return json_object_get(*result, "failure") ?
		error_set(err, -EREMOTEIO, "%s", fields_text(*result, "failure")) :
		0;
}

int job_next(struct cluster *cluster, char id[JOB_ID_SIZE], json_t **request, struct error *err)
{
	struct word_list keys = { 0 };
	int ret = kv_list(cluster->kv, BUCKET_DURABLE, JOB, &keys, err);

	*request = NULL;
	for (size_t i = 0; !ret && i < keys.count; i++) {
		text_copy_sized(id, JOB_ID_SIZE, keys.words[i] + sizeof(JOB));
		ret = cluster_get_sealed(cluster, kv_key(JOB, id), ROLES_IN_CHARGE, request, NULL,
					 err);
		if (ret < 0 && ret != ERROR_NO_KV)
			log_warning("refused the job %s: %s", id, err->message);
		if (ret <= 0 && ret != ERROR_NO_KV)
			ret = kv_erase(cluster->kv, BUCKET_DURABLE, keys.words[i], err);
	}
	word_list_release(&keys);
	return ret;
}

int job_set_result(struct cluster *cluster, const char *id, const json_t *result, struct error *err)
{
	return cluster_put_sealed(cluster, kv_key(RESULT, id), result, err);
}

int job_set_failure(struct cluster *cluster, const char *id, struct error *err)
{
	json_t *result = json_pack("{so}", "failure", records_string(err->message));
	int ret = job_set_result(cluster, id, result, err);

	json_decref(result);
	return ret;
}

int job_remove(struct cluster *cluster, const char *id, struct error *err)
{
	int ret = kv_erase(cluster->kv, BUCKET_DURABLE, kv_key(JOB, id), err);

	kv_notify(cluster->kv);
	return ret;
}

int job_close(struct cluster *cluster, const char *id, struct error *err)
{
	json_t *result;
	int ret = kv_get(cluster->kv, BUCKET_DURABLE, kv_key(RESULT, id), &result, NULL, err);

	json_decref(result);
	if (!ret) {
		error_format(err,
			     "the job was done before and its result is lost, or this host's clock "
			     "is behind: see 'ndpipe model history'");
		ret = job_set_failure(cluster, id, err);
	}
	if (ret < 0)
		return ret;
	return job_remove(cluster, id, err);
}

int jobs_sweep(struct cluster *cluster, struct error *err)
{
	struct word_list keys = { 0 };
	char oldest[JOB_ID_SIZE];
	int ret = kv_list(cluster->kv, BUCKET_DURABLE, RESULT, &keys, err);

	make_id(oldest, RESULT_SECONDS);
	for (size_t i = 0;
	     !ret && i < keys.count && strcmp(keys.words[i], kv_key(RESULT, oldest)) < 0; i++)
		ret = kv_erase(cluster->kv, BUCKET_DURABLE, keys.words[i], err);
	word_list_release(&keys);
	return ret;
}
