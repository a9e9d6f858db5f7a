// SPDX-License-Identifier: MIT
#include "base/photo.h"

#include <stdlib.h>

void class_names_free(struct class_name *classes, size_t count)
{
	for (size_t i = 0; classes && i < count; i++) {
		free(classes[i].name);
		free(classes[i].synonyms);
		free(classes[i].ancestors);
	}
	free(classes);
}
