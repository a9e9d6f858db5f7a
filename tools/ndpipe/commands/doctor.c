// SPDX-License-Identifier: MIT
/* ndpipe doctor: each test does the real thing once, and says what to fix if it cannot. */
#include <math.h>
#include <stdlib.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/text.h"
#include "base/thread.h"
#include "source/file/file_source.h"
#include "tools/ndpipe/command.h"
#include "engine/gpu/profile.h"
#include "engine/selftest.h"
#include "image/decoder.h"
#include "image/format.h"
#include "image/test_pictures.h"
#include "infer/encoder.h"
#include "ingest/pinned_hub_commits.h"
#include "model/config/imagenet.h"
#include "module/control.h"
#include "search/wordnet.h"
#include "source/reader.h"
#include "tools/ndpipe/terminal.h"

#define SELF "/proc/self/exe"

enum verdict {
	VERDICT_OK,
	VERDICT_WARNING,
	VERDICT_FAILED
};

struct doctor {
	struct run *run;
	struct walk walk;
	char sample[PATH_MAX]; /* a file to read */
	struct reader_obstacles obstacles;
	struct model *model; /* if it loads */
	struct gpu_engine *engine; /* likewise */
};

/* A test leaves its finding in @note, whatever the verdict. */
#define finding(kind, note, ...) error_set(note, VERDICT_##kind, __VA_ARGS__)

static enum verdict test_engine(struct doctor *doctor, struct error *note)
{
	if (engine_selftest(ENGINE_CPU, note))
		return VERDICT_FAILED;
	return finding(OK, note, "%s, %d threads; agrees with the reference kernels",
		       engine_describe(ENGINE_CPU), thread_cpu_count());
}

static enum verdict test_decoding(const struct sample *sample, const char *success,
				  struct error *note)
{
	struct decode_settings settings = {
		.preprocess = { .width = 1,
				.height = 1,
				.resize_width = 1,
				.resize_height = 1,
				.fit = FIT_SQUASH,
				.deviation = { 1, 1, 1 } },
		.pixel_limit = DEFAULT_PIXEL_LIMIT,
		.seconds_limit = DECODE_SECONDS_LIMIT,
	};
	struct decoder *decoder = decoder_create(&settings);
	struct photo_facts facts;
	float colour[3];
	int ret = decoder ? decoder_decode(decoder, colour, &facts,
					   (struct decodable){ .bytes = { .data = sample->data,
									  .size = sample->size } },
					   note) :
			    error_memory(note);

	decoder_destroy(decoder);
	if (ret)
		return VERDICT_FAILED;
	for (int c = 0; c < 3; c++)
		if (fabsf(colour[c] * 255 - (float)sample_colour[c]) > 4)
			return finding(FAILED, note, "a known picture decodes to the wrong colour");
	return finding(OK, note, "%s", success);
}

static enum verdict test_jpeg(struct doctor *doctor, struct error *note)
{
	return test_decoding(&sample_jpeg, "decodes a known picture", note);
}

static enum verdict test_helper(struct doctor *doctor, struct error *note)
{
	return test_decoding(&sample_png, "the sandboxed helper decodes a known picture", note);
}

static int take_first_photo(struct walk *walk, const struct walk_entry *entry)
{
	if (entry->problem || format_judge_name(entry->path) != NAME_PHOTO)
		return 0;
	text_copy(container_of(walk, struct doctor, walk)->sample, entry->path);
	return 1;
}

/* A photo in the folder given, since filesystems differ; or else this very program. */
static int choose_sample(struct doctor *doctor, struct error *note)
{
	struct run *run = doctor->run;
	int ret;

	if (!run->options.arguments.count)
		return realpath(SELF, doctor->sample) ? 0 : error_errno(note, SELF);
	if (access(run->paths.words[0], R_OK))
		return error_errno(note, "%s", run->paths.words[0]);
	doctor->walk = (struct walk){ .roots = run->paths.words,
				      .root_count = 1,
				      .filter = &run->options.filter,
				      .visit = take_first_photo };
	ret = source_list(local_source(), &doctor->walk, note);
	return ret ? MIN(ret, 0) :
		     error_set(note, -ENOENT, "%s holds no photo to read", run->paths.words[0]);
}

static enum verdict test_reading(struct doctor *doctor, struct error *note)
{
	struct reader_settings settings = {
		.source = local_source(),
		.arena_size = label_arena_size(thread_cpu_count()),
		.file_size_limit = DEFAULT_FILE_SIZE_LIMIT,
	};
	struct read_request request = { .path = doctor->sample };
	struct reader *reader;

	doctor->obstacles = (struct reader_obstacles){ .io_uring = -ECANCELED,
						       .registration = -ECANCELED,
						       .direct = -ECANCELED };
	if (choose_sample(doctor, note))
		return VERDICT_FAILED;
	reader = reader_create(&settings);
	if (!reader)
		return finding(FAILED, note, "out of memory");
	reader_read(reader, &request);
	doctor->obstacles = reader->obstacles;
	if (request.status)
		reader_explain(reader, &request, note);
	else
		error_format(note, "read %s", bytes_text(request.size));
	error_prefix(note, "%s", doctor->sample);
	reader_release(reader, &request);
	reader_destroy(reader);
	return request.status ? VERDICT_FAILED : VERDICT_OK;
}

