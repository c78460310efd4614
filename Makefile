# PG=18 picks a PostgreSQL major, PG_CONFIG=... an installation; docs/development.md has the rest.
RUN := scripts/run
CARGO_FLAGS := --ignore-rust-version
OLD_PG := 15
NEW_PG := 18

.PHONY: test lint test-rust test-server test-upgrade install psql demo clean
.PHONY: bench bench-conditions bench-analytics bench-tpch bench-transactions bench-operations
.NOTPARALLEL:

test: lint test-rust test-server

lint:
	cargo fmt --all --check
	$(RUN) sh -c 'cargo clippy $(CARGO_FLAGS) --features pg$$PG --workspace --all-targets -- -D warnings'
	$(RUN) ruff format --check
	$(RUN) ruff check
	$(RUN) mypy

test-rust:
	$(RUN) cargo test $(CARGO_FLAGS) -p pgcolumnar-copy -p pgcolumnar-format -p pgcolumnar-engine

test-server:
	$(RUN) pytest $(ARGS)

# Each major's private installation gets its own build of the extension.
test-upgrade:
	PG=$(OLD_PG) PG_CONFIG= $(RUN) sh -c \
		'OLD_PG_CONFIG=$$(python -m harness pg-config) PG=$(NEW_PG) PG_CONFIG= $(RUN) pytest tests/upgrade'

install:
	PG_CONFIG="$${PG_CONFIG:-pg_config}" REQUIREMENTS= $(RUN) scripts/install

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

bench-transactions:
	@$(RUN) python -m bench.transactions $(ARGS)

bench-operations:
	@$(RUN) python -m bench.operations $(ARGS)

clean:
	$(RUN) python -m harness clean
	cargo clean
