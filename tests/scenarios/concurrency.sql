-- # read committed re-checks the newest version
BEGIN;
UPDATE t SET k = 100 WHERE id = 1500;
UPDATE t SET k = 200 WHERE id = 1500;
UPDATE t SET k = 1 WHERE id = 1510;
DELETE FROM t WHERE id = 1520;
b> UPDATE t SET k = k + 2 WHERE id BETWEEN 1500 AND 1530 AND k % 10 = 0 RETURNING *;  -- waits
COMMIT;
b> RESUME;

-- # a waiter goes on after a rollback
BEGIN;
DELETE FROM t WHERE id > 1000;
b> DELETE FROM t WHERE id = 1500 RETURNING *;  -- waits
c> SELECT * FROM t WHERE id = 2500 FOR UPDATE;  -- waits
ROLLBACK;
b> RESUME;
c> RESUME;

-- # a waiter follows a bulk update
BEGIN;
UPDATE t SET k = k + 10;
b> UPDATE t SET k = k + 100 WHERE id = 2500 RETURNING *;  -- waits
c> SELECT * FROM t WHERE id = 1500 FOR SHARE;  -- waits
COMMIT;
b> RESUME;
c> RESUME;

-- # a re-check fetches the other tables of a join
CREATE TABLE s AS SELECT id, id * 2 AS bonus FROM t;
BEGIN;
UPDATE t SET k = 50 WHERE id = 1500;
b> UPDATE t SET k = k + bonus FROM s WHERE s.id = t.id AND t.id BETWEEN 1499 AND 1501 RETURNING *;  -- waits
COMMIT;
b> RESUME;

-- # a re-check fetches the source of a merge (since 15)
CREATE TABLE s AS SELECT id FROM t;
BEGIN;
UPDATE t SET k = 60 WHERE id = 1500;
b> MERGE INTO t USING s ON s.id = t.id AND s.id = 1500 WHEN MATCHED AND k = 60 THEN UPDATE SET v = 'seen' WHEN MATCHED THEN DELETE;  -- waits
COMMIT;
b> RESUME;

-- # no waiter's update is lost
BEGIN;
UPDATE t SET k = k + 1 WHERE id = 1500;
b> UPDATE t SET k = k + 10 WHERE id = 1500;  -- waits
c> UPDATE t SET k = k + 100 WHERE id = 1500;  -- waits
COMMIT;
b> RESUME;
c> RESUME;

-- # skip locked and nowait
BEGIN;
SELECT id FROM t WHERE id > 1500 ORDER BY id LIMIT 3 FOR UPDATE SKIP LOCKED;
b> SELECT id FROM t WHERE id > 1500 ORDER BY id LIMIT 3 FOR UPDATE SKIP LOCKED;
b> SELECT id FROM t WHERE id = 1501 FOR SHARE NOWAIT;  -- fails: 55P03
COMMIT;

-- # a shared lock lasts until its last holder ends
BEGIN;
SELECT * FROM t WHERE id = 1500 FOR SHARE;
b> BEGIN;
b> SELECT * FROM t WHERE id = 1500 FOR SHARE;
c> VACUUM (FREEZE, TRUNCATE false) t;
c> DELETE FROM t WHERE id = 1500;  -- waits
COMMIT;
c> RESUME;  -- waits
b> UPDATE t SET k = -1 WHERE id = 1500;
b> COMMIT;
c> RESUME;

-- # a key share lock follows the row to its new version
ALTER TABLE t ADD PRIMARY KEY (id);
BEGIN;
SELECT * FROM t WHERE id = 1500 FOR KEY SHARE;
b> UPDATE t SET k = -1 WHERE id = 1500;
b> UPDATE t SET id = id, k = -2 WHERE id = 1500;
b> DELETE FROM t WHERE id = 1500;  -- waits
COMMIT;
b> RESUME;

-- # a key share lock reaches a version that is not yet committed
ALTER TABLE t ADD PRIMARY KEY (id);
b> BEGIN;
b> UPDATE t SET k = -1 WHERE id > 1000;
BEGIN;
SELECT * FROM t WHERE id = 2500 FOR KEY SHARE;
b> COMMIT;
b> UPDATE t SET id = 0 WHERE id = 2500;  -- waits
COMMIT;
b> RESUME;

-- # rolling back to a savepoint restores the weaker lock
BEGIN;
SELECT * FROM t WHERE id = 1500 FOR SHARE;
SAVEPOINT s;
DELETE FROM t WHERE id = 1500;
b> SELECT * FROM t WHERE id = 1500 FOR SHARE;  -- waits
ROLLBACK TO s;
b> RESUME;
b> SELECT * FROM t WHERE id = 1500 FOR UPDATE NOWAIT;  -- fails: 55P03
COMMIT;

-- # a deadlock is detected
SET deadlock_timeout = '1min';
b> SET deadlock_timeout = '1ms';
BEGIN;
b> BEGIN;
UPDATE t SET k = -1 WHERE id = 1500;
b> UPDATE t SET k = -2 WHERE id = 2500;
UPDATE t SET k = -1 WHERE id = 2500;  -- waits
b> UPDATE t SET k = -2 WHERE id = 1500;  -- fails: 40P01
RESUME;
COMMIT;

