"""ClickBench on heap, pgcolumnar, DuckDB and ClickHouse, side by side."""
