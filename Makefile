# Each target does all its own set-up. CONTRIBUTING.md lists them.

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install -q --disable-pip-version-check
BUILT := $(CURDIR)/build
CORE := $(shell find src -name '*.pyx' -o -name '*.pxd' -o -name '*.pxi' -o -name '*.h') src/pqpool/_policy.py
STUBBED := $(subst /,.,$(patsubst src/%.pyi,%,$(shell find src -name '*.pyi')))
DURATION ?= 600
WORKERS ?= 3

ifeq ($(shell uname),Darwin)
PG_CONFIG ?= $(shell brew --prefix)/opt/libpq/bin/pg_config
endif
export PYTHON PG_CONFIG
ifdef PGBOUNCER
export PATH := /tmp/pqpool-pgbouncer:$(PATH)
endif

.PHONY: demo test docs lint check coverage measure-coverage bench soak compliance wheel check-installs matrix pgbouncer asan fuzz clean

demo: $(VENV)/.built $(if $(DSN),,needs-server)
	@$(BIN)/python examples/demo.py

test: lint docs check

docs: $(VENV)/.group-docs
	PATH="$(abspath $(BIN)):$$PATH" NO_MKDOCS_2_WARNING=1 mkdocs build --strict

lint: $(VENV)/.built $(VENV)/.group-test $(VENV)/.group-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	@PATH="$(abspath $(BIN)):$$PATH" cython-lint $(filter %.pyx %.pxd %.pxi,$(CORE))
	$(BIN)/python scripts/check_layers.py
	$(BIN)/mypy src/pqpool
	$(BIN)/stubtest --mypy-config-file pyproject.toml --ignore-missing-stub $(STUBBED)

check: $(VENV)/.built $(VENV)/.group-test needs-server needs-postgis needs-pooler
	$(RUN) $(BIN)/python -m pytest -n $(WORKERS) $(ARGS)

# The compiler counts the lines of Cython, since a tracer would run Python inside the core's atomic sections.
coverage:
	PQPOOL_COVERAGE=1 sh scripts/in-a-copy.sh measure-coverage ARGS="$(ARGS)"

measure-coverage: $(VENV)/.built $(VENV)/.group-test $(VENV)/.group-coverage needs-server needs-postgis needs-pooler
	$(BIN)/python setup.py -q build_ext --inplace --force
	$(BIN)/python -m pytest -n $(WORKERS) --cov=src/pqpool --cov-report=json $(ARGS)
	@$(BIN)/python scripts/coverage_report.py

bench: $(VENV)/.built $(VENV)/.group-bench needs-server needs-pooler $(if $(PGBOUNCER),pgbouncer)
	$(BIN)/python -m bench $(ARGS)

soak: $(VENV)/.built needs-server needs-pooler $(if $(PGBOUNCER),pgbouncer)
	$(BIN)/python -m tests.soak $(DURATION) $(ARGS)

pgbouncer: needs-sources
	$(if $(filter-out 1.24,$(PGBOUNCER)),$(error PGBOUNCER takes only 1.24; for another, put it first on the PATH))
	sh vendor/build.sh pgbouncer /tmp/pqpool-pgbouncer

compliance: $(VENV)/.built $(VENV)/.group-test $(VENV)/.group-bench needs-server
	$(BIN)/python tests/compliance/run.py pqpool pqpool_async psycopg psycopg_async $(ARGS)
	$(BIN)/python tests/compliance/run_django.py
	$(BIN)/python tests/compliance/run_libraries.py

wheel: $(VENV)/.group-wheel needs-sources
	sh vendor/build.sh libpq $(BUILT)/libpq18
	PATH="$(abspath $(BIN)):$$PATH" sh scripts/wheel.sh $(BUILT)/libpq18

check-installs: wheel needs-server needs-pooler
	sh scripts/check-installs.sh

# make matrix [PYTHON=python3.14t] [LIBPQ=18] [SERVER=18] [PGBOUNCER=1.24]
matrix: $(if $(LIBPQ)$(SERVER),needs-sources) $(if $(PGBOUNCER),pgbouncer)
	$(if $(filter-out 18,$(LIBPQ) $(SERVER)),$(error LIBPQ and SERVER take only 18; for others set PG_CONFIG or PQPOOL_PG_BINDIR))
	$(if $(LIBPQ),sh vendor/build.sh libpq $(BUILT)/libpq18)
	$(if $(SERVER),sh vendor/build.sh server /tmp/pqpool-server18)
	$(if $(LIBPQ),PG_CONFIG=$(BUILT)/libpq18/bin/pg_config) $(if $(SERVER),PQPOOL_PG_BINDIR=/tmp/pqpool-server18/bin) \
		sh scripts/in-a-copy.sh check ARGS="$(ARGS)"

sanitized = CFLAGS="-O1 -g -fsanitize=address -fno-omit-frame-pointer $(1)" LDFLAGS=-fsanitize=address \
	sh scripts/in-a-copy.sh RUN="sh scripts/with-asan.sh" WORKERS=0

# Greenlets copy stacks, which the sanitizer would take for overruns. The fuzzer has none, and checks stacks too.
asan:
	$(call sanitized,--param asan-stack=0) check ARGS="$(ARGS)"

fuzz:
	FUZZ_ROUNDS=50000 $(call sanitized) check ARGS="tests/types/test_fuzz.py --timeout=0"

clean:
	rm -rf $(VENV) build dist wheelhouse src/*.egg-info $$(find src -name '*.so')

needs-%:
	@sh scripts/system-packages.sh $*

$(VENV)/.made: | needs-build
	$(PYTHON) -m venv $(VENV)
	$(PIP) 'pip>=25.1'
	@touch $@

.PRECIOUS: $(VENV)/.group-%
$(VENV)/.group-%: pyproject.toml $(VENV)/.made
	$(PIP) --group $*
	@touch $@

$(VENV)/.built: $(CORE) setup.py $(VENV)/.group-build
	@echo "Building pqpool, which takes about a minute"
	$(PIP) --no-build-isolation --no-deps -e .
	@touch $@
