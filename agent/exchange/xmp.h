/* SPDX-License-Identifier: MIT */
/*
 * One XMP document and its keywords. Ours lie under a prefix, and never come back in. For one
 * thread.
 */
#pragma once

#include "base/bytes.h"
#include "exchange/keyword_edit.h"

struct xmp {
	struct _Xmp *document;
	struct keywords keywords; /* as parsed: within a field, in its order */
	struct keywords copies; /* that we made, including any that the user has since removed */
	struct keywords origins; /* of those copies: see keyword_edit.h */
	struct word_list prefixes; /* that the user chose, the present one last */
	bool utf8;
	bool changed; /* by xmp_apply() */
};

/* No @text gives an empty one. On failure too, call xmp_release(). */
int xmp_parse_text(struct xmp *xmp, struct slice text, struct error *err);
void xmp_release(struct xmp *xmp);

/* Whether @text, which need not parse, names any field for keywords. */
bool xmp_mentions_keywords(const char *text);

/*
 * Add its prefixes to those of the photo's other sidecars, with which to call keywords_classify().
 */
int xmp_collect_prefixes(struct word_list *prefixes, const struct xmp *xmp, struct error *err);

/* Whether it holds nothing but what we wrote. */
bool xmp_is_untouched(const struct xmp *xmp);

/* Make @edit, which was planned for its keywords, keeping all else. */
int xmp_apply(struct xmp *xmp, const struct keyword_edit *edit, const struct word_list *prefixes,
	      struct error *err);

/* Take any stars and colour label from @from. */
void xmp_copy_rating(struct xmp *xmp, const struct xmp *from);

/* Add the document to @text. */
int xmp_format(const struct xmp *xmp, struct bytes *text, struct error *err);
