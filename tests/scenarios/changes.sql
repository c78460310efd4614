-- # update and delete return their rows
UPDATE t SET k = k + 1, v = upper(v) WHERE id % 11 = 0 RETURNING *;
DELETE FROM t WHERE k = 3 OR v IS NULL RETURNING id, v, t;
INSERT INTO t SELECT -g, g FROM generate_series(1, 1000) g RETURNING *;
UPDATE t SET n = n * 2;
DELETE FROM t WHERE false;

-- # a table can be emptied and refilled
DELETE FROM t;
SELECT count(*), min(id) FROM t;
VACUUM t;
INSERT INTO t SELECT g FROM generate_series(1, 700) g;

-- # a statement does not see its own changes
CREATE INDEX ON t (id);
SET enable_seqscan = off;
UPDATE t SET id = id + 1000 WHERE id > 1000;
INSERT INTO t SELECT id + 1, k, v, n FROM t WHERE id > 2500;

-- # a join changes a row once
CREATE TABLE s USING heap AS SELECT g / 2 AS id FROM generate_series(2000, 5000) g;
UPDATE t SET k = k + 100 FROM s WHERE s.id = t.id RETURNING t.*;
DELETE FROM t USING s WHERE s.id = t.id + 500 RETURNING t.*;
UPDATE t SET v = other.v FROM t other WHERE other.id = t.id + 1;

-- # one row is updated many times
CREATE UNIQUE INDEX ON t (id);
DO $$ BEGIN FOR i IN 1..600 LOOP UPDATE t SET k = k + 1 WHERE id = 1500; END LOOP; END $$;
DO $$ BEGIN FOR i IN 1..600 LOOP UPDATE t SET k = k + 1 WHERE id = 1501; COMMIT; END LOOP; END $$;
SELECT * FROM t WHERE id IN (1500, 1501);

-- # merge (since 15)
CREATE TABLE s AS SELECT g AS id, g % 4 AS op FROM generate_series(2000, 4000) g;
MERGE INTO t USING s ON s.id = t.id
    WHEN MATCHED AND op = 0 THEN DELETE
    WHEN MATCHED AND op = 1 THEN DO NOTHING
    WHEN MATCHED THEN UPDATE SET k = -op
    WHEN NOT MATCHED THEN INSERT (id, v) VALUES (s.id, 'merged');
MERGE INTO t USING (VALUES (1500), (1500)) s (id) ON s.id = t.id WHEN MATCHED THEN UPDATE SET k = 1;  -- fails: 21000

-- # on conflict
ALTER TABLE t ADD PRIMARY KEY (id);
INSERT INTO t SELECT g / 2, -1 FROM generate_series(5000, 8000) g ON CONFLICT DO NOTHING RETURNING id;
INSERT INTO t SELECT g, -2 FROM generate_series(2500, 5000) g
    ON CONFLICT (id) DO UPDATE SET k = t.k + excluded.k WHERE t.id % 3 > 0 RETURNING *, xmax = 0;
INSERT INTO t VALUES (1500), (1500) ON CONFLICT (id) DO UPDATE SET k = 0;  -- fails: 21000
INSERT INTO t VALUES (9000), (9000) ON CONFLICT (id) DO UPDATE SET k = 0;  -- fails: 21000

-- # data-modifying CTEs
CREATE TABLE archive (LIKE t);
WITH moved AS (DELETE FROM t WHERE k < 4 RETURNING *) INSERT INTO archive TABLE moved;
WITH a AS (INSERT INTO t TABLE archive RETURNING id), b AS (UPDATE t SET k = -1 WHERE k < 6 RETURNING id)
    SELECT (SELECT count(*) FROM a), (SELECT count(*) FROM b), (SELECT count(*) FROM t);
WITH twice AS (UPDATE t SET k = 50 WHERE id = 1505) DELETE FROM t WHERE id = 1505;

-- # where current of
BEGIN;
DECLARE c CURSOR FOR SELECT * FROM t WHERE id = 1500;
FETCH c;
UPDATE t SET v = 'once' WHERE CURRENT OF c;
UPDATE t SET v = v || ' twice' WHERE CURRENT OF c RETURNING *;
DECLARE d CURSOR FOR SELECT id FROM t WHERE id BETWEEN 2000 AND 2005 ORDER BY id FOR UPDATE;
FETCH 2 FROM d;
DELETE FROM t WHERE CURRENT OF d RETURNING *;
DELETE FROM t WHERE CURRENT OF d;
COMMIT;

-- # rows move between partitions
CREATE TABLE p (LIKE t, PRIMARY KEY (id)) PARTITION BY RANGE (id);
CREATE TABLE p1 PARTITION OF p FOR VALUES FROM (0) TO (1000) USING heap;
CREATE TABLE p3 (n numeric, v text, k int, id int NOT NULL);
ALTER TABLE t ALTER id SET NOT NULL;
DELETE FROM t WHERE id < 1000;
ALTER TABLE p ATTACH PARTITION t FOR VALUES FROM (1000) TO (5000);
ALTER TABLE p ATTACH PARTITION p3 DEFAULT;
UPDATE p SET id = id - 1000 WHERE id < 1500 RETURNING tableoid::regclass, *;
UPDATE p SET id = id + 10000 WHERE k < 5 RETURNING tableoid::regclass, *;
BEGIN;
UPDATE p SET id = 20000 WHERE id = 2507;
b> UPDATE p SET k = 0 WHERE id = 2507;  -- waits
COMMIT;
b> RESUME;  -- fails: moved to another partition
