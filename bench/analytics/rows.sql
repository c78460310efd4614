-- For DuckDB. `pick` and `skew` are pure functions of their arguments, so the rows are the same every time.
CREATE MACRO pick(key, label, n) AS (hash(hash(key), label) % n)::bigint;
CREATE MACRO skew(key, label, n) AS floor(pow(n + 1, pick(key, label, 1000000) / 1e6))::bigint - 1;

INSERT INTO readings
SELECT timestamptz '2024-01-01 00:00+00' + to_seconds(i // 500 * 300), i % 500, 'site-' || i % 500 // 20,
       CASE WHEN pick(i, 'gap', 100) > 0 THEN round(15 + 10 * sin(i / 23000) + pick(i, 'heat', 800) / 100, 2) END,
       pick(i, 'damp', 1000) / 10, 3 + pick(i, 'volt', 1000000007) / 1000000007, skew(i, 'status', 40) // 8,
       pick(i, 'valid', 50) > 0
FROM range(getvariable('rows')) AS numbers(i);

INSERT INTO sales
SELECT i, day, day + pick(i, 'delay', 30)::int, pick(i // 3, 'customer', getvariable('rows') // 12),
       skew(i, 'product', 20000), ['north', 'south', 'east', 'west', 'central'][1 + pick(i // 3, 'region', 5)],
       ['online', 'retail', 'resell'][1 + skew(i // 3, 'channel', 3)], 1 + skew(i, 'quantity', 50),
       (100 + pick(skew(i, 'product', 20000), 'price', 99900)) / 100, pick(i, 'discount', 11) / 100,
       CASE WHEN pick(i, 'coupon', 10) = 0 THEN 'SAVE' || skew(i, 'code', 300) END,
       ['gift', 'rush order', 'Fragile', 'bulk'][1 + pick(i, 'note', 4)] || ' ref ' || pick(i, 'ref', 10000000)
FROM (SELECT i, date '2021-01-01' + (i * 1460 // getvariable('rows'))::int AS day
      FROM range(getvariable('rows')) AS numbers(i));

INSERT INTO visits
SELECT started, started + to_seconds(skew(i, 'stay', 3600)), md5(skew(i // 2, 'visitor', 2000000)::text)::uuid,
       'country ' || skew(i // 2, 'country', 200), ['desktop', 'phone', 'tablet', 'bot'][1 + skew(i // 2, 'device', 4)],
       '/' || ['blog', 'shop', 'docs', 'api', 'Help'][1 + pick(page, 'area', 5)] || '/page-' || page
           || CASE WHEN pick(page, 'query', 4) = 0 THEN '?lang=' || pick(page, 'language', 9) ELSE '' END,
       CASE WHEN pick(i, 'referred', 3) > 0 THEN 'https://site' || skew(i, 'site', 5000) || '.example/' || pick(i, 'from', 20) END,
       [200, 304, 404, 500][1 + skew(i, 'status', 30) // 9], skew(i, 'bytes', 5000000), 5 + skew(i, 'latency', 3000)
FROM (SELECT i, skew(i, 'page', 100000) AS page, timestamp '2024-03-01' + to_seconds(i + pick(i, 'lag', 60)) AS started
      FROM range(getvariable('rows')) AS numbers(i));

INSERT INTO events
SELECT i, timestamptz '2023-01-01 00:00+00' + to_milliseconds(i * 6000 + pick(i, 'lag', 90000)), account,
       ['click', 'view', 'purchase', 'signup', 'refund', 'search'][1 + skew(i, 'kind', 6)],
       json_object('plan', ['free', 'pro', 'team'][1 + pick(account, 'plan', 3)], 'items', skew(i, 'items', 20),
                   'geo', json_object('city', 'city ' || skew(i, 'city', 3000)), 'session', pick(i // 5, 'session', 100000000)),
       skew(i, 'amount', 2000000) / 1000, to_seconds(skew(i, 'lasted', 20000)),
       time '00:00' + to_seconds(pick(i, 'opened', 86400)),
       ' User' || account || '@' || ['mail', 'corp', 'uni'][1 + pick(account, 'host', 3)] || pick(account, 'domain', 40) || '.example',
       pick(i, 'paid', 3) = 0
FROM (SELECT i, skew(i, 'account', 500000) AS account FROM range(getvariable('rows')) AS numbers(i));
