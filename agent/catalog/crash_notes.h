/* SPDX-License-Identifier: MIT */
/*
 * Remembering the photo that crashed the program, so that it cannot do so on every start. A
 * handler for fatal signals leaves a note in the catalog's folder, and then lets the signal kill.
 */
#pragma once

#include "base/digest.h"
#include "catalog/catalog.h"

/* Record earlier notes as errors, and install the handler. Call it before any thread starts. */
int crashes_arm(struct catalog *catalog, struct error *err);

/* Turn the notes into errors of their contents. */
int crashes_collect(struct catalog *catalog, struct error *err);

/* Name the photo that the calling thread is decoding, or NULL when it has finished. */
void crashes_suspect(const struct digest *digest);
