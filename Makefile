# Any Python can install uv, which then finds or downloads the version in .python-version.
BOOTSTRAP_PYTHON ?= python3
PYTHON ?= $(file < .python-version)
UV := .tools/bin/uv
BIN := .venv/bin
PROTOS := $(wildcard proto/paperwake/proto/v1/*.proto)

# $(call protoc,DIRECTORY) writes the generated code under DIRECTORY.
protoc = PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/python -m grpc_tools.protoc -Iproto \
	--python_out=$(1) --mypy_out=quiet:$(1) $(PROTOS) && \
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/python -m grpc_tools.protoc -Iproto \
	--grpc_python_out=$(1) --mypy_grpc_out=quiet:$(1) $(shell grep -l '^service' $(PROTOS))

.PHONY: install demo test soak bench lint format proto proto-check pin lock manifests wheel-check git-check
.DELETE_ON_ERROR:

install: .venv/.installed

demo: install
	$(BIN)/paperwake demo $(ARGS)

# The tests start hundreds of processes, which cache no bytecode under PYTHONDONTWRITEBYTECODE.
test: lint proto-check
	$(BIN)/python -m compileall -q shared services proto
	$(BIN)/pytest --numprocesses 2 --dist loadgroup --ignore tests/deploy $(ARGS)

soak: install
	$(BIN)/python -m tests.soak.run $(ARGS)

bench: install
	$(UV) run --locked --group bench python -m benchmarks.speed $(ARGS)

manifests: install
	$(BIN)/pytest tests/deploy $(ARGS)

wheel-check: | $(UV)
	rm -rf dist
	$(UV) build --quiet --python $(PYTHON)
	tests/package/run-demo $(UV) $(PYTHON) dist/*.whl

git-check: | $(UV)
	tests/package/run-demo $(UV) $(PYTHON) "git+file://$(CURDIR)@$$(git rev-parse HEAD)"

# The secrets of a deployment. An existing file is never replaced.
.env:
	@umask 077 && $(BOOTSTRAP_PYTHON) -c 'import secrets, sys; [print(f"{n}={secrets.token_hex(32)}") for n in sys.argv[1:]]' \
	REDIS_PASSWORD PAPERWAKE_API_KEY PAPERWAKE_SECRET > $@

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/mypy

format: install
	$(BIN)/ruff check --fix-only --quiet .
	$(BIN)/ruff format --quiet .

proto: install
	@$(call protoc,proto)

proto-check: install
	@fresh=$$(mktemp -d) && trap 'rm -r "$$fresh"' EXIT && $(call protoc,"$$fresh") && \
	diff -r -x '*.proto' -x __pycache__ -x py.typed "$$fresh" proto || \
	{ echo "The generated protobuf code is out of date: run make proto." >&2; exit 1; }

# Adds new external names to tests/contract/names. It never removes one.
pin: install
	$(BIN)/python -m tests.contract.pin

lock: $(UV)
	$(UV) lock

# Outside the checkout, where pyenv does not require the version in .python-version.
$(UV):
	cd / && $(BOOTSTRAP_PYTHON) -m venv "$(CURDIR)/.tools"
	.tools/bin/pip install --quiet uv==0.14.1

.venv/.installed: .python-version pyproject.toml uv.lock | $(UV)
	$(UV) sync --locked --quiet --compile-bytecode --python $(PYTHON)
	@touch $@
