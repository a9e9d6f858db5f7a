// SPDX-License-Identifier: MIT
#include "gather.h"

#include <dirent.h>
#include <search.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "exchange/xmp.h"

#define CSV_SIZE_LIMIT (1024 * MIB)

struct gathering {
	struct run *run;
	struct lessons *lessons;
	char folder[PATH_MAX];
	const char *photo; /* whose sidecar is being read */
	size_t first_keyword; /* that photo's, among the lessons */
	size_t loose, sidecars;
	struct error *err;
};

static int pass_over(void *context, const struct row *row, struct error *err)
{
	return 0;
}

/* Whatever is no file is left for gather_content(), since the catalog may know it all the same. */
static int compute_listed(struct run *run, const struct lessons *lessons, struct error *err)
{
	char **paths = calloc(lessons->count + 1, sizeof(*paths));
	struct word_list roots = { paths };
	struct stat info;
	int ret;

	if (!paths)
		return error_memory(err);
	for (size_t i = 0; i < lessons->count; i++)
		paths[i] = (char *)lessons->items[i].path;
	word_list_sort(&(struct word_list){ paths, lessons->count });
	for (size_t i = 0; !run->options.remove && i < lessons->count; i++)
		if ((!roots.count || strcmp(paths[i], paths[roots.count - 1]) != 0) &&
		    !stat(paths[i], &info) && !S_ISDIR(info.st_mode))
			paths[roots.count++] = paths[i];
	ret = roots.count ? run_pipeline(run, &roots, pass_over, NULL, err) :
			    run_open_catalog(run, CATALOG_PEEK, err);
	free(paths);
	return ret;
}

int gather_arguments(struct run *run, struct lessons *lessons, struct error *err)
{
	struct lesson lesson = { .label = text_trim(run->options.arguments.words[0]) };
	char path[PATH_MAX];
	int ret = 0;

	lesson.path = path;
	for (size_t i = 1; !ret && i < run->options.arguments.count; i++)
		ret = path_absolute(path, run->options.arguments.words[i], err) ?:
			lessons_add(lessons, &lesson, err);
	return ret ?: compute_listed(run, lessons, err);
}

int gather_csv(struct run *run, struct lessons *lessons, const char *file, struct error *err)
{
	char folder[PATH_MAX], *data;
	size_t size;
	int ret = path_absolute(folder, file, err) ?:
		file_load(file, CSV_SIZE_LIMIT, &data, &size, err);

	if (ret)
		return ret;
	path_to_parent(folder);
	lessons->source = file;
	ret = lessons_parse_csv(lessons, data, size, folder, err);
	free(data);
	if (!ret && !lessons->count && !lessons->refused)
		log_warning("%s has no rows below its header", file);
	return ret ? error_wrap(err, ret, "%s", file) : compute_listed(run, lessons, err);
}

static int walk_folder(struct gathering *gathering, const char *given, row_report *report)
{
	struct word_list roots = { (char *[]){ gathering->folder }, 1 };
	struct stat info;
	int ret = path_absolute(gathering->folder, given, gathering->err);

	if (!ret && stat(gathering->folder, &info))
		ret = error_errno(gathering->err, "%s", gathering->folder);
	return ret ?: run_pipeline(gathering->run, &roots, report, gathering, gathering->err);
}

/* What follows the folder in @path. */
static const char *below(const struct gathering *gathering, const char *path)
{
	path += strlen(gathering->folder);
	return path + (*path == '/');
}

static int file_by_folder(void *context, const struct row *row, struct error *err)
{
	struct gathering *gathering = context;
	struct lesson lesson = { row->photo->path };
	char label[PATH_MAX], *end;

	text_copy(label, below(gathering, lesson.path));
	end = strchr(label, '/');
	gathering->loose += !end;
	if (!end)
		return 0;
	*end = '\0';
	lesson.label = text_trim(label);
	if (!photo_problem(row->photo))
		return lessons_add(gathering->lessons, &lesson, err);
	lessons_refuse(gathering->lessons, &lesson, photo_problem(row->photo));
	return 0;
}

static int compare_folder(const void *folder, const void *lesson)
{
	const char *path = ((const struct lesson *)lesson)->path;

	return !path_within(path, folder);
}

static void name_empty_folders(const struct gathering *gathering)
{
	struct lessons *lessons = gathering->lessons;
	DIR *folder = opendir(gathering->folder);
	const struct dirent *entry;
	char path[PATH_MAX];
	struct stat info;

	while (folder && (entry = readdir(folder))) {
		if (entry->d_name[0] == '.' ||
		    path_format(path, gathering->err, "%s/%s",
				gathering->folder[1] ? gathering->folder : "", entry->d_name) ||
		    stat(path, &info) || !S_ISDIR(info.st_mode) ||
		    filter_excludes(&gathering->run->options.filter, path, true))
			continue;
		if (!lfind(path, lessons->items, &lessons->count, sizeof(*lessons->items),
			   compare_folder))
			log_warning("%s has no photos, and makes no class", path);
	}
	if (folder)
		closedir(folder);
}

