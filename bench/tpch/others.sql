SELECT n_name, extract(year FROM o_orderdate) AS year, sum(o_totalprice) FROM orders JOIN customer ON c_custkey = o_custkey JOIN nation ON n_nationkey = c_nationkey GROUP BY 1, 2 ORDER BY 1, 2
SELECT p_mfgr, r_name, count(*), sum(l_extendedprice) FROM lineitem JOIN part ON p_partkey = l_partkey JOIN supplier ON s_suppkey = l_suppkey JOIN nation ON n_nationkey = s_nationkey JOIN region ON r_regionkey = n_regionkey GROUP BY 1, 2 ORDER BY 1, 2
SELECT p_brand, sum(l_quantity) FROM lineitem JOIN part ON p_partkey = l_partkey JOIN supplier ON s_suppkey = l_suppkey WHERE p_size < 5 AND s_acctbal > 9000 GROUP BY 1 ORDER BY 1
SELECT o_orderpriority, count(*), max(l_receiptdate - o_orderdate) FROM orders JOIN lineitem ON l_orderkey = o_orderkey GROUP BY 1 ORDER BY 1
SELECT count(*), sum(ps_supplycost * l_quantity) FROM lineitem JOIN partsupp ON ps_partkey = l_partkey AND ps_suppkey = l_suppkey
SELECT o_orderkey, c_name, o_totalprice FROM orders JOIN customer ON c_custkey = o_custkey WHERE c_mktsegment = 'MACHINERY' ORDER BY o_totalprice DESC, o_orderkey LIMIT 20
SELECT count(*), count(c_custkey), count(o_orderkey) FROM customer FULL JOIN orders ON o_custkey = c_custkey AND o_totalprice > c_acctbal * 40
SELECT o_orderstatus, count(*), min(n) FROM orders JOIN (SELECT o_clerk AS clerk, count(*) AS n FROM orders WHERE o_totalprice > 400000 GROUP BY 1) busy ON clerk = o_clerk GROUP BY 1 ORDER BY 1
SELECT count(*), sum(a.p_size * b.p_size) FROM part a JOIN part b ON a.p_comment = b.p_comment WHERE a.p_size < 10
SELECT c_mktsegment, count(*) FROM customer JOIN supplier ON s_acctbal = c_acctbal GROUP BY 1 ORDER BY 1
SELECT count(*) FROM part WHERE p_partkey NOT IN (SELECT l_partkey FROM lineitem WHERE l_shipdate >= date '1998-06-01')
SELECT s_nationkey, count(*) FROM supplier JOIN customer ON c_nationkey = s_nationkey AND c_acctbal > s_acctbal WHERE s_suppkey <= 2000 GROUP BY 1 ORDER BY 1
SELECT n_nationkey, count(*) FROM orders JOIN nation ON o_totalprice >= n_nationkey * 20000 AND o_totalprice < n_nationkey * 20000 + 20000 WHERE o_orderdate >= date '1998-01-01' GROUP BY 1 ORDER BY 1
SELECT count(*), sum(o_totalprice) FROM orders o WHERE o_totalprice > (SELECT 2 * avg(o_totalprice) FROM orders WHERE o_custkey = o.o_custkey)
