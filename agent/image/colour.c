// SPDX-License-Identifier: MIT
#include "image/colour.h"

#include <lcms2.h>
#include <stdlib.h>

#include "kernels/resample.h"

/* The primaries, white point and gamma of the Adobe RGB (1998) specification. */
static cmsHPROFILE make_adobe_rgb(void)
{
	static const cmsCIExyYTRIPLE primaries = { { 0.64, 0.33, 1 },
						   { 0.21, 0.71, 1 },
						   { 0.15, 0.06, 1 } };
	static const cmsCIExyY white = { 0.3127, 0.3290, 1 };
	cmsToneCurve *curve = cmsBuildGamma(NULL, 563.0 / 256);
	cmsHPROFILE profile;

	if (!curve)
		return NULL;
	profile =
		cmsCreateRGBProfile(&white, &primaries, (cmsToneCurve *[]){ curve, curve, curve });
	cmsFreeToneCurve(curve);
	return profile;
}

static cmsHTRANSFORM make_transform(const struct colour_source *source)
{
	static const cmsUInt32Number formats[] = {
		[COLOUR_RGB] = TYPE_RGBA_8,
		[COLOUR_GREY] = TYPE_GRAY_8 | EXTRA_SH(3),
		[COLOUR_CMYK] = TYPE_CMYK_8,
		[COLOUR_CMYK_INVERTED] = TYPE_CMYK_8_REV,
	};
	cmsHPROFILE from = source->profile ?
		cmsOpenProfileFromMem(source->profile, source->profile_size) :
		make_adobe_rgb();
	cmsHPROFILE to = cmsCreate_sRGBProfile();
	cmsHTRANSFORM transform = NULL;

	if (from && to)
		transform = cmsCreateTransform(from, formats[source->model], to, TYPE_RGBA_8,
					       INTENT_PERCEPTUAL, 0);
	if (from)
		cmsCloseProfile(from);
	if (to)
		cmsCloseProfile(to);
	return transform;
}

bool colour_converter_serves(const struct colour_converter *converter,
			     const struct colour_source *source)
{
	const struct colour_source *held = &converter->source;

	return held->profile && held->model == source->model &&
		held->adobe_rgb == source->adobe_rgb &&
		held->profile_size == source->profile_size &&
		(!source->profile || !memcmp(held->profile, source->profile, held->profile_size));
}

void colour_convert(struct colour_converter *converter, struct picture *picture,
		    const struct colour_source *source)
{
	bool needs_transform = source->profile || source->adobe_rgb;
	size_t count = (size_t)picture->width * picture->height;
	int flip = source->model == COLOUR_CMYK ? 255 : 0;

	if (needs_transform && !colour_converter_serves(converter, source)) {
		void *copy = malloc(source->profile_size + 1);

		colour_converter_release(converter);
		converter->transform = make_transform(source);
		if (copy && source->profile)
			memcpy(copy, source->profile, source->profile_size);
		if (copy) {
			converter->source = *source;
			converter->source.profile = copy;
		}
	}
	if (needs_transform && converter->transform) {
		cmsDoTransform(converter->transform, picture->pixels, picture->pixels, count);
		return;
	}
	if (source->model != COLOUR_CMYK && source->model != COLOUR_CMYK_INVERTED)
		return;
	/* With no profile, each ink simply takes away its share of the light. */
	for (uint8_t *pixel = picture->pixels; count--; pixel += PIXEL_BYTES)
		for (int c = 0; c < 3; c++)
			pixel[c] = ((pixel[c] ^ flip) * (pixel[3] ^ flip) + 127) / 255;
}

void colour_converter_release(struct colour_converter *converter)
{
	if (converter->transform)
		cmsDeleteTransform(converter->transform);
	free((void *)converter->source.profile);
	*converter = (struct colour_converter){ 0 };
}
