/* SPDX-License-Identifier: MIT */
/* The parts of catalog_check() that backup and repair use. For agent/catalog/ alone. */
#pragma once

#include "catalog/backbones.h"
#include "catalog/maintenance/maintenance.h"

/* Fails with -EUCLEAN for any damage to the database, even to a version that does not serve. */
int check_whole_database(struct catalog *catalog, struct error *err);

/* Fails with -EBADMSG if it has one that is damaged. */
int check_calibration(struct catalog *catalog, const struct backbone *backbone, struct error *err);

/* Features and copies. In a catalog that is open only for reading, damage is -EROFS. */
int check_files(struct catalog *catalog, struct check_report *report, struct error *err);

/*
 * SQLite does not notice if the last page of a long value is zeroed. This gives a statement for
 * each column where no checksum would notice either: @verb, and "FROM" the rows with such a value.
 * The caller frees *@script.
 */
int check_script_for_zeroed_rows(struct catalog *catalog, const char *verb, char **script,
				 struct error *err);
