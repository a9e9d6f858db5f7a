/* SPDX-License-Identifier: MIT */
/* A head as a safetensors file that torch.nn.Linear loads. */
#pragma once

#include "catalog/heads.h"
#include "head/head.h"

/* The file appears whole or not at all. */
int weights_export(const char *path, const struct head *head, const struct stored_head *stored,
		   const char *model, struct error *err);
