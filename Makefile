# Every target does its own set-up, starting from a fresh Debian machine.
#
#   make demo        build, verify and time a model; needs no GPU
#   make test        C++ tests, Python tests and linters; needs no GPU
#   make test-gpu    the tests that need a GPU; fails without one
#   make bench       a benchmark (GROUP=models, sparse_conv, ... picks it; ARGS="--help" lists its options)
#   make build       incremental build; TARGET=name builds one CMake target
#   make format      reformat C++ and Python

PYTHON ?= python3
JOBS ?= $(shell nproc)
TARGET ?= all
BIN := .venv/bin
BUILD := build/dev

BUILD_PACKAGES := g++ ninja-build ccache libfmt-dev nlohmann-json3-dev libzstd-dev libgtest-dev libgmock-dev
CXX_FILES = $(shell find include src kernels tests examples -name '*.cpp' -o -name '*.hpp' -o -name '*.cuh' -o -name '*.cu')

.PHONY: demo test test-cpp test-python test-gpu lint tidy bench build format clean build-packages
.NOTPARALLEL:

demo: TARGET = _core opgraft_onnxruntime
demo: build
	$(BIN)/opgraft demo

test: test-cpp test-python lint tidy

test-cpp: build
	$(BIN)/ctest --test-dir $(BUILD) --parallel $(JOBS) --output-on-failure --no-tests=error

test-python: build
	$(BIN)/pytest --numprocesses $(JOBS)

test-gpu: build
	@$(BIN)/python -c "from opgraft import _core; raise SystemExit(0 if _core.gpus() else 'No NVIDIA GPU was found.')"
	$(MAKE) .venv/installed-cuda
	$(BIN)/pytest -m gpu

bench: TARGET = _core opgraft_onnxruntime
bench: build .venv/installed-bench
	$(BIN)/python -m benchmarks$(GROUP:%=.%) $(ARGS)

lint: .venv/installed-dev
	$(BIN)/clang-format --dry-run --Werror $(CXX_FILES)
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy

tidy: $(BUILD)/build.ninja
	$(BIN)/run-clang-tidy.py -quiet -j $(JOBS) -clang-tidy-binary $(BIN)/clang-tidy -p $(BUILD) '^$(CURDIR)/(src|tests|examples)/'

format: .venv/installed-dev
	$(BIN)/clang-format -i $(CXX_FILES)
	$(BIN)/ruff check --select I --fix
	$(BIN)/ruff format

# The lock lets several terminals share one build folder.
build: $(BUILD)/build.ninja
	flock $(BUILD)/lock ninja -C $(BUILD) -j $(JOBS) -k 0 $(TARGET)

$(BUILD)/build.ninja: | .venv/installed-dev
	mkdir -p $(BUILD)
	flock $(BUILD)/lock $(BIN)/cmake -S . -B $(BUILD) -G Ninja -DCMAKE_CXX_FLAGS_RELEASE=-O2 \
	  -DOPGRAFT_TESTS=ON -DOPGRAFT_IN_PLACE=ON -DOPGRAFT_DEPENDENCIES="$(CURDIR)/.deps" \
	  -DPython_EXECUTABLE="$(CURDIR)/$(BIN)/python"

# Installs the package with one of its extras. It points at python/opgraft, where `make build` puts the binaries.
.venv/installed-%: pyproject.toml | $(BIN)/pip build-packages
	$(BIN)/pip install --quiet --editable '.[$*]' \
	  --config-settings wheel.cmake=false --config-settings wheel.py-api=py3 --config-settings editable.mode=inplace
	touch $@

$(BIN)/pip:
	@$(PYTHON) -c "import ensurepip, os, sysconfig; os.stat(sysconfig.get_path('include') + '/Python.h')" 2>/dev/null \
	  || tools/install-packages python3-venv python3-dev
	$(PYTHON) -m venv .venv

build-packages:
	@tools/install-packages $(BUILD_PACKAGES)

clean:
	rm -rf build python/opgraft/*.so python/opgraft/lib python/opgraft/include
