// SPDX-License-Identifier: MIT
#include "exchange/sidecars.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "exchange/embedded_metadata.h"
#include "exchange/sidecar_file.h"
#include "exchange/xmp.h"

struct sidecar {
	char path[PATH_MAX];
	bool exists;
	struct stat info;
	char *text;
	size_t size;
	struct xmp xmp;
	bool is_ours; /* it has nothing of the user's, and no other name */
	bool is_target; /* of any photo; or it is the user's, and so stays */
	bool is_short; /* one of its names lacks the photo's extension */
};

struct member {
	const struct sidecar_photo *photo;
	struct keywords inside;
	struct xmp packet; /* the first inside it */
	struct {
		struct sidecar *sidecar;
		bool is_target; /* it gets this photo's labels */
	} uses[SIDECAR_NAMES];
	size_t use_count;
	struct sidecar *own, *shared; /* the first with and without its extension, or NULL */
	const struct sidecar *refused; /* the one that its labels were kept out of, or NULL */
};

/* The photos whose names differ only in their extensions, and all of their sidecars. */
struct group {
	const struct sidecar_options *options;
	struct member *members;
	size_t member_count;
	struct sidecar *sidecars; /* with room for every name of every member */
	size_t sidecar_count;
	struct word_list prefixes; /* the present one last */
};

static size_t stem_length(const char *photo)
{
	size_t extension = strlen(path_extension(photo));

	return strlen(photo) - extension - !!extension;
}

int sidecar_name(char sidecar[PATH_MAX], const char *photo, int choice, struct error *err)
{
	size_t length = choice < 2 ? strlen(photo) : stem_length(photo);

	return path_format(sidecar, err, "%.*s.%s", (int)length, photo, choice % 2 ? "XMP" : "xmp");
}

/* Lightroom keeps photo.xmp for these. It writes inside all other formats, DNG included. */
static bool is_raw(const char *photo)
{
	return !fnmatch(
		"@(cr[23w]|nef|nrw|arw|srf|sr2|raf|orf|rw[2l]|pef|srw|mrw|x3f|3fr|iiq|erf|kdc|dcr)",
		path_extension(photo), FNM_EXTMATCH | FNM_CASEFOLD);
}

bool sidecar_name_is_ambiguous(char other[PATH_MAX], const char *photo)
{
	snprintf(other, PATH_MAX, "%.*s", (int)stem_length(photo), photo);
	return *path_extension(other);
}

static bool has_short_name(const char *photo)
{
	char other[PATH_MAX];
	struct stat info;

	return !sidecar_name_is_ambiguous(other, photo) || stat(other, &info) ||
		!S_ISREG(info.st_mode);
}

static int load_sidecar(struct sidecar *sidecar, bool dry_run, struct error *err)
{
	int ret = dry_run ? 0 : sidecar_file_recover(sidecar->path, err);

	if (ret)
		return ret;
	ret = file_load(sidecar->path, SIDECAR_SIZE_LIMIT, &sidecar->text, &sidecar->size, err);
	if (ret)
		return ret;
	ret = xmp_parse_text(
		&sidecar->xmp,
		(struct slice){ .data = (uint8_t *)sidecar->text, .size = sidecar->size }, err);
	return ret ? error_wrap(err, ret, "left %s alone", sidecar->path) : 0;
}

static bool uses(const struct member *member, const struct sidecar *sidecar)
{
	for (size_t i = 0; i < member->use_count; i++)
		if (member->uses[i].sidecar == sidecar)
			return true;
	return false;
}

static void add_use(struct member *member, struct sidecar *sidecar, bool with_extension)
{
	struct sidecar **first = with_extension ? &member->own : &member->shared;

	*first = *first ?: sidecar;
	sidecar->is_short |= !with_extension;
	if (!uses(member, sidecar))
		member->uses[member->use_count++].sidecar = sidecar;
}

