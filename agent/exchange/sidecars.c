// SPDX-License-Identifier: MIT
#include "exchange/sidecars.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "exchange/sidecar_file.h"
#include "exchange/sidecar_targets.h"

static int add_label(struct word_list *labels, const char *label, struct error *err)
{
	return word_list_has(labels, label) ? 0 : word_list_add_copy(labels, label, err);
}

static int add_spared(struct word_list *labels, const struct sidecar_group *group,
		      const struct group_member *member, const struct keywords *present,
		      struct error *err)
{
	int ret = 0;

	for (size_t i = 0; !ret && i < present->count; i++) {
		const struct keyword *keyword = &present->items[i];
		const char *last;
		char *label;

		if (!keyword_label(keyword) || keyword->field >= FIELDS_WRITTEN)
			continue;
		label = keyword_read_label(keyword);
		if (!label)
			return error_memory(err);
		last = strrchr(label, *KEYWORD_LEVEL);
		if (word_list_has(&member->photo->spared, label) ||
		    word_list_has(&group->options->spared, last ? last + 1 : label))
			ret = add_label(labels, label, err);
		free(label);
	}
	return ret;
}

/*
 * Add the user's keywords that @member has elsewhere than in @target. Those of its other targets
 * that fewer people may read go to @withheld.
 */
static int add_outside(struct keywords *outside, struct keywords *withheld,
		       const struct group_member *member, const struct sidecar *target,
		       struct error *err)
{
	const char *like_target =
		target->exists && !target->is_ours ? target->path : member->photo->path;
	int ret = keywords_add_originals(outside, &member->inside, SOURCE_NONE, err);

	for (size_t i = 0; !ret && i < member->use_count; i++) {
		const struct sidecar *other = member->uses[i].sidecar;
		bool too_private = member->uses[i].is_target &&
			sidecar_file_has_more_readers(like_target, other->path);

		if (other != target)
			ret = keywords_add_originals(too_private ? withheld : outside,
						     &other->xmp.keywords, SOURCE_NONE, err);
	}
	return ret;
}

/* Add the labels that @member wants in @target. */
static int add_labels(struct word_list *labels, const struct sidecar_group *group,
		      const struct group_member *member, const struct sidecar *target,
		      struct error *err)
{
	int ret = 0;

	for (size_t i = 0; !ret && i < member->photo->labels.count; i++)
		ret = add_label(labels, member->photo->labels.words[i], err);
	for (size_t i = 0; !ret && i < member->use_count; i++) {
		const struct sidecar *sidecar = member->uses[i].sidecar;

		if (sidecar == target || !sidecar->is_target ||
		    sidecar_would_expose(group, member, sidecar))
			ret = add_spared(labels, group, member, &sidecar->xmp.keywords, err);
	}
	return ret;
}

/* If the sidecar changes, @text gets the whole of it. */
static int edit_sidecar(struct bytes *text, struct word_list *labels,
			const struct sidecar_group *group, struct sidecar *sidecar,
			struct error *err)
{
	const struct word_list *prefixes = &group->prefixes;
	struct keyword_edit edit = { 0 };
	struct keywords outside = { 0 }, withheld = { 0 }, origins = { 0 };
	struct keyword_request request = {
		.present = &sidecar->xmp.keywords,
		.copies = &sidecar->xmp.copies,
		.untouched = xmp_is_untouched(&sidecar->xmp),
		.outside = &outside,
		.withheld = &withheld,
		.origins = sidecar->is_short ? &origins : NULL,
		.recorded_origins = &sidecar->xmp.origins,
		.prefix = prefixes->count ? prefixes->words[prefixes->count - 1] : DEFAULT_PREFIX,
		.labels = labels,
	};
	int ret = 0;

	for (const struct group_member *member = group->members;
	     !ret && member < group->members + group->member_count; member++) {
		size_t first = outside.count;

		if (member_targets(member, sidecar)) {
			ret = add_labels(labels, group, member, sidecar, err);
			if (!ret)
				ret = add_outside(&outside, &withheld, member, sidecar, err);
		} else if (sidecar_would_expose(group, member, sidecar)) {
			ret = add_outside(&withheld, &withheld, member, sidecar, err);
		}
		for (size_t i = first; !ret && i < outside.count; i++)
			ret = keyword_origins_add(&origins, member->photo->path, &outside.items[i],
						  err);
	}
	if (!ret)
		ret = keyword_edit_plan(&edit, &request, err);
	if (!ret)
		ret = xmp_apply(&sidecar->xmp, &edit, prefixes, err);
	if (!ret && sidecar->xmp.changed)
		ret = xmp_format(&sidecar->xmp, text, err);
	keyword_edit_release(&edit);
	keywords_release(&outside);
	keywords_release(&withheld);
	keywords_release(&origins);
	return ret ? error_wrap(err, ret, "left %s alone", sidecar->path) : 0;
}

