// SPDX-License-Identifier: MIT
#include "model/config/imagenet.h"

#include <stdlib.h>
#include <string.h>

const struct imagenet_class imagenet_classes[IMAGENET_CLASSES] = {
#include "model/config/imagenet.def"
};

const struct imagenet_class *imagenet_find(const char *text, size_t index)
{
	if (text[0] == 'n' && strspn(text + 1, "0123456789") == 8 && !text[9]) {
		uint32_t synset = strtoul(text + 1, NULL, 10);

		for (size_t i = 0; i < IMAGENET_CLASSES; i++)
			if (imagenet_classes[i].synset == synset)
				return &imagenet_classes[i];
	}
	if (index < IMAGENET_CLASSES && !strcmp(text, imagenet_classes[index].names))
		return &imagenet_classes[index];
	return NULL;
}
