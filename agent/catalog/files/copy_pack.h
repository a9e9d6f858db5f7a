/* SPDX-License-Identifier: MIT */
/*
 * One file of compact copies: a header, then records of any size, end to end. A record carries its
 * content's id and a checksum seeded by its design, so one that is damaged, stale or in the wrong
 * place can never pass for a photo's copy. For one thread at a time.
 */
#pragma once

#include "base/bytes.h"
#include "base/copy_design.h"
#include "base/path.h"

#define PACK_HEADER_SIZE 160
#define PACK_RECORD_OVERHEAD 24
#define ERROR_DAMAGED_COPY (-EBADMSG)

struct pack;

int pack_path(char path[PATH_MAX], const char *folder, int64_t number, struct error *err);

/* Whether a file's name is one that pack_path() gives. */
bool pack_parse_name(const char *name, int64_t *number);

/* Open pack @number in the folder of copies @folder, as record_file_open() does. */
int pack_open(struct pack **pack, const char *folder, int64_t number,
	      const struct copy_design *design, bool writable, struct error *err);
void pack_close(struct pack *pack);

/* @pack may be NULL. */
bool pack_has_number(const struct pack *pack, int64_t number);

/*
 * Add the @size bytes of the copy whose record is at @start to @out. After a failure it has no
 * more.
 */
int pack_read(struct pack *pack, int64_t start, int64_t size, int64_t content, struct bytes *out,
	      struct error *err);
int pack_write(struct pack *pack, int64_t start, int64_t content, struct slice copy,
	       struct error *err);

/* Make what was written durable. @pack may be NULL. */
int pack_sync(struct pack *pack, struct error *err);
