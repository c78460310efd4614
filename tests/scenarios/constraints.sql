-- # check and not null
ALTER TABLE t ALTER v SET NOT NULL;  -- fails: 23502
ALTER TABLE t ADD CHECK (id <> 2500);  -- fails: 23514
ALTER TABLE t ADD CHECK (k < 10), ALTER id SET NOT NULL;
INSERT INTO t SELECT g, g / 100 FROM generate_series(1, 1000) g;  -- fails: 23514
UPDATE t SET id = NULL WHERE id = 1500;  -- fails: 23502

-- # unique
ALTER TABLE t ADD UNIQUE (k);  -- fails: 23505
ALTER TABLE t ADD UNIQUE (v), ADD PRIMARY KEY (id);
INSERT INTO t VALUES (0, 0, 'v1500');  -- fails: 23505
UPDATE t SET id = 2500 WHERE id = 1500;  -- fails: 23505
BEGIN;
DELETE FROM t WHERE id > 1000;
INSERT INTO t SELECT g FROM generate_series(1001, 3000) g;
UPDATE t SET k = 1;
COMMIT;

-- # deferrable unique
ALTER TABLE t ADD UNIQUE (id) DEFERRABLE;
UPDATE t SET id = id + 1;
BEGIN;
SET CONSTRAINTS ALL DEFERRED;
INSERT INTO t SELECT id, -1 FROM t WHERE id > 2000;
DELETE FROM t WHERE id > 2000 AND k >= 0;
COMMIT;
BEGIN;
SET CONSTRAINTS ALL DEFERRED;
INSERT INTO t VALUES (1500);
UPDATE t SET v = 'moved' WHERE id = 1500;
COMMIT;  -- fails: 23505

-- # exclusion
ALTER TABLE t ADD EXCLUDE USING gist (int4range(id, id + 2) WITH &&);  -- fails: 23P01
ALTER TABLE t ADD EXCLUDE USING gist (int4range(id, id + 1) WITH &&);
INSERT INTO t SELECT CASE g WHEN 4900 THEN 4800 ELSE g END FROM generate_series(4001, 5000) g;  -- fails: 23P01
INSERT INTO t SELECT g FROM generate_series(2500, 3500) g ON CONFLICT DO NOTHING;
UPDATE t SET k = 0 WHERE id % 3 = 0;

-- # a foreign key points at the table
ALTER TABLE t ADD PRIMARY KEY (id);
CREATE TABLE child (id int REFERENCES t ON UPDATE CASCADE) USING heap;
INSERT INTO child SELECT generate_series(1000, 2000);
INSERT INTO child VALUES (0);  -- fails: 23503
DELETE FROM t WHERE id = 1500;  -- fails: 23503
UPDATE t SET id = -id WHERE id BETWEEN 1900 AND 2100;
BEGIN;
INSERT INTO child VALUES (2500);
b> UPDATE t SET k = -1 WHERE id = 2500;
b> DELETE FROM t WHERE id = 2500;  -- waits
COMMIT;
b> RESUME;  -- fails: 23503

-- # a foreign key points from the table
CREATE TABLE parent (k int PRIMARY KEY) USING heap;
INSERT INTO parent SELECT generate_series(0, 8);
ALTER TABLE t ADD FOREIGN KEY (k) REFERENCES parent;  -- fails: 23503
INSERT INTO parent VALUES (9);
ALTER TABLE t ADD FOREIGN KEY (k) REFERENCES parent ON DELETE CASCADE ON UPDATE SET NULL DEFERRABLE;
DELETE FROM parent WHERE k = 3;
UPDATE parent SET k = 40 WHERE k = 4;
-- The check is skipped for an unchanged key only if another transaction wrote the old version.
BEGIN;
SET CONSTRAINTS ALL DEFERRED;
INSERT INTO t SELECT g, CASE g WHEN 4900 THEN 77 ELSE 1 END FROM generate_series(4001, 5000) g;
UPDATE t SET v = 'still dangling' WHERE id = 4900;
COMMIT;  -- fails: 23503

