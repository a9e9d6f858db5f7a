/* SPDX-License-Identifier: MIT */
/* A model of three blocks and a pool, with three features. */
#pragma once

#include "model/model.h"
#include "tests/support/layers.h"
#include "tests/support/scratch.h"

static void build_model(struct model *model)
{
	struct builder builder;
	struct error problem;
	int x = 0;

	builder_start(&builder, &model->graph,
		      (struct shape){ .height = 3, .width = 3, .channels = 3 }, &problem);
	for (int i = 0; i < 3; i++) {
		builder_block(&builder, "layer%d", i);
		x = builder_activation(&builder, OP_GELU,
				       add_filter(&builder, x, i < 2 ? 4 : 3, 1, 1));
	}
	builder_block(&builder, "pool");
	builder_global_pool(&builder, x);
	require(!builder.status);
}
