/* SPDX-License-Identifier: MIT */
/* Portable vectors. A SIMD_KERNEL is compiled for each instruction set and picked at load time. */
#pragma once

#include <stdint.h>

/* The resolver of a cloned function runs before a sanitizer is ready for it. */
#if defined(__x86_64__) && !defined(__clang__) && !defined(__SANITIZE_ADDRESS__) && \
	!defined(__SANITIZE_THREAD__)
#define SIMD_KERNEL __attribute__((target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")))
#else
#define SIMD_KERNEL
#endif

/* A helper has to be inlined to take on its caller's instruction set. */
#define SIMD_INLINE static inline __attribute__((always_inline))
