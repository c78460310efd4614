sources:
  - name: raw
    schema: "{{ target.schema }}"
    tables:
      - name: orders

models:
  - name: latest_orders
    columns:
      - name: id
        data_tests: [unique, not_null]