/* Links, and filesystems that ignore case, give one file several names. */
static int find_sidecar(struct group *group, struct member *member, int choice, struct error *err)
{
	struct sidecar *sidecar = &group->sidecars[group->sidecar_count];
	struct stat link;
	int ret = sidecar_name(sidecar->path, member->photo->path, choice, err);

	if (ret || lstat(sidecar->path, &link))
		return ret;
	if (stat(sidecar->path, &sidecar->info))
		return error_errno(err, "%s", sidecar->path);
	for (struct sidecar *known = group->sidecars; known < sidecar; known++) {
		if (known->info.st_dev == sidecar->info.st_dev &&
		    known->info.st_ino == sidecar->info.st_ino) {
			known->is_ours &= S_ISREG(link.st_mode);
			add_use(member, known, choice < 2);
			return 0;
		}
	}
	group->sidecar_count++;
	sidecar->exists = true;
	sidecar->is_ours = S_ISREG(link.st_mode) && link.st_nlink == 1;
	add_use(member, sidecar, choice < 2);
	return load_sidecar(sidecar, group->options->dry_run, err);
}

/* XMP that does not parse matters only if it may hold keywords. */
static int read_packet(struct member *member, const char *text, struct error *err)
{
	struct xmp xmp;
	int ret = xmp_parse_text(
		&xmp, (struct slice){ .data = (const uint8_t *)text, .size = strlen(text) }, err);

	for (size_t i = 0; !ret && i < xmp.keywords.count; i++)
		ret = keywords_add(&member->inside, xmp.keywords.items[i].field,
				   xmp.keywords.items[i].text, SOURCE_NONE, err);
	if (!ret && !member->packet.document)
		member->packet = xmp;
	else
		xmp_release(&xmp);
	return ret == -EBADMSG && !xmp_mentions_keywords(text) ? 0 : ret;
}

static int read_photo(struct member *member, struct error *err)
{
	const char *path = member->photo->path;
	struct embedded embedded = { 0 };
	int ret;

	ret = embedded_read(&embedded, path, err);
	if (ret)
		goto out;
	for (size_t i = 0; !ret && i < embedded.packets.count; i++)
		ret = read_packet(member, embedded.packets.words[i], err);
	for (size_t i = 0; !ret && i < embedded.keywords.count; i++)
		ret = keywords_add(&member->inside, FIELD_OTHER_FLAT, embedded.keywords.words[i],
				   SOURCE_NONE, err);
	if (ret)
		error_prefix(err,
			     "a sidecar would hide the keywords inside %s, whose metadata cannot "
			     "be read",
			     path);
out:
	embedded_release(&embedded);
	return ret;
}

/* Keywords under a prefix are ours to delete, so a new one must not be in use. */
static int check_new_prefix(const struct group *group, const char *prefix, struct error *err)
{
	const char *user = NULL;

	if (!strcasecmp(prefix, DEFAULT_PREFIX) || word_list_has(&group->prefixes, prefix))
		return 0;
	for (size_t i = 0; i < group->sidecar_count; i++)
		if (keywords_use_prefix(&group->sidecars[i].xmp.keywords, prefix))
			user = group->sidecars[i].path;
	for (size_t i = 0; i < group->member_count; i++)
		if (keywords_use_prefix(&group->members[i].inside, prefix))
			user = group->members[i].photo->path;
	if (!user)
		return 0;
	return error_set(err, -EEXIST, "%s has a keyword '%s' of its own: choose another --prefix",
			 user, prefix);
}

static int classify(struct group *group, struct error *err)
{
	const char *prefix = group->options->prefix;
	int ret = 0;

	for (size_t i = 0; !ret && i < group->sidecar_count; i++)
		ret = xmp_collect_prefixes(&group->prefixes, &group->sidecars[i].xmp, err);
	if (!ret && prefix)
		ret = check_new_prefix(group, prefix, err);
	if (!ret && prefix && (group->prefixes.count || strcmp(prefix, DEFAULT_PREFIX) != 0))
		ret = word_list_move_to_end(&group->prefixes, prefix, err);
	if (ret)
		return ret;
	for (struct sidecar *sidecar = group->sidecars;
	     sidecar < group->sidecars + group->sidecar_count; sidecar++) {
		keywords_classify(&sidecar->xmp.keywords, &group->prefixes);
		sidecar->is_ours &= xmp_is_untouched(&sidecar->xmp);
	}
	for (size_t i = 0; i < group->member_count; i++)
		keywords_classify(&group->members[i].inside, &group->prefixes);
	return 0;
}

