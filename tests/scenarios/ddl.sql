-- # create table as, select into and materialized views
CREATE TABLE copied AS SELECT * FROM t WHERE k < 5;
SELECT id, v INTO selected FROM t;
CREATE TABLE empty AS TABLE t WITH NO DATA;
CREATE MATERIALIZED VIEW m AS SELECT id, k, v FROM t;
CREATE UNIQUE INDEX ON m (id);
UPDATE t SET k = -1 WHERE k = 1;
REFRESH MATERIALIZED VIEW m;
TABLE m;
DELETE FROM t WHERE k = 2;
UPDATE t SET v = 'new' WHERE k = 3;
REFRESH MATERIALIZED VIEW CONCURRENTLY m;

-- # the access method changes in both directions (since 15)
ALTER TABLE t ADD PRIMARY KEY (id);
DELETE FROM t WHERE k = 1;
ALTER TABLE t SET ACCESS METHOD heap;
TABLE t;
UPDATE t SET v = (SELECT string_agg(md5(g::text), '') FROM generate_series(1, 500) g) WHERE id IN (2, 1500);
ALTER TABLE t SET ACCESS METHOD {database};
INSERT INTO t VALUES (1500);  -- fails: 23505

-- # added columns read their missing value
ALTER TABLE t ADD a int, ADD b text DEFAULT 'fast', ADD c numeric NOT NULL DEFAULT 1.50;
INSERT INTO t (id, a, b) SELECT -g, g, NULL FROM generate_series(1, 600) g;
ALTER TABLE t ALTER b SET DEFAULT 'later';
UPDATE t SET a = 1 WHERE k = 1;
SELECT b, count(*), count(a), sum(c) FROM t WHERE b = 'fast' OR b IS NULL GROUP BY b;
CREATE INDEX ON t (b, c);
VACUUM t;
TABLE t;
VACUUM FULL t;

-- # dropped columns
ALTER TABLE t DROP v, DROP id;
INSERT INTO t SELECT g, g FROM generate_series(1, 600) g;
ALTER TABLE t ADD v int DEFAULT 3;
UPDATE t SET n = 0 WHERE k = 1;
SELECT t FROM t;
VACUUM t;
VACUUM FULL t;

-- # a table may have no columns
ALTER TABLE t DROP id, DROP k, DROP v, DROP n;
INSERT INTO t SELECT FROM generate_series(1, 600);
CREATE TABLE bare ();
INSERT INTO bare DEFAULT VALUES;
INSERT INTO bare SELECT FROM t;
ALTER TABLE bare ADD a int DEFAULT 1;

-- # columns change type
CREATE INDEX ON t (v);
ALTER TABLE t ALTER v TYPE varchar;
INSERT INTO t VALUES (0, 0, 'varchar');
ALTER TABLE t ALTER id TYPE oid, ALTER k TYPE text USING 'k' || k, ALTER n TYPE float8;
ALTER TABLE t ALTER v TYPE varchar(3);  -- fails: 22001
SELECT * FROM t WHERE v = 'v1500';

-- # a column changes type without a rewrite
UPDATE t SET k = -k WHERE id > 1000;
ALTER TABLE t ALTER k TYPE oid, ALTER v TYPE bpchar;
SELECT count(*), min(k), max(k) FROM t WHERE k > 100;
SELECT * FROM t WHERE v = 'v1500  ';

-- # generated and identity columns
ALTER TABLE t ADD doubled int GENERATED ALWAYS AS (id * 2) STORED;
UPDATE t SET id = -id WHERE k = 1;
INSERT INTO t SELECT g FROM generate_series(1, 600) g;
CREATE TABLE numbered (n bigint GENERATED ALWAYS AS IDENTITY, id int);
INSERT INTO numbered (id) SELECT id FROM t ORDER BY id;

