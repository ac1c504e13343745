# Every target sets up its Python environment. docs/architecture.md describes them.

PYTHON ?= python3
VENV ?= .venv
STOCK_VENV ?= .venv-stock
TRANSFORM_VENV ?= .venv-transform
# A version of TensorFlow, with that of Python if it is not $(PYTHON)'s, or a name with a rule below.
MATRIX ?= oldest 2.16 2.19 2.21 2.22-py3.13 conda
FUZZ_SECONDS ?= 600
# If empty, the newest versions are installed in place of the locked ones.
LOCKS ?= requirements/locks
# If empty, `lock` keeps the versions that it can, as is right after adding a requirement.
UPGRADE ?= --upgrade
JOBS := $(shell nproc)
# Without bytecode, every process takes twice as long to import TensorFlow.
unexport PYTHONDONTWRITEBYTECODE

BIN := $(VENV)/bin
RUN := PYTHONPATH="$(CURDIR)" TF_CPP_MIN_LOG_LEVEL=2 $(BIN)/python
BUILD := $(MAKE) -s -f cc/build.mk -j$(JOBS)
INSTALL = @tools/install_requirements $@ $^
PIP_INSTALL := -m pip install --no-compile --disable-pip-version-check
CONDA_CREATE := micromamba create --quiet --yes -c conda-forge --prefix
SELECT := $(if $(ONLY),-k "$(ONLY)")
SELECT_CASES := $(if $(ONLY),--test-case="*$(ONLY)*")
IN_PARALLEL := -n $(JOBS) --dist loadfile
WITH_STOCK := TFCO_STOCK_PYTHON="$(abspath $(STOCK_VENV))/bin/python"
WITH_TRANSFORM := TFCO_TRANSFORM_PYTHON="$(abspath $(TRANSFORM_VENV))/bin/python"
# Under sanitizers, optimizing takes longer than the tests or a replay of the fuzzers' seeds do.
SANITIZE := -O0 -g1 -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all
FUZZ_FLAGS := -fsanitize=fuzzer $(if $(filter-out 0,$(FUZZ_SECONDS)),-O1)
FUZZERS := $(patsubst tests/fuzz/%_fuzzer.cc,%,$(wildcard tests/fuzz/$(ONLY)*_fuzzer.cc))
# protoc has a folder of its own, since its package would constrain TensorFlow's protobuf.
PROTOC := PYTHONPATH=.venvs/protoc $(BIN)/python -m grpc_tools.protoc -I tf_custom_ops
DESCRIPTOR := tf_custom_ops/boosted_trees.binpb
CC_FILES = $(shell find cc tests -name '*.cc' -o -name '*.h')

lock_of = $(wildcard $(LOCKS:%=%/$1.txt))
VENV_PYTHON := $(shell $(or $(wildcard $(BIN)/python),$(PYTHON)) -c \
  'import sys; print("python%d.%d" % sys.version_info[:2])')
ifneq ($(LOCKS),)
# These reach the environments that pip and uv make for a build. Both split them at spaces.
INSTALLERS := file://$(subst $() ,%20,$(CURDIR))/$(LOCKS)/installers.txt
export PIP_CONSTRAINT += $(INSTALLERS)
export PIP_BUILD_CONSTRAINT += $(INSTALLERS)
export UV_BUILD_CONSTRAINT += $(INSTALLERS)
endif

.PHONY: library demo example test test-core test-threads test-arm test-stock test-install test-matrix test-bazel
.PHONY: test-transform test-newest test-memory fuzz record record-transform bench lint format
.PHONY: test-lengthy clean environments lock protos
# Targets share environments, and each uses every core by itself.
.NOTPARALLEL:

library: $(VENV)/demo.installed
	@$(BIN)/python tools/build_library.py

# Where TensorFlow turns oneDNN on, it says so at every log level.
demo: library
	@echo "Running examples/flight_delays.py"
	@TF_ENABLE_ONEDNN_OPTS=0 $(RUN) examples/flight_delays.py

example: library $(VENV)/test.installed
	$(RUN) examples/late_flights.py build/late_flights

