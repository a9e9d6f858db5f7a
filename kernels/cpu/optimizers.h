/* SPDX-License-Identifier: MIT */
/* One step of an optimizer, as PyTorch takes it. Each leaves the gradients zeroed. */
#pragma once

#include "kernels/shapes.h"

/* @step counts from 0. */
void cpu_adamw(float *weights, float *gradients, float *means, float *squares, size_t count,
	       double rate, double decay, uint64_t step);

/* With a momentum of 0.9. */
void cpu_sgd(float *weights, float *gradients, float *momenta, size_t count, double rate,
	     double decay);