static enum verdict judge_path(int obstacle, const char *success, const char *remedy,
			       struct error *note)
{
	if (obstacle == -ECANCELED)
		return finding(WARNING, note, "not tested, since nothing was read");
	return obstacle ? finding(WARNING, note, "%s: %s", strerrordesc_np(-obstacle), remedy) :
			  finding(OK, note, "%s", success);
}

static enum verdict test_io_uring(struct doctor *doctor, struct error *note)
{
	return judge_path(doctor->obstacles.io_uring, "reads overlap",
			  "using plain reads; check the kernel.io_uring_disabled sysctl, or the "
			  "container's seccomp profile",
			  note);
}

static enum verdict test_arena(struct doctor *doctor, struct error *note)
{
	struct error remedy;

	error_format(&remedy,
		     "it works unregistered; to register it, allow io_uring and set 'ulimit -l' to "
		     "%zu or more",
		     (label_arena_size(thread_cpu_count()) + MIB) / KIB);
	return judge_path(doctor->obstacles.registration, "registered with io_uring",
			  remedy.message, note);
}

static enum verdict test_direct(struct doctor *doctor, struct error *note)
{
	return judge_path(doctor->obstacles.direct, "reads bypass the page cache",
			  "this filesystem is read through the page cache", note);
}

static enum verdict test_catalog(struct doctor *doctor, struct error *note)
{
	struct run *run = doctor->run;
	char folder[PATH_MAX];
	struct statfs disk;

	if (run_open_catalog(run, CATALOG_PEEK, note))
		return VERDICT_FAILED;
	text_copy(folder, catalog_folder(run->catalog));
	while (statfs(folder, &disk))
		if (!path_to_parent(folder))
			return finding(FAILED, note, "cannot look at the catalog's filesystem");
	if (access(folder, W_OK))
		return finding(FAILED, note,
			       "%s is not writable: choose another folder with --state", folder);
	if (catalog_check_filesystem(folder, note))
		return catalog_exists(run->catalog) ? VERDICT_WARNING : VERDICT_FAILED;
	return error_set(note,
			 disk.f_bavail * disk.f_bsize < 100 * MIB ? VERDICT_WARNING : VERDICT_OK,
			 "%s%s, %s free", catalog_folder(run->catalog),
			 catalog_exists(run->catalog) ? "" : " (not made yet)",
			 bytes_text(disk.f_bavail * disk.f_bsize));
}

static enum verdict test_text_tower(const struct model *model, struct error *note)
{
	struct encoder encoder = text_encoder(model);
	struct encoder_runner runner = { .encoder = &encoder };
	int ids[TEXT_LENGTH_LIMIT];
	int ret = encoder_tokenize(&encoder, ids, "a dog", note);

	if (ret >= 0)
		ret = encoder_load_tokens(&runner, ids, note);
	if (!ret)
		ret = encoder_compute(&runner, NULL, note);
	encoder_runner_release(&runner);
	encoder_release(&encoder);
	return ret ? VERDICT_FAILED : finding(OK, note, "%s loads, and reads text", model->name);
}

static enum verdict test_model(struct doctor *doctor, struct error *note)
{
	struct backbone usual = { .model = DEFAULT_MODEL };
	char name[PATH_MAX], folder[PATH_MAX], commit[DIGEST_HEX_SIZE] = "";
	struct run *run = doctor->run;
	struct error lack;

	if ((run->catalog && backbone_find_default(run->catalog, &usual, note) < 0) ||
	    model_resolve_name(name, run->options.model ?: usual.model, note))
		return VERDICT_FAILED;
	if (run->catalog && pin_load(run->catalog, name, commit, note))
		return VERDICT_FAILED;
	if (*name != '/' && hub_find_commit(folder, name, *commit ? commit : NULL, &lack))
		return finding(WARNING, note, "%s: run 'ndpipe model pull'", lack.message);
	if (model_open_commit(&doctor->model, name, *commit ? commit : NULL, run->options.fit + 1,
			      NULL, note))
		return VERDICT_FAILED;
	if (model_has_text(doctor->model))
		return test_text_tower(doctor->model, note);
	return finding(OK, note, "%s loads", name);
}

static enum verdict test_gpu(struct doctor *doctor, struct error *note)
{
	const struct device *device = &doctor->run->device;
	struct cpu_check_report report;
	double seconds;