test: library $(VENV)/test.installed $(VENV)/jax.installed $(VENV)/ydf.installed
	$(RUN) -m pytest $(IN_PARALLEL) $(or $(SELECT),-k "not lengthy")

test-lengthy: library $(VENV)/test.installed
	$(RUN) -m pytest $(IN_PARALLEL) -k lengthy

# The newest tested Python with the newest of everything else, as a user would get it today.
test-newest:
	rm -rf .venvs/newest
	tools/create_env .venvs/newest 3.13
	env -u PIP_CONSTRAINT -u PIP_BUILD_CONSTRAINT $(MAKE) demo test test-lengthy \
	  VENV=.venvs/newest LOCKS=

# The tests of the core need Debian's doctest-dev.
test-core:
	@$(BUILD) OUT=build/sanitized CXXFLAGS="$(CXXFLAGS) $(SANITIZE)" build/sanitized/core_tests
	build/sanitized/core_tests $(SELECT_CASES)

# setarch turns address randomization off, which older ThreadSanitizers cannot cope with.
test-threads:
	@$(BUILD) OUT=build/threads CXXFLAGS="$(CXXFLAGS) -O0 -g1 -fsanitize=thread" build/threads/core_tests
	setarch -R build/threads/core_tests --test-case="*threads*"

# Needs Debian's g++-aarch64-linux-gnu and qemu-user.
test-arm:
	@$(BUILD) OUT=build/arm CXX=aarch64-linux-gnu-g++ build/arm/core_tests
	qemu-aarch64 -L /usr/aarch64-linux-gnu build/arm/core_tests $(SELECT_CASES)

test-stock: library $(VENV)/test.installed $(STOCK_VENV)/installed
	$(WITH_STOCK) $(RUN) -m pytest -m stock $(SELECT)

test-transform: library $(VENV)/test.installed $(TRANSFORM_VENV)/installed
	$(TRANSFORM_VENV)/bin/python tools/build_library.py
	$(WITH_TRANSFORM) $(RUN) -m pytest tests/transform -m transform $(SELECT)

test-memory: library $(VENV)/test.installed
	$(RUN) -m pytest tests/test_memory.py -m memory -n $(JOBS) $(SELECT)

test-install: library $(VENV)/test.installed $(VENV)/install.installed
	$(RUN) -m pytest tests/install -m install -n $(JOBS) $(SELECT)

# Installs the sdist beside each TensorFlow and tests that copy, from outside the checkout.
test-matrix: $(MATRIX:%=.venvs/%/installed)
	for version in $(MATRIX); do tools/test_sdist .venvs/$$version $(IN_PARALLEL) $(SELECT) || exit; done

test-bazel: $(VENV)/demo.installed $(VENV)/test.installed .venvs/bazel/bin/bazel
	$(RUN) -m pytest tests/install/test_bazel.py -m bazel $(SELECT)

