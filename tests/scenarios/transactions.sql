-- # a transaction reads its own writes
BEGIN;
INSERT INTO t VALUES (-1, 1, 'one', 1);
INSERT INTO t SELECT id + 3000, k, v, n FROM t;
SELECT count(*), sum(id) FROM t;
b> SELECT count(*), sum(id) FROM t;
UPDATE t SET k = -k WHERE id % 3 = 0;
DELETE FROM t WHERE id % 5 = 0;
TABLE t;
b> TABLE t;
COMMIT;
b> TABLE t;

-- # rollback undoes every kind of write
BEGIN;
INSERT INTO t SELECT id + 3000, k, v, n FROM t;
UPDATE t SET v = 'changed' WHERE k < 5;
DELETE FROM t WHERE k = 7;
ROLLBACK;
TABLE t;
UPDATE t SET v = 'kept' WHERE k IN (4, 7);

-- # a failed statement leaves nothing
INSERT INTO t SELECT g, 1 / (g - 5000) FROM generate_series(1, 6000) g;  -- fails: 22012
UPDATE t SET k = 1 / (id - 2900);  -- fails: 22012
INSERT INTO t VALUES (0);

-- # savepoints nest
BEGIN;
INSERT INTO t SELECT g, 1 FROM generate_series(4001, 5000) g;
SAVEPOINT a;
INSERT INTO t SELECT g, 2 FROM generate_series(5001, 6000) g;
DELETE FROM t WHERE id % 2 = 0;
SAVEPOINT b;
INSERT INTO t SELECT g, 3 FROM generate_series(6001, 7000) g;
UPDATE t SET v = 'b' WHERE id % 3 = 0;
RELEASE b;
TABLE t;
ROLLBACK TO a;
TABLE t;
DELETE FROM t WHERE id % 4 = 0;
SAVEPOINT c;
INSERT INTO t SELECT g, 4 FROM generate_series(7001, 8000) g;
COMMIT;

-- # more subtransactions than a snapshot lists
BEGIN;
DO $$ BEGIN FOR i IN 1..100 LOOP BEGIN
    INSERT INTO t VALUES (-i);
    DELETE FROM t WHERE id = 1000 + i;
    IF i % 3 = 0 THEN RAISE EXCEPTION 'undo'; END IF;
EXCEPTION WHEN raise_exception THEN END; END LOOP; END $$;
b> BEGIN ISOLATION LEVEL REPEATABLE READ;
b> TABLE t;
COMMIT;
b> TABLE t;
b> COMMIT;

-- # a snapshot outlasts writes and vacuum
BEGIN ISOLATION LEVEL REPEATABLE READ;
SELECT count(*) FROM t;
b> INSERT INTO t SELECT id + 3000, k, v, n FROM t;
b> INSERT INTO t VALUES (0);
b> UPDATE t SET k = 99 WHERE id % 3 = 0;
b> DELETE FROM t WHERE id < 2500;
b> VACUUM (FREEZE, TRUNCATE false) t;
TABLE t;
SELECT count(*), sum(k), min(id), max(id) FROM t;
COMMIT;

-- # writers do not block each other
BEGIN;
b> BEGIN;
INSERT INTO t SELECT g FROM generate_series(4001, 7000) g;
b> INSERT INTO t SELECT g FROM generate_series(7001, 9000) g;
INSERT INTO t VALUES (-1);
b> INSERT INTO t VALUES (-2);
UPDATE t SET v = 'a' WHERE k = 1;
b> UPDATE t SET v = 'b' WHERE k = 2;
DELETE FROM t WHERE k = 3;
b> DELETE FROM t WHERE k = 4;
c> VACUUM (TRUNCATE false) t;
c> TABLE t;
b> COMMIT;
c> TABLE t;
ROLLBACK;

-- # a procedure commits and rolls back
DO $$ BEGIN FOR i IN 1..6 LOOP
    INSERT INTO t SELECT -g, i FROM generate_series(1, 600) g;
    IF i % 2 = 0 THEN COMMIT; ELSE ROLLBACK; END IF;
END LOOP; END $$;

-- # a prepared transaction commits
CREATE UNIQUE INDEX ON t (id);
BEGIN;
INSERT INTO t SELECT g FROM generate_series(4001, 5000) g;
DELETE FROM t WHERE id = 1500;
PREPARE TRANSACTION '{database}';
TABLE t;
b> UPDATE t SET k = 0 WHERE id = 1500;  -- waits
c> INSERT INTO t VALUES (4900);  -- waits
COMMIT PREPARED '{database}';
b> RESUME;
c> RESUME;  -- fails: 23505

-- # a prepared transaction rolls back
BEGIN;
INSERT INTO t SELECT g FROM generate_series(4001, 5000) g;
UPDATE t SET k = -1 WHERE id > 2000;
PREPARE TRANSACTION '{database}';
VACUUM (TRUNCATE false) t;
ROLLBACK PREPARED '{database}';

-- # truncate is transactional
BEGIN;
INSERT INTO t SELECT g FROM generate_series(4001, 5000) g;
SAVEPOINT s;
TRUNCATE t;
INSERT INTO t SELECT g FROM generate_series(1, 700) g;
TABLE t;
ROLLBACK TO s;
TABLE t;
TRUNCATE t;
INSERT INTO t SELECT g, 1 FROM generate_series(1, 700) g;
TABLE t;
TRUNCATE t;
INSERT INTO t SELECT g, 2 FROM generate_series(1, 900) g;
COMMIT;
b> TABLE t;

-- # drop is transactional
BEGIN;
INSERT INTO t SELECT g FROM generate_series(4001, 5000) g;
SAVEPOINT s;
DROP TABLE t;
ROLLBACK TO s;
CREATE TABLE gone AS TABLE t;
INSERT INTO gone TABLE t;
DROP TABLE gone;
COMMIT;

-- # another session's cache follows a rewrite
CREATE INDEX ON t (id);
b> SET enable_seqscan = off;
b> SELECT * FROM t WHERE id = 1500;
TRUNCATE t;
INSERT INTO t SELECT g, 1, 'new' FROM generate_series(1, 3000) g;
b> SELECT * FROM t WHERE id = 1500;
DELETE FROM t WHERE id < 1000;
VACUUM FULL t;
b> SELECT * FROM t WHERE id = 1500;
