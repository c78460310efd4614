"""Private PostgreSQL servers with the extension, for the tests and the benchmarks."""
