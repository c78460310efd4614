{{ config(materialized='table', indexes=[{'columns': ['customer'], 'unique': true}]) }}

SELECT customer, count(*) AS order_count, sum(price) AS revenue
FROM {{ ref('latest_orders') }}
WHERE status <> 'returned'
GROUP BY customer
