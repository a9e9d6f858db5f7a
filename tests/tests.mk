# SPDX-License-Identifier: MIT
#
# Tests, fuzzers, linters and benchmarks. Included by the Makefile.

python := $(shell tools/setup python)
FUZZ_SECONDS ?= 300
WORKERS ?= 4

unit_tests := $(patsubst tests/unit/%.c,$(BUILD)/tests/%,$(wildcard tests/unit/*.c))
fuzzers := $(patsubst tests/fuzz/%.c,$(BUILD)/%,$(wildcard tests/fuzz/*.c))
test_support := $(call objects,tests/support/scratch.c)

.PHONY: check test test-long fuzz bench lint test-programs fuzz-programs all-flavours lint-all
.PHONY: update-golden gpu-check test-vm test-cluster guest-programs module-6.1 module-6.12 lint-module

$(BUILD)/tests/%: $(BUILD)/obj/tests/unit/%.o $(test_support) $(library)
	$(call say,LD,$@)
	$(Q)mkdir -p $(@D) && $(link) $(filter %.o,$^) $(library) $(libraries) -lcmocka -o $@

$(addprefix $(BUILD)/tests/,probe stream populate member fast_jpeg peak gradients inputs): $(BUILD)/tests/%: \
		$(BUILD)/obj/tests/support/%.o $(test_support) $(library)
	$(call say,LD,$@)
	$(Q)mkdir -p $(@D) && $(link) $^ $(libraries) -o $@

# Our CUDA kernels as C, and the double of the device that runs them.
emulated := $(patsubst %,$(BUILD)/double/%.o,$(wildcard kernels/cuda/*.cu) tests/gpu/emulator.c)
double_sources := $(wildcard tests/gpu/double*.c) agent/base/error.c kernels/cpu/vector.c
emulation := -x c -include tests/gpu/emulator.h

$(BUILD)/double/%.o: % Makefile
	$(call say,CC,$<)
	$(Q)mkdir -p $(@D) && $(compile) -fPIC -fvisibility=hidden $(if $(filter %.cu,$<),$(emulation)) \
		-MMD -MP -c $< -o $@

$(BUILD)/tests/gpu-double.so: $(emulated) $(patsubst %,$(BUILD)/double/%.o,$(double_sources))
	$(call say,LD,$@)
	$(Q)mkdir -p $(@D) && $(link) -shared $^ -ljpeg -lxxhash -lm -o $@

$(BUILD)/tests/cuda: $(emulated)

$(BUILD)/tests/descriptors: $(BUILD)/plugin/tests/gpu/descriptors.c.o $(plugin_objects) $(library) | $(bundled)
	$(call say,LD,$@)
	$(Q)mkdir -p $(@D) && $(link) $^ $(libraries) $(cuda_libraries) \
		-Wl,-rpath,'$$ORIGIN/../libexec/ndpipe' -o $@

$(BUILD)/tests/%.so: tests/support/%.c Makefile
	$(call say,CC,$<)
	$(Q)mkdir -p $(@D) && $(compile) -U_FILE_OFFSET_BITS -shared -fPIC $< -o $@

$(BUILD)/tests/escape: $(call objects,tests/support/escape.c agent/image/helper/sandbox.c) $(library)
	$(call say,LD,$@)
	$(Q)mkdir -p $(@D) && $(link) $^ -lseccomp -o $@

$(fuzzers): $(BUILD)/%: $(BUILD)/obj/tests/fuzz/%.o $(test_support) $(library)
	$(call say,LD,$@)
	$(Q)$(link) -fsanitize=fuzzer $(filter %.o,$^) $(library) $(libraries) -o $@

$(BUILD)/operations: $(operations)

test-programs: $(unit_tests) $(BUILD)/bin/ndpipe $(BUILD)/bin/ndpiped $(BUILD)/tests/gpu-double.so
test-programs: $(BUILD)/tests/member
ifeq ($(FLAVOUR),release)
test-programs: all $(addprefix $(BUILD)/tests/,probe stream populate fast_jpeg gradients escape faults.so obstacles.so)
test-programs: $(if $(has_cuda),$(BUILD)/tests/descriptors)
else
test-programs: # The sanitizers' shadow memory does not fit the helper's sandbox.
	$(Q)ln -sfn ../libexec $(BUILD)/libexec
endif

fuzz-programs: $(fuzzers)

# Inlined, unrolled and instrumented, the vector kernels take clang minutes each. A fuzzer needs
# their accesses checked, but neither their speed nor their coverage.
build/fuzz/obj/kernels/cpu/f32/%.o build/fuzz/obj/kernels/cpu/int8/%.o: \
	extra := -Dalways_inline=unused -fno-sanitize=fuzzer-no-link

# This check needs the sanitizer's C++ runtime, which clang does not link into a C program.
build/fuzz/obj/agent/model/text/sentencepiece.o: flavour_fuzz += -fno-sanitize=vptr

guest_kernels := $(shell tests/vm/fetch-kernels path)
guest_modules := module-6.1 module-6.12

$(guest_modules): module-%:
	$(call say,KBUILD,$*)
	$(Q)$(MAKE) module KDIR=$(guest_kernels)/$*/headers MODULE_BUILD=build/$@ \
		KBUILD_OPTIONS="KCFLAGS=-Werror CONFIG_DEBUG_INFO_BTF_MODULES= $(KBUILD_OPTIONS)"

guest-programs:
	$(Q)tools/setup test
	$(Q)$(MAKE) test-programs $(guest_modules)

all-flavours: guest-programs
	$(Q)$(MAKE) FLAVOUR=asan test-programs
	$(Q)$(MAKE) FLAVOUR=tsan test-programs
	$(Q)$(MAKE) FLAVOUR=fuzz CC=clang fuzz-programs

quick_commands := agent_socket catalog eval forget_output forgotten history image_text_models label \
	labels_list model moves plan purge search teach tags text_search train usage

check: ## Install what is missing, build, and run the quick tests, which need no PyTorch
	$(Q)tools/setup check
	$(Q)$(MAKE) test-programs
	$(Q)$(python) -m pytest -m 'not long and not heavy' --numprocesses=3 tests/unit tests/golden \
		$(quick_commands:%=tests/cli/test_%.py) $(T)

test: all-flavours ## Install what is missing, build, and run the tests (T= passes pytest options)
	$(Q)$(python) -m pytest -m 'not long' --numprocesses=$(WORKERS) $(T)

update-golden: ## Rewrite tests/golden/expected from what the programs print now
	$(Q)tools/setup check
	$(Q)$(MAKE) all
	$(Q)NDPIPE_UPDATE_GOLDEN=1 $(python) -m pytest tests/golden $(T)

test-vm: guest-programs ## Only the tests that run in QEMU guests
	$(Q)$(python) -m pytest -m 'not long' --numprocesses=2 tests/vm $(T)

test-cluster: guest-programs ## Only the tests of a cluster
	$(Q)$(python) -m pytest -m 'not long' --numprocesses=$(WORKERS) tests/cluster $(T)

test-long: all-flavours ## The full matrices
	$(Q)$(python) -m pytest -m long --numprocesses=2 $(T)

fuzz: all-flavours ## Run each fuzzer for FUZZ_SECONDS
	$(Q)FUZZ_SECONDS=$(FUZZ_SECONDS) $(python) -m pytest -m 'not long' -s tests/fuzz $(T)

bench: ## Measure against the peers (B= picks some; see Documentation/performance.md)
	$(Q)tools/setup test
	$(Q)$(MAKE) all $(addprefix $(BUILD)/tests/,populate fast_jpeg peak gradients inputs)
	$(Q)cd tools && $(python) -m bench $(B)

gpu-check: ## Pack build/gpu-check.tar.xz, to be run on a machine with an NVIDIA card
	$(Q)tools/setup test
	$(Q)$(MAKE) all
	$(Q)cd tools && $(python) -m gpu_check.pack

c_sources := $(call sources,agent kernels tools tests) $(wildcard kernels/cuda/*.cu)
tidy_sources := $(filter-out $(if $(has_cuda),,$(plugin_sources) tests/gpu/descriptors.c),$(c_sources))
cxx_sources := $(shell find agent -name '*.cc')
c_headers := $(shell find agent kernels tools tests -name '*.h')
shell_scripts := .ci/run tools/setup tools/man-pages tools/ndpipe/completion.bash \
	debian/ndpipe.postinst debian/ndpipe.prerm debian/ndpipe.postrm tests/vm/fetch-kernels tests/vm/init

build/tidy/%.ok: % $(c_headers) $(onnx_reader).h .clang-tidy
	$(call say,TIDY,$<)
	$(Q)mkdir -p $(@D)
	$(Q)clang-tidy --quiet $< -- $(language) $(includes) $(helper_includes) $(package_includes) $(warnings) \
		$(cuda_includes) $(if $(filter %.cu,$<),$(emulation)) 2>$@.log || { cat $@.log; false; }
	$(Q)touch $@

module_sources := $(wildcard kmod/*.[ch] include/uapi/*.h)

checkpatch := $(guest_kernels)/checkpatch/checkpatch.pl --no-tree --quiet --terse --show-types --no-summary

# compat.h is the one place that may ask for the kernel's version.
lint-module:
	$(Q)clang-format --dry-run --Werror $(module_sources)
	$(Q)$(checkpatch) --file $(filter-out %/compat.h,$(module_sources))
	$(Q)$(checkpatch) --ignore LINUX_VERSION_CODE,CONSTANT_COMPARISON --file kmod/compat.h
	$(Q)$(MAKE) module KDIR=$(guest_kernels)/6.1/headers MODULE_BUILD=build/sparse \
		KBUILD_OPTIONS="C=2 CF=-Wsparse-error CONFIG_DEBUG_INFO_BTF_MODULES="

lint-all: lint-module $(patsubst %,build/tidy/%.ok,$(tidy_sources))
	$(Q)clang-format --dry-run --Werror $(c_sources) $(cxx_sources) $(c_headers)
	$(Q)shellcheck $(shell_scripts)
	$(Q)tools/check-layers
	$(Q)$(python) -m ruff check --quiet
	$(Q)$(python) -m ruff format --check --quiet
	$(Q)$(python) -m mypy

lint: ## Run every linter, with warnings as errors
	$(Q)tools/setup test
	$(Q)$(MAKE) --keep-going lint-all
