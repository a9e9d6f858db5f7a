// SPDX-License-Identifier: MIT
#include "exchange/sidecar_group.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/file.h"
#include "exchange/embedded_metadata.h"
#include "exchange/sidecar_file.h"

size_t sidecar_stem_length(const char *photo)
{
	size_t extension = strlen(path_extension(photo));

	return strlen(photo) - extension - !!extension;
}

int sidecar_name(char sidecar[PATH_MAX], const char *photo, int choice, struct error *err)
{
	size_t length = choice < 2 ? strlen(photo) : sidecar_stem_length(photo);

	return path_format(sidecar, err, "%.*s.%s", (int)length, photo, choice % 2 ? "XMP" : "xmp");
}

bool sidecar_name_is_ambiguous(char other[PATH_MAX], const char *photo)
{
	snprintf(other, PATH_MAX, "%.*s", (int)sidecar_stem_length(photo), photo);
	return *path_extension(other);
}

bool sidecar_has_short_name(const char *photo)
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

bool member_uses(const struct group_member *member, const struct sidecar *sidecar)
{
	for (size_t i = 0; i < member->use_count; i++)
		if (member->uses[i].sidecar == sidecar)
			return true;
	return false;
}

void member_add_use(struct group_member *member, struct sidecar *sidecar, bool with_extension)
{
	struct sidecar **first = with_extension ? &member->own : &member->shared;

	*first = *first ?: sidecar;
	sidecar->is_short |= !with_extension;
	if (!member_uses(member, sidecar))
		member->uses[member->use_count++].sidecar = sidecar;
}

/* Links, and filesystems that ignore case, give one file several names. */
static int find_sidecar(struct sidecar_group *group, struct group_member *member, int choice,
			struct error *err)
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
			member_add_use(member, known, choice < 2);
			return 0;
		}
	}
	group->sidecar_count++;
	sidecar->exists = true;
	sidecar->is_ours = S_ISREG(link.st_mode) && link.st_nlink == 1;
	member_add_use(member, sidecar, choice < 2);
	return load_sidecar(sidecar, group->options->dry_run, err);
}

/* XMP that does not parse matters only if it may hold keywords. */
static int read_packet(struct group_member *member, const char *text, struct error *err)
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

static int read_photo(struct group_member *member, struct error *err)
{
	const char *path = member->photo->path;
	struct word_list packets = { 0 }, keywords = { 0 };
	int ret;

	ret = embedded_read(&packets, &keywords, path, err);
	if (ret)
		goto out;
	for (size_t i = 0; !ret && i < packets.count; i++)
		ret = read_packet(member, packets.words[i], err);
	for (size_t i = 0; !ret && i < keywords.count; i++)
		ret = keywords_add(&member->inside, FIELD_OTHER_FLAT, keywords.words[i],
				   SOURCE_NONE, err);
	if (ret)
		error_prefix(err,
			     "a sidecar would hide the keywords inside %s, whose metadata cannot "
			     "be read",
			     path);
out:
	word_list_release(&packets);
	word_list_release(&keywords);
	return ret;
}

/* Keywords under a prefix are ours to delete, so a new one must not be in use. */
static int check_new_prefix(const struct sidecar_group *group, const char *prefix,
			    struct error *err)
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

static int classify(struct sidecar_group *group, struct error *err)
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

int sidecar_group_load(struct sidecar_group *group, const struct sidecar_photo *photos,
		       size_t count, const struct sidecar_options *options, struct error *err)
{
	int ret = 0;

	*group = (struct sidecar_group){
		.options = options,
		.members = calloc(count, sizeof(*group->members)),
		.sidecars = calloc(count * SIDECAR_NAMES + 1, sizeof(*group->sidecars)),
	};
	if (!group->members || !group->sidecars)
		return error_memory(err);
	for (size_t i = 0; !ret && i < count; i++) {
		struct group_member *member = &group->members[group->member_count++];
		int names =
			sidecar_has_short_name(photos[i].path) ? SIDECAR_NAMES : SIDECAR_NAMES / 2;

		member->photo = &photos[i];
		for (int choice = 0; !ret && choice < names; choice++)
			ret = find_sidecar(group, member, choice, err);
		if (!ret && (member->use_count || photos[i].labels.count))
			ret = read_photo(member, err);
	}
	if (ret)
		return ret;
	return classify(group, err);
}

void sidecar_group_release(struct sidecar_group *group)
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
