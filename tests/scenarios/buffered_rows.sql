-- Rows past a statement's first few hundred wait in memory, with index entries already made.

-- # a duplicate among them is found
ALTER TABLE t ADD PRIMARY KEY (id);
INSERT INTO t SELECT CASE g WHEN 4900 THEN 4800 ELSE g END FROM generate_series(4001, 5000) g;  -- fails: 23505
INSERT INTO t SELECT g FROM generate_series(4001, 5000) g;

-- # another session's uniqueness check waits for them
ALTER TABLE t ADD PRIMARY KEY (id);
c> SELECT pg_advisory_lock(1);
INSERT INTO t SELECT g, CASE g WHEN 5000 THEN length(pg_advisory_xact_lock(1)::text) END FROM generate_series(4001, 5000) g;  -- waits
b> INSERT INTO t VALUES (4900);  -- waits
d> INSERT INTO t VALUES (4901) ON CONFLICT (id) DO UPDATE SET v = 'upserted' RETURNING *;  -- waits
c> SET enable_seqscan = off;
c> SELECT * FROM t WHERE id > 2990;
c> VACUUM (TRUNCATE false) t;
c> SELECT pg_advisory_unlock(1);
RESUME;
b> RESUME;  -- fails: 23505
d> RESUME;

-- # their keys are free after an abort
ALTER TABLE t ADD PRIMARY KEY (id);
c> SELECT pg_advisory_lock(1);
INSERT INTO t SELECT g, CASE g WHEN 5000 THEN 1 / length(pg_advisory_xact_lock(1)::text) END FROM generate_series(4001, 5000) g;  -- waits
b> INSERT INTO t VALUES (4900);  -- waits
c> SELECT pg_advisory_unlock(1);
RESUME;  -- fails: 22012
b> RESUME;
SET enable_seqscan = off;
SELECT * FROM t WHERE id > 2990;

-- # another session's exclusion check reads their values
CREATE TABLE booking (during int4range, x int, EXCLUDE USING gist (during WITH &&));
c> SELECT pg_advisory_lock(1);
INSERT INTO booking SELECT int4range(g * 2, g * 2 + 2), CASE g WHEN 1000 THEN length(pg_advisory_xact_lock(1)::text) END FROM generate_series(1, 1000) g;  -- waits
b> INSERT INTO booking VALUES ('[1801,1802)');  -- waits
c> SELECT pg_advisory_unlock(1);
RESUME;
b> RESUME;  -- fails: 23P01

-- # another session's check of a unique expression reads their values
CREATE UNIQUE INDEX ON t (lower(v));
c> SELECT pg_advisory_lock(1);
INSERT INTO t SELECT g, CASE g WHEN 5000 THEN length(pg_advisory_xact_lock(1)::text) END, 'V' || g FROM generate_series(4001, 5000) g;  -- waits
b> INSERT INTO t VALUES (0, 0, 'v4900') ON CONFLICT (lower(v)) DO UPDATE SET k = 1 RETURNING *;  -- waits
c> SELECT pg_advisory_unlock(1);
RESUME;
b> RESUME;

-- # a volatile function meets them
CREATE INDEX ON t (id);
CREATE FUNCTION seen(int) RETURNS bigint VOLATILE LANGUAGE sql AS 'SELECT count(*) FROM t WHERE id >= $1';
INSERT INTO t SELECT g, CASE WHEN g % 400 = 0 THEN seen(0) WHEN g % 333 = 0 THEN seen(g - 5) END FROM generate_series(4001, 6000) g;

-- # a trigger changes them
CREATE FUNCTION meddle() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    UPDATE t SET v = 'touched' WHERE id = NEW.id - 1;
    DELETE FROM t WHERE id = NEW.id - 2;
    RETURN NEW;
END $$;
CREATE TRIGGER meddle BEFORE INSERT ON t FOR EACH ROW WHEN (NEW.id % 450 = 0) EXECUTE FUNCTION meddle();
INSERT INTO t SELECT g FROM generate_series(4001, 6000) g;

