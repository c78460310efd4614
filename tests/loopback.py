"""A postgres_fdw server that leads back to the test's own database."""


def create_asynchronous_server(db, name):
    options = f"host '{db.info.host}', port '{db.info.port}', dbname '{db.info.dbname}', async_capable 'on'"
    db.execute(
        f"""CREATE EXTENSION IF NOT EXISTS postgres_fdw SCHEMA public;
            CREATE SERVER {name} FOREIGN DATA WRAPPER postgres_fdw OPTIONS ({options});
            CREATE USER MAPPING FOR CURRENT_USER SERVER {name}"""
    )
