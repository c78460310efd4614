"""Puts rows into each of the places where a columnar table keeps them, and checks a table from every side."""

from harness.cluster import Connection
from harness.twins import Twins

# tail: written by small statements. stripes: written by one large statement. packed: the tail after VACUUM.
LAYOUTS = ("tail", "stripes", "packed")
SMALL_STATEMENT_ROWS = 200
# So that a few thousand rows span several stripes and chunk groups.
SMALL_STRIPES = {"pgcolumnar.stripe_row_limit": 2000, "pgcolumnar.chunk_group_row_limit": 1000}


def fill(twins: Twins, layout: str, table: str, row_count: int, values: str) -> None:
    """Insert a row of `values`, which are expressions in g, for each g from 1 to `row_count`."""
    step = row_count if layout == "stripes" else SMALL_STATEMENT_ROWS
    for start in range(0, row_count, step):
        numbers = f"generate_series({start + 1}, {min(start + step, row_count)}) g"
        twins.run(f"INSERT INTO {table} SELECT {values} FROM {numbers}")
    if layout == "packed":
        twins.run(f"VACUUM {table}")


def check_structures(connection: Connection) -> None:
    """Check the columnar tables of the current schema, and that their B-trees hold every row."""
    connection.execute(
        """SELECT pgcolumnar.verify(c.oid) FROM pg_class c JOIN pg_am a ON a.oid = relam
           WHERE relnamespace = current_schema()::regnamespace AND relkind <> 'p' AND amname = 'pgcolumnar'"""
    )
    connection.execute("CREATE EXTENSION IF NOT EXISTS amcheck SCHEMA public")
    connection.execute(
        """SELECT bt_index_check(indexrelid, heapallindexed => true)
           FROM pg_index JOIN pg_class c ON c.oid = indexrelid JOIN pg_am a ON a.oid = relam
           WHERE relnamespace = current_schema()::regnamespace AND relkind = 'i'
             AND amname = 'btree' AND indisvalid"""
    )


def check_tables(twins: Twins) -> None:
    """Every table of the schema must equal its twin, before and after VACUUM."""
    names = twins.run(
        """SELECT oid::regclass FROM pg_class
           WHERE relnamespace = current_schema()::regnamespace AND relkind IN ('r', 'm') AND relispopulated"""
    )
    for (name,) in names:
        contents = f"TABLE {name}", f"SELECT count(*) FROM {name}"
        twins.run(*contents, f"VACUUM {name}", *contents)
    check_structures(twins.columnar)
