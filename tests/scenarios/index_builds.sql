-- # a build skips dead rows and keeps recently dead ones
INSERT INTO t SELECT id, -1 FROM t WHERE k = 1;
b> BEGIN ISOLATION LEVEL REPEATABLE READ;
b> SELECT 1;
DELETE FROM t WHERE k = -1;
BEGIN;
INSERT INTO t TABLE t;
ROLLBACK;
CREATE UNIQUE INDEX ON t (id);
b> SET enable_seqscan = off;
b> SELECT * FROM t WHERE id = 1501;
b> COMMIT;

-- # a concurrent build takes in what was written meanwhile
b> BEGIN;
b> INSERT INTO t SELECT -g FROM generate_series(1, 600) g;
CREATE UNIQUE INDEX CONCURRENTLY ON t (id);  -- waits
c> UPDATE t SET id = id + 5000 WHERE k = 1;
c> BEGIN;
c> DELETE FROM t WHERE k = 2;
b> COMMIT;
RESUME;  -- waits
c> COMMIT;
RESUME;
SET enable_seqscan = off;
SELECT * FROM t WHERE id > -1000;

-- # a concurrent build validates rows from its second phase
CREATE FUNCTION gated(int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN
    IF $1 = 2999 THEN PERFORM pg_advisory_xact_lock_shared(1); END IF;
    RETURN $1;
END $$;
b> SELECT pg_advisory_lock(1);
CREATE UNIQUE INDEX CONCURRENTLY ON t (gated(id));  -- waits
b> INSERT INTO t SELECT -g FROM generate_series(1, 600) g;
b> UPDATE t SET id = id + 5000 WHERE k = 1;
b> SELECT pg_advisory_unlock(1);
RESUME;
SET enable_seqscan = off;
SELECT * FROM t WHERE gated(id) > -1000;

-- # a concurrent build finds duplicates
CREATE UNIQUE INDEX CONCURRENTLY ON t (k);  -- fails: 23505

-- # reindex
ALTER TABLE t ADD PRIMARY KEY (id);
UPDATE t SET k = -1 WHERE k = 1;
REINDEX TABLE t;
DELETE FROM t WHERE k = 2;
REINDEX TABLE CONCURRENTLY t;

-- # a parallel build
ALTER TABLE t SET (parallel_workers = 2);
BEGIN;
INSERT INTO t SELECT -g FROM generate_series(1, 6000) g;
DELETE FROM t WHERE k = 2;
CREATE UNIQUE INDEX ON t (id);
COMMIT;
CREATE INDEX CONCURRENTLY ON t (v);