-- # row triggers
CREATE TABLE audit (event text, old_row text, new_row text);
CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    INSERT INTO audit VALUES (TG_WHEN || ' ' || TG_OP, OLD, NEW);
    IF TG_OP = 'DELETE' THEN RETURN CASE WHEN OLD.id % 3 > 0 THEN OLD END; END IF;
    NEW.v := NEW.v || '!';
    RETURN CASE WHEN NEW.id % 3 > 0 THEN NEW END;
END $$;
CREATE TRIGGER first BEFORE INSERT OR UPDATE OR DELETE ON t FOR EACH ROW EXECUTE FUNCTION audit();
CREATE TRIGGER last AFTER INSERT OR UPDATE OR DELETE ON t FOR EACH ROW EXECUTE FUNCTION audit();
INSERT INTO t SELECT -id, k, v, n FROM t WHERE k < 3;
UPDATE t SET n = n + 1 WHERE k IN (2, 3);
DELETE FROM t WHERE k IN (1, 2);

-- # transition tables
CREATE TABLE audit (event text, LIKE t);
CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    IF TG_OP <> 'INSERT' THEN INSERT INTO audit SELECT TG_OP || ' old', * FROM old_rows; END IF;
    IF TG_OP <> 'DELETE' THEN INSERT INTO audit SELECT TG_OP || ' new', * FROM new_rows; END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER i AFTER INSERT ON t REFERENCING NEW TABLE new_rows EXECUTE FUNCTION audit();
CREATE TRIGGER u AFTER UPDATE ON t REFERENCING OLD TABLE old_rows NEW TABLE new_rows EXECUTE FUNCTION audit();
CREATE TRIGGER d AFTER DELETE ON t REFERENCING OLD TABLE old_rows EXECUTE FUNCTION audit();
INSERT INTO t SELECT -id, k, v, n FROM t WHERE k < 3;
UPDATE t SET n = n + 1 WHERE k IN (2, 3);
DELETE FROM t WHERE k IN (1, 2);

-- # a trigger may not change a row that its statement is about to
CREATE FUNCTION meddle() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    IF pg_trigger_depth() = 1 THEN UPDATE t SET k = -1 WHERE id = OLD.id; END IF;
    RETURN OLD;
END $$;
CREATE TRIGGER meddle BEFORE UPDATE OR DELETE ON t FOR EACH ROW EXECUTE FUNCTION meddle();
UPDATE t SET k = 1 WHERE id = 1500;  -- fails: 27000
DELETE FROM t WHERE id = 1500;  -- fails: 27000

-- # instead-of, truncate and built-in triggers
CREATE VIEW shown AS TABLE t;
CREATE FUNCTION redirect() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    RAISE NOTICE '% with % rows', TG_OP, (SELECT count(*) FROM t);
    DELETE FROM t WHERE id = OLD.id + 1;
    RETURN OLD;
END $$;
CREATE TRIGGER i INSTEAD OF DELETE ON shown FOR EACH ROW EXECUTE FUNCTION redirect();
CREATE TRIGGER s BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger();
CREATE TRIGGER x AFTER TRUNCATE ON t EXECUTE FUNCTION redirect();
DELETE FROM shown WHERE id = 1500;
UPDATE t SET k = 5 WHERE v IS NOT NULL;
TRUNCATE t;

-- # a foreign key checks a row that was copied frozen and then updated
CREATE TABLE parent (id int PRIMARY KEY);
BEGIN;
CREATE TABLE child (id int REFERENCES parent DEFERRABLE INITIALLY DEFERRED, note text);
COPY child (id) FROM PROGRAM 'seq 1' (FREEZE);
UPDATE child SET note = 'same key';
COMMIT;  -- fails: 23503
