-- The history of the table whose file is v1.pgcn.gz. Neither may change once the format is frozen.
-- A blank line separates two steps.

CREATE TABLE {table} (
    id int, constant int2, packed int4, patched int8, sparse int4, runs int8, codes int8, multiples int8,
    rising int8, curved int8, cents float8, noisy float8, flipping float8, single float4, price numeric,
    odd_price numeric, flag bool, day date, token uuid, path text, phrase text, essay text, document text,
    gone text
) USING {method}

CREATE OR REPLACE FUNCTION dice(seed int, salt int, bits int) RETURNS int8 LANGUAGE sql
RETURNS NULL ON NULL INPUT AS $$ SELECT (('x' || md5(seed || ' ' || salt))::bit(64) >> (64 - bits))::int8 $$

CREATE OR REPLACE FUNCTION words(seed int, count int, vocabulary int) RETURNS text LANGUAGE sql AS $$
    SELECT string_agg(translate(left(md5((dice(seed, i, 20) % vocabulary)::text), 9), '0123', 'aeiя'), ' ' ORDER BY i)
    FROM generate_series(1, count) i $$

CREATE OR REPLACE FUNCTION rows_from(low int, high int) RETURNS TABLE (
    id int, constant int2, packed int4, patched int8, sparse int4, runs int8, codes int8, multiples int8,
    rising int8, curved int8, cents float8, noisy float8, flipping float8, single float4, price numeric,
    odd_price numeric, flag bool, day date, token uuid, path text, phrase text, essay text, document text,
    gone text
) LANGUAGE sql AS $$
    SELECT g, -7, NULLIF(dice(g, 1, 5), 3), dice(g, 2, CASE WHEN dice(g, 3, 6) = 0 THEN 62 ELSE 6 END),
        CASE WHEN dice(g, 4, 3) = 0 THEN dice(g, 5, 12) ELSE 5 END, dice(g / 9, 6, 64), dice(dice(g, 7, 5)::int, 8, 64),
        dice(g, 9, 14) * 1000000 - 77, sum(1 + dice(g, 10, 4)) OVER running, 50000::int8 * g * g + dice(g, 11, 2),
        CASE dice(g, 12, 7) WHEN 0 THEN 'NaN' WHEN 1 THEN '-0' ELSE dice(g, 13, 13)::float8 / 100 END,
        (dice(g, 14, 53) - (1::int8 << 52))::float8 / 3e15,
        ((1::int8 << 52) + sum(CASE WHEN rank % 2 = 1 THEN bit ELSE -bit END) OVER running)::float8 / 2::float8 ^ 60,
        dice(g, 15, 10)::float4 / 10::float4, round(dice(g, 16, 14) * 0.01, 1 + g % 2),
        CASE WHEN g % 9 = 0 THEN 'NaN' ELSE dice(g, 17, 4) * 1e40 END, g % 3 = 0, date '2025-01-01' + g / 100,
        md5((g % 20)::text)::uuid, repeat('é/', dice(g, 18, 6)::int) || g % 3, words(g, 4, 5),
        CASE WHEN g <= 3000 THEN words(g, 12, 200) END,
        CASE WHEN g > 3000 AND g % 10 = 0 THEN g || repeat(words(g, 6, 1000), 30) END, 'gone'
    FROM (SELECT g, bit, rank() OVER (PARTITION BY bit ORDER BY g)
          FROM generate_series(low, high) g, LATERAL (SELECT 1::int8 << (dice(g, 19, 10) % 52)::int AS bit) b) s
    WINDOW running AS (ORDER BY g) ORDER BY g $$

SET pgcolumnar.chunk_group_row_limit = 1100; SET pgcolumnar.compression = none;
INSERT INTO {table} SELECT * FROM rows_from(1, 3600)

INSERT INTO {table} SELECT * FROM rows_from(3601, 3620)

DELETE FROM {table} WHERE id BETWEEN 700 AND 720 OR id % 500 = 1

VACUUM (FREEZE) {table}

SET pgcolumnar.stripe_row_limit = 4000; DELETE FROM {table} WHERE id BETWEEN 900 AND 930;
INSERT INTO {table} SELECT * FROM rows_from(3621, 3625)

BEGIN; SELECT txid_current(); PREPARE TRANSACTION 'keeps freed blocks from being reused'

VACUUM (TRUNCATE false) {table}

UPDATE {table} SET price = -price WHERE id IN (2, 1500, 3610)

SET pgcolumnar.compression = lz4; INSERT INTO {table} SELECT * FROM rows_from(4001, 4500)

SET pgcolumnar.compression = zstd; INSERT INTO {table} SELECT * FROM rows_from(5001, 5500)

SET pgcolumnar.compression = pglz; INSERT INTO {table} SELECT * FROM rows_from(6001, 6500)

ALTER TABLE {table} DROP gone, ADD later text DEFAULT 'missing'

INSERT INTO {table} (id, document, later) VALUES (7001, NULL, 'stored'), (7002, repeat('large', 5000), NULL)

DELETE FROM {table} WHERE id BETWEEN 2000 AND 2100 OR id = 5002 OR id % 13 = 0

DO $$ BEGIN INSERT INTO {table} (id) SELECT 1 / (g - 300) FROM generate_series(1, 300) g;
EXCEPTION WHEN division_by_zero THEN END $$

-- The function lets one upsert pass its first check, so that it withdraws its row. The other fails undecided.
CREATE SEQUENCE calls;
CREATE FUNCTION shifty(int) RETURNS bool IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN RETURN nextval('calls') = 2; END $$;
CREATE UNIQUE INDEX by_call ON {table} (shifty(id)) WHERE id < 0;
INSERT INTO {table} (id) VALUES (-2);
INSERT INTO {table} (id) VALUES (-3) ON CONFLICT DO NOTHING;
CREATE UNIQUE INDEX by_id ON {table} (id) WHERE id < 0;
DO $$ BEGIN INSERT INTO {table} (id) VALUES (-4) ON CONFLICT (id) WHERE id < 0 DO NOTHING;
EXCEPTION WHEN unique_violation THEN END $$;
DROP INDEX by_call, by_id

-- A row moves to another partition.
CREATE TABLE parent (LIKE {table}) PARTITION BY LIST (id);
CREATE TABLE sibling PARTITION OF parent FOR VALUES IN (9000);
ALTER TABLE parent ATTACH PARTITION {table} DEFAULT;
UPDATE parent SET id = 9000 WHERE id = 20;
ALTER TABLE parent DETACH PARTITION {table};
DROP TABLE parent

BEGIN; DELETE FROM {table} WHERE id % 300 = 3; INSERT INTO {table} (id) VALUES (-1); ROLLBACK

BEGIN; SELECT FROM {table} WHERE id IN (10, 11) FOR SHARE; PREPARE TRANSACTION 'first locker'

SELECT FROM {table} WHERE id = 11 FOR SHARE

COMMIT PREPARED 'first locker'

COMMIT PREPARED 'keeps freed blocks from being reused'
