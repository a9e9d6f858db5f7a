// SPDX-License-Identifier: MIT
#include "daemon/tutor.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "daemon/scope.h"
#include "label/trained.h"
#include "train/drift.h"
#include "train/train.h"

#define CHECK_SECONDS 1
#define RETRY_SECONDS 30

/* What the tutor has caught up with. */
struct rounds {
	struct tutor *tutor;
	struct catalog *catalog;
	struct library_scope scope;
	struct crew crew;
	int64_t cursor, generation;
	bool waits, waited; /* for some head's features, in this round and in the last */
	struct error err;
};

static int retrain(struct rounds *rounds, const struct backbone *backbone, const char *head,
		   const char *reason)
{
	struct train_options options = {
		.head = head,
		.reason = reason,
		.memory = DEFAULT_TRAINING_MEMORY,
		.publish = true,
		.patient = true,
		.crew = rounds->crew,
	};
	struct train_report report;
	int ret = train(&report, rounds->catalog, backbone, &options, &rounds->err);

	if (!ret && report.published)
		log_note("published version %d of the head '%s', trained on %s example%s for %s",
			 report.edition.stored.version, head,
			 text_number(report.edition.training.examples),
			 text_plural(report.edition.training.examples), reason);
	else if (!ret)
		log_warning("version %d of the head '%s' is not published: %s",
			    report.edition.stored.version, head, report.verdict.objection.message);
	train_report_release(&report);
	if (ret == -EAGAIN && !rounds->waits) {
		rounds->waits = true;
		workplace_note_wait(rounds->tutor->workplace, head, &rounds->err);
		if (!rounds->waited)
			log_note(
				"the head '%s' waits for the features of taught photos: see 'ndpipe status'",
				head);
	}
	/* New examples and new features both move the cursor, which starts another try. */
	return ret == -ENODATA || ret == -EAGAIN ? 0 : ret;
}

static int train_if_due(struct rounds *rounds, const struct backbone *backbone,
			const struct course *course)
{
	const struct agent_config *config = rounds->tutor->workplace->config;
	struct standing standing;
	const char *reason;
	int ret;

	if (config->no_auto_train)
		return 0;
	ret = catalog_end(
		rounds->catalog,
		catalog_begin_read(rounds->catalog, &rounds->err) ?:
			standing_survey(&standing, rounds->catalog, backbone, course, &rounds->err),
		&rounds->err);
	reason = ret ? NULL : standing_reason(&standing, config->retrain_after);
	return reason ? retrain(rounds, backbone, course->head, reason) : ret;
}

static int relabel_head(struct rounds *rounds, const struct backbone *backbone, const char *head)
{
	struct workplace *workplace = rounds->tutor->workplace;
	struct shared_labeller *shared = workplace_borrow_model(workplace);
	struct site site = workplace_site(workplace, rounds->catalog, shared);
	int ret =
		relabel(&site, backbone, head, &(struct relabelling){ rounds->crew }, &rounds->err);

	workplace_return_model(workplace, shared);
	return ret == ERROR_NEEDS_MODEL ? -EAGAIN : ret;
}

/* One head's trouble does not hold up the others. */
static int visit_heads(struct rounds *rounds, const struct backbone *backbone)
{
	int64_t generation = 0;
	struct course *courses;
	size_t count;
	int ret = courses_list(rounds->catalog, &courses, &count, &rounds->err), relabelled;

	rounds->waited = rounds->waits;
	rounds->waits = false;
	for (size_t i = 0; i < count; i++)
		ret = train_if_due(rounds, backbone, &courses[i]) ?: ret;
	if (!rounds->waits)
		workplace_note_wait(rounds->tutor->workplace, NULL, NULL);
	relabelled = heads_generation(rounds->catalog, &generation, &rounds->err);
	for (size_t i = 0; generation != rounds->generation && i < count; i++)
		relabelled = relabel_head(rounds, backbone, courses[i].head) ?: relabelled;
	if (!relabelled)
		rounds->generation = generation;
	free(courses);
	return relabelled ?: ret;
}

static int make_round(struct rounds *rounds)
{
	struct workplace *workplace = rounds->tutor->workplace;
	struct backbone backbone;
	int64_t cursor = 0;
	int ret = 0;

	if (!rounds->catalog)
		ret = catalog_open(&rounds->catalog, workplace->state, CATALOG_CREATE,
				   &rounds->err);
	ret = ret ?: photos_cursor(rounds->catalog, &cursor, &rounds->err);
	if (ret || cursor == rounds->cursor)
		return ret;
	/* Training must not wait for photos that the agent will never read. */
	library_scope_apply(&rounds->scope, workplace, rounds->catalog);
	rounds->tutor->busy = true;
	ret = backbone_find_default(rounds->catalog, &backbone, &rounds->err);
	if (ret > 0)
		ret = visit_heads(rounds, &backbone);
	rounds->tutor->busy = false;
	if (!ret)
		rounds->cursor = cursor;
	return ret;
}

static void *run(void *argument)
{
	struct tutor *tutor = argument;
	struct workplace *workplace = tutor->workplace;
	struct rounds rounds = { tutor, .crew = workplace_crew(workplace) };
	struct error earlier = { "" };

	while (!workplace->stop) {
		double start = clock_seconds();
		int ret = make_round(&rounds);
		bool fails = ret && ret != -EAGAIN && !workplace->stop;

		if (fails && strcmp(rounds.err.message, earlier.message) != 0)
			log_error("%s; trying again every %d s", rounds.err.message, RETRY_SECONDS);
		earlier = fails ? rounds.err : (struct error){ "" };
		/* However fast labels are taught, training takes at most half of the time. */
		workplace_rest(workplace,
			       fails ? RETRY_SECONDS : CHECK_SECONDS + clock_seconds() - start);
	}
	catalog_close(rounds.catalog);
	return NULL;
}

int tutor_start(struct tutor *tutor, struct workplace *workplace, struct error *err)
{
	tutor->workplace = workplace;
	return thread_start(&tutor->thread, "tutor", run, tutor, err);
}

void tutor_stop(struct tutor *tutor)
{
	thread_join(&tutor->thread);
}
