// SPDX-License-Identifier: MIT
#include "exchange/sidecar_targets.h"

#include <fnmatch.h>

#include "exchange/sidecar_file.h"

/* Lightroom keeps photo.xmp for these. It writes inside all other formats, DNG included. */
static bool is_raw(const char *photo)
{
	return !fnmatch(
		"@(cr[23w]|nef|nrw|arw|srf|sr2|raf|orf|rw[2l]|pef|srw|mrw|x3f|3fr|iiq|erf|kdc|dcr)",
		path_extension(photo), FNM_EXTMATCH | FNM_CASEFOLD);
}

bool sidecar_would_expose(const struct sidecar_group *group, const struct group_member *member,
			  const struct sidecar *sidecar)
{
	const char *photo = member->photo->path;

	if (sidecar && sidecar->exists && !sidecar->is_ours)
		return sidecar_file_has_more_readers(sidecar->path, photo);
	for (const struct group_member *other = group->members;
	     other < group->members + group->member_count; other++) {
		if (other == member || (sidecar && !member_uses(other, sidecar)))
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
static bool shares_private_sidecar(const struct sidecar_group *group,
				   const struct group_member *member)
{
	for (size_t i = 0; member->shared && i < group->member_count; i++)
		if (&group->members[i] != member && member_uses(&group->members[i], member->shared))
			return sidecar_file_has_more_readers(member->photo->path,
							     member->shared->path);
	return false;
}

static void set_target(struct group_member *member, struct sidecar *sidecar)
{
	for (size_t i = 0; i < member->use_count; i++)
		member->uses[i].is_target |= member->uses[i].sidecar == sidecar;
	sidecar->is_target = true;
}

/* Target the sidecar that has such a name, which is made if need be. */
static int target_named(struct sidecar_group *group, struct group_member *member,
			bool with_extension, struct error *err)
{
	const char *photo = member->photo->path;
	struct sidecar *sidecar;
	int ret;

	if (!*path_extension(photo)) /* its two names are one */
		with_extension = false;
	else if (!sidecar_has_short_name(photo) ||
		 sidecar_would_expose(group, member, member->shared))
		with_extension = true;
	sidecar = with_extension ? member->own : member->shared;
	if (sidecar && sidecar_would_expose(group, member, sidecar)) {
		/* It is still edited, to take out any keywords that an earlier export wrote. */
		member->refused = sidecar;
		sidecar->is_target = true;
		if (member->shared && !sidecar_would_expose(group, member, member->shared))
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
			member_add_use(&group->members[i], sidecar, with_extension);
	set_target(member, sidecar);
	return 0;
}

/*
 * The user's sidecars all get the labels, and one of ours beside them would only hide them. If
 * there is none, ours takes the name under which the user's programs would later find and extend
 * it.
 */
static int choose_targets(struct sidecar_group *group, struct group_member *member,
			  bool group_has_raw, struct error *err)
{
	enum sidecar_naming naming = group->options->naming;
	const char *photo = member->photo->path;
	bool found = false;

	for (size_t i = 0; i < member->use_count; i++) {
		struct sidecar *sidecar = member->uses[i].sidecar;

		if (sidecar->is_ours)
			continue;
		sidecar->is_target = true;
		if (!sidecar_would_expose(group, member, sidecar)) {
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
	    !sidecar_would_expose(group, member, member->shared))
		set_target(member, member->shared);
	else if (member->own && !sidecar_would_expose(group, member, member->own))
		set_target(member, member->own);
	else if (member->photo->labels.count)
		return target_named(group, member, !is_raw(photo), err);
	return 0;
}

bool member_targets(const struct group_member *member, const struct sidecar *sidecar)
{
	for (size_t i = 0; i < member->use_count; i++)
		if (member->uses[i].sidecar == sidecar)
			return member->uses[i].is_target;
	return false;
}

int sidecar_choose_targets(struct sidecar_group *group, struct error *err)
{
	bool has_raw = false;
	int ret = 0;

	for (size_t i = 0; i < group->member_count; i++)
		has_raw |= is_raw(group->members[i].photo->path);
	/* RAW files choose first, since they may make the sidecar that the others share. */
	for (int raw = 1; raw >= 0; raw--)
		for (size_t i = 0; !ret && i < group->member_count; i++)
			if (is_raw(group->members[i].photo->path) == raw)
				ret = choose_targets(group, &group->members[i], has_raw, err);
	return ret;
}