	if (!device->gpu)
		return finding(OK, note, "not used, as %s",
			       *device->reason.message ? device->reason.message :
							 "the CPU was asked for");
	if (!doctor->model)
		return finding(WARNING, note, "%s is not tested, for want of a model",
			       device->gpu->facts.card);
	if (model_has_text(doctor->model) && !device->required)
		return finding(WARNING, note,
			       "%s is not used, as image-text models run on the CPU only",
			       device->gpu->facts.card);
	if (model_has_text(doctor->model))
		return error_set(note, device->required ? VERDICT_FAILED : VERDICT_WARNING,
				 "%s is not used, since image-text models run on the CPU only: to "
				 "test it, add --model microsoft/resnet-50",
				 device->gpu->facts.card);
	if (device_load(device, &doctor->engine, doctor->model, &report, note))
		return VERDICT_FAILED;
	if (profile_pass(doctor->engine, &seconds, note))
		return VERDICT_FAILED;
	return error_set(
		note, report.decodes ? VERDICT_OK : VERDICT_WARNING,
		"%s, %s: in batches of %zu, which take %.2f ms, %d layers are within %.2f%% of the "
		"CPU's, large photos' pixels within %.2f%%, and features have a cosine of %.5f%s",
		device->gpu->facts.card, device->gpu->facts.software,
		gpu_engine_batch(doctor->engine), 1e3 * seconds, report.layers,
		100 * report.worst_error, 100 * report.large_error, report.worst_cosine,
		report.decodes ? "" : "; it decodes no JPEG, so the CPU will");
}

static int count_device(void *context, const struct control_message *message)
{
	++*(int *)context;
	return 0;
}

static enum verdict test_module(struct doctor *doctor, struct error *note)
{
	struct control *control;
	int devices = 0, ret = control_open(&control, note);

	if (ret)
		return finding(OK, note, "not loaded; the agent works without it");
	ret = control_request(control,
			      &(struct control_message){ .command = NDPIPE_CMD_GET_DEVICES },
			      count_device, &devices, note);
	control_close(control);
	if (ret)
		return VERDICT_FAILED;
	return devices ? finding(OK, note, "loaded, with %d device%s attached", devices,
				 text_plural(devices)) :
			 finding(WARNING, note,
				 "loaded, but it watches nothing: run 'ndpctl attach DEVICE'");
}

static enum verdict test_wordnet(struct doctor *doctor, struct error *note)
{
	struct wordnet wordnet;
	struct synset synset;
	bool found = wordnet_open(&wordnet) &&
		wordnet_synset(&wordnet, imagenet_classes[0].synset, &synset);

	wordnet_close(&wordnet);
	if (!found)
		return finding(WARNING, note,
			       "searches such as 'dog' need WordNet 3.0: install wordnet-base");
	return finding(OK, note, "searches know parent classes");
}

/* Returns whether that fails the command. */
static bool add_finding(json_t *findings, const char *test, enum verdict verdict,
			const char *detail)
{
	static const char *const verdicts[] = { "ok", "warning", "failed" };
	json_t *row = json_pack("{ss ss so}", "test", test, "result", verdicts[verdict], "detail",
				records_string(detail));

	return json_array_append_new(findings, row) || verdict == VERDICT_FAILED;
}

static bool add_gpu_layers(json_t *findings, struct gpu_engine *engine)
{
	bool failed = false;

	for (int i = 0; !failed; i++) {
		struct error text;
		int ret = profile_layer(engine, i, &text);

		if (ret == -ENOENT)
			break;
		if (ret)
			failed = add_finding(findings, "gpu layer",
					     ret < 0 ? VERDICT_FAILED : VERDICT_OK, text.message);
	}
	return failed;
}

int command_doctor(struct run *run, struct error *err)
{
	static const struct {
		const char *name;
		enum verdict (*test)(struct doctor *doctor, struct error *note);
	} tests[] = {
		{ "cpu", test_engine },		  { "jpeg", test_jpeg },
		{ "other formats", test_helper }, { "reading", test_reading },
		{ "io_uring", test_io_uring },	  { "arena", test_arena },
		{ "O_DIRECT", test_direct },	  { "catalog", test_catalog },
		{ "model", test_model },	  { "gpu", test_gpu },
		{ "wordnet", test_wordnet },	  { "module", test_module },
	};
	static const char *const columns[] = { "test", "result", "detail", NULL };
	struct doctor doctor = { .run = run };
	json_t *findings;
	bool failed = false;
	int ret;

	ret = run_resolve_paths(run, err);
	if (ret)
		return ret;
	log_set_sink(NULL); /* the findings say it all */
	findings = json_array();
	for (size_t i = 0; i < ARRAY_SIZE(tests); i++) {
		struct error note;
		enum verdict verdict = tests[i].test(&doctor, &note);

		failed |= add_finding(findings, tests[i].name, verdict, note.message);
	}
	if (doctor.engine && run->device.required)
		failed |= add_gpu_layers(findings, doctor.engine);
	gpu_engine_destroy(doctor.engine);
	model_close(doctor.model);
	terminal_start();
	ret = output_list(run->options.format, columns, findings, err);
	if (ret)
		return ret;
	return failed ? EXIT_FAILED : EXIT_DONE;
}
