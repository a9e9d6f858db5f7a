// SPDX-License-Identifier: MIT
#include "ops/scores.h"

#include "exchange/records.h"
#include "ops/common_types.h"

#define CONFUSIONS_SHOWN 10

json_t *scores_share(double share)
{
	return share < 0 ? json_null() : json_real(share);
}

json_t *scores_by_class(const struct tally *tally, const struct class_name *classes)
{
	json_t *list = json_array();

	for (size_t i = 0; i < tally->class_count; i++)
		append_json(&list,
			    json_pack("{so sI so}", "name", records_string(classes[i].name),
				      "photos", (json_int_t)tally->cells[i].photos, "accuracy",
				      scores_share(tally_share(tally->cells[i]))));
	return list;
}

json_t *scores_confusions(const struct tally *tally, const struct class_name *classes)
{
	json_t *list = json_array();

	for (size_t i = 0; i < MIN(tally->confusion_count, CONFUSIONS_SHOWN); i++) {
		const struct confusion *confusion = &tally->confusions[i];

		append_json(&list,
			    json_pack("{so so sI}", "name",
				      records_string(classes[confusion->actual].name), "taken_for",
				      records_string(classes[confusion->predicted].name), "photos",
				      (json_int_t)confusion->photos));
	}
	return list;
}
