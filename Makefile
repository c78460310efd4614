# PG=18 picks a PostgreSQL major, PG_CONFIG=... an installation; docs/development.md has the rest.
RUN := scripts/run
CARGO_FLAGS := --ignore-rust-version
MAJORS := 13 14 15 16 17 18 19
OLD_PG := 15
NEW_PG := 18

.PHONY: test test-all lint clippy test-rust test-server test-upgrade test-dbt install package psql demo clean
.PHONY: bench bench-loading bench-conditions bench-analytics bench-tpch bench-files bench-transactions bench-operations
.NOTPARALLEL:

test: lint test-rust test-server

test-all: lint test-rust
	for major in $(MAJORS); do $(MAKE) clippy test-server PG=$$major PG_CONFIG= || exit; done

clippy:
	$(RUN) sh -c 'cargo clippy $(CARGO_FLAGS) --features pg$$PG --workspace --all-targets -- -D warnings'

lint: clippy
	cargo fmt --all --check
	$(RUN) ruff format --check
	$(RUN) ruff check
	$(RUN) mypy

# The whole workspace, so that dependencies get the same features as for the extension, and are built once.
test-rust:
	$(RUN) sh -c 'cargo test $(CARGO_FLAGS) --features pg$$PG --workspace'

test-server:
	$(RUN) pytest --numprocesses=2 --dist=loadfile $(ARGS)

# Each major's private installation gets its own build of the extension.
test-upgrade:
	PG=$(OLD_PG) PG_CONFIG= $(RUN) sh -c \
		'OLD_PG_CONFIG=$$(python -m harness pg-config) PG=$(NEW_PG) PG_CONFIG= $(RUN) pytest tests/upgrade'

test-dbt:
	REQUIREMENTS=tests/dbt/requirements.txt $(RUN) pytest tests/dbt

install:
	PG_CONFIG="$${PG_CONFIG:-pg_config}" REQUIREMENTS= $(RUN) scripts/install

package:
	PG_CONFIG="$${PG_CONFIG:-pg_config}" REQUIREMENTS= $(RUN) scripts/package

psql:
	@$(RUN) python -m harness psql $(ARGS)

demo:
	@$(RUN) python -m bench.demo $(ARGS)

bench:
	@REQUIREMENTS=bench/requirements.txt $(RUN) python -m bench.clickbench $(ARGS)

bench-conditions:
	@REQUIREMENTS=bench/requirements.txt $(RUN) python -m bench.clickbench.conditions $(ARGS)

bench-analytics:
	@REQUIREMENTS=bench/requirements.txt $(RUN) python -m bench.analytics $(ARGS)

bench-tpch:
	@REQUIREMENTS=bench/requirements.txt $(RUN) python -m bench.tpch $(ARGS)

bench-files:
	@REQUIREMENTS=bench/requirements.txt $(RUN) python -m bench.files $(ARGS)

bench-loading:
	@REQUIREMENTS=bench/requirements.txt $(RUN) python -m bench.loading $(ARGS)

bench-transactions:
	@$(RUN) python -m bench.transactions $(ARGS)

bench-operations:
	@$(RUN) python -m bench.operations $(ARGS)

clean:
	$(RUN) python -m harness clean
	cargo clean
