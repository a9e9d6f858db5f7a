/* SPDX-License-Identifier: MIT */
/* Showing one photo that a client names by its id: its row, a thumbnail, or its compact copy. */
#pragma once

#include "ops/operation.h"

/* No path holds that photo any more, or the agent may not read it. */
#define ERROR_NO_SUCH_PHOTO (-EIDRM)

struct photo_id {
	int64_t id;
	struct digest digest; /* that the photo must have, or zero for any */
};

extern const struct struct_type photo_id_type;

/* Fails with ERROR_NO_SUCH_PHOTO unless it is there and has labels. @path is room for its path. */
int photo_find_shown(struct photo *photo, char path[PATH_MAX], struct catalog *catalog,
		     const struct photo_id *named, struct error *err);

/* The same, and then send its row from @view, with up to @top labels from each head. */
int photo_emit_row(struct operation_call *call, struct view *view, const struct photo_id *named,
		   size_t top, struct error *err);

struct photo_request {
	struct photo_id photo;
	size_t top;
};

/* Its one record is a struct row. */
extern const struct operation photo_operation;

struct thumbnail_request {
	struct photo_id photo;
	int side; /* the longer one, or 0 for the compact copy as it is stored */
};

struct thumbnail_result {
	struct slice jpeg;
};

/* For an agent alone, since it uses the query cache's decoders. */
extern const struct operation thumbnail_operation;
