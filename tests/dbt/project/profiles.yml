shop:
  target: test
  outputs:
    test:
      type: postgres
      host: "{{ env_var('PGHOST') }}"
      port: 5432
      user: postgres
      password: ""
      dbname: "{{ env_var('PGDATABASE') }}"
      schema: "{{ env_var('SHOP_SCHEMA') }}"
      threads: 2
