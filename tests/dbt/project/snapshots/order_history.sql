{% snapshot order_history %}
{{ config(unique_key='id', strategy='timestamp', updated_at='updated_at') }}

SELECT id, status, updated_at FROM {{ source('raw', 'orders') }}
{% endsnapshot %}