-- # repeatable read refuses changed rows
ALTER TABLE t ADD PRIMARY KEY (id);
BEGIN ISOLATION LEVEL REPEATABLE READ;
SELECT count(*) FROM t;
SAVEPOINT s;
b> UPDATE t SET k = -1 WHERE id = 1500;
b> DELETE FROM t WHERE id = 1501;
b> INSERT INTO t VALUES (4000);
b> SELECT * FROM t WHERE id = 1502 FOR UPDATE;
UPDATE t SET k = 0 WHERE id = 1500;  -- fails: concurrent update
ROLLBACK TO s;
DELETE FROM t WHERE id = 1501;  -- fails: concurrent delete
ROLLBACK TO s;
SELECT * FROM t WHERE id = 1500 FOR SHARE;  -- fails: 40001
ROLLBACK TO s;
INSERT INTO t VALUES (4000) ON CONFLICT DO NOTHING;  -- fails: 40001
ROLLBACK TO s;
UPDATE t SET k = 0 WHERE id = 1502;
COMMIT;

-- # serializable finds write skew under an aggregate
BEGIN ISOLATION LEVEL SERIALIZABLE;
b> BEGIN ISOLATION LEVEL SERIALIZABLE;
SELECT count(*) FROM t;
b> SELECT count(*) FROM t;
DELETE FROM t WHERE id = 1500;
b> DELETE FROM t WHERE id = 2500;
COMMIT;
b> COMMIT;  -- fails: 40001

-- # serializable finds a phantom where every stripe was skipped
BEGIN ISOLATION LEVEL SERIALIZABLE;
b> BEGIN ISOLATION LEVEL SERIALIZABLE;
SELECT * FROM t WHERE id > 9000;
b> SELECT * FROM t WHERE id < 0;
INSERT INTO t SELECT -g FROM generate_series(1, 1000) g;
b> INSERT INTO t VALUES (9001);
COMMIT;
b> COMMIT;  -- fails: 40001

-- # serializable finds writes that came before the read
BEGIN ISOLATION LEVEL SERIALIZABLE;
b> BEGIN ISOLATION LEVEL SERIALIZABLE;
INSERT INTO t SELECT -g FROM generate_series(1, 1000) g;
b> INSERT INTO t SELECT g FROM generate_series(9001, 10000) g;
SELECT count(*) FROM t WHERE id > 9900;
b> SELECT count(*) FROM t WHERE id < -900;
COMMIT;
b> COMMIT;  -- fails: 40001

-- # serializable finds a read in the middle of a load
c> SELECT pg_advisory_lock(1);
CREATE TABLE s (id int);
BEGIN ISOLATION LEVEL SERIALIZABLE;
b> BEGIN ISOLATION LEVEL SERIALIZABLE;
TABLE s;
INSERT INTO t SELECT g, CASE g WHEN 4900 THEN length(pg_advisory_xact_lock(1)::text) END FROM generate_series(4001, 5000) g;  -- waits
b> SELECT count(*) FROM t WHERE id = 4800;
b> INSERT INTO s VALUES (1);
c> SELECT pg_advisory_unlock(1);
RESUME;
COMMIT;
b> COMMIT;  -- fails: 40001

-- # serializable lets distant keys pass
ALTER TABLE t ADD PRIMARY KEY (id);
SET enable_seqscan = off;
b> SET enable_seqscan = off;
BEGIN ISOLATION LEVEL SERIALIZABLE;
b> BEGIN ISOLATION LEVEL SERIALIZABLE;
SELECT * FROM t WHERE id = 500;
b> SELECT * FROM t WHERE id = 1900;
UPDATE t SET k = -1 WHERE id = 500;
b> UPDATE t SET k = -1 WHERE id = 1900;
COMMIT;
b> COMMIT;

-- # upserts of one key wait for each other
ALTER TABLE t ADD PRIMARY KEY (id);
BEGIN;
INSERT INTO t VALUES (0, 1), (1500, 1) ON CONFLICT (id) DO UPDATE SET k = t.k + 1;
b> INSERT INTO t VALUES (0, 1) ON CONFLICT (id) DO UPDATE SET k = t.k + 1 RETURNING *;  -- waits
c> INSERT INTO t VALUES (1500, 1) ON CONFLICT (id) DO UPDATE SET k = t.k + 1 RETURNING *;  -- waits
COMMIT;
b> RESUME;
c> RESUME;

-- # an insert waits for the delete of its key
ALTER TABLE t ADD PRIMARY KEY (id);
BEGIN;
DELETE FROM t WHERE id = 1500;
b> INSERT INTO t VALUES (1500);  -- waits
ROLLBACK;
b> RESUME;  -- fails: 23505
BEGIN;
DELETE FROM t WHERE id = 1500;
b> INSERT INTO t VALUES (1500);  -- waits
COMMIT;
b> RESUME;

-- # an open scan outlasts packing and page reuse
BEGIN;
DECLARE c CURSOR FOR SELECT id * 0 FROM t;
FETCH 500 FROM c;
b> DELETE FROM t WHERE k > 1;
b> VACUUM (TRUNCATE false) t;
b> INSERT INTO t SELECT NULL, g, md5(g::text) FROM generate_series(1, 5000) g;
b> VACUUM (TRUNCATE false) t;
b> INSERT INTO t SELECT NULL, g, md5(g::text) FROM generate_series(1, 5000) g;
FETCH ALL c;
COMMIT;
