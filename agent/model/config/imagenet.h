/* SPDX-License-Identifier: MIT */
/* The classes of ImageNet-1k, for models that do not name them and for finding parent classes. */
#pragma once

#include "base/macros.h"

#define IMAGENET_CLASSES 1000

struct imagenet_class {
	uint32_t synset;
	const char *names;
};

extern const struct imagenet_class imagenet_classes[IMAGENET_CLASSES];

/*
 * The ImageNet class that @text names as class @index of a model, or NULL. A WordNet number such as
 * "n02123045" matches at any index, but ImageNet's own names match only at their own index.
 */
const struct imagenet_class *imagenet_find(const char *text, size_t index);
