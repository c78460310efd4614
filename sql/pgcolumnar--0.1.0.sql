\echo Use "CREATE EXTENSION pgcolumnar" to load this file. \quit

GRANT USAGE ON SCHEMA pgcolumnar TO PUBLIC;

CREATE FUNCTION pgcolumnar.handler(internal) RETURNS table_am_handler
    AS 'MODULE_PATHNAME', 'pgcolumnar_handler' LANGUAGE C;
COMMENT ON FUNCTION pgcolumnar.handler IS 'the callbacks of the pgcolumnar access method';

CREATE ACCESS METHOD pgcolumnar TYPE TABLE HANDLER pgcolumnar.handler;
COMMENT ON ACCESS METHOD pgcolumnar IS 'column store that behaves like a heap table';

CREATE FUNCTION pgcolumnar.is_single_row(row_count bigint) RETURNS boolean
    AS 'MODULE_PATHNAME', 'is_single_row_wrapper' LANGUAGE C STABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION pgcolumnar.is_single_row IS 'checks the row count of a scalar subquery that became a join';

-- Options

CREATE TABLE pgcolumnar.options (
    table_name regclass PRIMARY KEY,
    row_type regtype NOT NULL,
    compression text,
    compression_level integer,
    stripe_row_limit integer,
    chunk_group_row_limit integer,
    sort_by name[]
) USING heap;
COMMENT ON TABLE pgcolumnar.options IS 'the options that have been set on columnar and partitioned tables';
GRANT SELECT ON pgcolumnar.options TO PUBLIC;
SELECT pg_catalog.pg_extension_config_dump(
    'pgcolumnar.options',
    $$WHERE EXISTS (
        SELECT FROM pg_catalog.pg_class
        WHERE oid = table_name AND reltype = row_type AND relpersistence <> 't')$$);

CREATE FUNCTION pgcolumnar.set_options(
    table_name regclass,
    compression text DEFAULT NULL,
    compression_level integer DEFAULT NULL,
    stripe_row_limit integer DEFAULT NULL,
    chunk_group_row_limit integer DEFAULT NULL,
    sort_by name[] DEFAULT NULL
) RETURNS void AS 'MODULE_PATHNAME', 'set_options_wrapper' LANGUAGE C;
COMMENT ON FUNCTION pgcolumnar.set_options IS 'set how a table or its partitions store the rows written from now on';

CREATE FUNCTION pgcolumnar.reset_options(
    table_name regclass,
    compression boolean DEFAULT NULL,
    compression_level boolean DEFAULT NULL,
    stripe_row_limit boolean DEFAULT NULL,
    chunk_group_row_limit boolean DEFAULT NULL,
    sort_by boolean DEFAULT NULL
) RETURNS void AS 'MODULE_PATHNAME', 'reset_options_wrapper' LANGUAGE C;
COMMENT ON FUNCTION pgcolumnar.reset_options IS 'return the named options of a table, or all, to their defaults';

-- Maintenance

CREATE FUNCTION pgcolumnar.alter_table_set_access_method(table_name regclass, method text) RETURNS void
    AS 'MODULE_PATHNAME', 'alter_table_set_access_method_wrapper' LANGUAGE C;
COMMENT ON FUNCTION pgcolumnar.alter_table_set_access_method IS 'convert a table or its partitions between heap and pgcolumnar';

CREATE FUNCTION pgcolumnar.vacuum(table_name regclass) RETURNS void
    AS 'MODULE_PATHNAME', 'vacuum_wrapper' LANGUAGE C;
COMMENT ON FUNCTION pgcolumnar.vacuum IS 'rewrite every stripe of a table or its partitions, in the order of sort_by if that is set';

-- Every name is qualified, as a search_path of the function's own would also apply to the tables' index expressions.
CREATE FUNCTION pgcolumnar.vacuum_full(schema_name regnamespace DEFAULT 'public'::text::regnamespace) RETURNS void
    LANGUAGE plpgsql AS $$
BEGIN
    IF schema_name IS NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = 'schema must not be null';
    END IF;
    PERFORM pgcolumnar.vacuum(tables.oid)
    FROM (
        SELECT class.oid
        FROM pg_catalog.pg_class AS class
        JOIN pg_catalog.pg_am AS method ON method.oid OPERATOR(pg_catalog.=) class.relam
        WHERE class.relnamespace OPERATOR(pg_catalog.=) schema_name::pg_catalog.oid
            AND class.relkind OPERATOR(pg_catalog.<>) 'p' AND method.amname OPERATOR(pg_catalog.=) 'pgcolumnar'
        ORDER BY class.oid
    ) AS tables;
END
$$;
COMMENT ON FUNCTION pgcolumnar.vacuum_full IS 'run pgcolumnar.vacuum on each columnar table of a schema';

CREATE FUNCTION pgcolumnar.verify(table_name regclass) RETURNS void
    AS 'MODULE_PATHNAME', 'verify_wrapper' LANGUAGE C;
COMMENT ON FUNCTION pgcolumnar.verify IS 'read all of a table or its partitions, and raise an error that names the first damaged block';

-- Inspection

CREATE FUNCTION pgcolumnar.get_storage_id(table_name regclass) RETURNS bigint
    AS 'MODULE_PATHNAME', 'get_storage_id_wrapper' LANGUAGE C STRICT;
