// SPDX-License-Identifier: MIT
/* The services that take lessons: finding their photos, teaching them, and exams. */
#include "cluster/services.h"
#include "tasks/exam.h"
#include "tasks/teach.h"

struct request {
	enum lesson_origin origin;
	struct teach_options options;
	const char *folder;
	struct lessons lessons;
};

static int read_manner(struct request *request, const json_t *fields, struct error *err)
{
	int origin, replace, negative, remove;
	int ret = fields_unpack(fields, err, "{si sb sb sb}", "origin", &origin, "replace",
				&replace, "negative", &negative, "remove", &remove);

	if (ret)
		return ret;
	if (origin < LESSONS_LISTED || origin > LESSONS_IN_SIDECARS)
		return error_malformed(err, "its lessons have no origin");
	request->origin = origin;
	request->options = (struct teach_options){
		.replace = replace,
		.negative = negative,
		.remove = remove,
		.keywords = origin == LESSONS_IN_SIDECARS,
	};
	return 0;
}

/* On failure too, release its lessons. */
static int read_request(struct request *request, struct call *call, struct error *err)
{
	struct cargo cargo = call_cargo(call);
	int ret;

	*request = (struct request){ 0 };
	call->site->counts = (struct label_counts){ 0 };
	ret = read_manner(request, call->request->fields, err);
	request->options.head = cargo_take_head(&cargo);
	request->options.group = cargo_take_text(&cargo);
	request->folder = cargo_take_path(&cargo);
	request->lessons.source = cargo_take_text(&cargo) ?: "";
	cargo.spoilt |= !request->folder && request->origin >= LESSONS_IN_FOLDERS;
	while (!ret && cargo_more(&cargo)) {
		struct lesson lesson;

		cargo_take_lesson(&cargo, &lesson);
		ret = cargo_check(&cargo, err) ?: lessons_add(&request->lessons, &lesson, err);
	}
	cargo.spoilt |= !!request->lessons.refused;
	return ret ?: cargo_check(&cargo, err);
}

static int gather(struct site *site, struct request *request, struct error *err)
{
	switch (request->origin) {
	case LESSONS_LISTED:
		return request->options.remove ? 0 : gather_listed(site, &request->lessons, err);
	case LESSONS_IN_FOLDERS:
		return gather_folders(site, &request->lessons, request->folder, NULL, err);
	case LESSONS_IN_SIDECARS:
		return gather_sidecars(site, &request->lessons, request->folder, err);
	default:
		return 0;
	}
}

typedef int lesson_task(struct call *call, struct request *request, struct error *err);

static int with_lessons(struct call *call, lesson_task *task, struct error *err)
{
	bool exam = json_is_true(json_object_get(call->request->fields, "exam"));
	struct request request;
	int ret = read_request(&request, call, err);

	call->site->revives = !exam && !request.options.remove;
	if (!ret)
		ret = gather(call->site, &request, err);
	call->site->revives = false;

	/* Nobody is there to repeat an order, so it waits for its mount. */
	if (!call->link && call->site->counts.unreachable && (!ret || ret == ERROR_NOTHING_THERE))
		ret = error_set(err, -EAGAIN, "some of its photos cannot be reached");
	ret = ret ?: task(call, &request, err);
	if (ret == ERROR_NOTHING_THERE && call->link)
		ret = call_return_absent(call, err);
	lessons_release(&request.lessons);
	return ret ?: call_return_counts(call, err);
}

static int locate(struct call *call, struct request *request, struct error *err)
{
	struct parts parts = { call };
	int ret = 0;

	for (size_t i = 0; ret >= 0 && i < request->lessons.count; i++) {
		struct photo photo;

		ret = gather_find(call->site, &request->lessons.items[i], request->options.remove,
				  &photo, err);
		if (ret <= FOUND_NOTHING)
			continue;
		cargo_put_number(&parts.records, (int64_t)i);
		cargo_put_number(&parts.records, ret);
		cargo_put_digest(&parts.records, &photo.content.digest);
		ret = parts_advance(&parts, err);
	}
	return parts_end(&parts, ret, err);
}

int serve_locate(struct call *call, struct error *err)
{
	return with_lessons(call, locate, err);
}

static int teach(struct call *call, struct request *request, struct error *err)
{
	const char *head = request->options.head;
	struct teach_counts counts;
	int ret;

	if (head && head_check_name(head, err))
		return ERROR_MALFORMED;
	ret = teach_lessons(call->site, &request->lessons, &request->options, &counts, err);
	return ret ?: call_return(call, teach_describe(&counts, request->lessons.refused), err);
}

int serve_teach(struct call *call, struct error *err)
{
	return with_lessons(call, teach, err);
}

static int examine(struct call *call, struct request *request, struct error *err)
{
	struct marks marks = { 0 };
	struct exam *exam;
	int ret = exam_open(&exam, call->site, request->options.head ?: DEFAULT_HEAD, err) ?:
		exam_sit(exam, &request->lessons, &marks, err);

	if (!ret)
		ret = call_return(call,
				  json_pack("{so sI}", "marks", marks_describe(&marks), "refused",
					    (json_int_t)request->lessons.refused),
				  err);
	marks_release(&marks);
	exam_close(exam);
	return ret;
}

int serve_exam(struct call *call, struct error *err)
{
	return with_lessons(call, examine, err);
}
