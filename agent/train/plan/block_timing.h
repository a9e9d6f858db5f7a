/* SPDX-License-Identifier: MIT */
/* How long a block takes to train on this host, by trying it. */
#pragma once

#include "train/compression/compress.h"
#include "train/finetune/stage.h"

/* In seconds; those of several blocks add up. */
struct block_cost {
	double pass,
		example; /* forward and backward: for each micro-batch, and for each example in it */
	double step; /* the optimizer's, and preparing the new weights */
	double send, add; /* of one message of gradients */
	double message_bytes;
};

/* @settings has the graph, hyperparameters, range and thread pool. */
int timing_measure(struct block_cost *cost, struct stage_settings settings,
		   enum compression compression, struct error *err);
