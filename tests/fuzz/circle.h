/* SPDX-License-Identifier: MIT */
/* A whole training, in which one parcel between the solver and the share is spoilt. */
#pragma once

#include "tests/fuzz/fuzz.h"

#include "catalog/features.h"
#include "catalog/taught.h"
#include "kernels/cpu/vector.h"
#include "train/share.h"
#include "train/train.h"

#define FEATURES 3
#define PHOTOS 24

static struct backbone backbone = { .feature_count = FEATURES };
static const struct crew crew = { 1 };
static struct catalog *catalog;
static char folder[PATH_MAX];
static struct error err;

static struct {
	int countdown, how;
	struct slice with;
	struct share share;
	struct parcel question;
	circle_listener *listen;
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
	struct train_options options = { "h", .memory = MIB, .publish = true, .crew = crew };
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
static void spoil(struct parcel *parcel)
{
	struct slice with = trial.with;
	uint16_t place = 0;

	if (trial.countdown--)
		return;
	if (trial.how % 3 == 0) {
		json_object_update_new(parcel->fields,
				       json_loadb((char *)with.data, with.size, 0, NULL));
	} else if (trial.how % 3 == 1) {
		bytes_release(&parcel->data);
		bytes_add(&parcel->data, with.data, with.size);
	} else if (slice_take(&with, &place, sizeof(place)) && parcel->data.size) {
		for (size_t i = 0; i < with.size; i++)
			parcel->data.data[(place + i) % parcel->data.size] ^= with.data[i];
	}
}

static int send_early(struct share *share, json_t *fields, struct slice data, struct error *problem)
{
	struct parcel parcel = { fields };
	int ret;

	bytes_add(&parcel.data, data.data, data.size);
	spoil(&parcel);
	ret = trial.listen(trial.context, &parcel, problem);
	parcel_release(&parcel);
	return ret;
}

static int tell(struct circle *circle, size_t share, const json_t *fields, struct slice data,
		struct error *problem)
{
	parcel_release(&trial.question);
	trial.question.fields = json_deep_copy(fields);
	bytes_add(&trial.question.data, data.data, data.size);
	spoil(&trial.question);
	return 0;
}

static int hear(struct circle *circle, size_t share, size_t most, circle_listener *listen,
		void *context, struct parcel *answer, struct error *problem)
{
	int ret;

	trial.listen = listen;
	trial.context = context;
	answer->fields = json_object();
	ret = share_answer(&trial.share, &trial.question, answer, problem);
	spoil(answer);
	return ret;
}

static void blame(struct circle *circle, size_t share, int status, const struct error *problem)
{
	require(status < 0);
}

static int refuse_file(struct access *access, const char *path, struct ndpipe_version *version)
{
	return -ENOENT;
}

/* The first byte of @in picks the parcel, and the second how the rest spoils it. */
static void train_spoilt(struct train_options *options, struct labeller *labeller, struct slice in)
{
	struct site site = { catalog, &(struct access){ refuse_file }, .labeller = labeller };
	struct circle circle = { 1, tell, hear, blame };
	struct train_report report;
	int ret;

	options->site = &site;
	trial.countdown = in.data[0];
	trial.how = in.data[1];
	trial.with = (struct slice){ in.data + 2, in.size - 2 };
	trial.share = (struct share){ &site, &backbone, &crew, MIB, MIB, send_early };

	require(!share_open(&trial.share, "h", &err));
	ret = train_circle(&report, &circle, catalog, &backbone, options, &err);
	require(!ret || trial.countdown < 0);
	require(ret || cpu_all_finite(report.edition.weights, edition_size(&report.edition)));
	require(ret ||
		cpu_all_finite(report.edition.prototypes, edition_size(&report.edition) + 1));
	train_report_release(&report);
	share_release(&trial.share);
	parcel_release(&trial.question);
	options->site = NULL;
}
