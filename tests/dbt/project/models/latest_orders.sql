{{ config(materialized='incremental', unique_key='id', on_schema_change='append_new_columns') }}

SELECT * FROM {{ source('raw', 'orders') }}
{% if is_incremental() %}
WHERE updated_at > (SELECT max(updated_at) FROM {{ this }})
{% endif %}
