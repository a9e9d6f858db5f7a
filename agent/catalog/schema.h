/* SPDX-License-Identifier: MIT */
/* The database's tables in each format, and the migrations between them. For agent/catalog/. */
#pragma once

#include "catalog/catalog.h"

/* Refuse a database that is not ours, or is newer than we are. */
int schema_check_header(const struct catalog *catalog, int64_t application, int64_t format,
			struct error *err);

/* Check the header, and find the format, which is 0 if it is empty. Nothing is written. */
int schema_identify(struct catalog *catalog, int *format, struct error *err);

/* Put the database in WAL mode, which lasts. */
int schema_use_log(struct catalog *catalog, struct error *err);

/* In one transaction, so that a failure or a kill leaves the old format whole. */
int schema_migrate(struct catalog *catalog, int from, int to, struct error *err);
