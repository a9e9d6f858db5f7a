/* SPDX-License-Identifier: MIT */
/* Large buffers straight from the kernel: zeroed, page-aligned, in huge pages where possible. */
#pragma once

#include <sys/mman.h>

#include "base/macros.h"

static inline void *pages_map(size_t size)
{
	void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (pages == MAP_FAILED)
		return NULL;
	madvise(pages, size, MADV_HUGEPAGE);
	return pages;
}

static inline void pages_unmap(void *pages, size_t size)
{
	if (pages)
		munmap(pages, size);
}