/* The first of its photos; or with @most_private, the one that the fewest may read. */
static const char *photo_of(const struct sidecar_group *group, const struct sidecar *sidecar,
			    bool most_private)
{
	const char *found = NULL;

	for (size_t i = 0; i < group->member_count; i++) {
		const char *path = group->members[i].photo->path;

		if (!member_targets(&group->members[i], sidecar))
			continue;
		if (!found || (most_private && sidecar_file_has_more_readers(found, path)))
			found = path;
	}
	return found ?: group->members->photo->path;
}

static int save_sidecar(const struct sidecar_group *group, const struct sidecar *sidecar,
			struct slice text, struct error *err)
{
	struct slice old = { .data = (const uint8_t *)sidecar->text, .size = sidecar->size };
	const char *photo = photo_of(group, sidecar, true);
	int ret = 0;

	if (!sidecar->exists)
		return sidecar_file_create(sidecar->path, photo, text, err);
	if (sidecar->is_ours)
		ret = sidecar_file_restrict(sidecar->path, photo, err);
	if (ret || !text.size)
		return ret;
	return sidecar_file_rewrite(sidecar->path, old, text, err);
}

static int write_sidecar(const struct sidecar_group *group, struct sidecar *sidecar,
			 struct error *err)
{
	const struct sidecar_options *options = group->options;
	struct word_list labels = { 0 };
	struct bytes text = { 0 };
	int ret = edit_sidecar(&text, &labels, group, sidecar, err);

	if (!ret && !options->dry_run)
		ret = save_sidecar(group, sidecar, bytes_slice(&text), err);
	if (!ret && text.size)
		ret = options->written(options->context, photo_of(group, sidecar, false),
				       sidecar->path, &labels);
	bytes_release(&text);
	word_list_release(&labels);
	return ret;
}

static int remove_sidecar(const struct sidecar_options *options, const char *path,
			  struct error *err)
{
	if (!options->dry_run && unlink(path))
		return error_errno(err, "cannot remove %s, which hides the photo's other sidecar",
				   path);
	return options->removed(options->context, path);
}

/* One of ours is removed only once the others have all that it held. */
static int write_group(const struct sidecar_photo *photos, size_t count,
		       const struct sidecar_options *options, struct error *err)
{
	struct sidecar_group group;
	int ret = sidecar_group_load(&group, photos, count, options, err);

	if (!ret)
		ret = sidecar_choose_targets(&group, err);
	for (size_t i = 0; !ret && i < group.sidecar_count; i++)
		if (group.sidecars[i].is_target)
			ret = write_sidecar(&group, &group.sidecars[i], err);
	for (size_t i = 0; !ret && i < group.sidecar_count; i++)
		if (!group.sidecars[i].is_target)
			ret = remove_sidecar(options, group.sidecars[i].path, err);
	for (size_t i = 0; !ret && i < count; i++)
		if (group.members[i].refused)
			ret = error_set(err, -EACCES,
					"wrote no labels to %s, which more people may read than "
					"%s: give it the photo's owner and permissions",
					group.members[i].refused->path, photos[i].path);
	sidecar_group_release(&group);
	return ret;
}

static int compare_stems(const struct sidecar_photo *a, const struct sidecar_photo *b)
{
	size_t a_length = sidecar_stem_length(a->path), b_length = sidecar_stem_length(b->path);
	int order = memcmp(a->path, b->path, MIN(a_length, b_length));

	return order ? order : ORDER(a_length, b_length);
}

static int compare_photos(const void *first, const void *second)
{
	const struct sidecar_photo *a = first, *b = second;
	int order = compare_stems(a, b);

	return order ? order : strcmp(a->path, b->path);
}

int sidecars_write(struct sidecar_photo *photos, size_t count,
		   const struct sidecar_options *options, struct error *err)
{
	int ret = 0;

	if (count)
		qsort(photos, count, sizeof(*photos), compare_photos);
	for (size_t first = 0, end; !ret && first < count; first = end) {
		end = first + 1;
		while (end < count && !compare_stems(&photos[first], &photos[end]))
			end++;
		ret = write_group(photos + first, end - first, options, err);
		if (ret)
			ret = options->failed(options->context, ret);
	}
	return ret;
}
