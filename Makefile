# SPDX-License-Identifier: MIT
#
# "make help" lists the targets.

VERSION := 0.1.0
PREFIX ?= /usr/local
CFLAGS ?= -O2 -g

# Each flavour (release, asan, tsan, fuzz) has its own folder and its own run of make.
FLAVOUR ?= release
BUILD := $(if $(filter release,$(FLAVOUR)),build,build/$(FLAVOUR))
flavour_asan := -O1 -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer
flavour_tsan := -O1 -fsanitize=thread
flavour_fuzz := -O1 -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all -w

ifeq ($(MAKELEVEL),0)
MAKEFLAGS += -j$(shell nproc)
endif
MAKEFLAGS += --no-builtin-rules --no-print-directory
Q := $(if $(V),,@)
say = $(if $(V),,@printf '  %-5s %s\n' $(1) $(2) >&2)

# Expanded on use, since "make run" installs the packages first.
packages := liburing libjpeg lcms2 sqlite3 jansson libcurl libcrypto libxxhash libnl-genl-3.0 inih \
	exempi-2.0 libssl libnats librdmacm libzstd libprotobuf-c libmicrohttpd libsystemd libutf8proc zlib
helper_packages := vips libraw_r libseccomp libjpeg lcms2
package_includes = $(patsubst -I%,-isystem %,$(shell pkg-config --cflags-only-I $(packages)))
includes = -I. -Iagent -isystem $(BUILD)/generated \
	-D_GNU_SOURCE -D_FILE_OFFSET_BITS=64 -DNDPIPE_VERSION='"$(VERSION)"'
helper_includes = $(patsubst -I%,-isystem %,$(shell pkg-config --cflags-only-I $(helper_packages)))
warnings := -Wall -Wextra -Wshadow -Wvla -Wformat=2 -Wstrict-prototypes -Wmissing-prototypes \
	-Wdeclaration-after-statement -Wno-unused-parameter -Wno-missing-field-initializers \
	-Wno-format-nonliteral
language := -std=gnu11 -pthread -fopenmp-simd -fno-math-errno
hardening := -fstack-protector-strong -fstack-clash-protection
libraries = $(shell pkg-config --libs $(packages)) -lcsv -ldnnl -lsentencepiece -lstdc++ \
	-l:libgomp.so.1 -lm
compile = $(CC) $(language) $(includes) $(warnings) $(hardening) $(CPPFLAGS) $(CFLAGS) \
	$(flavour_$(FLAVOUR)) $(extra)
link = $(CC) -pthread $(CFLAGS) $(flavour_$(FLAVOUR)) -Wl,--as-needed,-z,relro,-z,now $(LDFLAGS)

sources = $(sort $(shell find $(1) -name '*.c'))
objects = $(patsubst %.c,$(BUILD)/obj/%.o,$(1))
helper_sources := $(call sources,agent/image/helper)
plugin_sources := $(call sources,agent/engine/cuda)
library_sources := $(filter-out $(helper_sources) $(plugin_sources),$(call sources,agent kernels))
library := $(BUILD)/libndpipe.a
# A program finds operations by name, so the linker would not take them from the library.
operations := $(call objects,$(call sources,agent/ops))
helper := $(BUILD)/libexec/ndpipe/ndpipe-decode
commands := ndpipe ndpiped ndpctl
programs := $(addprefix $(BUILD)/bin/,$(commands)) $(helper)

.PHONY: all module run install uninstall deb clean help
.SECONDARY:
.DELETE_ON_ERROR:

.DEFAULT_GOAL := all
include agent/engine/cuda/cuda.mk

all: $(programs) $(cuda_files) ## Build the programs into build/bin, and the CUDA plug-in if it can be

$(BUILD)/obj/kernels/%.o: extra := -O3 -fno-math-errno -fno-trapping-math
$(BUILD)/obj/agent/module/%.o $(BUILD)/obj/agent/exchange/%.o: extra = $(package_includes)
$(BUILD)/obj/agent/image/helper/%.o: extra = $(helper_includes)