static int load_group(struct group *group, struct error *err)
{
	int ret = 0;

	for (struct member *member = group->members;
	     !ret && member < group->members + group->member_count; member++) {
		int names = has_short_name(member->photo->path) ? SIDECAR_NAMES : SIDECAR_NAMES / 2;

		for (int choice = 0; !ret && choice < names; choice++)
			ret = find_sidecar(group, member, choice, err);
		if (!ret && (member->use_count || member->photo->labels.count))
			ret = read_photo(member, err);
	}
	if (ret)
		return ret;
	return classify(group, err);
}

/*
 * Whether @sidecar would show this photo's keywords to people who may not read the photo. NULL
 * stands for a new photo.xmp. That, or one of ours, gets the permissions of its most private photo,
 * which is enough unless each of two photos has readers that the other lacks.
 */
static bool would_expose(const struct group *group, const struct member *member,
			 const struct sidecar *sidecar)
{
	const char *photo = member->photo->path;

	if (sidecar && sidecar->exists && !sidecar->is_ours)
		return sidecar_file_has_more_readers(sidecar->path, photo);
	for (const struct member *other = group->members;
	     other < group->members + group->member_count; other++) {
		if (other == member || (sidecar && !uses(other, sidecar)))
			continue;
		if (sidecar && !sidecar->is_ours)
			return true;
		if (sidecar_file_has_more_readers(other->photo->path, photo) &&
		    sidecar_file_has_more_readers(photo, other->photo->path))
			return true;
	}
	return false;
}

/* Whether its photo.xmp is also another photo's, and is closed to some of this one's readers. */
static bool shares_private_sidecar(const struct group *group, const struct member *member)
{
	for (size_t i = 0; member->shared && i < group->member_count; i++)
		if (&group->members[i] != member && uses(&group->members[i], member->shared))
			return sidecar_file_has_more_readers(member->photo->path,
							     member->shared->path);
	return false;
}

static void set_target(struct member *member, struct sidecar *sidecar)
{
	for (size_t i = 0; i < member->use_count; i++)
		member->uses[i].is_target |= member->uses[i].sidecar == sidecar;
	sidecar->is_target = true;
}

/* Target the sidecar that has such a name, which is made if need be. */
static int target_named(struct group *group, struct member *member, bool with_extension,
			struct error *err)
{
	const char *photo = member->photo->path;
	struct sidecar *sidecar;
	int ret;

	if (!*path_extension(photo)) /* its two names are one */
		with_extension = false;
	else if (!has_short_name(photo) || would_expose(group, member, member->shared))
		with_extension = true;
	sidecar = with_extension ? member->own : member->shared;
	if (sidecar && would_expose(group, member, sidecar)) {
		/* It is still edited, to take out any keywords that an earlier export wrote. */
		member->refused = sidecar;
		sidecar->is_target = true;
		if (member->shared && !would_expose(group, member, member->shared))
			set_target(member, member->shared);
		return 0;
	}
	if (sidecar) {
		set_target(member, sidecar);
		return 0;
	}
	sidecar = &group->sidecars[group->sidecar_count++];
	ret = sidecar_name(sidecar->path, photo, with_extension ? 0 : 2, err);
	if (!ret)
		ret = xmp_parse_text(&sidecar->xmp, (struct slice){ 0 }, err);
	if (ret)
		return ret;
	/* Lightroom reads this in place of the XMP inside a RAW file, where cameras put stars. */
	if (!with_extension && is_raw(photo) && member->packet.document)
		xmp_copy_rating(&sidecar->xmp, &member->packet);
	sidecar->is_ours = xmp_is_untouched(&sidecar->xmp);
	for (size_t i = 0; i < group->member_count; i++)
		if (!with_extension || &group->members[i] == member)
			add_use(&group->members[i], sidecar, with_extension);
	set_target(member, sidecar);
	return 0;
}

/*
 * The user's sidecars all get the labels, and one of ours beside them would only hide them. If
 * there is none, ours takes the name under which the user's programs would later find and extend
 * it.
 */
