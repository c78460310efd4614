CREATE TABLE readings (
    taken timestamptz, sensor integer, site text, temperature float8, humidity real, voltage float8,
    status smallint, is_valid boolean
);
CREATE TABLE sales (
    id bigint, ordered date, shipped date, customer integer, product integer, region text, channel char(6),
    quantity integer, price numeric(10, 2), discount numeric(4, 2), coupon text, note text
);
CREATE TABLE visits (
    started timestamp, ended timestamp, visitor uuid, country text, device text, path text, referrer text,
    status smallint, bytes bigint, latency integer
);
CREATE TABLE events (
    id bigint, happened timestamptz, account integer, kind varchar(20), details jsonb, amount numeric, lasted interval,
    opened time, email text, is_paid boolean
);
