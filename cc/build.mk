# Compiles the C++ into $(OUT). Run it from the top of the repository. The
# library needs TENSORFLOW_DIR, the folder of the installed package, and an OUT
# of its own for each TensorFlow. TENSORFLOW_PREFIX is for a TensorFlow that
# keeps Abseil and protobuf outside that folder, as conda-forge's does.

include cc/flags.bzl

unquoted = $(subst ",,$(1))
objects = $(patsubst %.cc,$(OUT)/%.o,$(sort $(wildcard $(call unquoted,$(1)))))

CORE := $(call objects,$(CORE_SOURCES))
PLUGIN := $(call objects,$(PLUGIN_SOURCES))
TESTS := $(call objects,$(TEST_SOURCES))
FUZZERS := $(call objects,tests/fuzz/*.cc)
PRECOMPILED := $(OUT)/precompiled.h

COMPILE := $(CXX) $(call unquoted,$(COPTS)) $(CXXFLAGS) -I. -MMD -MP
LINK := $(CXX) $(CXXFLAGS) $(LDFLAGS)
WITH_TENSORFLOW := $(call unquoted,$(TENSORFLOW_COPTS)) -isystem "$$TENSORFLOW_DIR/include"
TENSORFLOW_LIBRARIES := -L"$$TENSORFLOW_DIR" -l:libtensorflow_framework.so.2
ifneq ($(TENSORFLOW_PREFIX),)
WITH_TENSORFLOW += -isystem "$$TENSORFLOW_PREFIX/include"
# No run path is needed: TensorFlow has loaded these before it loads the library.
TENSORFLOW_LIBRARIES += -Wl,--as-needed "$$TENSORFLOW_PREFIX"/lib/libabsl_*.so \
  "$$TENSORFLOW_PREFIX"/lib/libprotobuf.so
endif

$(OUT)/libtfco.so: $(PRECOMPILED).gch $(CORE) $(PLUGIN) cc/exports.lds $(OUT)/link.settings
	@echo "  link $@"
	@$(LINK) -shared $(filter %.o,$^) $(call unquoted,$(LINKOPTS)) \
	  -Wl,--version-script=cc/exports.lds $(TENSORFLOW_LIBRARIES) -o $@

$(OUT)/core_tests: $(TESTS) $(CORE) $(OUT)/link.settings
	@$(LINK) $(filter %.o,$^) -pthread -o $@

$(OUT)/%_fuzzer: $(OUT)/tests/fuzz/%_fuzzer.o $(CORE) $(OUT)/link.settings
	@$(LINK) $(filter %.o,$^) -o $@

$(CORE) $(TESTS) $(FUZZERS): $(OUT)/%.o: %.cc $(OUT)/compile.settings
	@echo "  compile $<"
	@mkdir -p $(@D)
	@$(COMPILE) -c $< -o $@

$(PLUGIN): $(OUT)/%.o: %.cc $(PRECOMPILED).gch
	@echo "  compile $<"
	@mkdir -p $(@D)
	@$(COMPILE) $(WITH_TENSORFLOW) -include $(PRECOMPILED) -c $< -o $@

$(PRECOMPILED).gch: cc/precompiled.h $(OUT)/compile.settings
	@echo "  compile $<"
	@cp $< $(PRECOMPILED)
	@$(COMPILE) $(WITH_TENSORFLOW) -x c++-header $(PRECOMPILED) -o $@

# A settings file changes only when its text does, so that another compiler,
# other flags or a deleted source rebuild what they affect.
$(OUT)/compile.settings: SETTINGS = $(shell $(CXX) --version) $(COMPILE) $(WITH_TENSORFLOW)
$(OUT)/link.settings: SETTINGS = $(LINK) $(LINKOPTS) $(TENSORFLOW_LIBRARIES) $(CORE) $(PLUGIN) $(TESTS)
$(OUT)/compile.settings $(OUT)/link.settings: FORCE | $(OUT)
	@$(file >$@.new,$(SETTINGS))cmp -s $@.new $@ && rm $@.new || mv $@.new $@

$(OUT):
	@mkdir -p $@

.PHONY: FORCE
.DELETE_ON_ERROR:

-include $(patsubst %.o,%.d,$(CORE) $(PLUGIN) $(TESTS) $(FUZZERS))