# Needs clang and its runtime. Findings and the grown corpus stay in build/fuzz/.
fuzz:
	@$(BUILD) OUT=build/fuzz CXX=clang++ CXXFLAGS="$(CXXFLAGS) $(SANITIZE) $(FUZZ_FLAGS)" \
	  $(or $(FUZZERS:%=build/fuzz/%_fuzzer),$(error No fuzz target's name starts with "$(ONLY)"))
	printf '%s\n' $(FUZZERS) | xargs -P $(JOBS) -I NAME tools/run_fuzzer NAME $(FUZZ_SECONDS)

record: $(STOCK_VENV)/installed
	cd tests && "$(abspath $(STOCK_VENV))/bin/python" -m reference.record $(ONLY)
	$(if $(ONLY),,$(STOCK_VENV)/bin/python tests/estimator/record_estimators.py)
	$(if $(ONLY),,$(STOCK_VENV)/bin/python tests/estimator/record_old_folders.py)

record-transform: $(TRANSFORM_VENV)/installed
	PYTHONPATH=tests/transform $(TRANSFORM_VENV)/bin/python -m transform_reference.record \
	  tests/fixtures/transform $(ONLY)

bench: library $(VENV)/test.installed $(VENV)/bench.installed $(STOCK_VENV)/installed \
    $(TRANSFORM_VENV)/installed
	$(WITH_STOCK) $(WITH_TRANSFORM) $(RUN) -m benchmarks $(ONLY)

# mypy reads the types of the extras, which come with the tests. import-linter's check of private
# modules needs Python 3.11 or later.
lint: $(VENV)/demo.installed $(VENV)/test.installed $(VENV)/dev.installed .venvs/protoc/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo
	@$(BIN)/clang-format --dry-run --Werror $(CC_FILES)
	@$(PROTOC) -o /dev/stdout boosted_trees.proto | cmp -s - $(DESCRIPTOR) \
	  || { echo "$(DESCRIPTOR) is out of date: run make protos"; exit 1; }

format: $(VENV)/dev.installed
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .
	@$(BIN)/clang-format -i $(CC_FILES)

protos: .venvs/protoc/installed
	$(PROTOC) -o $(DESCRIPTOR) boosted_trees.proto

lock: $(VENV)/install.installed
	tools/lock $(BIN)/uv $(UPGRADE)

clean:
	rm -rf build dist *.egg-info tf_custom_ops/*.so

# Downloads ahead of time what the other targets would.
environments: $(patsubst %,$(VENV)/%.installed,demo test jax ydf dev install) $(STOCK_VENV)/installed
environments: $(MATRIX:%=.venvs/%/installed) .venvs/bazel/bin/bazel .venvs/protoc/installed

$(BIN)/pip:
	@echo "Creating a Python environment in $(VENV)"
	@$(PYTHON) -m venv $(VENV)

$(VENV)/%.installed: requirements/%.txt $(call lock_of,$(VENV_PYTHON)) | $(BIN)/pip
	$(INSTALL)

# Python 3.10 is the last that TensorFlow 2.8.4 runs on.
$(STOCK_VENV)/bin/pip .venvs/oldest/bin/pip:
	tools/create_env $(@:/bin/pip=) 3.10

$(STOCK_VENV)/installed: requirements/stock.txt $(call lock_of,stock) | $(STOCK_VENV)/bin/pip
	$(INSTALL)

$(TRANSFORM_VENV)/bin/pip:
	tools/create_env $(TRANSFORM_VENV) 3.11

$(TRANSFORM_VENV)/installed: requirements/transform.txt $(call lock_of,transform) \
    | $(TRANSFORM_VENV)/bin/pip
	$(INSTALL)

.venvs/oldest/installed: $(patsubst %,requirements/%.txt,oldest test install) \
    $(call lock_of,oldest) | .venvs/oldest/bin/pip
	$(INSTALL)

# The rest of the matrix is not locked. It gets what users of each TensorFlow would get today.
# setup.py has the reasons for these bounds.
BOUNDS = "tensorflow-metadata<1.18" $(if $(filter 2.16 2.17,$(VERSIONS)),"pyarrow<26")
.venvs/%/installed: VERSIONS = $(subst -py, ,$*)
.venvs/%/installed: requirements/test.txt
	$(if $(word 2,$(VERSIONS)),tools/create_env $(@D) $(word 2,$(VERSIONS)),$(PYTHON) -m venv $(@D))
	$(@D)/bin/python $(PIP_INSTALL) "tensorflow-cpu==$(word 1,$(VERSIONS)).*" build -r $< $(BOUNDS)
	@touch $@

# Naming tensorflow keeps pip to the versions of protobuf and NumPy that it accepts.
.venvs/conda/installed: requirements/test.txt
	$(CONDA_CREATE) "$(CURDIR)/$(@D)" tensorflow-cpu=2.19 python=3.12 pip
	$(@D)/bin/python $(PIP_INSTALL) tensorflow build -r $< $(BOUNDS)
	@touch $@

.venvs/protoc/installed: | $(BIN)/pip
	$(BIN)/python $(PIP_INSTALL) --no-deps --upgrade --target $(@D) grpcio-tools==1.86.1
	@touch $@

.venvs/bazel/bin/bazel: .bazelversion
	$(CONDA_CREATE) "$(CURDIR)/.venvs/bazel" bazel=$(file <$<)
	@touch $@
