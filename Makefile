PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --constraint constraints.txt
# On Linux, PyPI's torch brings gigabytes of CUDA, which serves nothing without a GPU. Set this empty to take PyPI's.
ifeq ($(shell uname -s)$(shell nvidia-smi --list-gpus 2>/dev/null | grep GPU),Linux)
TORCH_INDEX ?= https://download.pytorch.org/whl/cpu
endif

.PHONY: run test lint bench accuracy

run: .venv/.service
	$(BIN)/fitserve serve

test: .venv/.test
	$(BIN)/pytest --quiet --numprocesses 3 --dist loadfile

lint: .venv/.lint .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/hadolint Dockerfile

# The peers get the BLAS kernels that suit this processor. ONLY is a pattern of case names.
bench: .venv/.test .venv/.bench .venv/mlserver .venv/autogluon .venv/transformers
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python benchmarks/run.py '$(ONLY)'

# TABLES is a folder of real tables, laid out as benchmarks/accuracy.py says.
accuracy: .venv/.test .venv/.bench .venv/autogluon
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python benchmarks/accuracy.py '$(TABLES)' '$(ONLY)'

.venv/.service: pyproject.toml constraints.txt
	@$(PYTHON) scripts/check_platform.py
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(if $(TORCH_INDEX),$(INSTALL) --no-deps --index-url $(TORCH_INDEX) torch)
	$(INSTALL) --editable .
	touch $@

.venv/.%: .venv/.service
	$(INSTALL) --quiet --editable '.[$*]'
	touch $@

# MLServer needs older libraries than fitserve does, so it gets an environment of its own.
.venv/mlserver: | .venv/.service
	$(PYTHON) -m venv $@
	$@/bin/pip install --quiet --upgrade pip
	$@/bin/pip install --quiet mlserver==1.7.1 mlserver-sklearn==1.7.1 "$$(grep '^scikit-learn==' constraints.txt)"

.venv/autogluon: | .venv/.service
	$(PYTHON) -m venv $@
	$@/bin/pip install --quiet "$$(grep '^torch==' constraints.txt)" 'autogluon.tabular[lightgbm,catboost,xgboost,fastai]==1.6.3' \
		fastapi orjson 'uvicorn[standard]'

# sentence-transformers needs an older tokenizers than fitserve does.
.venv/transformers: | .venv/.service
	$(PYTHON) -m venv $@
	$@/bin/pip install --quiet "$$(grep '^torch==' constraints.txt)" sentence-transformers==6.3.0 pillow