static int choose_targets(struct group *group, struct member *member, bool group_has_raw,
			  struct error *err)
{
	enum sidecar_naming naming = group->options->naming;
	const char *photo = member->photo->path;
	bool found = false;

	for (size_t i = 0; i < member->use_count; i++) {
		struct sidecar *sidecar = member->uses[i].sidecar;

		if (sidecar->is_ours)
			continue;
		sidecar->is_target = true;
		if (!would_expose(group, member, sidecar)) {
			set_target(member, sidecar);
			found = true;
		}
	}
	if (found && member->own && member->own->is_ours && shares_private_sidecar(group, member))
		set_target(member, member->own);
	if (naming != SIDECAR_AUTO && member->photo->labels.count)
		return target_named(group, member, naming == SIDECAR_WITH_EXTENSION, err);
	if (found)
		return 0;
	if (member->shared && (is_raw(photo) || (!member->own && !group_has_raw)) &&
	    !would_expose(group, member, member->shared))
		set_target(member, member->shared);
	else if (member->own && !would_expose(group, member, member->own))
		set_target(member, member->own);
	else if (member->photo->labels.count)
		return target_named(group, member, !is_raw(photo), err);
	return 0;
}

static bool targets(const struct member *member, const struct sidecar *sidecar)
{
	for (size_t i = 0; i < member->use_count; i++)
		if (member->uses[i].sidecar == sidecar)
			return member->uses[i].is_target;
	return false;
}

static int add_label(struct word_list *labels, const char *label, struct error *err)
{
	return word_list_has(labels, label) ? 0 : word_list_add_copy(labels, label, err);
}

static int add_spared(struct word_list *labels, const struct group *group,
		      const struct member *member, const struct keywords *present,
		      struct error *err)
{
	int ret = 0;

	for (size_t i = 0; !ret && i < present->count; i++) {
		const char *label = keyword_label(&present->items[i]);

		if (label && present->items[i].field < FIELDS_WRITTEN &&
		    (word_list_has(&member->photo->spared, label) ||
		     word_list_has(&group->options->spared, label)))
			ret = add_label(labels, label, err);
	}
	return ret;
}

/*
 * Add the user's keywords that @member has elsewhere than in @target. Those of its other targets
 * that fewer people may read go to @withheld.
 */
static int add_outside(struct keywords *outside, struct keywords *withheld,
		       const struct member *member, const struct sidecar *target, struct error *err)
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
static int add_labels(struct word_list *labels, const struct group *group,
		      const struct member *member, const struct sidecar *target, struct error *err)
{
	int ret = 0;

	for (size_t i = 0; !ret && i < member->photo->labels.count; i++)
		ret = add_label(labels, member->photo->labels.words[i], err);
	for (size_t i = 0; !ret && i < member->use_count; i++) {
		const struct sidecar *sidecar = member->uses[i].sidecar;

		if (sidecar == target || !sidecar->is_target ||
		    would_expose(group, member, sidecar))
			ret = add_spared(labels, group, member, &sidecar->xmp.keywords, err);
	}
	return ret;
}