-- # a foreign key refers to them
ALTER TABLE t ADD PRIMARY KEY (id), ADD parent int REFERENCES t;
INSERT INTO t (id, parent) SELECT g, least(g + 1, 5000) FROM generate_series(4001, 5000) g;
INSERT INTO t (id, parent) SELECT g, g + 1 FROM generate_series(6001, 7000) g;  -- fails: 23503

-- # an exception block discards only its own
CREATE FUNCTION attempt(int) RETURNS int LANGUAGE plpgsql AS $$ BEGIN
    INSERT INTO t SELECT -g, $1 FROM generate_series(1, 700) g;
    RETURN 1 / ($1 % 800);
EXCEPTION WHEN division_by_zero THEN RETURN -1; END $$;
INSERT INTO t SELECT g, CASE WHEN g % 400 = 0 THEN attempt(g) END FROM generate_series(4001, 6000) g;

-- # an exception block that read them does not take them along
CREATE FUNCTION peek() RETURNS int LANGUAGE plpgsql AS $$ DECLARE seen int; BEGIN
    SELECT count(*) INTO seen FROM t;
    RETURN seen / 0;
EXCEPTION WHEN division_by_zero THEN RETURN seen; END $$;
INSERT INTO t SELECT g, CASE WHEN g % 400 = 0 THEN peek() END FROM generate_series(4001, 6000) g;

-- # a cursor sees those from before it only
BEGIN;
INSERT INTO t SELECT g FROM generate_series(4001, 5000) g;
DECLARE c CURSOR FOR SELECT * FROM t ORDER BY id;
INSERT INTO t SELECT g FROM generate_series(5001, 6000) g;
DELETE FROM t WHERE id % 2 = 0;
FETCH ALL c;
COMMIT;

-- # parallel workers see them
SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0; SET min_parallel_table_scan_size = 0;
SET parallel_leader_participation = off;
BEGIN;
INSERT INTO t SELECT g, 1 FROM generate_series(4001, 6000) g;
DELETE FROM t WHERE id % 3 = 0;
SELECT k, count(*), var_samp(id) FROM t GROUP BY k;
SET LOCAL pgcolumnar.enable_custom_scan = off;
INSERT INTO t SELECT g, 2 FROM generate_series(6001, 7000) g;
SELECT k, count(*), var_samp(id) FROM t GROUP BY k;
CREATE TABLE copied AS SELECT * FROM t WHERE k < 5;
COMMIT;

-- # DDL in their transaction sees them
BEGIN;
INSERT INTO t SELECT g FROM generate_series(4001, 5000) g;
ALTER TABLE t ADD c int DEFAULT 7;
INSERT INTO t (id, c) SELECT g, 8 FROM generate_series(5001, 6000) g;
CREATE UNIQUE INDEX ON t (id);
INSERT INTO t SELECT g FROM generate_series(6001, 7000) g;
ALTER TABLE t ALTER k TYPE bigint;
INSERT INTO t SELECT g FROM generate_series(7001, 8000) g;
ANALYZE t;
SAVEPOINT s;
ALTER TABLE t ADD CHECK (id <> 7900);  -- fails: 23514
ROLLBACK TO s;
COMMIT;

-- # they are gone with a temporary table's rows
CREATE TEMP TABLE emptied (LIKE t) ON COMMIT DELETE ROWS;
INSERT INTO emptied TABLE t;
TABLE emptied;
BEGIN;
INSERT INTO emptied SELECT * FROM t WHERE k < 5;
CREATE TEMP TABLE dropped ON COMMIT DROP AS TABLE t;
INSERT INTO dropped TABLE t;
TABLE emptied;
COMMIT;
TABLE emptied;

-- # a deferred trigger writes them during commit
CREATE FUNCTION late() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    INSERT INTO t SELECT g, 1 FROM generate_series(4001, 5000) g;
    RETURN NULL;
END $$;
CREATE CONSTRAINT TRIGGER late AFTER DELETE ON t INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION late();
DELETE FROM t WHERE id = 1500;
b> TABLE t;
