name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    name: PostgreSQL ${{ matrix.pg }} on ${{ matrix.runner }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04]
        pg: [13, 14, 15, 16, 17, 18, 19]
        include:
          - { runner: ubuntu-24.04-arm, pg: 18 }
    env:
      PG: ${{ matrix.pg }}
    steps:
      - uses: actions/checkout@v4
      - name: Install PostgreSQL and Rust
        run: |
          sudo apt-get update
          sudo apt-get install --yes postgresql-common
          sudo /usr/share/postgresql-common/pgdg/apt.postgresql.org.sh -y -v "$PG"
          sudo apt-get install --yes "postgresql-$PG" "postgresql-server-dev-$PG" libclang-dev clang
          rustup update stable
      - run: make test
      - if: matrix.pg == 18
        run: make test-dbt test-upgrade OLD_PG=15 NEW_PG=18
      - run: make package PG_CONFIG="/usr/lib/postgresql/$PG/bin/pg_config"
      - name: Install the package, and run the README's SQL on it
        run: |
          sudo apt-get install --yes ./target/package/*.deb
          awk '/^```/ { is_sql = /sql/; next } is_sql' README.md | pg_virtualenv -v "$PG" psql --set ON_ERROR_STOP=1
      - uses: actions/upload-artifact@v4
        with:
          name: pgcolumnar-pg${{ matrix.pg }}-${{ runner.arch }}
          path: target/package
