// SPDX-License-Identifier: MIT
#include "train/tags/cutoff.h"

#include <math.h>

/*
 * A name is trusted by these odds, as a logarithm, to begin with. Each example adds or takes away
 * evidence, by how far it lies above or below one deviation over the library's median.
 */
#define NAME_PRIOR 1.5
#define EVIDENCE_SLOPE 1.6
#define MOST_EVIDENCE 3.0

/* A typical photo of a tag is taken to lie so many deviations up, until examples show otherwise. */
#define TYPICAL_DEVIATIONS 3.0
#define PRIOR_WEIGHT 40.0

/* New photos of a tag get at most this part of the way from the library to the learned ones. */
#define MOST_CARRIED_OVER 0.75

/* The cut-off lies so many of the tag's own deviations below a typical photo, by its share. */
#define RARE_SHARE 0.12
#define RARE_MARGIN 0.1
#define COMMON_SHARE 0.28
#define COMMON_MARGIN 1.3

/* Fewer photos than this are too few to show that a tag is common. */
#define TELLING_LIBRARY 50.0

/* And the cut-off is at least this part of the way from the library to a typical photo. */
#define LEAST_RISE 0.35

static double clamp(double value, double least, double most)
{
	return fmin(fmax(value, least), most);
}

/* Scores are in units of the whole library's deviation, so a far smaller one is by chance. */
static double library_deviation(const struct tag_scores *scores)
{
	return fmax(sqrt(histogram_moments(&scores->library).variance), 0.25);
}

double name_trust(const struct tag_scores *scores)
{
	double median = histogram_quantile(&scores->library, 0.5), odds = NAME_PRIOR;
	double deviation = library_deviation(scores);

	for (int i = 0; i < HISTOGRAM_BINS; i++) {
		double rise = (histogram_score(i) - median) / deviation;

		odds += scores->learned.bins[i] *
			clamp(EVIDENCE_SLOPE * (rise - 1), -MOST_EVIDENCE, MOST_EVIDENCE);
	}
	return 1 / (1 + exp(-odds));
}

/*
 * The held-out examples show it, but a few may be far off. So they count the less, the fewer they
 * are, and the more they fall short of the scores that they get once they have been learned.
 */
static double typical_score(const struct tag_scores *scores, double bottom)
{
	struct moments held_out = histogram_moments(&scores->held_out);
	struct moments learned = histogram_moments(&scores->learned);
	double expected = histogram_quantile(&scores->library, 0.5) +
		TYPICAL_DEVIATIONS * library_deviation(scores);
	double rise = fmax(learned.mean - bottom, 1e-6);
	double shortfall = 1 - clamp((held_out.mean - bottom) / rise, 0, 1);
	double weight = PRIOR_WEIGHT * shortfall * shortfall / fmax(held_out.count, 1) + 1e-3;
	double typical =
		(held_out.count * held_out.mean + weight * expected) / (held_out.count + weight);

	return fmin(typical, bottom + MOST_CARRIED_OVER * rise);
}

double tag_cutoff(const struct tag_scores *scores)
{
	struct moments held_out = histogram_moments(&scores->held_out);
	double photos = histogram_moments(&scores->library).count;
	double bottom = histogram_quantile(&scores->library, 0.1);
	double typical = typical_score(scores, bottom);

	/* Half of a tag's photos score more than a typical one. */
	double share = held_out.count ? 2 * histogram_above(&scores->library, typical) / photos : 0;
	double commonness = clamp((share - RARE_SHARE) / (COMMON_SHARE - RARE_SHARE), 0, 1) *
		fmin(photos / TELLING_LIBRARY, 1);
	double margin = RARE_MARGIN + (COMMON_MARGIN - RARE_MARGIN) * commonness;
	double spread = library_deviation(scores), variance;

	/*
	 * The library's spread counts as two more examples, unless learning adds little to theirs.
	 */
	if (held_out.count)
		spread = fmin(spread,
			      fabs(histogram_moments(&scores->learned).mean - held_out.mean));
	variance = (held_out.count * held_out.variance + 2 * spread * spread) /
		(fmax(held_out.count, 1) + 1);
	return fmax(typical - margin * sqrt(variance), bottom + LEAST_RISE * (typical - bottom));
}
