# Environments come from conda-forge and live in the checkout. Without micromamba, mamba or conda, `make` builds with
# the compiler and libraries that CMake finds; add CMAKE_FLAGS=-DCMAKE_PREFIX_PATH=... to point it at libtorch.
CONDA ?= $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))) $(MAMBA_EXE) $(CONDA_EXE))
NO_CONDA = Install micromamba (https://mamba.readthedocs.io), mamba or conda; none needs root
FUZZ_SECONDS ?= 5
PREFIX ?= $(HOME)/.local
# A site's own MPI, in place of the environment's: make MPICC=mpicc
# CUDA=12, 13 or none. The checkout keeps one that was given. Otherwise it takes CUDA where there is a GPU, and
# `install` also where a driver, nvcc or Slurm is found.
ifeq ($(origin CUDA),environment) # where a site's modules may have put a path
override CUDA := $(filter 12 13 none,$(CUDA))
endif
ifneq ($(filter-out 12 13 none,$(CUDA)),)
$(error CUDA is '$(CUDA)'; give CUDA=12, CUDA=13 or CUDA=none)
endif
KEPT_CUDA := $(or $(CUDA),$(shell cat .env/.cuda 2>/dev/null))

ifneq ($(CONDA)$(wildcard .env/.ready),)
TOOLCHAIN = .env/.ready
TOOLS = $(CURDIR)/.env/bin/
FIND = -G Ninja -DCMAKE_MAKE_PROGRAM="$(TOOLS)ninja" -DCMAKE_PREFIX_PATH="$(CURDIR)/.env"
COMPILERS = -DCMAKE_C_COMPILER="$(TOOLS)gcc" -DCMAKE_CXX_COMPILER="$(TOOLS)g++" \
  $(if $(shell ls .env/bin/nvcc 2>/dev/null),-DCMAKE_CUDA_COMPILER="$(TOOLS)nvcc" -DCMAKE_CUDA_HOST_COMPILER="$(TOOLS)g++")
endif
JOBS = $(shell nproc)
C_FILES = $(shell find $(wildcard include shim src tools tests bench) -name '*.[ch]' -o -name '*.cpp')

PEER_BENCHES = bench-step bench-commands bench-graph bench-dataset bench-definitions bench-export bench-prediff bench-models
BENCHES = bench-cores bench-tracking bench-transfer bench-memory bench-iberia bench-scale bench-ensemble \
  bench-sharpness bench-nbody
PYSTEPS_BENCHES = bench-nowcast bench-nowcast-transfer bench-nowcast-prediff

.PHONY: always all configure install package demo everything test lint format fuzzers fuzz fixtures $(PEER_BENCHES) $(BENCHES) $(PYSTEPS_BENCHES) bench-products bundle clean

all: configure
	"$(TOOLS)cmake" --build build -j $(JOBS) --target tlkit_commands
ifdef MPICC
	"$(MPICC)" -O2 -fPIC -shared -D_GNU_SOURCE -Isrc src/parallel/mpi/*.c -o build/lib/libtlmpi.so
endif
	@build/bin/tl-train --version

# Nothing that was built or found in another environment is kept.
configure: $(TOOLCHAIN)
ifdef TOOLCHAIN
	@cmp -s $(TOOLCHAIN) build/toolchain || { \
	  test ! -e build/build.ninja || "$(TOOLS)ninja" -C build -t clean >/dev/null; \
	  rm -rf build/CMakeCache.txt build/CMakeFiles build/lib build/fuzz && mkdir -p build && cp $(TOOLCHAIN) build/toolchain; }
endif
	@"$(TOOLS)cmake" -S . -B build --log-level=WARNING $(FIND) $(COMPILERS) $(CMAKE_FLAGS) \
	  || { test -n "$(TOOLS)" || echo "$(NO_CONDA), and make will fetch what is missing."; exit 1; }

define create
	@test -n "$(CONDA)" || { echo "$(NO_CONDA)."; exit 1; }
	rm -rf $(@D)
	"$(CONDA)" env create --yes --quiet --prefix "$(CURDIR)/$(@D)" --file $<
	touch $@
endef

.env/.ready: always
	@CONDA="$(CONDA)" packaging/toolchain .env $(or $(KEPT_CUDA),$(shell packaging/cuda here)) \
	  || { test -n "$(CONDA)" || echo "$(NO_CONDA)."; exit 1; }
	@$(if $(KEPT_CUDA),echo $(KEPT_CUDA) >.env/.cuda)
.test/.ready: tests/environment.yml
	$(create)
.lint/.ready: .ci/environment.yml
	$(create)
build/packer/.ready: packaging/environment.yml
	$(create)

# A peer that compiled its sources as it started would be timed unfairly.
define install_peer
	.test/bin/python -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet uv
	$(@D)/bin/uv pip install --quiet --compile-bytecode --python $(@D) --requirement $<
	touch $@
endef

.peer/.ready: bench/peer-requirements.txt | .test/.ready
	$(install_peer)
build/pysteps/.ready: bench/pysteps-requirements.txt | .test/.ready
	$(install_peer)
build/scores/.ready: bench/scores-requirements.txt | .test/.ready
	$(install_peer)

install:
	CONDA="$(CONDA)" CUDA=$(or $(CUDA),$(shell packaging/cuda cluster)) MPICC="$(MPICC)" packaging/install "$(PREFIX)" $(CMAKE_FLAGS)

package: build/packer/.ready
	TL_CUDA=$(or $(CUDA),none) $(if $(filter-out none,$(CUDA)),CONDA_OVERRIDE_CUDA=$(CUDA).9) \
	  build/packer/bin/rattler-build build --recipe packaging/recipe.yaml --channel conda-forge --output-dir build/channel
	chmod a+r build/channel/*/*.conda

demo: all
	rm -rf build/demo
	build/bin/tl-dataset simulate --output build/demo
	build/bin/tl-train recipes/demo-base.yaml
	build/bin/tl-warmstart build/demo/base/* recipes/demo-region.yaml
	@echo "These scores are of a simulated planet, not of real weather."
	build/bin/tl-verify build/demo/base/* build/demo/region/* --names base,fine-tuned --every 12h --output build/demo

everything test lint bundle bench-products: CMAKE_FLAGS += -DTL_TESTS=ON
everything: configure
	"$(TOOLS)cmake" --build build -j $(JOBS)
	@build/bin/tl-train --version

test: everything .test/.ready
	"$(TOOLS)ctest" --test-dir build -j $(JOBS) --output-on-failure
	.test/bin/pytest -n 3 --durations 20 tests

lint: configure .lint/.ready .test/.ready
	.lint/bin/clang-format --dry-run --Werror $(C_FILES)
	.lint/bin/ruff check .
	.lint/bin/ruff format --check .
	.lint/bin/mypy --python-executable .test/bin/python
	.test/bin/python .ci/layers.py
	.test/bin/python .ci/tidy.py build/compile_commands.json

format: .lint/.ready
	.lint/bin/clang-format -i $(C_FILES)
	.lint/bin/ruff format .

fuzzers: all .lint/.ready
	"$(TOOLS)cmake" -S tests/fuzz -B build/fuzz --log-level=WARNING $(FIND) -DCMAKE_C_COMPILER="$(CURDIR)/.lint/bin/clang"
	"$(TOOLS)cmake" --build build/fuzz -j $(JOBS)

fuzz: fuzzers
	tests/fuzz/run build $(FUZZ_SECONDS)

fixtures: .peer/.ready
	.peer/bin/python tests/make_fixture.py
	.peer/bin/python tests/make_definitions.py
	.peer/bin/python tests/make_ensembles.py
	.peer/bin/python tests/make_limited_area.py
	.peer/bin/python tests/make_losses.py
	.peer/bin/python tests/make_processors.py

$(PEER_BENCHES): bench-%: all .peer/.ready
	@.peer/bin/python bench/$*.py $(BENCH_FLAGS)

$(BENCHES): bench-%: all .test/.ready
	@.test/bin/python bench/$(subst -,_,$*).py $(BENCH_FLAGS)

bench-commands: build/pysteps/.ready build/scores/.ready

$(PYSTEPS_BENCHES): bench-%: all build/pysteps/.ready
	@build/pysteps/bin/python bench/$(subst -,_,$*).py $(BENCH_FLAGS)

bench-products: configure
	"$(TOOLS)cmake" --build build -j $(JOBS) --target bench_products
	@build/bench_products $(BENCH_FLAGS)

bundle: configure .test/.ready
	"$(TOOLS)cmake" --build build -j $(JOBS) --target tlkit_commands tlkit_test_kernels tlkit_test_parity tlkit_test_prediff
	.test/bin/python bench/bundle/pack.py

clean:
	rm -rf build