COMMENT ON FUNCTION pgcolumnar.get_storage_id IS 'a random number that changes whenever the table gets a new file';

CREATE FUNCTION pgcolumnar.stats(table_name regclass)
    RETURNS TABLE (
        table_name regclass, kind text, first_row bigint, row_count bigint, deleted_row_count bigint, size_bytes bigint
    )
    AS 'MODULE_PATHNAME', 'stats_wrapper' LANGUAGE C STRICT;
COMMENT ON FUNCTION pgcolumnar.stats IS 'the rows and bytes of each stripe, and of each stretch of the tail';

CREATE FUNCTION pgcolumnar.column_sizes(table_name regclass)
    RETURNS TABLE (column_name text, encodings text[], raw_bytes bigint, stored_bytes bigint)
    AS 'MODULE_PATHNAME', 'column_sizes_wrapper' LANGUAGE C STRICT;
COMMENT ON FUNCTION pgcolumnar.column_sizes IS 'the encodings and bytes of each column in the stripes of a table or its partitions';

-- The conditions are in a CASE, because a WHERE clause may be tested after the call.
CREATE VIEW pgcolumnar.column_stats AS
SELECT class.oid::regclass AS table_name, sizes.*
FROM pg_catalog.pg_class AS class
JOIN pg_catalog.pg_am AS method ON method.oid = class.relam AND method.amname = 'pgcolumnar'
CROSS JOIN LATERAL pgcolumnar.column_sizes(CASE
    WHEN class.relam = method.oid AND class.relkind <> 'p'
        AND NOT pg_catalog.pg_is_other_temp_schema(class.relnamespace)
        AND pg_catalog.has_table_privilege(class.oid, 'SELECT')
        AND NOT pg_catalog.row_security_active(class.oid)
    THEN class.oid END) AS sizes;
COMMENT ON VIEW pgcolumnar.column_stats IS 'the encodings and bytes of each column of the columnar tables that you can read';
GRANT SELECT ON pgcolumnar.column_stats TO PUBLIC;

-- Files

CREATE FUNCTION pgcolumnar.import_parquet(table_name regclass, path text) RETURNS bigint
    AS 'MODULE_PATHNAME', 'import_parquet_wrapper' LANGUAGE C;
COMMENT ON FUNCTION pgcolumnar.import_parquet IS 'add the rows of Parquet files to a table, and count them';

CREATE FUNCTION pgcolumnar.import_arrow(table_name regclass, path text) RETURNS bigint
    AS 'MODULE_PATHNAME', 'import_arrow_wrapper' LANGUAGE C;
COMMENT ON FUNCTION pgcolumnar.import_arrow IS 'add the rows of Arrow IPC files or streams to a table, and count them';

CREATE FUNCTION pgcolumnar.export_parquet(
    table_name regclass,
    path text,
    row_group_size bigint DEFAULT NULL,
    compression text DEFAULT NULL,
    partition_by text[] DEFAULT NULL
) RETURNS bigint AS 'MODULE_PATHNAME', 'export_parquet_wrapper' LANGUAGE C;
COMMENT ON FUNCTION pgcolumnar.export_parquet IS 'write the rows of a table as Parquet, and count them';

CREATE FUNCTION pgcolumnar.export_arrow(
    table_name regclass,
    path text,
    row_group_size bigint DEFAULT NULL,
    compression text DEFAULT NULL,
    partition_by text[] DEFAULT NULL
) RETURNS bigint AS 'MODULE_PATHNAME', 'export_arrow_wrapper' LANGUAGE C;
COMMENT ON FUNCTION pgcolumnar.export_arrow IS 'write the rows of a table as Arrow IPC, and count them';

CREATE FUNCTION pgcolumnar.parquet_schema(path text)
    RETURNS TABLE (column_name text, data_type text, nullable boolean)
    AS 'MODULE_PATHNAME', 'parquet_schema_wrapper' LANGUAGE C;
COMMENT ON FUNCTION pgcolumnar.parquet_schema IS 'the columns of Parquet files, from their footers';

CREATE FUNCTION pgcolumnar.read_parquet(path text) RETURNS SETOF record
    AS 'MODULE_PATHNAME', 'read_parquet_wrapper' LANGUAGE C;
COMMENT ON FUNCTION pgcolumnar.read_parquet IS 'the rows of Parquet files, with the columns that the call defines';

CREATE FUNCTION pgcolumnar.parquet_handler() RETURNS fdw_handler
    AS 'MODULE_PATHNAME', 'parquet_handler_wrapper' LANGUAGE C;
COMMENT ON FUNCTION pgcolumnar.parquet_handler IS 'the callbacks of the pgcolumnar_parquet foreign-data wrapper';

CREATE FUNCTION pgcolumnar.parquet_validator(options text[], catalog oid) RETURNS void
    AS 'MODULE_PATHNAME', 'parquet_validator_wrapper' LANGUAGE C STRICT;
COMMENT ON FUNCTION pgcolumnar.parquet_validator IS 'check the options of a Parquet foreign table';

CREATE FOREIGN DATA WRAPPER pgcolumnar_parquet
    HANDLER pgcolumnar.parquet_handler VALIDATOR pgcolumnar.parquet_validator;
COMMENT ON FOREIGN DATA WRAPPER pgcolumnar_parquet IS 'query Parquet files in place';
