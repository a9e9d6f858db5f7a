# SPDX-License-Identifier: GPL-2.0

obj-m := ndpipe.o
ndpipe-y := $(addprefix kmod/,chardev.o device.o events.o main.o netlink.o node.o stats.o \
	stream.o table.o tap.o)

ccflags-y := -I$(src)/include -D'pr_fmt(fmt)=KBUILD_MODNAME ": " fmt'