/* Returns whether it changed, and then @text is the whole of it. */
static int edit_sidecar(struct bytes *text, struct word_list *labels, const struct group *group,
			struct sidecar *sidecar, struct error *err)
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

	for (const struct member *member = group->members;
	     !ret && member < group->members + group->member_count; member++) {
		size_t first = outside.count;

		if (targets(member, sidecar)) {
			ret = add_labels(labels, group, member, sidecar, err);
			if (!ret)
				ret = add_outside(&outside, &withheld, member, sidecar, err);
		} else if (would_expose(group, member, sidecar)) {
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
	if (ret > 0)
		ret = xmp_format(&sidecar->xmp, text, err) ?: 1;
	keyword_edit_release(&edit);
	keywords_release(&outside);
	keywords_release(&withheld);
	keywords_release(&origins);
	return ret < 0 ? error_wrap(err, ret, "left %s alone", sidecar->path) : ret;
}

/* The first of its photos; or with @most_private, the one that the fewest may read. */
static const char *photo_of(const struct group *group, const struct sidecar *sidecar,
			    bool most_private)
{
	const struct member *found = NULL;

	for (const struct member *member = group->members;
	     member < group->members + group->member_count; member++)
		if (targets(member, sidecar) &&
		    (!found ||
		     (most_private &&
		      sidecar_file_has_more_readers(found->photo->path, member->photo->path))))
			found = member;
	return (found ?: group->members)->photo->path;
}

static int save_sidecar(const struct group *group, const struct sidecar *sidecar, struct slice text,
			struct error *err)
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

static int write_sidecar(const struct group *group, struct sidecar *sidecar, struct error *err)
{
	const struct sidecar_options *options = group->options;
	struct word_list labels = { 0 };
	struct bytes text = { 0 };
	int ret = edit_sidecar(&text, &labels, group, sidecar, err);

	if (ret >= 0)
		ret = options->dry_run ? 0 : save_sidecar(group, sidecar, bytes_slice(&text), err);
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

/* One of ours goes only once the others have all that it held. */
static int write_group(struct group *group, struct error *err)
{
	struct sidecar *end;
	bool has_raw = false;
	int ret = load_group(group, err);

	for (size_t i = 0; i < group->member_count; i++)
		has_raw |= is_raw(group->members[i].photo->path);
	/* RAW files choose first, since they may make the sidecar that the others share. */
	for (int raw = 1; raw >= 0; raw--)
		for (size_t i = 0; !ret && i < group->member_count; i++)
			if (is_raw(group->members[i].photo->path) == raw)
				ret = choose_targets(group, &group->members[i], has_raw, err);
	end = group->sidecars + group->sidecar_count;
	for (struct sidecar *sidecar = group->sidecars; !ret && sidecar < end; sidecar++)
		if (sidecar->is_target)
			ret = write_sidecar(group, sidecar, err);
	for (struct sidecar *sidecar = group->sidecars; !ret && sidecar < end; sidecar++)
		if (!sidecar->is_target)
			ret = remove_sidecar(group->options, sidecar->path, err);
	for (size_t i = 0; !ret && i < group->member_count; i++)
		if (group->members[i].refused)
			ret = error_set(err, -EACCES,
					"wrote no labels to %s, which more people may read than "
					"%s: give it the photo's owner and permissions",
					group->members[i].refused->path,
					group->members[i].photo->path);
	return ret;
}

static void group_release(struct group *group)
{
	for (size_t i = 0; i < group->member_count; i++) {
		keywords_release(&group->members[i].inside);
		xmp_release(&group->members[i].packet);
	}
	for (size_t i = 0; i < group->sidecar_count; i++) {
		xmp_release(&group->sidecars[i].xmp);
		free(group->sidecars[i].text);
	}
	word_list_release(&group->prefixes);
	free(group->members);
	free(group->sidecars);
}

static int write_photos(const struct sidecar_photo *photos, size_t count,
			const struct sidecar_options *options, struct error *err)
{
	struct group group = {
		.options = options,
		.members = calloc(count, sizeof(*group.members)),
		.sidecars = calloc(count * SIDECAR_NAMES + 1, sizeof(*group.sidecars)),
	};
	int ret;

	if (!group.members || !group.sidecars) {
		ret = error_memory(err);
		goto out;
	}
	for (; group.member_count < count; group.member_count++)
		group.members[group.member_count].photo = &photos[group.member_count];
	ret = write_group(&group, err);
out:
	group_release(&group);
	return ret;
}

static int compare_stems(const struct sidecar_photo *a, const struct sidecar_photo *b)
{
	size_t a_length = stem_length(a->path), b_length = stem_length(b->path);

	return memcmp(a->path, b->path, MIN(a_length, b_length)) ?: ORDER(a_length, b_length);
}

static int compare_photos(const void *first, const void *second)
{
	const struct sidecar_photo *a = first, *b = second;

	return compare_stems(a, b) ?: strcmp(a->path, b->path);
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
		ret = write_photos(photos + first, end - first, options, err);
		if (ret)
			ret = options->failed(options->context, ret);
	}
	return ret;
}
