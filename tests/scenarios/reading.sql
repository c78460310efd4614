-- # a cursor scrolls
CREATE TABLE ordered (id int);
INSERT INTO ordered SELECT generate_series(1, 5000);
INSERT INTO ordered VALUES (5001), (5002);
DELETE FROM ordered WHERE id % 7 = 0 OR id BETWEEN 2000 AND 4400;
BEGIN;
DECLARE c SCROLL CURSOR FOR SELECT id FROM ordered;
FETCH 300 FROM c;
FETCH BACKWARD 100 FROM c;
FETCH LAST FROM c;
FETCH BACKWARD 900 FROM c;
FETCH 5 FROM c;
FETCH ABSOLUTE 1700 FROM c;
FETCH ALL c;
FETCH BACKWARD ALL c;
FETCH NEXT FROM c;
COMMIT;

-- # a held cursor keeps its rows
BEGIN;
DECLARE c SCROLL CURSOR WITH HOLD FOR SELECT * FROM t ORDER BY id;
FETCH 10 FROM c;
DELETE FROM t WHERE k < 5;
COMMIT;
VACUUM t;
FETCH ALL c;

-- # tablesample
DELETE FROM t WHERE k = 1;
SELECT * FROM t TABLESAMPLE SYSTEM (100);
SELECT * FROM t TABLESAMPLE BERNOULLI (100);
SELECT count(*) FROM t TABLESAMPLE SYSTEM (0);
SELECT count(*) BETWEEN 1100 AND 1600, count(*) = count(DISTINCT id), min(k) FROM t TABLESAMPLE BERNOULLI (50) REPEATABLE (1);
SELECT id FROM t TABLESAMPLE SYSTEM (50) REPEATABLE (2) EXCEPT SELECT id FROM t TABLESAMPLE SYSTEM (50) REPEATABLE (2);

-- # system columns
SELECT count(DISTINCT ctid), min(tableoid::regclass::text), bool_and(xmax = 0) FROM t;
BEGIN;
INSERT INTO t SELECT -g FROM generate_series(1, 600) g RETURNING xmin = pg_current_xact_id()::xid, cmin;
INSERT INTO t VALUES (0) RETURNING cmin, tableoid::regclass;
SELECT id, cmin FROM t WHERE xmin = pg_current_xact_id()::xid;
DELETE FROM t WHERE id = 1500;
SELECT id FROM t WHERE id = 1501 FOR UPDATE;
b> SELECT id FROM t WHERE xmax <> 0;
COMMIT;

-- # TID scans
SELECT * FROM t WHERE ctid = (SELECT ctid FROM t WHERE id = 1500);
SELECT * FROM t WHERE ctid = ANY (ARRAY(SELECT ctid FROM t WHERE k = 3));
SELECT * FROM t WHERE ctid IN ('(4000000,1)', '(0,0)', '(0,60000)');
SELECT * FROM t WHERE ctid >= (SELECT ctid FROM t WHERE id = 1500) AND ctid <= (SELECT ctid FROM t WHERE id = 1500);
SELECT count(*) FROM t WHERE ctid > '(0,0)' AND ctid < '(4000000,0)';
DELETE FROM t WHERE ctid IN (SELECT ctid FROM t WHERE k = 3);

-- # row security
ALTER TABLE t ENABLE ROW LEVEL SECURITY;
CREATE POLICY odd ON t USING (k % 2 = 1);
GRANT ALL ON t TO pg_monitor;
SET ROLE pg_monitor;
SELECT count(*), min(k) FROM t WHERE 10 / k > 0;
UPDATE t SET k = 2 WHERE id = 1501;  -- fails: 42501
UPDATE t SET v = 'mine' WHERE id > 2000;
DELETE FROM t WHERE id < 1000;

-- # column privileges
GRANT SELECT (id, k), UPDATE (k) ON t TO pg_monitor;
SET ROLE pg_monitor;
SELECT count(*), sum(id) FROM t WHERE k = 1;
SELECT max(v) FROM t;  -- fails: 42501
SELECT count(*) FROM t WHERE n > 0;  -- fails: 42501
UPDATE t SET k = 0 WHERE id = 1500;
DELETE FROM t;  -- fails: 42501

-- # statistics counters
CREATE INDEX ON t (id);
b> BEGIN;
b> INSERT INTO t SELECT -g FROM generate_series(1, 600) g;
b> UPDATE t SET id = id + 5000 WHERE k = 1;
b> DELETE FROM t WHERE k = 2;
b> SET LOCAL enable_seqscan = off;
b> SELECT * FROM t WHERE id = 1500;
b> SELECT seq_scan, idx_scan, idx_tup_fetch, n_tup_ins, n_tup_upd, n_tup_del FROM pg_stat_xact_user_tables WHERE relid = 't'::regclass;
b> COMMIT;

-- # vacuum reports its counts (since 15)
INSERT INTO t SELECT -g FROM generate_series(1, 600) g;
UPDATE t SET id = id + 5000 WHERE k = 1;
DELETE FROM t WHERE k = 2;
SELECT pg_stat_force_next_flush();
VACUUM t;
SELECT n_live_tup, n_dead_tup, vacuum_count FROM pg_stat_user_tables WHERE relid = 't'::regclass;

-- # analyze
DELETE FROM t WHERE k = 1;
b> BEGIN;
b> INSERT INTO t SELECT -g FROM generate_series(1, 600) g;
ANALYZE t;
b> ROLLBACK;
SELECT reltuples FROM pg_class WHERE oid = 't'::regclass;
SELECT attname, null_frac, n_distinct, histogram_bounds::text FROM pg_stats WHERE schemaname = current_schema;

-- # copy to
DELETE FROM t WHERE k = 1;
COPY t TO STDOUT;
COPY t (v, id) TO STDOUT (FORMAT csv);
