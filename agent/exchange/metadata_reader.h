/* SPDX-License-Identifier: MIT */
/* Reads parts of an untrusted photo, within limits on memory and on steps. For one thread. */
#pragma once

#include "base/bytes.h"
#include "base/word_list.h"

#define METADATA_SIZE_LIMIT (64 * MIB) /* of all the metadata that is read from one photo */

/* After the first failure, @status keeps it, reads give zeros, and nothing more is added. */
struct metadata_reader {
	int fd;
	uint64_t size;
	size_t loaded, steps; /* against the limits */
	struct word_list *packets, *keywords; /* what has been found, as in embedded_read() */
	int status;
};

void metadata_fail(struct metadata_reader *reader, int status);

/* Whether a loop over the file's structure may go on at @offset. */
bool metadata_may_step(struct metadata_reader *reader, uint64_t offset);

/* What lies beyond the end reads as zeros. */
void metadata_read(struct metadata_reader *reader, uint64_t offset, void *data, size_t size);
uint64_t metadata_number(struct metadata_reader *reader, uint64_t offset, size_t size,
			 bool big_endian);

/* Room for @size more bytes in @out, or NULL. */
void *metadata_reserve(struct metadata_reader *reader, struct bytes *out, uint64_t size);

/* Add a part of the file to @out, unless it reaches beyond the end. */
void metadata_load(struct metadata_reader *reader, struct bytes *out, uint64_t offset,
		   uint64_t size);

/* Load a part of the file, and give it to @parse. */
typedef void metadata_parser(struct metadata_reader *reader, struct slice data);
void metadata_parse_part(struct metadata_reader *reader, metadata_parser *parse, uint64_t offset,
			 uint64_t size);