$(BUILD)/obj/%.o: %.c Makefile
	$(call say,CC,$<)
	$(Q)mkdir -p $(@D) && $(compile) -MMD -MP -c $< -o $@

$(BUILD)/obj/%.o: %.cc Makefile
	$(call say,CXX,$<)
	$(Q)mkdir -p $(@D) && $(CC) -x c++ -std=gnu++17 -Iagent -Wall -Wextra $(hardening) $(CPPFLAGS) \
		$(CFLAGS) $(flavour_$(FLAVOUR)) -MMD -MP -c $< -o $@

# The reader of ONNX's messages is made from the schema that libonnx-dev installs.
ONNX_SCHEMA ?= /usr/include/onnx/onnx.proto
onnx_reader := $(BUILD)/generated/onnx.pb-c

$(onnx_reader).c $(onnx_reader).h &: $(ONNX_SCHEMA)
	$(call say,PROTO,$<)
	$(Q)mkdir -p $(@D) && protoc-c --proto_path=$(<D) --c_out=$(@D) $(<F)

$(call objects,$(call sources,agent/model/onnx)): $(onnx_reader).h

$(call objects,agent/http/page.c): $(wildcard agent/http/page/*)
$(call objects,agent/head/vocabulary.c): agent/head/vocabulary.txt

$(library): $(call objects,$(library_sources) $(onnx_reader).c) \
		$(BUILD)/obj/agent/model/text/sentencepiece.o
	$(call say,AR,$@)
	$(Q)rm -f $@ && $(AR) qcs $@ $^

.SECONDEXPANSION:
$(BUILD)/bin/%: $$(call objects,$$(call sources,tools/$$*)) $(library)
	$(call say,LD,$@)
	$(Q)mkdir -p $(@D) && $(link) $(filter %.o,$^) $(library) $(libraries) -o $@

$(BUILD)/bin/ndpipe $(BUILD)/bin/ndpiped: $(operations)

$(helper): $(call objects,$(helper_sources)) $(library)
	$(call say,LD,$@)
	$(Q)mkdir -p $(@D) && $(link) $^ $(shell pkg-config --libs $(helper_packages)) -lm -o $@

# Kbuild writes its output beside its input, so it gets a folder of links to the sources.
KDIR ?= /lib/modules/$(shell uname -r)/build
MODULE_BUILD ?= build/module
module: ## Build build/module/ndpipe.ko, against the kernel headers in KDIR
	@test -d "$(KDIR)" || { echo "$(KDIR) is missing: install linux-headers, or set KDIR" >&2; false; }
	$(Q)mkdir -p $(MODULE_BUILD)/kmod && ln -sf $(CURDIR)/Kbuild $(CURDIR)/include $(MODULE_BUILD)
	$(Q)ln -sf $(CURDIR)/kmod/*.[ch] $(MODULE_BUILD)/kmod
	$(Q)$(MAKE) -s -C $(KDIR) M=$(abspath $(MODULE_BUILD)) $(KBUILD_OPTIONS) modules

# PHOTOS reaches the shell unexpanded and through the environment, so any folder name is safe.
sample_photos := /usr/share/backgrounds/mate/nature
run: export NDPIPE_PHOTOS := $(or $(value PHOTOS),$(sample_photos))
run: ## Install what is missing, build, and label PHOTOS=DIR or some samples
	$(Q)tools/setup build cuda $(if $(value PHOTOS),,samples)
	$(Q)$(MAKE) all
	$(Q)case $$NDPIPE_PHOTOS in "~/"*) NDPIPE_PHOTOS=$$HOME/$${NDPIPE_PHOTOS#??} ;; esac; \
		$(BUILD)/bin/ndpipe label -- "$$NDPIPE_PHOTOS" || test $$? = 3

# Installs udev/$(1) as $(2) under PREFIX, where systemd and udev look too.
install_template = sed 's|@PREFIX@|$(PREFIX)|g; s|@VERSION@|$(VERSION)|g' udev/$(1) | \
	install -D -m 644 /dev/stdin "$(DESTDIR)$(PREFIX)/$(2)"
module_source := src/ndpipe-$(VERSION)
completions := share/bash-completion/completions

install: all ## Install under PREFIX, within DESTDIR
	install -D -m 755 -t "$(DESTDIR)$(PREFIX)/bin" $(addprefix $(BUILD)/bin/,$(commands))
	install -D -m 755 -t "$(DESTDIR)$(PREFIX)/libexec/ndpipe" $(helper) $(cuda_files)
	install -D -m 644 -t "$(DESTDIR)$(PREFIX)/share/doc/ndpipe" README.md CHANGELOG.md Documentation/* LICENSES/*
	install -m 644 udev/ndpiped.conf agent/http/page/openapi.yaml "$(DESTDIR)$(PREFIX)/share/doc/ndpipe"
	for name in $(commands); do \
		install -D -m 644 tools/ndpipe/completion.bash "$(DESTDIR)$(PREFIX)/$(completions)/$$name" || exit; done
	if command -v help2man >/dev/null; then tools/man-pages $(BUILD)/bin "$(DESTDIR)$(PREFIX)/share/man"; \
		else echo "help2man is missing, so there are no man pages" >&2; fi
	$(call install_template,90-ndpipe.rules,lib/udev/rules.d/90-ndpipe.rules)
	$(call install_template,ndpiped.service,lib/systemd/system/ndpiped.service)
	$(call install_template,sysusers.conf,lib/sysusers.d/ndpipe.conf)
	$(call install_template,tmpfiles.conf,lib/tmpfiles.d/ndpipe.conf)
	$(call install_template,dkms.conf,$(module_source)/dkms.conf)
	for file in Kbuild kmod/*.[ch] include/uapi/*.h; do \
		install -D -m 644 $$file "$(DESTDIR)$(PREFIX)/$(module_source)/$$file" || exit; done

uninstall: ## Remove what install put in place; catalogs stay
	cd "$(DESTDIR)$(PREFIX)" && rm -rf $(addprefix bin/,$(commands)) libexec/ndpipe share/doc/ndpipe \
		$(addprefix $(completions)/,$(commands)) share/man/man1/ndpipe.1 share/man/man1/ndpipe-*.1 \
		share/man/man8/ndpiped.8 share/man/man8/ndpctl.8 lib/udev/rules.d/90-ndpipe.rules \
		lib/systemd/system/ndpiped.service lib/sysusers.d/ndpipe.conf lib/tmpfiles.d/ndpipe.conf \
		$(module_source)

# dpkg-buildpackage writes into the source and beside it, so it gets a copy.
deb: ## Install what is missing, and build Debian packages into build/deb
	$(Q)tools/setup build cuda packaging
	$(Q)rm -rf build/deb && mkdir -p build/deb/source
	$(Q)cp -R $(filter-out build,$(wildcard *)) build/deb/source
	$(Q)$(MAKE) build/deb/packages

build/deb/packages:
	$(if $(has_cuda),,@echo "there is no CUDA toolkit with cuDNN here, so ndpipe-cuda is left out" >&2)
	$(Q)cd build/deb/source && MAKEFLAGS= dpkg-buildpackage --build=binary --no-sign \
		$(if $(has_cuda),,--build-profiles=pkg.ndpipe.nocuda)
	$(Q)rm -rf build/deb/source && ls build/deb/*.deb

clean: ## Remove build/
	rm -rf build

help:
	@sed -n 's/^\([a-z-]*\):.*## \(.*\)/\1|\2/p' Makefile tests/*.mk | \
		awk -F'|' '{ printf "make %-13s %s\n", $$1, $$2 }'

include tests/tests.mk
-include $(shell find $(addprefix $(BUILD)/,obj plugin double) -name '*.d' 2>/dev/null)
