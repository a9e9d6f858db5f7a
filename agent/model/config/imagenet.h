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
 * The class that a model means by calling its class @index @text: either "n02123045" at any
 * index, or ImageNet's own names at ImageNet's own index. NULL otherwise.
 */
const struct imagenet_class *imagenet_find(const char *text, size_t index);
