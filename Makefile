# Every target sets up what it needs in .venv. Only Python 3.11 or later and make are assumed.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
HAS_PTXAS := from autoptx.assembler.ptxas import find_ptxas; raise SystemExit(not find_ptxas(arch="sm_120"))
DEMO := build/demo.mtx --cache build/demo.sqlite
# The test processes fill the cores, so BLAS threads would only compete with them.
PYTEST_ON_ALL_CORES := OMP_NUM_THREADS=1 \
    $(BIN)/python -m pytest -q -n auto --maxprocesses 4 --dist worksteal
BINDINGS := 12.9 13.0
# CPU builds will do. PyPI's PyTorch for Linux is a CUDA build of several GB; for a small one, set
# PIP_EXTRA_INDEX_URL=https://download.pytorch.org/whl/cpu.
FRAMEWORKS ?= torch==2.13.0 jax==0.10.*

.PHONY: demo setup test test-wide test-bindings test-frameworks test-install lint package clean

# Status 4 means that there is no GPU.
demo: .venv/has-autoptx
	@mkdir -p build
	$(BIN)/python examples/demo_operator.py build/demo.mtx
	@echo "autoptx tune $(DEMO) --n 1..1e6"
	@$(BIN)/autoptx tune $(DEMO) --n 1..1e6; status=$$?; \
	if [ $$status -eq 4 ]; then \
	    echo "There is no GPU to tune on, so the demo emits an untuned kernel for sm_90."; \
	    untuned="--target sm_90"; \
	elif [ $$status -ne 0 ]; then exit $$status; fi; \
	$(BIN)/autoptx emit $(DEMO) --n 1e6 $$untuned -o build/demo.ptx
	@echo "The kernel is in build/demo.ptx."

# All that is installed in .venv itself. After this, other targets may run at the same time.
setup: .venv/has-dev .venv/has-test .venv/has-ptxas

test: .venv/has-test .venv/has-ptxas
	$(PYTEST_ON_ALL_CORES) -m 'not slow'

test-wide: .venv/has-test .venv/has-ptxas
	$(PYTEST_ON_ALL_CORES) -m slow

# `test` has the newest release of cuda-python's bindings. These are the oldest of each series.
test-bindings: .venv/has-test $(BINDINGS:%=.venv/has-bindings-%)
	for release in $(BINDINGS); do \
	    EXPECTED_BINDINGS=$$release PYTHONPATH=$(CURDIR)/.venv/bindings-$$release \
	    $(BIN)/python -m pytest -q tests/gpu/test_drivers.py tests/cache/test_arrays.py \
	        -k 'r535 or doctor_tells or launch' || exit; \
	done

# `test` skips these tests unless PyTorch and JAX are installed. Here a missing one is an error.
test-frameworks: .venv/has-test .venv/has-frameworks
	REQUIRE_FRAMEWORKS=1 PYTHONPATH=$(CURDIR)/.venv/frameworks $(BIN)/python -m pytest -q \
	    tests/operator/test_torch*.py tests/operator/test_jax*.py

test-install: package
	PYTHON=$(PYTHON) .ci/check-install dist/*.whl

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

package: .venv/has-dev
	rm -rf dist
	$(BIN)/python -m build --outdir dist .

clean:
	rm -rf .venv build dist

.venv/has-autoptx: pyproject.toml
	$(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	@touch $@

.venv/has-test .venv/has-dev: .venv/has-%: .venv/has-autoptx
	$(INSTALL) --editable '.[$*]'
	@touch $@

.venv/has-bindings-%: .venv/has-autoptx
	$(INSTALL) --no-deps --no-compile --upgrade --target .venv/bindings-$* 'cuda-bindings==$*.*'
	@touch $@

.venv/has-frameworks: .venv/has-autoptx
	$(INSTALL) --no-compile --upgrade --target .venv/frameworks $(FRAMEWORKS:%='%')
	@touch $@

.venv/has-ptxas: .venv/has-autoptx
	$(BIN)/python -c '$(HAS_PTXAS)' || $(INSTALL) 'nvidia-cuda-nvcc==13.0.*'
	@touch $@
