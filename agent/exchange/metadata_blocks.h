/* SPDX-License-Identifier: MIT */
/*
 * The blocks of metadata that any format of photo may hold. Each adds what it finds to the reader.
 */
#pragma once

#include "exchange/metadata_reader.h"

metadata_parser block_parse_xmp, block_parse_iptc, block_parse_resources;

void block_read_tiff(struct metadata_reader *reader, uint64_t start);