int gather_folders(struct run *run, struct lessons *lessons, const char *folder, struct error *err)
{
	struct gathering gathering = { run, lessons, .err = err };
	int ret = walk_folder(&gathering, folder, file_by_folder);

	if (ret)
		return ret;
	name_empty_folders(&gathering);
	if (!lessons->count && !lessons->refused)
		return error_set(err, -ENOENT,
				 "%s has no photos in subfolders: each subfolder is a class",
				 gathering.folder);
	if (gathering.loose)
		log_warning("left out %s photo%s in %s itself: each subfolder is a class",
			    text_number(gathering.loose), text_plural(gathering.loose),
			    gathering.folder);
	return 0;
}

static int file_keyword(void *context, const char *keyword)
{
	struct gathering *gathering = context;
	struct lessons *lessons = gathering->lessons;
	char *copy = strdup(keyword);
	struct lesson lesson = { gathering->photo, copy ? text_trim(copy) : NULL };
	bool is_new = true;
	int ret = copy ? 0 : error_memory(gathering->err);

	/* Most keywords are in several of a sidecar's fields. */
	for (size_t i = gathering->first_keyword; !ret && i < lessons->count; i++)
		is_new &= strcmp(lessons->items[i].label, lesson.label) != 0;
	if (!ret && is_new)
		ret = lessons_add(lessons, &lesson, gathering->err);
	free(copy);
	return ret;
}

static int file_by_sidecar(void *context, const struct row *row, struct error *err)
{
	struct gathering *gathering = context;
	char sidecar[PATH_MAX], *data = NULL;
	size_t size;
	int ret;

	if (xmp_find_sidecar(sidecar, row->photo->path, err) <= 0)
		return 0;
	gathering->sidecars++;
	gathering->photo = row->photo->path;
	gathering->first_keyword = gathering->lessons->count;
	ret = file_load(sidecar, XMP_SIZE_LIMIT, &data, &size, err) ?:
		xmp_visit_keywords(data, size, file_keyword, gathering, err);
	if (ret && ret != -ENOMEM)
		lessons_refuse(gathering->lessons,
			       &(struct lesson){ data ? sidecar : gathering->photo }, err->message);
	free(data);
	return ret == -ENOMEM ? error_memory(err) : 0;
}

int gather_sidecars(struct run *run, struct lessons *lessons, const char *folder, struct error *err)
{
	struct gathering gathering = { run, lessons, .err = err };
	int ret = walk_folder(&gathering, folder, file_by_sidecar);

	if (!ret && !gathering.sidecars)
		log_warning("no photo in %s has a sidecar; keywords inside photos are not read",
			    gathering.folder);
	else if (!ret)
		log_note("read %s sidecar%s", text_number(gathering.sidecars),
			 text_plural(gathering.sidecars));
	return ret;
}

static const char *explain_unknown(const char *path)
{
	struct stat info;

	if (stat(path, &info))
		return strerrordesc_np(errno);
	return S_ISDIR(info.st_mode) ? "it is a folder: name its photos, or see --folders" :
				       "it is not a photo that the catalog has";
}

int gather_content(struct run *run, struct lessons *lessons, const struct lesson *lesson,
		   int64_t *content, struct error *err)
{
	struct photo photo = { 0 };
	int ret = photo_find(run->catalog, &photo, lesson->path, err);

	if (ret >= 0 && access(lesson->path, F_OK)) {
		struct content named;

		ret = content_find(run->catalog, &named, &lesson->digest, err);
		if (ret > 0)
			photo = (struct photo){ .content = named };
	}
	if (ret < 0)
		return ret;
	/* Flagged labels may be on a file that no longer decodes. */
	*content = photo_problem(&photo) && !lesson->flagged && !run->options.remove ?
		0 :
		photo.content.id;
	if (!*content)
		lessons_refuse(lessons, lesson,
			       photo_problem(&photo) ?: explain_unknown(lesson->path));
	else if (!digest_equal(&lesson->digest, &(struct digest){ 0 }) &&
		 !digest_equal(&lesson->digest, &photo.content.digest))
		log_warning(
			"%s, line %zu: %s has another sha256 now: check that the label '%s' still fits",
			lessons->source, lesson->line, lesson->path, lesson->label);
	return 0;
}

int gather_outcome(const struct run *run, const struct lessons *lessons)
{
	if (lessons->refused)
		log_warning("refused %s of them, as named above", text_number(lessons->refused));
	return run->counts.unreachable ? EXIT_INCOMPLETE :
		lessons->refused       ? EXIT_SKIPPED :
					 EXIT_DONE;
}
