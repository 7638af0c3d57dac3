# Every target sets up what it needs: Python packages in .venv, servers and a browser in .tools.
PYTHON ?= python3
BIN := .venv/bin
UV := $(shell grep '^uv==' requirements-dev.txt)
PYTEST := -m pytest --numprocesses=auto --maxprocesses=8 --ignore=tests/real $(ARGS)
HOSTS := $(patsubst tests/hosts/%/requirements.txt,%,$(wildcard tests/hosts/*/requirements.txt))

# Many tests start processes, and without bytecode each would compile the SDKs again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-hosts test-lowest test-real lint bench bench-real generate tools node real-server

demo: .venv/.demo
	@$(BIN)/otel-prune demo $(ARGS)

test: .venv/.dev tools
	$(BIN)/python $(PYTEST)

# Hosts that are heavy, or whose pins conflict, each have an environment. `make test-host-litellm` runs one.
test-hosts: $(HOSTS:%=test-host-%)

test-host-%: .venv-%/.ready
	.venv-$*/bin/python -m pytest tests/hosts/$* $(ARGS)

test-host-litellm_proxy: node

test-lowest: .venv/.uv tools
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv-lowest
	$(BIN)/uv pip install --quiet --python .venv-lowest -r requirements-dev.txt --overrides requirements-lowest.txt -e .
	.venv-lowest/bin/python $(PYTEST)

# In one process, because several tests judge each run of a task.
test-real: .venv/.dev real-server
	$(BIN)/python -m pytest tests/real $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/.dev tools
	$(BIN)/python -m tests.benchmarks.cost
	$(BIN)/python -m tests.benchmarks.soak
	$(BIN)/python -m tests.benchmarks.footprint
	$(BIN)/python -m tests.benchmarks.speed
	$(BIN)/python -m tests.benchmarks.dashboards

bench-real: .venv/.dev real-server .tools/smollm2.gguf
	$(BIN)/python -m tests.real.benchmark

generate: .venv/.dev
	$(BIN)/python -m otel_prune.tools.reference docs
	$(BIN)/python -m dashboards.generator

tools:
	tests/obtain-tools

node:
	tests/obtain-tools node

real-server: .tools/tiny.gguf
	tests/obtain-tools llama-server

# A failure does not stop make: without the model its tests skip, or fail under CI.
.tools/%.gguf: tests/real/make_model.py requirements-model.txt | .venv/.uv
	-$(BIN)/uv run --quiet --no-project --isolated --python $(BIN)/python \
		--with-requirements requirements-model.txt tests/real/make_model.py $@

.venv/.uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check $(UV)
	@touch $@

.venv/.demo: .venv/.uv pyproject.toml requirements-dev.txt
	$(BIN)/uv pip install --quiet --python .venv --constraints requirements-dev.txt -e '.[openai,otlp,prometheus]'
	@touch $@

.venv/.dev: .venv/.uv pyproject.toml requirements-dev.txt
	$(BIN)/uv pip install --quiet --python .venv -r requirements-dev.txt -e .
	@touch $@

.PRECIOUS: .venv-%/.ready
.venv-%/.ready: tests/hosts/%/requirements.txt pyproject.toml | .venv/.uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv-$*
	$(BIN)/uv pip install --quiet --python .venv-$* -r $< -e .
	@touch $@
