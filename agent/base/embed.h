/* SPDX-License-Identifier: MIT */
/* Files of the source tree that are built into the program. */
#pragma once

/* A string with the contents of some EMBEDDED_FILE()s, one after the other. */
#define EMBED(name, files)                                                          \
	__asm__(".pushsection .rodata\n" #name ":\n" files ".byte 0\n.popsection"); \
	extern const char(name)[] __attribute__((visibility("hidden")))

#define EMBEDDED_FILE(path) ".incbin \"" path "\"\n"