-- # inheritance mixes with heap
CREATE TABLE on_heap (extra int DEFAULT 1) INHERITS (t) USING heap;
CREATE TABLE by_default (extra text DEFAULT 'x') INHERITS (t);
INSERT INTO on_heap SELECT * FROM ONLY t WHERE k = 1;
INSERT INTO by_default SELECT * FROM ONLY t WHERE k < 4;
UPDATE t SET n = 0 WHERE k = 1;
DELETE FROM t WHERE k = 2;
ANALYZE t;
SELECT tableoid::regclass, count(*), sum(n) FROM t GROUP BY 1;
SELECT b::t FROM by_default b WHERE id = 1501;

-- # temporary tables
CREATE TEMP TABLE scratch (LIKE t, PRIMARY KEY (id));
INSERT INTO scratch TABLE t;
UPDATE scratch SET k = -1 WHERE k = 1;
DELETE FROM scratch WHERE k = 2;
VACUUM ANALYZE scratch;
SELECT * FROM scratch WHERE id = 1501;
VACUUM FULL scratch;
TABLE scratch;
DISCARD TEMP;

-- # persistence changes
ALTER TABLE t ADD PRIMARY KEY (id), SET UNLOGGED;
UPDATE t SET k = -1 WHERE k = 1;
VACUUM t;
ALTER TABLE t SET LOGGED;

-- # tablespaces
SET allow_in_place_tablespaces = on;
CREATE TABLESPACE elsewhere_{database} LOCATION '';
DELETE FROM t WHERE k = 1;
BEGIN;
INSERT INTO t SELECT -g FROM generate_series(1, 600) g;
ALTER TABLE t SET TABLESPACE elsewhere_{database};
INSERT INTO t SELECT -g FROM generate_series(601, 1200) g;
COMMIT;
b> TABLE t;
BEGIN;
ALTER TABLE t SET TABLESPACE pg_default;
INSERT INTO t SELECT g, 1 FROM generate_series(1, 600) g;
TABLE t;
ROLLBACK;
INSERT INTO t SELECT g, 2 FROM generate_series(1, 600) g;
TABLE t;
ALTER TABLE t SET TABLESPACE pg_default;
DROP TABLESPACE elsewhere_{database};

-- # cluster orders the rows
CREATE INDEX by_key ON t (k, id DESC);
DELETE FROM t WHERE id % 4 = 0;
CLUSTER t USING by_key;
SELECT id FROM t ORDER BY ctid;
SET enable_sort = off;
UPDATE t SET k = 9 - k;
CLUSTER t;
SELECT id FROM t ORDER BY ctid;

-- # vacuum full keeps recently dead rows
ALTER TABLE t ADD PRIMARY KEY (id);
b> BEGIN ISOLATION LEVEL REPEATABLE READ;
b> SELECT 1;
DELETE FROM t WHERE k = 1;
UPDATE t SET v = 'new' WHERE k = 2;
INSERT INTO t SELECT -g FROM generate_series(1, 600) g;
VACUUM FULL t;
b> TABLE t;
b> UPDATE t SET k = 0 WHERE id = 1502;  -- fails: concurrent update

-- # cluster keeps its own transaction's changes apart
ALTER TABLE t ADD PRIMARY KEY (id);
BEGIN;
DELETE FROM t WHERE k = 1;
UPDATE t SET v = 'new' WHERE k = 2;
CLUSTER t USING t_pkey;
TABLE t;
COMMIT;

-- # external values are copied
CREATE TABLE source USING heap AS SELECT string_agg(md5(g::text), '') AS v, repeat('x', 100000) AS w FROM generate_series(1, 500) g;
INSERT INTO t (id, v) SELECT -g, CASE g % 400 WHEN 1 THEN v WHEN 2 THEN w END FROM source, generate_series(1, 900) g;
UPDATE t SET v = source.v FROM source WHERE id = 1500;
CREATE TABLE nested AS SELECT source, ARRAY[v, w] FROM source;
TRUNCATE source;
