/* SPDX-License-Identifier: MIT */
/* A whole training, in which one message between the solver and the shard is spoilt. */
#pragma once

#include "tests/fuzz/fuzz.h"

#include "catalog/features.h"
#include "catalog/taught_labels.h"
#include "kernels/cpu/vector.h"
#include "train/shard.h"
#include "train/train.h"

#define FEATURES 3
#define PHOTOS 24

static struct backbone backbone = { .feature_count = FEATURES };
static const struct thread_pool pool = { 1 };
static struct catalog *catalog;
static char folder[PATH_MAX];
static struct error err;

static struct {
	int countdown, how;
	struct slice with;
	struct shard shard;
	struct message question;
	session_listener *listen;
	void *context;
} trial;

static void add_photo(int number)
{
	float values[FEATURES] = { (float)(number % 3), (float)(number % 2),
				   (float)number / PHOTOS };
	char path[16];
	struct photo photo = { .path = path };
	struct taught taught = { .head = "h",
				 .label = (const char *[]){ "a", "b", "c" }[number % 3],
				 .negative = number == 5 };
	half features[FEATURES];

	snprintf(path, sizeof(path), "/%d.jpg", number);
	cpu_to_half(features, values, FEATURES);
	require(!digest_memory(&photo.content.digest, path, strlen(path)));
	require(!content_store(catalog, &photo.content, &err) &&
		!photo_store(catalog, &photo, &err));
	taught.content = photo.content.id;
	require(features_store(catalog, &backbone, taught.content, features, &err) > 0);
	require(taught_add(catalog, &taught, -1, &err) > 0);
}

static void clean_up(void)
{
	catalog_close(catalog);
	scratch_remove(folder);
}

/* With a version that serves, so that there is a contest. */
static void prepare(void)
{
	struct train_options options = { "h", .memory = MIB, .publish = true, .pool = pool };
	struct train_report report;

	scratch_folder(folder);
	require(!catalog_open(&catalog, folder, CATALOG_CREATE, &err) && !atexit(clean_up));
	require(!catalog_begin_write(catalog, &err) &&
		!backbone_store(catalog, &backbone, true, &err));
	for (int i = 0; i < PHOTOS; i++)
		add_photo(i);
	require(!catalog_end(catalog, 0, &err) &&
		!train(&report, catalog, &backbone, &options, &err));
	train_report_release(&report);
}

/* Its fields are overlaid, or its data is replaced, or has bits flipped from some place on. */
static void spoil(struct message *message)
{
	struct slice with = trial.with;
	uint16_t place = 0;

	if (trial.countdown--)
		return;
	if (trial.how % 3 == 0) {
		json_object_update_new(message->fields,
				       json_loadb((char *)with.data, with.size, 0, NULL));
	} else if (trial.how % 3 == 1) {
		bytes_release(&message->data);
		bytes_add(&message->data, with.data, with.size);
	} else if (slice_take(&with, &place, sizeof(place)) && message->data.size) {
		for (size_t i = 0; i < with.size; i++)
			message->data.data[(place + i) % message->data.size] ^= with.data[i];
	}
}

static int send_early(struct shard *shard, json_t *fields, struct slice data, struct error *problem)
{
	struct message message = { fields };
	int ret;

	bytes_add(&message.data, data.data, data.size);
	spoil(&message);
	ret = trial.listen(trial.context, &message, problem);
	message_release(&message);
	return ret;
}

static int tell(struct training_session *session, size_t shard, const json_t *fields,
		struct slice data, struct error *problem)
{
	message_release(&trial.question);
	trial.question.fields = json_deep_copy(fields);
	bytes_add(&trial.question.data, data.data, data.size);
	spoil(&trial.question);
	return 0;
}

static int hear(struct training_session *session, size_t shard, size_t most,
		session_listener *listen, void *context, struct message *answer,
		struct error *problem)
{
	int ret;

	trial.listen = listen;
	trial.context = context;
	answer->fields = json_object();
	ret = shard_answer(&trial.shard, &trial.question, answer, problem);
	spoil(answer);
	return ret;
}

static void blame(struct training_session *session, size_t shard, int status,
		  const struct error *problem)
{
	require(status < 0);
}

static int refuse_file(struct source *source, const char *path, size_t limit, struct bytes *bytes,
		       struct error *problem)
{
	return error_set(problem, -ENOENT, "there are no files");
}

/* The first byte of @in picks the message, and the second how the rest spoils it. */
static void train_spoilt(struct train_options *options, struct labeller *labeller, struct slice in)
{
	struct source source = { .operations = &(struct source_operations){ .read = refuse_file } };
	struct catalog_context ctx = { .catalog = catalog,
				       .source = &source,
				       .labeller = labeller };
	struct training_session session = { 1, tell, hear, blame };
	struct train_report report;
	int ret;

	options->ctx = &ctx;
	trial.countdown = in.data[0];
	trial.how = in.data[1];
	trial.with = (struct slice){ in.data + 2, in.size - 2 };
	trial.shard = (struct shard){ &ctx, &backbone, &pool, MIB, MIB, send_early };

	require(!shard_open(&trial.shard, "h", &err));
	ret = train_session(&report, &session, catalog, &backbone, options, &err);
	require(!ret || trial.countdown < 0);
	require(ret ||
		cpu_all_finite(report.head_version.weights,
			       head_version_size(&report.head_version)));
	require(ret ||
		cpu_all_finite(report.head_version.prototypes,
			       head_version_size(&report.head_version) + 1));
	train_report_release(&report);
	shard_release(&trial.shard);
	message_release(&trial.question);
	options->ctx = NULL;
}
