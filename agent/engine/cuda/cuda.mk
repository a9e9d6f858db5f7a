# SPDX-License-Identifier: MIT
#
# The CUDA plug-in, which is built only where nvcc, cuDNN and nvJPEG are. Included by the Makefile.

NVCC ?= nvcc
CUDA_ARCHITECTURES ?= 75 80 86 89 90
CUDA_HOME ?= $(patsubst %/bin/,%,$(dir $(realpath $(shell command -v $(NVCC)))))

# What "tools/setup cuda" fetched because the toolkit's is missing or too old.
cuda_extras := $(shell tools/setup cuda-path)
cuda_includes := $(addprefix -isystem ,$(cuda_extras)/include $(CUDA_HOME)/include)
cuda_rpath := -Wl,-rpath,'$$ORIGIN:$(CUDA_HOME)/lib64'
cuda_libraries := -L$(cuda_extras)/lib -L$(CUDA_HOME)/lib64 $(cuda_rpath) \
	-lcudnn -lcublasLt -lnvjpeg -lcudart_static -lstdc++ -lm
has_cuda := $(and $(CUDA_HOME),$(shell $(CC) $(includes) $(cuda_includes) -E -include nvml.h \
	agent/engine/cuda/plugin.h >/dev/null 2>&1 && echo yes))

# The newest architecture goes in as PTX too, which the driver compiles for any later card.
newest := $(lastword $(CUDA_ARCHITECTURES))
nvcc_flags := -O3 -I. -Werror all-warnings -Xptxas -v,-warn-spills,-Werror -Xcompiler -fPIC,-fvisibility=hidden \
	$(foreach sm,$(CUDA_ARCHITECTURES),-gencode arch=compute_$(sm),code=sm_$(sm)) \
	-gencode arch=compute_$(newest),code=compute_$(newest)

plugin := $(BUILD)/libexec/ndpipe/ndpipe-cuda.so
plugin_objects := $(patsubst %,$(BUILD)/plugin/%.o,$(plugin_sources) $(wildcard kernels/cuda/*.cu))
bundled := $(patsubst $(cuda_extras)/lib/%,$(dir $(plugin))%,$(wildcard $(cuda_extras)/lib/libnvjpeg.so.*))

$(BUILD)/plugin/%.c.o: %.c Makefile
	$(call say,CC,$<)
	$(Q)mkdir -p $(@D) && $(compile) $(cuda_includes) -fPIC -fvisibility=hidden -MMD -MP -c $< -o $@

# The log has each kernel's registers and spills.
$(BUILD)/plugin/%.cu.o: %.cu $(wildcard kernels/cuda/*.h kernels/*.h) agent/engine/cuda/cuda.mk
	$(call say,NVCC,$<)
	$(Q)mkdir -p $(@D) && $(NVCC) $(nvcc_flags) -c $< -o $@ 2>$@.log || { cat $@.log >&2; false; }

$(plugin): $(plugin_objects) $(BUILD)/plugin/agent/base/error.c.o
	$(call say,LD,$@)
	$(Q)mkdir -p $(@D) && $(link) -shared -Wl,-z,defs,--exclude-libs,ALL $^ $(cuda_libraries) -o $@

$(bundled): $(dir $(plugin))%: $(cuda_extras)/lib/%
	$(Q)install -D -m 644 $< $@

cuda_files := $(if $(has_cuda),$(plugin) $(bundled))
